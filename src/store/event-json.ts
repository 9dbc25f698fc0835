// Event JSON is most of the database. It is reached only by key and only through this module, so
// that it can move to other storage.
import { type Slot, slot } from "./commit.ts";
import { inChunks, type Query, type Sql, sql } from "./sql.ts";

/** The stored PDU of the event with this key. */
export const jsonOf = (key: Sql): Sql =>
  sql`(SELECT json FROM event_json WHERE event_key = ${key})`;

/** Stores PDUs, in place of any that are there: a redaction leaves no copy of the original. */
export const putEventJson = (events: readonly { key: Slot; json: string }[]): Query<unknown> =>
  inChunks(
    events.map(({ key, json }) => [key, json]),
    (rows) => sql`INSERT OR REPLACE INTO event_json (event_key, json)
                  SELECT ${slot(sql`value ->> 0`)}, value ->> 1 FROM ${rows}`,
  );

/** Replaces PDUs with shorter ones. */
export const shrinkEventJson = (events: readonly { key: number; json: string }[]): Query<unknown> =>
  inChunks(
    events.map(({ key, json }) => [key, json]),
    (rows) => sql`UPDATE event_json SET json = shorter.value ->> 1
                  FROM ${rows} AS shorter WHERE event_key = shorter.value ->> 0`,
  );

/** `key` selects an event's key, or nothing. */
export const replaceEventJson = (key: Sql, json: string): Query<unknown> =>
  sql`UPDATE event_json SET json = ${json} WHERE event_key IN (${key})`.changes();

/** `keys` selects event keys. */
export const deleteEventJson = (keys: Sql): Query<unknown> =>
  sql`DELETE FROM event_json WHERE event_key IN (${keys})`.changes();
