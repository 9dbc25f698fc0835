/**
 * Copies D1 while it is being written to. Every table is read once, and then the rows that have
 * changed meanwhile, until a short pause lets the last of those be read. All of that goes to a
 * scratch file, and only the final version of each row goes on to the archive.
 */
import type { FileHandle } from "node:fs/promises";
import { keyOf, RowVersions } from "../../src/features/operations/backup/rows.ts";
import type {
  BackupStart,
  ChangesPage,
  PauseEnd,
  Row,
  TableShape,
  Tracking,
} from "../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import { ArchiveReader, ArchiveWriter } from "./archive.ts";
import type { Progress } from "./transfer.ts";

export type Step = <Reply>(name: string, body: object) => Promise<Reply>;

export class DatabaseCopy {
  readonly #start: BackupStart;
  readonly #step: Step;
  readonly #writer: ArchiveWriter;
  readonly #reader: ArchiveReader;
  /** The table of each page in the scratch file, and the round of changes that brought it. */
  readonly #pages: { table: string; round: number }[] = [];
  readonly #versions = new RowVersions();
  #round = 0;
  #lastChange = 0;

  constructor(start: BackupStart, step: Step, scratch: FileHandle) {
    this.#start = start;
    this.#step = step;
    this.#writer = new ArchiveWriter(scratch);
    this.#reader = new ArchiveReader(scratch);
  }

  async take(progress: Progress): Promise<PauseEnd> {
    let tracking: Tracking = { after: 0 };
    while ("after" in tracking) tracking = await this.#step<Tracking>("track", tracking);
    const { tables } = tracking;
    let bytes = 0;
    for (const shape of this.#start.tables) {
      const table = shape.name;
      if (!tables.includes(table)) continue;
      for (let after: Row | undefined; ;) {
        const { rows } = await this.#step<{ rows: Row[] }>("rows", { table, after });
        const last = rows.at(-1);
        if (!last) break;
        await this.#keep(table, rows);
        after = keyOf(shape, last);
        bytes += JSON.stringify(rows).length;
        progress("Database", bytes, this.#start.totals.database_bytes);
      }
    }
    progress("Database", 1, 1);
    await this.#catchUp();
    await this.#step("pause", {});
    while ((await this.#readChanges()) > 0);
    return this.#step("resume", { after: this.#lastChange });
  }

  /** The rows as they stood at the pause, in an order in which they can be loaded. */
  async *finalRows(): AsyncGenerator<{ table: TableShape; rows: Row[] }> {
    await this.#writer.end();
    const records = await Array.fromAsync(this.#reader.records());
    for (const table of this.#start.tables) {
      for (const record of records) {
        const page = this.#pages[record.number - 1];
        if (page?.table !== table.name) continue;
        const all = JSON.parse(await this.#reader.readText(record)) as Row[];
        const rows = this.#versions.finalAmong(table, all, page.round);
        if (rows.length > 0) yield { table, rows };
      }
    }
  }

  /**
   * Reads changes until none is left, so that the pause is short. It keeps on through a burst of
   * writes, but gives up if they keep coming faster than they are read.
   */
  async #catchUp(): Promise<void> {
    for (let before = Infinity, setbacks = 0; before > 0 && setbacks < BACKUP_LIMITS.setbacks;) {
      const behind = await this.#readChanges();
      if (behind >= before) setbacks++;
      before = behind;
    }
  }

  /** Reads one page of changed rows, and returns how many changes are left. */
  async #readChanges(): Promise<number> {
    const page = await this.#step<ChangesPage>("changes", { after: this.#lastChange });
    this.#round++;
    for (const { table, touched, rows } of page.tables) {
      this.#versions.note(table, touched, this.#round);
      await this.#keep(table, rows);
    }
    this.#lastChange = page.next;
    return page.behind;
  }

  async #keep(table: string, rows: Row[]): Promise<void> {
    await this.#writer.addJson("rows", rows);
    this.#pages.push({ table, round: this.#round });
  }
}
