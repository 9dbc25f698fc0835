// Reads and writes the rows of any table, for a backup and a restore.
import type { Cell, Counters, Row } from "../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { countOf } from "../database/count.ts";
import {
  each,
  inChunks,
  joined,
  named,
  type Query,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { type Column, fromCell, itemOf, namesOf, type Table, toCell } from "./table-shapes.ts";

const T = sql`t`;

const cellsOf = ({ columns }: Pick<Table, "columns">): Sql =>
  joined(columns.map((column, index) => sql`${toCell(T, column)} AS ${named(`c${index}`)}`));

const toRows = (records: Record<string, Cell>[]): Row[] => records.map(Object.values<Cell>);

/** A row's size in bytes. SQLite knows these lengths without reading the values. */
const sizeOf = ({ columns }: Table): Sql =>
  joined(
    columns.map(({ name }) => sql`coalesce(octet_length(t.${named(name)}), 0)`),
    " + ",
  );

const bound = (columns: readonly Column[], cells: Row): Sql =>
  joined(columns.map((column, index) => fromCell(sql`${cells[index]}`, column)));

/** The FROM clause of the rows after a value of the table's first key, in its order. */
function rowsAfter({ name: table, keys: [key] }: Table, after: Row | undefined, until?: Row): Sql {
  const order = joined(key.map(({ name }) => sql`t.${named(name)}`));
  return sql`FROM ${named(table)} AS t
    WHERE ${after ? sql`(${order}) > (${bound(key, after)})` : sql`TRUE`}
      AND ${until ? sql`(${order}) <= (${bound(key, until)})` : sql`TRUE`} ORDER BY ${order}`;
}

/** The rows after a value of the table's first key and up to another, as many as fill a page. */
export function readPage(table: Table, after: Row | undefined, until?: Row): Query<Row[]> {
  const rest = rowsAfter(table, after, until);
  return sql`SELECT ${cellsOf(table)} ${rest} LIMIT (
      SELECT count(*) FROM (
        SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS earlier
        FROM (SELECT ${sizeOf(table)} AS size ${rest} LIMIT ${BACKUP_LIMITS.rowsPerPage}))
      WHERE earlier < ${BACKUP_LIMITS.pageBytes})`
    .all<Record<string, Cell>>()
    .map(toRows);
}

/** For each of the table's keys that is among these, the FROM clause of the rows that have it. */
const matching = (table: Table, touched: readonly Row[]): Sql[] =>
  [...Map.groupBy(touched, ([place]) => place as number)].map(([place, values]) => {
    const equalities = (table.keys[place] ?? []).map(
      (column, index) =>
        sql`t.${named(column.name)} = ${fromCell(itemOf(sql`k.value`, index + 1), column)}`,
    );
    return sql`FROM ${each(values)} AS k CROSS JOIN ${named(table.name)} AS t
               ON ${joined(equalities, " AND ")}`;
  });

export const measureTouched = (table: Table, touched: readonly Row[]): Query<number> =>
  together(
    matching(table, touched).map((rows) =>
      sql`SELECT total(${sizeOf(table)}) AS bytes ${rows}`.first<{ bytes: number }>(),
    ),
  ).map((sums) => Math.max(0, ...sums.map((sum) => sum?.bytes ?? 0)));

/** The rows that now have these values of the table's keys, each once. */
export function readTouched(table: Table, touched: readonly Row[]): Query<Row[]> {
  const places = table.keys[0].map((column) => table.columns.indexOf(column));
  const identify = (row: Row): string => JSON.stringify(places.map((place) => row[place]));
  return together(
    matching(table, touched).map((rows) =>
      sql`SELECT ${cellsOf(table)} ${rows}`.all<Record<string, Cell>>(),
    ),
  ).map((parts) => [...new Map(toRows(parts.flat()).map((row) => [identify(row), row])).values()]);
}

/** A longer row is bound cell by cell, since JSON's escapes could take it past what D1 binds. */
const LONGEST_IN_JSON = 300_000;

export function insertRows(table: Table, rows: readonly Row[]): Query<unknown> {
  const { columns } = table;
  const insert = sql`INSERT INTO ${named(table.name)} (${namesOf(columns)})`;
  const items = joined(columns.map((column, index) => fromCell(itemOf(sql`value`, index), column)));
  const { short = [], long = [] } = Object.groupBy(rows, (row) =>
    JSON.stringify(row).length > LONGEST_IN_JSON ? "long" : "short",
  );
  return together([
    inChunks(short, (chunk) => sql`${insert} SELECT ${items} FROM ${chunk}`),
    ...long.map((row) => sql`${insert} VALUES (${bound(columns, row)})`.changes()),
  ]);
}

export const hasRows = ({ name }: Table): Query<boolean> =>
  sql`SELECT 1 FROM ${named(name)} LIMIT 1`.exists();

/** Counts a slice of the rows after a value of the table's first key. `next` is undefined at the end. */
export function countRows(
  table: Table,
  after: Row | undefined,
): Query<{ count: number; next: Row | undefined }> {
  const [rest, most] = [rowsAfter(table, after), BACKUP_LIMITS.rowsCountedPerCall];
  return together({
    count: countOf(sql`SELECT count(*) AS total FROM (SELECT 1 ${rest} LIMIT ${most})`),
    next: sql`SELECT ${cellsOf({ columns: table.keys[0] })} ${rest} LIMIT 1 OFFSET ${most - 1}`
      .all<Record<string, Cell>>()
      .map((records) => toRows(records)[0]),
  });
}

export const deleteRows = ({ name }: Table): Query<unknown> =>
  sql`DELETE FROM ${named(name)}`.changes();

export const dropTable = ({ name }: Table): Query<unknown> =>
  sql`DROP TABLE ${named(name)}`.changes();

export const readCounters = (): Query<Counters> =>
  sql`SELECT name, CAST(seq AS TEXT) AS seq FROM sqlite_sequence
      WHERE name NOT IN ('d1_migrations', 'snapshot_changes')`
    .all<{ name: string; seq: string }>()
    .map((rows) => Object.fromEntries(rows.map(({ name, seq }) => [name, seq])));

export const putCounters = (counters: Counters): Query<unknown> =>
  together([
    sql`DELETE FROM sqlite_sequence
        WHERE name IN (SELECT value FROM ${each(Object.keys(counters))})`.changes(),
    sql`INSERT INTO sqlite_sequence (name, seq)
        SELECT key, CAST(value AS INTEGER) FROM json_each(${JSON.stringify(counters)})`.changes(),
  ]);
