// What each table of D1 holds, read from its file while the server stands still.
import { globSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";

/** A table's rows, and the bytes that they take with its indexes, without the unused parts of pages. */
export interface Size {
  rows: number;
  bytes: number;
}

export type Tables = Record<string, Size>;

/** Stands for the whole of the search database. */
export const SEARCH_INDEX = "the search index";

/** A cell of an index's inner page is a row too, which that of a table with row IDs is not. */
const SIZES = `
  SELECT tbl_name AS name, sum(pgsize - unused) AS bytes,
    total(ncell) FILTER (WHERE stat.name = tbl_name AND (pagetype = 'leaf' OR sql LIKE '%WITHOUT ROWID')) AS rows
  FROM dbstat AS stat JOIN sqlite_master USING (name) GROUP BY tbl_name`;

export function readTables(dataDir: string): Tables {
  const tables: Tables = {};
  for (const file of globSync("d1/**/*.sqlite", { cwd: dataDir })) {
    using database = new DatabaseSync(join(dataDir, file), { readOnly: true });
    const sizes = database.prepare(SIZES).all() as unknown as (Size & { name: string })[];
    const isMain = sizes.some(({ name }) => name === "events");
    for (const size of sizes) addSize(tables, isMain ? size.name : SEARCH_INDEX, size);
  }
  return tables;
}

export function addSize(tables: Tables, name: string, { rows, bytes }: Size, times = 1): void {
  const sum = (tables[name] ??= { rows: 0, bytes: 0 });
  sum.rows += rows * times;
  sum.bytes += bytes * times;
}

/** What was added to the tables that gained rows. The others only had rows changed or deleted. */
export function gainsOf(before: Tables, after: Tables): Tables {
  const changes = structuredClone(after);
  for (const [name, size] of Object.entries(before)) addSize(changes, name, size, -1);
  return Object.fromEntries(Object.entries(changes).filter(([, { rows }]) => rows > 0));
}
