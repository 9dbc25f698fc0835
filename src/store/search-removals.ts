// The search index is in another database, so what it must forget is noted here, in the batch that
// redacts or deletes the events.
import { each, known, type Query, type Sql, sql } from "./sql.ts";

/** Holds for a row `e` of the events table that may have words in the index. */
export const IS_INDEXED = sql`
  e.type IN ('m.room.message', 'm.room.name', 'm.room.topic', 'm.room.member')`;

/** `keys` is a SELECT of event keys. Put this before the statement that deletes those events. */
export const forgetInSearch = (keys: Sql): Query<unknown> =>
  sql`INSERT OR IGNORE INTO search_removals (event_key)
      SELECT e.event_key FROM events AS e WHERE e.event_key IN (${keys}) AND ${IS_INDEXED}`.changes();

export const listSearchRemovals = (limit: number): Query<number[]> =>
  sql`SELECT event_key AS key FROM search_removals LIMIT ${limit}`
    .all<{ key: number }>()
    .map((rows) => rows.map(({ key }) => key));

export const deleteSearchRemovals = (keys: readonly number[]): Query<unknown> =>
  keys.length === 0
    ? known(undefined)
    : sql`DELETE FROM search_removals WHERE event_key IN (SELECT value FROM ${each(keys)})`.changes();
