// Facts about rooms that only admin tools ask for.
import { ROW_BYTES } from "../../platform/limits/storage.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { each, type Query, sql } from "../database/sql.ts";
import { locateIds } from "../segments/segments.ts";
import { IS_KNOWN } from "./room-overviews.ts";

/** The room of an event. A moved event is found by a short hash, which may name other rooms too. */
export const listRoomsThatMayHold = (eventId: EventId): Query<RoomId[]> =>
  locateIds([eventId]).andThen(async (located, db) => {
    const rooms = sql`SELECT room_id AS roomId FROM rooms WHERE room_key IN (
      SELECT room_key FROM events WHERE event_id = ${eventId}
      UNION SELECT value FROM ${each(located.map(({ segment }) => segment.roomKey))})`;
    return (await db.run(rooms.all<{ roomId: RoomId }>())).map(({ roomId }) => roomId);
  });

const RANGES_SAMPLED = 200;
const EVENTS_PER_SAMPLE = 40;
const LARGEST_ROOMS = 10;

/**
 * The rooms whose events take most of D1, in bytes. The keys of events are cut into equal ranges, and
 * the first events of each stand for the whole range. One with few events is therefore counted exactly.
 */
export const estimateLargestRooms = (): Query<{ roomId: RoomId; bytes: number }[]> =>
  sql`WITH span AS MATERIALIZED (
        SELECT first, CAST((last - first) / ${RANGES_SAMPLED} AS INTEGER) + 1 AS width FROM (
          SELECT (SELECT min(event_key) FROM event_json) AS first,
            (SELECT max(event_key) FROM event_json) AS last)),
      ranges AS MATERIALIZED (
        SELECT first + key * width AS start, width
        FROM span, ${each(Array<number>(RANGES_SAMPLED).fill(0))}),
      samples AS MATERIALIZED (
        SELECT start, width, coalesce((
          SELECT event_key FROM event_json WHERE event_key >= start AND event_key < start + width
          ORDER BY event_key LIMIT 1 OFFSET ${EVENTS_PER_SAMPLE}), start + width) AS stop
        FROM ranges),
      sizes AS (
        SELECT room_key,
          total((octet_length(json) + ${ROW_BYTES.event}) * 1.0 * width / (stop - start)) AS bytes
        FROM samples CROSS JOIN event_json ON event_json.event_key >= start AND event_json.event_key < stop
        CROSS JOIN events ON events.event_key = event_json.event_key
        GROUP BY room_key ORDER BY bytes DESC LIMIT ${LARGEST_ROOMS})
      SELECT room_id AS roomId, round(bytes) AS bytes FROM sizes CROSS JOIN rooms AS r USING (room_key)
      WHERE ${IS_KNOWN} ORDER BY bytes DESC`.all();
