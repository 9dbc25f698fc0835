import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";

const run = promisify(execFile);

/** A Python that has a package from PyPI and any `extras`, installed under .cache on first use. */
export async function pythonWith(
  name: string,
  version: string,
  extras: string[] = [],
): Promise<string> {
  const venv = resolve(import.meta.dirname, `../../.cache/${name}-${version}`);
  if (!existsSync(venv)) await install(venv, `${name}==${version}`, extras);
  return join(venv, "bin/python");
}

/** Installs beside `venv` and renames, so that nobody finds half an installation. */
async function install(venv: string, requirement: string, extras: string[]): Promise<void> {
  console.error(`Installing ${requirement} into ${venv}`);
  await mkdir(dirname(venv), { recursive: true });
  const staging = await mkdtemp(`${venv}-`);
  try {
    await run("python3", ["-m", "venv", staging]);
    await run(join(staging, "bin/pip"), ["install", "--quiet", requirement, ...extras]);
    await rename(staging, venv);
  } catch (cause) {
    await rm(staging, { recursive: true, force: true });
    const installedMeanwhile = existsSync(venv);
    if (!installedMeanwhile) {
      throw new Error(`Could not install ${requirement}, which needs python3 with venv`, { cause });
    }
  }
}
