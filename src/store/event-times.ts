// Finds events by their timestamps. Those that arrived on time are nearly in order already, so the
// history's own index is bisected for them. The rest have an index by time.
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { TIMELY_MS } from "./events.ts";
import { type Query, type Sql, sql, together } from "./sql.ts";
import { HEAD } from "./stream.ts";
import type { Direction, HistoryPoint } from "./timelines.ts";

export interface TimedEvent extends HistoryPoint {
  key: number;
  id: EventId;
  sentAt: number;
}

/** A time, and which way to look from it. An event at that very time counts either way. */
export interface Moment {
  ts: number;
  dir: Direction;
}

/** How far out of order two timely events can be, with room for servers' clocks to differ. */
const SLACK_MS = 3 * TIMELY_MS;

const COLUMNS = sql`event_key AS key, event_id AS id, sent_at AS sentAt, position,
  backfill_offset AS offset`;

/** A position at which the room's timely events cross from before a time to after it. */
const crossing = (roomKey: Sql, ts: number): Sql => sql`(
  WITH RECURSIVE
    powers (step) AS (SELECT 1 UNION ALL SELECT step * 2 FROM powers WHERE step * 2 <= ${HEAD}),
    halves (low, step) AS (
      SELECT 0, max(step) FROM powers
      UNION ALL
      SELECT low + step * coalesce((
        SELECT sent_at < ${ts} FROM events INDEXED BY events_in_history
        WHERE room_key = ${roomKey} AND position >= low + step AND position < low + 2 * step
          AND NOT untimely
        ORDER BY position LIMIT 1), 0), step / 2
      FROM halves WHERE step > 0)
  SELECT max(low) FROM halves)`;

/** The events nearest to a time and between two stream positions, the nearest first. */
export function listEventsNear(
  roomId: RoomId,
  { ts, dir }: Moment,
  { from, upTo, limit }: { from: number; upTo: number; limit: number },
): Query<TimedEvent[]> {
  const roomKey = keyOfRoom(roomId);
  const [order, sign] = dir === "f" ? [sql`ASC`, 1] : [sql`DESC`, -1];
  const isBeyond = dir === "f" ? sql`sent_at >= ${ts}` : sql`sent_at <= ${ts}`;
  const start = crossing(roomKey, ts - sign * SLACK_MS);
  const span =
    dir === "f" ? sql`max(${start}, ${from}) AND ${upTo}` : sql`${from} AND min(${start}, ${upTo})`;
  return together([
    sql`SELECT ${COLUMNS} FROM events INDEXED BY events_in_history
        WHERE room_key = ${roomKey} AND position BETWEEN ${span} AND NOT untimely AND ${isBeyond}
        ORDER BY position ${order} LIMIT ${limit}`.all<TimedEvent>(),
    sql`SELECT ${COLUMNS} FROM events INDEXED BY untimely_events
        WHERE room_key = ${roomKey} AND untimely AND ${isBeyond} AND position BETWEEN ${from} AND ${upTo}
        ORDER BY sent_at ${order}, position ${order}, backfill_offset ${order}
        LIMIT ${limit}`.all<TimedEvent>(),
  ]).map((parts) =>
    parts
      .flat()
      .sort(
        (a, b) => sign * (a.sentAt - b.sentAt || a.position - b.position || a.offset - b.offset),
      )
      .slice(0, limit),
  );
}

/** The position of the earliest gap in a room's history that does not end before a time. */
export const findGapReaching = (roomId: RoomId, ts: number): Query<number | undefined> =>
  sql`SELECT position FROM gaps AS g WHERE room_key = ${keyOfRoom(roomId)} AND ${ts} <= (
        SELECT sent_at FROM events WHERE room_key = g.room_key AND position >= g.position
        ORDER BY position, backfill_offset LIMIT 1)
      ORDER BY position LIMIT 1`
    .first<{ position: number }>()
    .map((row) => row?.position);

export const isInHistory = (roomId: RoomId, id: EventId): Query<boolean> =>
  sql`SELECT 1 FROM events
      WHERE event_id = ${id} AND room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL`.exists();
