import fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished } from "vitest";
import { ArchiveReader } from "../../../cli/backup/archive.ts";
import { loadArchive, type LoadOptions } from "../../../cli/backup/load-archive.ts";
import { Connection } from "../../../cli/client/connection.ts";
import { backUp } from "../../../cli/commands/backup.ts";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { bearerOfSetUpToken } from "../../../src/platform/operator-tokens.ts";
import { type Json, type Server, startServer } from "../../support/index.ts";

const SETUP_TOKEN = "5c0f1b7e9a3d4c62b8e1";

/** Lets a test act just before a step of a backup. */
type Hook = (step: string, body: Json) => Promise<unknown> | void;

class Watched extends Connection {
  hook: Hook = () => {};

  override async fetch(target: string, init: RequestInit = {}): Promise<Response> {
    await this.hook(target.split("/").at(-1)!, JSON.parse((init.body as string) ?? "{}"));
    return super.fetch(target, init);
  }
}

export async function newFolder(): Promise<string> {
  const folder = await fs.mkdtemp(join(tmpdir(), "myelin-archive-"));
  onTestFinished(() => fs.rm(folder, { recursive: true }));
  return folder;
}

export async function takeBackup(server: Server, token: string, hook?: Hook, folder?: string) {
  const file = join(folder ?? (await newFolder()), "archive");
  const connection = new Watched(server.url, token);
  if (hook) connection.hook = hook;
  return { file, ...(await backUp(connection, file, { progress() {} })) };
}

export async function verify(file: string) {
  const handle = await fs.open(file);
  onTestFinished(() => handle.close());
  return new ArchiveReader(handle).verify(() => {});
}

/** As it is when freshly deployed: it has a set-up token, and no name. */
export const startEmptyServer = (vars = {}) =>
  startServer({ vars: { SERVER_NAME: undefined, SETUP_TOKEN, ...vars } });

export const restore = async (
  target: Server,
  file: string,
  { token = SETUP_TOKEN, ...options }: Partial<LoadOptions> & { token?: string } = {},
) =>
  loadArchive(new Connection(target.url, bearerOfSetUpToken(token)), await verify(file), {
    progress() {},
    ...options,
  });

export const untilRecovered = (server: Server, timeout = 30_000) =>
  expect
    .poll(() => server.query("SELECT recovering FROM server"), { timeout })
    .toEqual([{ recovering: 0 }]);

export const epochOf = async (server: Server): Promise<string> =>
  (await server.query("SELECT epoch FROM server"))[0].epoch;

/** Every row of every table as SQL literals, read with none of the code that makes an archive. */
export async function dump(server: Server) {
  const tables = await server.query(`
    SELECT name, (SELECT json_group_array(c.name) FROM pragma_table_info(t.name) AS c) AS columns
    FROM sqlite_master AS t WHERE type = 'table' AND name NOT GLOB '_cf_*'
      AND name != 'snapshot_changes' ORDER BY name = 'sqlite_sequence', name`);
  const literal = (name: string) =>
    `iif(typeof("${name}") = 'text', 'CAST(x''' || hex("${name}") || ''' AS TEXT)', quote("${name}"))`;
  const results = await server.meter.command(
    "batch",
    tables.map(({ name, columns }) => {
      const row = JSON.parse(columns).map(literal).join(" || ',' || ");
      return `SELECT ${row} AS row FROM "${name}" ORDER BY 1`;
    }),
  );
  return Object.fromEntries(
    tables.map(({ name }, index) => [name, results[index].map(({ row }: Json) => row)]),
  ) as Record<string, string[]>;
}

/** Well under the 100 KB that D1 allows. */
const STATEMENT_LENGTH = 30_000;

/** What Time Travel does: D1 goes back in one transaction, and nothing else is told. */
export async function rollBack(server: Server, earlier: Record<string, string[]>): Promise<void> {
  const { sqlite_sequence: counters, ...tables } = earlier;
  function refill(table: string, rows: string[]): string[] {
    let length = 0;
    const groups = Map.groupBy(rows, (row) =>
      Math.floor((length += row.length) / STATEMENT_LENGTH),
    );
    return Array.from(
      groups.values(),
      (some) => `INSERT INTO "${table}" VALUES (${some.join("), (")})`,
    );
  }
  const statements = [
    "PRAGMA defer_foreign_keys = ON",
    ...Object.keys(tables).map((table) => `DELETE FROM "${table}"`),
    ...Object.entries(tables).flatMap(([table, rows]) => refill(table, rows)),
    "DELETE FROM sqlite_sequence",
    ...refill("sqlite_sequence", counters),
  ];
  await server.meter.command("batch", statements);
}

/** Gives the database the schema that it had after a migration, with what that has room for. */
export async function undoMigrationsAfter(server: Server, last: string): Promise<void> {
  const folder = join(projectRoot, "migrations");
  using old = new DatabaseSync(":memory:");
  for (const name of (await fs.readdir(folder)).toSorted())
    if (name <= last) old.exec(await fs.readFile(join(folder, name), "utf8"));
  const schema: Json[] = old
    .prepare("SELECT * FROM sqlite_master WHERE name NOT GLOB 'sqlite_*' ORDER BY rowid")
    .all();
  const tables = schema.filter(({ type }) => type === "table").map(({ name }) => name);
  const columnsOf = (table: string) =>
    old
      .prepare(`SELECT name FROM pragma_table_info('${table}')`)
      .all()
      .map(({ name }) => `"${name as string}"`)
      .join();
  const current = await server.query(`SELECT name FROM sqlite_master WHERE type = 'table'
    AND name NOT GLOB '_cf_*' AND name NOT GLOB 'sqlite_*' AND name != 'd1_migrations'
    ORDER BY rowid DESC`);
  const statements = [
    "PRAGMA defer_foreign_keys = ON",
    ...tables.map((table) => `CREATE TABLE "${table} copy" AS SELECT * FROM "${table}"`),
    ...current.map(({ name }) => `DROP TABLE "${name}"`),
    ...schema.map(({ sql }) => sql),
    ...tables.flatMap((table) => [
      `INSERT INTO "${table}" (${columnsOf(table)}) SELECT ${columnsOf(table)} FROM "${table} copy"`,
      `DROP TABLE "${table} copy"`,
    ]),
    `DELETE FROM d1_migrations WHERE name > '${last}'`,
  ];
  const db = await server.miniflare.getD1Database("DB");
  await db.batch(statements.map((statement) => db.prepare(statement)));
}
