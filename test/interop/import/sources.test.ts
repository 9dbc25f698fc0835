// The converters rely on SQLite and Postgres giving the same answers, from one snapshot.
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { describe, expect, onTestFinished, test } from "vitest";
import { type DatabasePlace, openSource } from "../../../cli/import/frame/open-source.ts";
import { newFolder } from "../../integration/backup/archives.ts";
import { startPostgres } from "../../peers/postgres.ts";

interface Engine {
  place: DatabasePlace;
  write: (sql: string) => Promise<unknown>;
  /** Keeps the database open, as a running Synapse does. */
  hold: () => Promise<unknown>;
}

const ENGINES: Record<string, () => Promise<Engine>> = {
  async sqlite() {
    const file = join(await newFolder(), "odd?#%.db");
    const open = () => {
      const sqlite = new DatabaseSync(file);
      sqlite.exec("PRAGMA journal_mode = WAL; SELECT 1 FROM sqlite_master");
      return sqlite;
    };
    return {
      place: { engine: "sqlite", file },
      async write(sql) {
        using sqlite = open();
        sqlite.exec(sql);
      },
      async hold() {
        const sqlite = open();
        onTestFinished(() => sqlite.close());
      },
    };
  },
  async postgres() {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.stop());
    await postgres.query("CREATE SEQUENCE stream");
    return {
      place: { engine: "postgres", connection: postgres.connection },
      write: (sql) => postgres.query(`${sql}; SELECT nextval('stream')`),
      hold: async () => void postgres.query("SELECT pg_sleep(60)").catch(() => {}),
    };
  },
};

describe.for(Object.keys(ENGINES))("%s", (engine) => {
  async function filled() {
    const made = await ENGINES[engine]();
    await made.write(`CREATE TABLE t (n BIGINT, flag BOOLEAN, words TEXT);
      WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1000)
      INSERT INTO t SELECT n, n = 1, 'é?' FROM up`);
    async function open() {
      const source = await openSource(made.place);
      onTestFinished(() => source.close());
      return source;
    }
    return { ...made, open };
  }

  test("cells, lists and cursors are read alike, and nothing can be written", async () => {
    const { open, place } = await filled();
    const source = await open();
    const sql =
      "SELECT * FROM t WHERE words = 'é?' AND n IN (?) AND n NOT IN (?) AND n < ? ORDER BY n";
    expect(await source.all(sql, [1, 2, 3, 9], [2], 9)).toEqual([
      { n: 1, flag: 1, words: "é?" },
      { n: 3, flag: 0, words: "é?" },
    ]);
    expect(await source.count("SELECT 9223372036854775807")).toBe(2 ** 63);
    expect(await source.count("SELECT count(*) FROM t WHERE words IN (?)", [])).toBe(0);
    let pairs = 0;
    for await (const page of source.pages("SELECT n FROM t WHERE n > ?", 0))
      for await (const _ of source.rows("SELECT n FROM t WHERE n <= ?", 2)) pairs += page.length;
    expect(pairs).toBe(2000);
    const asked = [["t"], ["t", "flag"], ["t", "absent"], ["absent"]] as [string, string?][];
    const has: boolean[] = [];
    for (const names of asked) has.push(await source.has(...names));
    expect(has).toEqual([true, true, false, false]);
    expect(await source.isInUse()).toBe(false);
    await expect(source.all("DELETE FROM t")).rejects.toThrow(/read-?only/);
    if (place.engine === "sqlite") expect(fs.readdirSync(join(place.file, ".."))).toHaveLength(1);
  });

  test("another program's writes are noticed, and stay out of the snapshot", async () => {
    const database = await filled();
    await database.hold();
    const source = await database.open();
    await expect.poll(() => source.isInUse()).toBe(true);
    const before = await source.fingerprint();
    await database.write("DELETE FROM t");
    expect(await source.count("SELECT count(*) FROM t")).toBe(1000);
    expect(await source.fingerprint()).not.toBe(before);
  });
});

test("a Postgres user who may only read still notices the tables' owner, or is refused", async () => {
  const { place, write, hold } = await ENGINES.postgres();
  await write("CREATE TABLE t (n BIGINT); CREATE USER reader; GRANT SELECT ON t TO reader");
  const connection = { ...(place.engine === "postgres" && place.connection), user: "reader" };
  const source = await openSource({ engine: "postgres", connection });
  onTestFinished(() => source.close());
  await expect(source.fingerprint()).rejects.toThrow("Grant it SELECT");
  await expect.poll(() => source.isInUse()).toBe(false);
  await hold();
  await expect.poll(() => source.isInUse()).toBe(true);
});
