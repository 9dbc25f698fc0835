// Statements that give a whole answer or none, so that they read little however much data there is.
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import { each, known, Query, Sql, sql } from "../database/sql.ts";
import { bytesOf } from "../room/event-json.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";

/** A statement's answer would exceed its bounds. The caller must ask for less at a time. */
export class TooMuch extends Error {}

/** Use as `.catch(ifTooMuch)` to get undefined in place of an answer that exceeded its bounds. */
export function ifTooMuch(error: unknown): undefined {
  if (!(error instanceof TooMuch)) throw error;
  return undefined;
}

/** Gives undefined if the query exceeds its bounds, so that the rest of its batch is not lost. */
export const unlessTooMuch = <Result>(query: Query<Result>): Query<Result | undefined> =>
  new Query(query.statements, async (results, db) => {
    try {
      return await query.read(results, db);
    } catch (error) {
      return ifTooMuch(error);
    }
  });

/**
 * Reads all the rows of a SELECT that has no LIMIT, or fails with `TooMuch` if they exceed `most`.
 */
export const allOrNone = <Row>(select: Sql, most: number): Query<Row[]> =>
  sql`${select} LIMIT ${most + 1}`.all<Row>().map((rows) => {
    if (rows.length > most) throw new TooMuch();
    return rows;
  });

/**
 * Selects `columns` for each row of `candidates` and its event `e`, or fails with `TooMuch`. A
 * candidate whose `event_key` is NULL was examined but is not wanted, and counts towards the
 * bounds.
 */
export function viewAllOrNone<View extends EventView>(
  candidates: Sql,
  columns: Sql,
): Query<View[]> {
  const { rows, events, bytes } = SYNC_LIMITS.perStatement;
  const size = sql`(
    SELECT ${bytesOf(sql`sized.event_key`)} + coalesce(${bytesOf(sql`sized.replaces`)}, 0)
      + coalesce(${bytesOf(sql`sized.redacted_by`)}, 0)
    FROM events AS sized WHERE sized.event_key = found.event_key)`;
  return sql`
    WITH found AS MATERIALIZED (SELECT * FROM (${candidates}) LIMIT ${rows + 1}),
      verdict AS MATERIALIZED (
        SELECT count(*) <= ${rows} AND count(event_key) <= ${events} AND total(${size}) <= ${bytes} AS fits
        FROM found)
    SELECT fits, ${columns} FROM verdict
    LEFT JOIN found ON fits AND found.event_key IS NOT NULL
    LEFT JOIN events AS e ON e.event_key = found.event_key`
    .all<View & { fits: number }>()
    .map((found) => {
      if (found[0]?.fits === 0) throw new TooMuch();
      return found.filter(({ id }) => id !== null);
    });
}

export const viewKeysOrNone = (viewer: Viewer, keys: readonly number[]): Query<EventView[]> =>
  keys.length === 0
    ? known([])
    : viewAllOrNone(sql`SELECT value AS event_key FROM ${each(keys)}`, viewColumns(viewer));

/** Two lists, either of which can be scanned to find the changes that a user may see. */
interface Starts {
  /** Selects a row for each change on the server, whoever may see it. */
  server: Sql;
  /** Selects a row for each thing that the user may see, changed or not. */
  user: Sql;
}

/** With this few changes on the server, the user's list is not worth measuring. */
const FEW_CHANGES = 4;

/**
 * A table of one row, whose `side` names the shorter list, or is NULL if both have more than `most`
 * rows. It probes ever further down both lists, so its cost follows the shorter one.
 */
export function shorterOf({ server, user }: Starts, most: number): Sql {
  const endsBy = (list: Sql, length: number): Sql =>
    sql`NOT EXISTS (SELECT 1 FROM (SELECT 1 FROM ${list} LIMIT 1 OFFSET ${literal(length)}))`;
  let cases = sql`WHEN ${endsBy(sql`on_server`, FEW_CHANGES)} THEN 'server'`;
  for (let length = 4 * FEW_CHANGES; length <= most; length *= 4) {
    cases = sql`${cases} WHEN ${endsBy(sql`for_user`, length)} THEN 'user'
      WHEN ${endsBy(sql`on_server`, length)} THEN 'server'`;
  }
  return sql`(
    WITH on_server AS NOT MATERIALIZED (${server}), for_user AS NOT MATERIALIZED (${user})
    SELECT CASE ${cases} END AS side)`;
}

/** Writes a number into the SQL, to save one of the 100 values that D1 will bind. */
const literal = (count: number): Sql => new Sql(String(count), []);
