import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";

/** Installs this folder's packages, unless those of the current lock file are there. */
export async function installPackages() {
  const cwd = import.meta.dirname;
  const stamp = join(cwd, "node_modules/.installed-lock");
  const lock = await readFile(join(cwd, "package-lock.json"), "utf8");
  if (lock === (await readFile(stamp, "utf8").catch(() => undefined))) return;
  console.error("Installing Element's UI");
  await promisify(execFile)("npm", ["ci"], { cwd });
  await writeFile(stamp, lock);
}
