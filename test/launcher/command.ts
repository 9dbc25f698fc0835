import { spawn } from "node:child_process";
import path from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "vitest";

const checkout = [process.execPath, path.join(import.meta.dirname, "../../cli/myelin.js")];

/** Runs the `myelin` command to its end. */
export async function myelin(
  args: string[],
  { input = "" as string | Buffer, env = {}, command = checkout } = {},
): Promise<{ status: number | null; stdout: string; stderr: string }> {
  const [program = "", ...before] = command;
  const child = spawn(program, [...before, ...args], { env: { ...process.env, ...env } });
  const status = new Promise<number | null>((resolve) => child.on("close", resolve));
  // A command that reads no input may be gone before it is written.
  child.stdin.on("error", () => {}).end(input);
  const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr)]);
  return { status: await status, stdout, stderr };
}

/** What a command that fails leaves: one line, and only on standard error. */
export const refusal = (reason: string) => ({
  status: 1,
  stdout: "",
  stderr: expect.stringMatching(new RegExp(`^myelin: .*${reason}.*\\n$`)),
});
