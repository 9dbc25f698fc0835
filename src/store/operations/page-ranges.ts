// Which pages of a large table are still as a snapshot stored them. Lasting triggers forget a range's
// page at the first write to it. That needs no space, so a full database can still delete rows.
import type { Cell, Row } from "../../platform/archive.ts";
import type { StoredPage } from "../../platform/snapshots.ts";
import { each, joined, named, type Query, Sql, sql, together } from "../database/sql.ts";
import { SIDES } from "./backup-tracking.ts";
import { fromCell, itemOf, listTriggers, literal, type Table, toCell } from "./table-shapes.ts";

const TRIGGER_PREFIX = "watch ";
const KEY_COLUMNS = ["key_0", "key_1", "key_2", "key_3"];
const KEY = joined(KEY_COLUMNS.map(named));

/**
 * REPLACE can delete these tables' rows by a key other than their first, which fires no trigger. So
 * they are always read whole. A test finds any that is missing here.
 */
export const REPLACED_TABLES = [
  "account_data",
  "bridges",
  "delegated_leaves",
  "filters",
  "oauth_clients",
  "remote_device_lists",
];

export const canWatch = ({ name, keys: [key] }: Table): boolean =>
  key.length <= KEY_COLUMNS.length && !REPLACED_TABLES.includes(name);

/** The unary plus takes away a value's affinity, with which SQLite would not use the index. */
const padded = (values: readonly Sql[]): Sql =>
  joined(KEY_COLUMNS.map((_, index) => sql`+${values[index] ?? sql`0`}`));

const keyFrom = ({ keys: [key] }: Table, cellAt: (index: number) => Sql): Sql =>
  padded(
    key.map(
      (column, index) => sql`CAST(${fromCell(cellAt(index), column)} AS ${named(column.type)})`,
    ),
  );

const boundKey = (table: Table, cells: Row): Sql => keyFrom(table, (index) => sql`${cells[index]}`);

const isAfter = (table: Table, key: Sql, after: Row | undefined): Sql =>
  after ? sql`(${key}) > (${boundKey(table, after)})` : sql`TRUE`;

const rangesAfter = (table: Table, after: Row | undefined): Sql =>
  sql`snapshot_pages WHERE table_name = ${table.name} AND ${isAfter(table, KEY, after)}`;

/** A key beyond the last range, as a new event's is, finds no row and writes none. */
const forgetPageOf = ({ name }: Table, key: Sql): Sql =>
  sql`UPDATE snapshot_pages SET page = NULL
      WHERE page IS NOT NULL AND table_name = ${literal(name)} AND (${KEY}) = (
        SELECT ${KEY} FROM snapshot_pages WHERE table_name = ${literal(name)} AND (${KEY}) >= (${key})
        ORDER BY ${KEY} LIMIT 1)`;

const watcherName = (era: string, event: string, table: string): string =>
  `${TRIGGER_PREFIX}${era} ${event} ${table}`;

export const watchersOf = (era: string, table: string): string[] =>
  Object.keys(SIDES).map((event) => watcherName(era, event, table));

export const listWatchers = (): Query<string[]> => listTriggers(TRIGGER_PREFIX);

export const startWatching = (era: string, table: Table): Query<unknown> =>
  together(
    Object.entries(SIDES).map(([event, sides]) => {
      const [first, ...others] = sides.map((side) =>
        forgetPageOf(table, padded(table.keys[0].map(({ name }) => sql`${side}.${named(name)}`))),
      ) as [Sql, ...Sql[]];
      return sql`CREATE TRIGGER IF NOT EXISTS ${named(watcherName(era, event, table.name))}
        AFTER ${new Sql(event, [])} ON ${named(table.name)}
        BEGIN ${others.reduce((all, next) => sql`${all}; ${next}`, first)}; END`.changes();
    }),
  );

export const deleteRangesOfOthers = (tables: readonly string[]): Query<unknown> =>
  sql`DELETE FROM snapshot_pages WHERE table_name NOT IN (SELECT value FROM ${each(tables)})`.changes();

export interface Range {
  last: Row;
  /** Absent if a row in the range has changed. */
  page?: StoredPage;
}

export function listRanges(table: Table, after: Row | undefined, limit: number): Query<Range[]> {
  const cells = table.keys[0].map(({ type }, index) =>
    toCell(sql`snapshot_pages`, { name: `key_${index}`, type }),
  );
  return sql`SELECT json_array(${joined(cells)}) AS last, page FROM ${rangesAfter(table, after)}
      ORDER BY ${KEY} LIMIT ${limit}`
    .all<{ last: string; page: string | null }>()
    .map((rows) =>
      rows.map(({ last, page }) => ({
        last: JSON.parse(last) as Cell[],
        page: page === null ? undefined : (JSON.parse(page) as StoredPage),
      })),
    );
}

/**
 * Puts a range in the place of those that it overlaps. Its rows were read after the backup's change
 * `readSince`. If a later change is among them, the page is out of date already.
 *
 * A range that has just changed may well change every day, so it stays forgotten until a snapshot
 * finds it the same. Its writes then cost nothing more.
 */
export function putRange(
  table: Table,
  { last, page }: Required<Range>,
  { readSince, isNewPage }: { readSince: number; isNewPage: boolean },
): Query<unknown> {
  const end = boundKey(table, last);
  const changed = keyFrom(table, (index) => itemOf(sql`k.value`, index + 1));
  const hasChanged = sql`EXISTS (
    SELECT 1 FROM snapshot_changes AS c, json_each(c.touched) AS k
    WHERE c.place > ${readSince} AND c.table_name = ${table.name} AND k.value ->> 0 = 0
      AND ${isAfter(table, changed, page.after)} AND (${changed}) <= (${end}))`;
  return together([
    // A range that this one cuts short would no longer hear of all its rows.
    forgetPageOf(table, end).changes(),
    sql`DELETE FROM ${rangesAfter(table, page.after)} AND (${KEY}) < (${end})`.changes(),
    sql`INSERT INTO snapshot_pages
        VALUES (${table.name}, ${end}, iif(${hasChanged}, NULL, ${JSON.stringify(page)}))
        ON CONFLICT DO UPDATE SET page = excluded.page WHERE NOT ${isNewPage}`.changes(),
  ]);
}

export const deleteRangesAfter = (table: Table, after: Row | undefined): Query<unknown> =>
  sql`DELETE FROM ${rangesAfter(table, after)}`.changes();
