// A write that concerns a moved event first brings it back to D1, so that the write's own SQL need
// not know of segments. The event's segment is rewritten later, which takes the event back.
import { inChunks, joined, named, type Query, Sql, sql, together } from "../database/sql.ts";
import { EVENT_COLUMNS, type MovedEvent } from "./format.ts";
import { guardSegments, type Segment } from "./segments.ts";

/** A moved event, and the version of the segment that it was read from. */
export interface FoundEvent {
  event: MovedEvent;
  segment: Segment;
}

/** The columns of `events` under their own names, for a `value` that is a `MovedEvent`. */
export const COLUMNS_OF_VALUE: Sql = joined(
  EVENT_COLUMNS.map((column) => new Sql(`value ->> '${column}' AS ${column}`, [])),
);

/** Fails the batch if a segment has changed. A row that D1 has is newer than the copy, and stays. */
export const recallEvents = (found: readonly FoundEvent[]): Query<unknown> =>
  together([
    guardSegments(found.map(({ segment }) => segment)),
    inChunks(
      found.map(({ event }) => ({ ...event, json: undefined })),
      (rows) => sql`INSERT OR IGNORE INTO events (${joined(EVENT_COLUMNS.map(named))})
                    SELECT ${COLUMNS_OF_VALUE} FROM ${rows}`,
    ),
    inChunks(
      found.map(({ event }) => ({ key: event.event_key, json: event.json })),
      (rows) => sql`INSERT OR IGNORE INTO event_json (event_key, json)
                    SELECT value ->> 'key', value ->> 'json' FROM ${rows}`,
    ),
    inChunks(
      found.map(({ event, segment: { key, roomKey } }) => ({
        key: event.event_key,
        segmentKey: key,
        roomKey,
      })),
      (rows) => sql`INSERT OR IGNORE INTO recalled_events (event_key, segment_key, room_key)
                    SELECT value ->> 'key', value ->> 'segmentKey', value ->> 'roomKey' FROM ${rows}`,
    ),
  ]);
