import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { globSync } from "node:fs";
import { chown, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";
import { freePort } from "./process.ts";

const START_TIMEOUT_MS = 60_000;
const NOBODY = 65_534;

export interface Postgres {
  /** Parameters that both libpq and the `pg` package take. */
  connection: { host: string; port: number; user: string; database: string };
  /** Runs SQL on a connection of its own, which it then closes. */
  query(sql: string): Promise<Record<string, unknown>[]>;
  /** Ends the process and deletes its data. */
  stop(): Promise<void>;
}

/** Starts Debian's Postgres on loopback, with an empty database in the locale that Synapse needs. */
export async function startPostgres(): Promise<Postgres> {
  const programs = globSync("/usr/lib/postgresql/*/bin").at(-1);
  if (!programs)
    throw new Error("This needs Postgres. Install it with: apt-get install postgresql");
  const directory = await mkdtemp(join(tmpdir(), "postgres-"));
  // Postgres refuses to run as root.
  const owner = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
  if (owner) await chown(directory, owner.uid, owner.gid);
  const options = { ...owner, cwd: directory };
  const connection = {
    host: "127.0.0.1",
    port: await freePort(),
    user: "synapse",
    database: "postgres",
  };
  const setUp = [
    "-D",
    "data",
    "-U",
    connection.user,
    "-A",
    "trust",
    "-E",
    "UTF8",
    "--locale=C",
    "--no-sync",
  ];
  await promisify(execFile)(join(programs, "initdb"), setUp, options);
  const flags = [
    "-D",
    "data",
    "-h",
    connection.host,
    "-p",
    String(connection.port),
    "-k",
    "",
    "-F",
  ];
  const child = spawn(join(programs, "postgres"), flags, { ...options, stdio: "ignore" });
  const closed = once(child, "close");
  const abandon = (): void => void child.kill("SIGQUIT");
  process.once("exit", abandon);

  const postgres: Postgres = {
    connection,
    async query(sql) {
      // A lost connection fails the query too.
      const client = new pg.Client(connection).on("error", () => {});
      try {
        await client.connect();
        return (await client.query(sql)).rows;
      } finally {
        await client.end();
      }
    },
    async stop() {
      process.off("exit", abandon);
      abandon();
      await closed;
      await rm(directory, { recursive: true, force: true });
    },
  };
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await postgres.query("SELECT 1").catch(() => undefined))) {
    if (Date.now() > deadline || child.exitCode !== null) {
      await postgres.stop();
      throw new Error("Postgres did not start");
    }
    await sleep(100);
  }
  return postgres;
}
