// Event JSON is most of the database, and is reached only by key. A moved event has none here.
import { each, inChunks, type Query, type Sql, sql, together } from "../database/sql.ts";
import { type Slot, slot } from "./commit.ts";

/** Packing rewrites up to 256 events for each of these. */
const BLOCKS_PACKED_PER_STEP = 4;

interface EventJson {
  key: Slot;
  json: string;
}

const toRows = (events: readonly EventJson[]): EventJson[] =>
  events.map(({ key, json }) => ({ key, json }));

/** The stored PDU of the event with this key. */
export const jsonOf = (key: Sql): Sql =>
  sql`(SELECT json FROM event_json WHERE event_key = ${key})`;

/** The size of that PDU, which SQLite can tell without reading it. */
export const bytesOf = (key: Sql): Sql =>
  sql`(SELECT octet_length(json) FROM event_json WHERE event_key = ${key})`;

/** Stores PDUs, in place of any that are there. */
export const putEventJson = (events: readonly EventJson[]): Query<unknown> =>
  inChunks(
    toRows(events),
    (rows) => sql`INSERT OR REPLACE INTO event_json (event_key, json)
                  SELECT ${slot(sql`value ->> 'key'`)}, value ->> 'json' FROM ${rows}`,
  );

/** Adds to each block's slack. `freed` selects an `event_key` and the `bytes` that it gives up. */
const addSlack = (freed: Sql): Sql => sql`
  INSERT INTO page_slack (block, bytes)
  SELECT event_key >> 8, sum(bytes) FROM (${freed}) GROUP BY 1
  ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes`;

/** Replaces PDUs with their redacted forms, and leaves no copy of the originals. */
export function shrinkEventJson(events: readonly EventJson[]): Query<unknown> {
  const isTarget = sql`event_key = ${slot(sql`shorter.value ->> 'key'`)}`;
  return together([
    inChunks(toRows(events), (rows) =>
      addSlack(sql`
        SELECT event_key, octet_length(stored.json) - octet_length(shorter.value ->> 'json') AS bytes
        FROM ${rows} AS shorter CROSS JOIN event_json AS stored ON ${isTarget}`),
    ),
    inChunks(
      toRows(events),
      (rows) =>
        sql`UPDATE event_json SET json = shorter.value ->> 'json'
          FROM ${rows} AS shorter WHERE ${isTarget}`,
    ),
  ]);
}

/** `key` selects an event's key, or nothing. */
export const replaceEventJson = (key: Sql, json: string): Query<unknown> =>
  sql`UPDATE event_json SET json = ${json} WHERE event_key IN (${key})`.changes();

/** `keys` selects event keys. */
export const deleteEventJson = (keys: Sql): Query<unknown> =>
  sql`DELETE FROM event_json WHERE event_key IN (${keys})`.changes();

/** Follows a deletion, since a full database takes no write before one. Each row counts as an ordinary message. */
export const addSlackOfDeleted = (keys: readonly number[]): Query<unknown> =>
  addSlack(sql`SELECT value AS event_key, 1024 AS bytes FROM ${each(keys)}`).changes();

/** Blocks that have two pages or more to give back. The number is that of a partial index. */
const LOOSE_BLOCKS = sql`
  SELECT block FROM page_slack INDEXED BY slack_worth_freeing WHERE bytes >= 8192
  ORDER BY block LIMIT ${BLOCKS_PACKED_PER_STEP}`;

/** Greater than any key, so that a key less this is negative and keeps its order. */
const ASIDE = sql`(1 << 53)`;

/**
 * Packs the chosen rows of a table that is keyed by `event_key` into full pages.
 *
 * SQLite keeps a page until it is two thirds empty, and new events go at the table's end, so the
 * room that a shrunken or deleted row leaves in a page would never be used. Moving the rows to other
 * keys frees their pages, and moving them back in ascending order fills as few as possible.
 */
export const repack = (table: Sql, chosen: Sql): Query<unknown> =>
  together([
    sql`UPDATE ${table} SET event_key = event_key - ${ASIDE} WHERE ${chosen}`.changes(),
    sql`UPDATE ${table} SET event_key = event_key + ${ASIDE} WHERE event_key < 0`.changes(),
  ]);

/** Packs the rows of some blocks, and says whether other blocks are waiting. */
export const packEventJson = (): Query<boolean> =>
  together([
    repack(
      sql`event_json`,
      sql`event_key IN (
        SELECT event_key FROM (${LOOSE_BLOCKS}) CROSS JOIN event_json
          ON event_key BETWEEN block << 8 AND (block << 8) + 255)`,
    ),
    sql`DELETE FROM page_slack WHERE block IN (${LOOSE_BLOCKS})`.changes(),
    LOOSE_BLOCKS.exists(),
  ]).map(([, , more]) => more);
