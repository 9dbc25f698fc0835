// Reads for the endpoints that came before /sync: `GET /events` and `/initialSync`.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { pagesOf } from "../database/in-pages.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import type { MovedEvent } from "../segments/format.ts";
import { readLocated } from "../segments/read.ts";
import { locateIds } from "../segments/segments.ts";
import { type Window, windowTable } from "../timeline/latest-events.ts";
import { findMovedEvents, listOverlaps, shareOfSegments } from "../timeline/moved-ranges.ts";

/** An event to send: one from a room's timeline, or one of the viewer's own member events. */
export interface StreamEvent {
  key: number;
  position: number;
  /** The event's row, if it was found in a segment. */
  moved?: MovedEvent;
}

/** The earliest events of some windows. None is missing up to the position `completeTo`. */
export interface Earliest {
  events: StreamEvent[];
  completeTo: number;
}

/** Keeps the first of some events, as far as they are complete. */
export function keepEarliest({ events, completeTo }: Earliest, limit: number): Earliest {
  const first = [...new Map(events.map((event) => [event.key, event])).values()]
    .filter(({ position }) => position <= completeTo)
    .sort((a, b) => a.position - b.position)
    .slice(0, limit);
  return { events: first, completeTo: first[limit - 1]?.position ?? completeTo };
}

const listStored = (windows: readonly Window[], limit: number): Query<StreamEvent[]> =>
  sql`SELECT early.event_key AS key, early.position FROM ${windowTable(windows)} AS w
      CROSS JOIN events AS early ON early.event_key IN (
        SELECT t.event_key FROM events AS t
        WHERE t.room_key = w.room_key AND t.position > w.after AND t.position <= w.up_to
          AND t.backfill_offset = 0
        ORDER BY t.position LIMIT ${limit})
      ORDER BY early.position LIMIT ${limit}`.all();

/** Lists the earliest events of any number of windows, in stream order, without backfilled events. */
export async function listEarliest(
  db: Database,
  windows: readonly Window[],
  limit: number,
): Promise<Earliest> {
  const choices = { direction: "f", limit, segments: shareOfSegments(windows.length) } as const;
  const windowsPerRead = Math.floor(PAGE_LIMITS.segmentsPerRead / choices.segments);
  let earliest: Earliest = { events: [], completeTo: FOREVER };
  let failure: { at: number; error: Error } | undefined;
  for (const some of pagesOf(windows, Math.floor(PAGE_LIMITS.rowsScanned / limit))) {
    const ranges = sql`(
      SELECT room_key || ' ' || after AS name, room_key, after + 1 AS after, -1 AS after_offset,
        up_to, 0 AS up_to_offset
      FROM ${windowTable(some)})`;
    const [stored, overlaps] = await db.batch([
      listStored(some, limit),
      listOverlaps(ranges, choices),
    ]);
    earliest = keepEarliest({ ...earliest, events: [...earliest.events, ...stored] }, limit);
    for (const group of pagesOf([...overlaps.values()], windowsPerRead)) {
      const horizon = { position: earliest.completeTo, offset: 0 };
      const found = group.map((overlap) => ({ events: [], stop: horizon, overlap }));
      for (const { events, stop, error } of await findMovedEvents(db, found, choices)) {
        const completeTo = Math.min(earliest.completeTo, stop ? stop.position - 1 : FOREVER);
        if (error && completeTo < earliest.completeTo) failure = { at: completeTo, error };
        const live = events.flatMap((moved) =>
          moved.offset === 0 ? { key: moved.event_key, position: moved.position, moved } : [],
        );
        earliest = keepEarliest({ events: [...earliest.events, ...live], completeTo }, limit);
      }
    }
  }
  if (earliest.events.length === 0 && failure?.at === earliest.completeTo) throw failure.error;
  return earliest;
}

export const findRoomOfEvent = (eventId: EventId): Query<RoomId | undefined> =>
  together([
    sql`SELECT room_id AS roomId FROM events CROSS JOIN rooms USING (room_key)
        WHERE event_id = ${eventId}`.first<{ roomId: RoomId }>(),
    locateIds([eventId]),
  ]).andThen(async ([stored, located], db) => {
    const [found] = stored ? [] : await readLocated(db.bucket, located);
    const room = sql`SELECT room_id AS roomId FROM rooms WHERE room_key = ${found?.event.room_key}`;
    return (found ? await db.run(room.first<{ roomId: RoomId }>()) : stored)?.roomId;
  });

export const listPublishedAmong = (roomKeys: readonly number[]): Query<Set<number>> =>
  sql`SELECT room_key AS roomKey FROM ${each(roomKeys)} CROSS JOIN rooms ON room_key = value
      WHERE published`
    .all<{ roomKey: number }>()
    .map((rows) => new Set(rows.map(({ roomKey }) => roomKey)));
