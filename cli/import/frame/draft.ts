/**
 * The server that an import is building: a scratch SQLite file with Myelin's own migrations, so that
 * a row which D1 would refuse fails where it is written. It ends as an ordinary archive.
 */
import fs from "node:fs";
import path from "node:path";
import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import type { Counters, ObjectPage, Row } from "../../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../../src/platform/limits/backup.ts";
import { Database } from "../../../src/store/database/database.ts";
import type { Sql } from "../../../src/store/database/sql.ts";
import { readCounters, readPage } from "../../../src/store/operations/table-rows.ts";
import { listTables, shapeOf } from "../../../src/store/operations/table-shapes.ts";
import type { Contents } from "../../../src/features/operations/backup/record-writer.ts";
import type { ArchiveWriter } from "../../backup/archive.ts";

const MIGRATIONS = new URL("../../../migrations/", import.meta.url);

/** D1 holds rows of up to 2,000,000 bytes. This leaves room for the columns beside a long one. */
const LONGEST_TEXT_BYTES = 1_900_000;

export const fitsInRow = (text: string): boolean =>
  text.length * 3 <= LONGEST_TEXT_BYTES || Buffer.byteLength(text) <= LONGEST_TEXT_BYTES;

export type Value = SQLInputValue | boolean | undefined;

/** node:sqlite binds every number as a REAL, which would be written as "1.0" in a TEXT column or JSON. */
function bind(value: Value): SQLInputValue {
  if (typeof value === "boolean" || Number.isSafeInteger(value)) return BigInt(value as number);
  return value ?? null;
}

export class Draft {
  /** Runs the store's queries. */
  readonly db: Database;
  /** The total size of the files that will go to R2. */
  fileBytes = 0;
  readonly #sqlite: DatabaseSync;
  readonly #archive: ArchiveWriter | undefined;
  readonly #migrations = fs.readdirSync(MIGRATIONS).toSorted();
  readonly #statements = new Map<string, StatementSync>();
  readonly #objects: ObjectPage[] = [];

  /** Opens the folder's draft as it was last saved. With no archive, files and objects are only counted. */
  constructor(folder: string, archive: ArchiveWriter | undefined) {
    this.#archive = archive;
    this.#sqlite = new DatabaseSync(path.join(folder, "draft.sqlite"));
    this.run("ATTACH ? AS work", path.join(folder, "work.sqlite"));
    this.#sqlite.exec("PRAGMA cache_size = -8000; PRAGMA work.cache_size = -8000; BEGIN");
    if (!this.get("SELECT 1 FROM sqlite_master")) {
      for (const name of this.#migrations)
        this.#sqlite.exec(fs.readFileSync(new URL(name, MIGRATIONS), "utf8"));
      this.run("CREATE TABLE work.saved (archive_bytes, file_bytes, bookmark)");
    }
    const d1 = {
      prepare: (text: string) => ({ bind: (...values: Sql["values"]) => ({ text, values }) }),
      batch: async (statements: Sql[]) =>
        statements.map(({ text, values }) => ({
          // D1 gives plain objects, whereas those of node:sqlite have no prototype.
          results: this.all<object>(text, ...values).map((row) => ({ ...row })),
          meta: { changes: this.count("SELECT changes()"), size_after: this.bytes },
        })),
    };
    this.db = new Database(d1 as unknown as D1Database);
  }

  get isTrial(): boolean {
    return !this.#archive;
  }

  /** The size that the database will have in D1. */
  get bytes(): number {
    return this.count(`SELECT (page_count - freelist_count) * page_size
      FROM pragma_page_count, pragma_freelist_count, pragma_page_size`);
  }

  /** The most that the draft's two files take, each with a journal that could undo all of it. */
  get scratchBytes(): number {
    const pages = this.count("PRAGMA main.page_count") + this.count("PRAGMA work.page_count");
    return 2 * pages * this.count("PRAGMA page_size");
  }

  /** Makes all that has been done outlast an interruption, with the caller's record of what that is. */
  async save(bookmark: object): Promise<void> {
    await this.#flushObjects();
    const archiveBytes = (await this.#archive?.sync()) ?? 0;
    const sql = "INSERT INTO saved VALUES (?, ?, ?)";
    this.run("DELETE FROM saved");
    this.run(sql, archiveBytes, this.fileBytes, JSON.stringify(bookmark));
    this.#sqlite.exec("COMMIT; BEGIN");
  }

  /** Takes the archive back to the last `save`, and returns its bookmark if there was one. */
  async resume<Bookmark>(): Promise<Bookmark | undefined> {
    const saved = this.get<{ archive_bytes: number; file_bytes: number; bookmark: string }>(
      "SELECT * FROM saved",
    );
    await this.#archive?.resumeAt(saved?.archive_bytes ?? 0);
    this.fileBytes = saved?.file_bytes ?? 0;
    return saved && (JSON.parse(saved.bookmark) as Bookmark);
  }

  #prepare(sql: string): StatementSync {
    let statement = this.#statements.get(sql);
    if (!statement) this.#statements.set(sql, (statement = this.#sqlite.prepare(sql)));
    return statement;
  }

  /** Runs one statement, and returns how many rows it changed. */
  run(sql: string, ...values: Value[]): number {
    return Number(this.#prepare(sql).run(...values.map(bind)).changes);
  }

  get<Result>(sql: string, ...values: Value[]): Result | undefined {
    return this.#prepare(sql).get(...values.map(bind)) as Result | undefined;
  }

  all<Result>(sql: string, ...values: Value[]): Result[] {
    return this.#prepare(sql).all(...values.map(bind)) as Result[];
  }

  iterate<Result>(sql: string, ...values: Value[]): Iterable<Result> {
    return this.#sqlite.prepare(sql).iterate(...values.map(bind)) as Iterable<Result>;
  }

  /** The first cell of the first row, or 0 if there is none. */
  count(sql: string, ...values: Value[]): number {
    return Number(Object.values(this.get<object>(sql, ...values) ?? {})[0] ?? 0);
  }

  /** Returns the row's rowid, which is its INTEGER PRIMARY KEY if it has one. */
  insert(table: string, row: Record<string, Value>, onConflict?: "IGNORE" | "REPLACE"): number {
    const [columns, values] = [Object.keys(row), Object.values(row)];
    const sql = `INSERT ${onConflict ? `OR ${onConflict} ` : ""}INTO ${table} (${columns.join()})
      VALUES (${columns.map(() => "?").join()})`;
    try {
      if (values.some((value) => typeof value === "string" && !fitsInRow(value)))
        throw new Error(
          "it is over the 2 MB that D1 holds in a row. Shorten or delete it in Synapse",
        );
      return Number(this.#prepare(sql).run(...values.map(bind)).lastInsertRowid);
    } catch (cause) {
      // The other columns may hold secrets.
      const names = Object.entries(row).filter(([name]) => /(_id|_key|^type)$/.test(name));
      const which = JSON.stringify(Object.fromEntries(names));
      throw new Error(`Cannot store ${which} in ${table}: ${(cause as Error).message}`, { cause });
    }
  }

  userKey(userId: string): number | undefined {
    return this.count("SELECT user_key FROM users WHERE user_id = ?", userId) || undefined;
  }

  deviceKey(userId: string, deviceId: string): number | undefined {
    const sql = `SELECT device_key FROM users JOIN devices USING (user_key)
      WHERE user_id = ? AND device_id = ?`;
    return this.count(sql, userId, deviceId) || undefined;
  }

  /** Takes a stream position. Each is above those of all events. */
  nextPosition(): number {
    return this.count("UPDATE stream SET position = position + 1 RETURNING position");
  }

  /** Adds the object `FOLDER/original` to R2. Calls must not overlap. */
  async addFile(folder: string, file: Uint8Array | { path: string; size: number }): Promise<void> {
    const isBytes = file instanceof Uint8Array;
    const bytes = isBytes ? file.length : file.size;
    this.fileBytes += bytes;
    const heading = { type: "file", folder } as const;
    await this.#archive?.add(heading, bytes, isBytes ? [file] : fs.createReadStream(file.path));
  }

  /** Adds a page of a Durable Object, as a backup would have read it. */
  async addObject(page: ObjectPage): Promise<void> {
    // A restore loads the pages of one record all at once, and an object's pages need to be in order.
    const isFull = this.#objects.length === BACKUP_LIMITS.objectsPerRequest;
    if (isFull || this.#objects.some(({ name }) => name === page.name)) await this.#flushObjects();
    this.#objects.push(page);
  }

  async #flushObjects(): Promise<void> {
    const pages = this.#objects.splice(0);
    if (pages.length > 0) await this.#archive?.addJson("objects", { pages });
  }

  /** Writes the tables of a draft that has been saved to the archive, and ends it. */
  async finish(
    serverName: string,
    progress: (done: number, total: number) => void,
    recordBytes = Infinity,
  ): Promise<void> {
    if (!this.#archive) return;
    const [tables, total] = [await this.db.run(listTables()), this.bytes];
    const counts: Record<string, number> = {};
    let done = 0;
    for (const table of tables) {
      const { name, keys } = shapeOf(table);
      for (let after: Row | undefined; ;) {
        const rows = await this.db.run(readPage(table, after));
        const last = rows.at(-1);
        if (!last) break;
        const bytes = rows.reduce((sum, row) => sum + row.join().length, 0);
        const length = Math.ceil((rows.length * recordBytes) / Math.max(bytes, 1));
        for (let from = 0; from < rows.length; from += length) {
          const some = rows.slice(from, from + length);
          await this.#archive.addJson("rows", { table: name, rows: some });
        }
        counts[name] = (counts[name] ?? 0) + rows.length;
        after = keys[0]?.map((place) => last[place] ?? null);
        progress((done += bytes), total);
      }
    }
    const counters: Counters = await this.db.run(readCounters());
    await this.#archive.addJson("contents", {
      server_name: serverName,
      created_at: new Date().toISOString(),
      migrations: this.#migrations,
      tables: tables.map(shapeOf),
      counters,
      rows: counts,
      deleted_files: [],
    } satisfies Contents);
    await this.#archive.end();
    await this.#archive.sync();
  }

  close(): void {
    this.#sqlite.close();
  }
}
