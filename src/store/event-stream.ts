// Reads for the endpoints that came before /sync.
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { each, known, type Query, sql } from "./sql.ts";
import { type Window, windowTable } from "./timelines.ts";

/** The earliest events of several windows together, in stream order. Backfill is never news. */
export function viewEarliest(
  viewer: Viewer,
  windows: readonly Window[],
  limit: number,
): Query<EventView[]> {
  if (windows.length === 0) return known([]);
  return sql`
    SELECT ${viewColumns(viewer)} FROM (
      SELECT early.event_key FROM ${windowTable(windows)} AS w
      CROSS JOIN events AS early ON early.event_key IN (
        SELECT t.event_key FROM events AS t
        WHERE t.room_key = w.room_key AND t.position > w.after AND t.position <= w.up_to
          AND t.backfill_offset = 0
        ORDER BY t.position LIMIT ${limit})
      ORDER BY early.position LIMIT ${limit}
    ) AS chosen CROSS JOIN events AS e USING (event_key) ORDER BY e.position`.all();
}

export const findRoomOfEvent = (eventId: EventId): Query<RoomId | undefined> =>
  sql`SELECT room_id AS roomId FROM events CROSS JOIN rooms USING (room_key)
      WHERE event_id = ${eventId}`
    .first<{ roomId: RoomId }>()
    .map((row) => row?.roomId);

export const listPublishedAmong = (roomKeys: readonly number[]): Query<Set<number>> =>
  sql`SELECT room_key AS roomKey FROM ${each(roomKeys)} CROSS JOIN rooms ON room_key = value
      WHERE published`
    .all<{ roomKey: number }>()
    .map((rows) => new Set(rows.map(({ roomKey }) => roomKey)));
