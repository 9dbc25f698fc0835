import fs from "node:fs";
import { DatabaseSync, type SQLOutputValue } from "node:sqlite";
import { setImmediate as yieldToEvents } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { rewriteParameters, ROWS_PER_PAGE, Source, type Value } from "./source.ts";

export class SqliteSource extends Source {
  readonly engine = "sqlite";
  readonly label: string;
  readonly #sqlite: DatabaseSync;

  constructor(file: string) {
    super();
    this.label = fs.realpathSync(file);
    // Even a reader creates the write-ahead log's files, unless it is told that nothing will change.
    const url = pathToFileURL(this.label);
    if (!fs.existsSync(`${this.label}-wal`)) url.searchParams.set("immutable", "1");
    this.#sqlite = new DatabaseSync(url, { readOnly: true });
    this.#sqlite.exec("BEGIN; SELECT count(*) FROM sqlite_master");
  }

  *#iterate<Row>(sql: string, values: Value[]): Generator<Row> {
    const statement = this.#sqlite.prepare(
      rewriteParameters(sql, ({ isList, isNegated }) =>
        isList ? `${isNegated ? "NOT " : ""}IN (SELECT value FROM json_each(?))` : "?",
      ),
    );
    // Otherwise an integer beyond 2^53, such as a hostile event's depth, would be an error.
    statement.setReadBigInts(true);
    const bound = values.map((value) =>
      typeof value === "object" ? JSON.stringify(value) : value,
    );
    for (const row of statement.iterate(...bound)) yield withNumbers(row) as Row;
  }

  async all<Row>(sql: string, ...values: Value[]): Promise<Row[]> {
    return [...this.#iterate<Row>(sql, values)];
  }

  async *pages<Row>(sql: string, ...values: Value[]): AsyncGenerator<Row[]> {
    let page: Row[] = [];
    for (const row of this.#iterate<Row>(sql, values)) {
      if (page.push(row) < ROWS_PER_PAGE) continue;
      yield page;
      page = [];
      await yieldToEvents();
    }
    if (page.length > 0) yield page;
  }

  async has(table: string, column?: string): Promise<boolean> {
    const columns = await this.all<{ name: string }>(
      "SELECT name FROM pragma_table_info(?)",
      table,
    );
    return columns.some(({ name }) => column === undefined || name === column);
  }

  async fingerprint(): Promise<string> {
    const files = [this.label, `${this.label}-wal`].map((file) =>
      fs.statSync(file, { throwIfNoEntry: false }),
    );
    return files.map((stats) => (stats?.size ? `${stats.size}@${stats.mtimeMs}` : "")).join();
  }

  /** SQLite deletes the write-ahead log when the last program closes the database. */
  async isInUse(): Promise<boolean> {
    return fs.existsSync(`${this.label}-wal`);
  }

  async close(): Promise<void> {
    this.#sqlite.close();
  }
}

function withNumbers(row: Record<string, SQLOutputValue>): object {
  for (const name in row) if (typeof row[name] === "bigint") row[name] = Number(row[name]);
  return row;
}
