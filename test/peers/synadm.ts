import { execFile } from "node:child_process";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { temporaryFolder } from "../launcher/process.ts";
import type { Json } from "../support/client.ts";
import { pythonWith } from "./python.ts";

const MAIN = "from synadm.cli import root; root(prog_name='synadm')";

/** synadm from PyPI, set up for one server and one admin. */
export async function openSynadm(url: string, admin: { userId: string; accessToken: string }) {
  const python = await pythonWith("synadm", "0.49.2");
  // It keeps a log under its user's home.
  const home = temporaryFolder();
  const config = join(home, "synadm.yaml");
  const settings = {
    user: admin.userId,
    token: admin.accessToken,
    base_url: url,
    format: "minified",
  };
  await writeFile(config, JSON.stringify(settings), { mode: 0o600 });
  return {
    /** Runs a command, and returns the JSON that it prints last. */
    async run(...args: string[]): Promise<Json> {
      const command = ["-c", MAIN, "--config-file", config, "--no-confirm", ...args];
      const { stdout } = await promisify(execFile)(python, command, { env: { HOME: home } });
      return JSON.parse(stdout.split("\n").findLast((line) => /^[[{]/.test(line)) ?? "null");
    },
    [Symbol.asyncDispose]: () => rm(home, { recursive: true }),
  };
}
