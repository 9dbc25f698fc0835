// Messages that came without their content, though nothing here has erased it.
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import type { MovedEvent } from "../segments/format.ts";
import { COLUMNS_OF_VALUE } from "../segments/recall.ts";
import { replaceEventJson } from "./event-json.ts";
import { insertFileEvents } from "./file-events.ts";
import { forgetInSearch } from "./search-removals.ts";

/**
 * Selects the event's key unless a redaction, a purge or retention has erased its content. Purges
 * and retention leave state events and redactions alone.
 */
const unerased = (key: number, events: Sql = sql`events`): Sql => sql`
  SELECT event_key FROM ${events} AS held WHERE event_key = ${key} AND redacted_by IS NULL
    AND (state_key IS NOT NULL OR type = 'm.room.redaction'
      OR (position IS NOT NULL OR outcome = 'outlier') AND event_key > (SELECT expired_to FROM retention)
        AND event_key > (SELECT expiry_key FROM rooms WHERE room_key = held.room_key))`;

/** `moved` is the event's copy in a segment, if it was read from one. */
export const isUnerased = (key: number, moved?: MovedEvent): Query<boolean> =>
  unerased(key, moved && sql`(SELECT ${COLUMNS_OF_VALUE} FROM ${each([moved])})`).exists();

export const fillInContent = (
  key: number,
  { json, containsUrl }: { json: string; containsUrl: boolean },
): Query<unknown> =>
  together([
    replaceEventJson(unerased(key), json),
    forgetInSearch(unerased(key)),
    sql`UPDATE events SET contains_url = ${containsUrl} WHERE event_key IN (${unerased(key)})`.changes(),
    insertFileEvents(sql`event_key = ${key}`).changes(),
  ]);
