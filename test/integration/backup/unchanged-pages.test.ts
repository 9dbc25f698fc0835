// A snapshot does not read the pages that no write has touched. A change that it missed would be lost.
import fs from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { writeSnapshot } from "../../../src/features/operations/backup/snapshot-archive.ts";
import { findManifest } from "../../../src/features/operations/backup/snapshot-pages.ts";
import { SnapshotBucket } from "../../../src/store/operations/snapshot-bucket.ts";
import { REPLACED_TABLES } from "../../../src/store/operations/page-ranges.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { picker } from "../../support/picker.ts";
import { registerAdmin, storeSetting } from "../moderation/admin.ts";
import { untilRecovered } from "./archives.ts";
import {
  keysUnder,
  snapshotsOf,
  startSnapshot,
  takeSnapshot,
  untilSettled,
  WITH_SNAPSHOTS,
} from "./snapshots.ts";

const server = useServer({ vars: WITH_SNAPSHOTS });
let admin: User;

beforeAll(async () => {
  admin = await registerAdmin(server);
});

test("no watched table can lose a row to REPLACE by a second key", async () => {
  const { tables, backup_id } = await ok(admin.post("/_myelin/admin/v1/backups"));
  await ok(admin.delete(`/_myelin/admin/v1/backups/${backup_id}`));
  const source = fs
    .globSync(["src/**/*.{ts,tsx}", "migrations/*"], { cwd: projectRoot })
    .map((file) => fs.readFileSync(join(projectRoot, file), "utf8"))
    .join("\n");
  const replaced = tables.filter(
    ({ name, keys }: Json) =>
      keys.length > 1 && RegExp(`REPLACE\\s+(INTO\\s+)?${name}\\b`).test(source),
  );
  expect(replaced.map(({ name }: Json) => name).toSorted()).toEqual(REPLACED_TABLES);
  expect(source).not.toMatch(/ON CONFLICT REPLACE/);
});

/** Rows so long that a page holds about ten. Each table's key is of another kind, made from `n`. */
const FILLING = "printf('%.50000c', 'x')";
const TABLES = {
  numbered: { key: "id INTEGER PRIMARY KEY", of: (n: string) => n },
  clustered: {
    key: "name TEXT, big INTEGER, bytes BLOB",
    of: (n: string) => `char(97, 65500 + ${n} % 5 * 20), (1 << 60) + ${n} % 7, CAST(${n} AS BLOB)`,
    end: ", PRIMARY KEY (name, big, bytes)) STRICT, WITHOUT ROWID",
  },
};
const KEYS = 400;

async function rowsInSnapshot(): Promise<Record<string, Json[]>> {
  const source = new SnapshotBucket({
    env: { MEDIA: await server.r2() },
    name: server.name,
  } as Json);
  const manifest = await findManifest(source, (await snapshotsOf(server))[0].id);
  const found: Record<string, Json[]> = {};
  const note = ({ table, rows }: Json) => table && (found[table] ??= []).push(...rows);
  const archive: Json = {
    add: (_: Json, __: Json, [packed]: Json) => note(JSON.parse(gunzipSync(packed).toString())),
    addJson: (_: Json, value: Json) => note(value),
    end() {},
  };
  await writeSnapshot(manifest!, { source, archive, async copyFiles() {} });
  return found;
}

async function expectWhole(): Promise<void> {
  const inSnapshot = await rowsInSnapshot();
  const columns = {
    numbered: "id, n, version",
    clustered: "name, CAST(big AS TEXT), hex(bytes), n, version",
    event_json: "event_key, json",
  };
  for (const [table, list] of Object.entries(columns)) {
    const live = (await server.query(`SELECT ${list} FROM ${table}`)).map(Object.values);
    const shorten = (rows: Json[]) => rows.map((row) => String(row.slice(0, live[0].length)));
    expect(shorten(inSnapshot[table]).toSorted(), table).toEqual(shorten(live).toSorted());
  }
}

const pick = picker(19);
const below = (end: number): number => pick([...Array(end).keys()]);
let version = 0;

const changeFirstRow = (): string =>
  `UPDATE numbered SET version = ${++version} WHERE id = (SELECT min(id) FROM numbered)`;

/** Takes a snapshot, and writes after some rows have been read but before their page is noted. */
async function takeSnapshotDuring(write: () => Promise<unknown>): Promise<void> {
  const sql = /'numbered'[^]*INSERT INTO snapshot_pages/;
  const fault = await server.meter.fault({ sql, effect: "hold" });
  await startSnapshot(server);
  await fault.untilHit();
  await write();
  await fault.release();
  await untilSettled(server);
}

/** Writes to each table once, in any of the ways that SQL has. */
async function changeAtRandom(): Promise<void> {
  for (const [table, { key, of }] of Object.entries(TABLES)) {
    const [n, other] = [below(KEYS + 40) - 20, 1000 * ++version];
    const values = `${table} VALUES (${of(`(${n})`)}, ${n}, ${version}, ${FILLING})`;
    const keyColumns = key.replaceAll(/ [A-Z]+/g, "");
    const statements = [
      `REPLACE INTO ${values}`,
      `INSERT OR IGNORE INTO ${values}`,
      `INSERT INTO ${values} ON CONFLICT DO UPDATE SET version = ${version}`,
      `UPDATE ${table} SET version = ${version}, filling = '' WHERE n BETWEEN ${n} AND ${n + 3}`,
      `UPDATE OR REPLACE ${table} SET (${keyColumns}) = (${of(String(other % 399))}) WHERE n = ${n & ~1}`,
      `DELETE FROM ${table} WHERE n BETWEEN ${n} AND ${n + below(30)}`,
    ];
    await server.query(pick(statements));
  }
}

const isFirstPageKnown = async (): Promise<boolean> =>
  (
    await server.query(
      `SELECT page FROM snapshot_pages WHERE table_name = 'numbered' ORDER BY key_0 LIMIT 1`,
    )
  )[0].page !== null;

const pagesKnown = async (): Promise<number> =>
  (await server.query("SELECT 1 FROM snapshot_pages WHERE page IS NOT NULL")).length;

test(
  "snapshots equal the database, whatever is written between and during them",
  slow,
  async () => {
    for (const [table, { key, of, end = ") STRICT" }] of Object.entries<Json>(TABLES)) {
      await server.query(
        `CREATE TABLE ${table} (${key}, n INTEGER, version INTEGER, filling TEXT${end}`,
      );
      await server.query(`WITH RECURSIVE i (n) AS (SELECT 0 UNION ALL SELECT n + 2 FROM i LIMIT ${KEYS / 2})
      INSERT INTO ${table} SELECT ${of("n")}, n, 0, ${FILLING} FROM i`);
    }
    const roomId = await admin.createRoom();
    const sent: string[] = [];
    for (let n = 0; n < 30; n++)
      sent.push(await admin.send(roomId, `Message ${n}.`.padEnd(60_000)));
    async function rowsWrittenBySend(): Promise<number> {
      await admin.send(roomId, "Warming");
      await server.meter.settle();
      const { log } = await server.meter.measure(() => admin.send(roomId, "Ordinary"));
      return log.find(({ sql }) => sql?.includes("INSERT INTO events"))!.rowsWritten;
    }
    const unwatched = await rowsWrittenBySend();
    await takeSnapshot(server);
    expect(await pagesKnown()).toBeGreaterThan(30);
    expect(await rowsWrittenBySend()).toBe(unwatched);

    for (let day = 0; day < 2; day++) {
      for (let changes = 0; changes < 6; changes++) await changeAtRandom();
      await ok(admin.put(path`/rooms/${roomId}/redact/${sent[day * 9]}/${String(day)}`, {}));
      expect(await pagesKnown()).toBeGreaterThan(5);
      await takeSnapshotDuring(changeAtRandom);
      await expectWhole();
    }
    // A page that has changed is not watched again until a snapshot finds it the same.
    await server.query(changeFirstRow());
    await takeSnapshot(server);
    expect(await isFirstPageKnown()).toBe(false);
    await takeSnapshotDuring(() => server.query(changeFirstRow()));
    await takeSnapshot(server);
    await expectWhole();
  },
);

test("a write that no trigger saw is found all the same", slow, async () => {
  /** Changes the first row, and puts back what the triggers forgot. */
  async function changeUnseen(): Promise<void> {
    if (!(await isFirstPageKnown())) await takeSnapshot(server);
    await server.meter.command("batch", [
      "CREATE TABLE earlier AS SELECT * FROM snapshot_pages",
      changeFirstRow(),
      "REPLACE INTO snapshot_pages SELECT * FROM earlier",
      "DROP TABLE earlier",
    ]);
  }
  await changeUnseen();
  await takeSnapshot(server);
  await expect(expectWhole()).rejects.toThrow("numbered");

  const watchers = await server.query(
    "SELECT name FROM sqlite_master WHERE name GLOB 'watch * UPDATE numbered'",
  );
  const causes = [
    () => server.query("UPDATE snapshot_pages SET page = json_set(page, '$.rereadAt', 1)"),
    () => server.query(`DROP TRIGGER "${watchers[0].name}"`),
    async () => (await server.r2()).delete(await keysUnder(server, "snapshots/pages/")),
    () => server.query("INSERT INTO d1_migrations (name) VALUES ('9999_later.sql')"),
    () => ok(admin.post("/_myelin/admin/v1/recovery")).then(() => untilRecovered(server)),
  ];
  for (const cause of causes) {
    await changeUnseen();
    await cause();
    await takeSnapshot(server);
    await expectWhole();
  }
});

test("turning snapshots off removes the triggers", slow, async () => {
  expect(await pagesKnown()).toBeGreaterThan(0);
  await storeSetting(server, "SNAPSHOT_RETENTION_DAYS", "0");
  await server.runScheduled();
  await expect
    .poll(() =>
      server.query(`SELECT name FROM sqlite_master WHERE type = 'trigger'
        UNION ALL SELECT table_name FROM snapshot_pages`),
    )
    .toEqual([]);
});
