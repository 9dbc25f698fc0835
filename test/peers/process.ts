import { type ChildProcess, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { mkdtemp, open, readFile, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const START_TIMEOUT_MS = 90_000;
const STOP_TIMEOUT_MS = 10_000;

export interface Homeserver {
  url: string;
  /** Holds its configuration and its data. */
  directory: string;
  /** What the process has printed so far. */
  log(): Promise<string>;
  /** Ends the process as a power cut would, and keeps its data. */
  kill(): Promise<void>;
  /** Ends the process as its operator would, and keeps its data. */
  shutDown(): Promise<void>;
  /** Runs the server again on the same data and ports, with another program if it is upgraded. */
  restart(upgraded?: string): Promise<void>;
  /** Ends the process and deletes its data. */
  stop(): Promise<void>;
}

/** Below the ports that the system hands out, so that it gives none away before its owner binds it. */
const PORTS = { from: 20_000, to: 32_000 };
const taken = new Set<number>();

export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(PORTS.from, PORTS.to);
    if (taken.has(port)) continue;
    taken.add(port);
    const server = createServer().listen(port, "127.0.0.1");
    try {
      await once(server, "listening");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") continue;
      throw error;
    }
    await once(server.close(), "close");
    return port;
  }
}

/** Runs a homeserver on an empty temporary directory, and returns once it answers on `port`. */
export async function startHomeserver(
  port: number,
  prepare: (directory: string) => Promise<{ program: string; args: string[]; env?: object }>,
): Promise<Homeserver> {
  const directory = await mkdtemp(join(tmpdir(), "homeserver-"));
  const { program, args, env } = await prepare(directory);
  const logPath = join(directory, "output.log");
  let child: ChildProcess | undefined;
  let closed: Promise<unknown> | undefined;
  const abandon = (): void => {
    child?.kill();
    rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
  };
  process.once("exit", abandon);

  const server: Homeserver = {
    url: `http://127.0.0.1:${port}`,
    directory,
    log: () => readFile(logPath, "utf8"),
    async kill() {
      child?.kill("SIGKILL");
      await closed;
    },
    async shutDown() {
      child?.kill();
      const force = setTimeout(() => child?.kill("SIGKILL"), STOP_TIMEOUT_MS);
      await closed;
      clearTimeout(force);
    },
    async restart(upgraded) {
      await using output = await open(logPath, "a");
      const started = spawn(upgraded ?? program, args, {
        env: { ...process.env, ...env },
        stdio: ["ignore", output.fd, output.fd],
      });
      child = started;
      closed = new Promise((resolve) => started.once("close", resolve));
      await once(started, "spawn");
      const deadline = AbortSignal.timeout(START_TIMEOUT_MS);
      while (!(await answers(server.url, deadline))) {
        if (deadline.aborted || started.exitCode !== null || started.signalCode !== null) {
          throw new Error(`${args.join(" ")} did not start:\n${await server.log()}`);
        }
        await sleep(100);
      }
    },
    async stop() {
      process.off("exit", abandon);
      await server.shutDown();
      await rm(directory, { recursive: true, force: true });
    },
  };

  try {
    await server.restart();
    return server;
  } catch (error) {
    await server.stop();
    throw error;
  }
}

async function answers(url: string, signal: AbortSignal): Promise<boolean> {
  const response = await fetch(`${url}/_matrix/client/versions`, { signal }).catch(() => undefined);
  await response?.body?.cancel();
  return response?.ok === true;
}
