// Sets the stage for the Rust program in src/, which makes the assertions.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { ServerProcess, temporaryFolder } from "../launcher/process.ts";
import { freePort } from "../peers/process.ts";
import { makeAuthority } from "../support/authority.ts";
import { startPushGateway } from "./push-gateway.ts";

async function cargo(command: string, args: string[] = [], signal?: AbortSignal) {
  const options = { cwd: import.meta.dirname, stdio: "inherit", signal } as const;
  const [status] = await once(spawn("cargo", [command, "--locked", ...args], options), "close");
  expect(status, `the exit status of cargo ${command}`).toBe(0);
}

beforeAll(() => cargo("build"));

test("matrix-rust-sdk does what Element X asks of it", async ({ signal }) => {
  const folder = temporaryFolder();
  onTestFinished(() => fs.rmSync(folder, { recursive: true, force: true }));
  const tls = makeAuthority(folder);
  const gateway = await startPushGateway(tls);
  onTestFinished(() => gateway.stop());

  // The SDK looks a server's name up over HTTPS, and revokes tokens over nothing else.
  const port = await freePort();
  const serverName = `localhost:${port}`;
  const flags = {
    "server-name": serverName,
    "federation-port": port,
    "tls-cert": path.join(folder, "server.crt"),
    "tls-key": path.join(folder, "server.key"),
    ca: tls.caFile,
  };
  const settings = ["REGISTRATION=open", "ALLOW_PRIVATE_ADDRESSES=true", "TRUSTED_KEY_SERVERS="];
  const server = await ServerProcess.start([
    ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
    ...settings.map((setting) => `--var=${setting}`),
  ]);
  onTestFinished(async () => {
    await server.dispose();
    process.stderr.write(server.output.stderr);
  });

  await cargo("run", ["--quiet", "--", serverName, tls.caFile, gateway.url], signal);
});
