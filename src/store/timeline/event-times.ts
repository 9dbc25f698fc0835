// Finds events by timestamp, for `/timestamp_to_event`. "Timely" events, which arrived soon after
// they were sent, are nearly in order already, so the history's own index is bisected for them. The
// rest have an index by time, and each segment's row gives the span of its events' times.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { keyOfRoom } from "../room/commit.ts";
import { TIMELY_MS } from "../room/events.ts";
import type { MovedEvent } from "../segments/format.ts";
import { ignoreUnreadable, readLocated, readSegment } from "../segments/read.ts";
import { locateIds } from "../segments/segments.ts";
import { historyOf, type Scan, scanPage } from "./history-pages.ts";
import { type Direction, type HistoryPoint, inOrderOf, type Page } from "./timelines.ts";

export interface TimedEvent extends HistoryPoint {
  key: number;
  id: EventId;
  sentAt: number;
  /** The event's row, if it was found in a segment. */
  moved?: MovedEvent;
}

/** A timestamp, and the direction in which to search from it. An exact match counts either way. */
export interface TimeSearch {
  ts: number;
  dir: Direction;
}

/** How far out of order two timely events can be, with room for servers' clocks to differ. */
const DISORDER_MS = 3 * TIMELY_MS;

const COLUMNS = sql`event_key AS key, event_id AS id, sent_at AS sentAt, position,
  backfill_offset AS offset`;

/** How many events one step of the bisection examines to find a timely one. */
const EVENTS_PROBED = 200;

/**
 * Bisects a room's history for the position at which its timely events cross a time. The result
 * falls short of that if a long run of untimely events hides the crossing.
 */
function crossing(roomKey: Sql, { ts, dir }: TimeSearch): Sql {
  const probed = sql`
    SELECT sent_at, untimely FROM events INDEXED BY events_in_history
    WHERE room_key = ${roomKey} AND position >= low + step AND position < low + 2 * step
    ORDER BY position`;
  const ifNone =
    dir === "f" ? sql`0` : sql`EXISTS (SELECT 1 FROM (${probed} LIMIT 1 OFFSET ${EVENTS_PROBED}))`;
  return sql`
    WITH RECURSIVE
      powers (step) AS (SELECT 1 UNION ALL SELECT step * 2 FROM powers WHERE step * 2 <= ${HEAD}),
      halves (low, step) AS (
        SELECT 0, max(step) FROM powers
        UNION ALL
        SELECT low + step * coalesce(
          (SELECT sent_at < ${ts} FROM (${probed} LIMIT ${EVENTS_PROBED}) WHERE NOT untimely LIMIT 1),
          ${ifNone}), step / 2
        FROM halves WHERE step > 0)
    SELECT max(low) AS position FROM halves`;
}

const isBeyond = ({ ts, dir }: TimeSearch): Sql =>
  dir === "f" ? sql`sent_at >= ${ts}` : sql`sent_at <= ${ts}`;

/** Lists a page's first timely events that are at or beyond a time. Each scan takes one call. */
async function listTimely(
  db: Database,
  roomKey: Sql,
  moment: TimeSearch,
  page: Page,
): Promise<TimedEvent[]> {
  const scan: Scan = {
    ...historyOf(roomKey),
    columns: sql`event_key, sent_at, untimely`,
    wanted: sql`NOT untimely AND ${isBeyond(moment)}`,
    rows: PAGE_LIMITS.rowsScanned,
  };
  const rows = await db.run(
    sql`SELECT ${COLUMNS}, unscanned FROM (SELECT event_key, unscanned FROM (${scanPage(scan, page)}))
        CROSS JOIN events USING (event_key)`.all<TimedEvent & { unscanned: number }>(),
  );
  const found = rows.filter(({ unscanned }) => unscanned === 0);
  const stop = rows.find(({ unscanned }) => unscanned === 1);
  if (!stop || found.length >= page.limit) return found;
  const rest =
    moment.dir === "f" ? { after: { ...stop, offset: stop.offset - 1 } } : { upTo: stop };
  const limit = page.limit - found.length;
  return [...found, ...(await listTimely(db, roomKey, moment, { ...page, ...rest, limit }))];
}

/** The most segments that are read, one after another, to find the events nearest to a time. */
const SEGMENTS_NEAR = 12;

interface Span {
  from: number;
  upTo: number;
}

/** `distance` is the least by which one of the segment's events can be beyond the time. */
interface NearSegment {
  folder: string;
  distance: number;
}

/** Of the segments that span the time, the narrowest come first: a wrong clock can widen any. */
function listSegmentsNear(roomKey: Sql, { ts, dir }: TimeSearch, span: Span): Query<NearSegment[]> {
  const [reaching, distance] =
    dir === "f"
      ? [sql`latest_at >= ${ts} ORDER BY latest_at`, sql`earliest_at - ${ts}`]
      : [sql`earliest_at <= ${ts} ORDER BY earliest_at DESC`, sql`${ts} - latest_at`];
  return sql`
    SELECT folder, max(0, ${distance}) AS distance
    FROM (SELECT * FROM segments WHERE room_key = ${roomKey} AND ${reaching} LIMIT ${PAGE_LIMITS.rowsScanned})
    WHERE messages > 0 AND last_position >= ${span.from} AND first_position <= ${span.upTo}
    ORDER BY distance, latest_at - earliest_at LIMIT ${SEGMENTS_NEAR}`.all();
}

function timesOf(events: readonly MovedEvent[], { from, upTo }: Span): TimedEvent[] {
  return events.flatMap((moved) => {
    const { event_key: key, event_id: id, sent_at: sentAt, position, backfill_offset } = moved;
    if (position === null || position < from || position > upTo) return [];
    return { key, id, sentAt, position, offset: backfill_offset ?? 0, moved };
  });
}

/** Lists the events nearest to a time, between two stream positions, the nearest first. */
export async function listEventsNear(
  db: Database,
  roomId: RoomId,
  moment: TimeSearch,
  { from, upTo, limit }: Span & { limit: number },
): Promise<TimedEvent[]> {
  const { ts, dir } = moment;
  const roomKey = keyOfRoom(roomId);
  const [order, sign] = dir === "f" ? [sql`ASC`, 1] : [sql`DESC`, -1];
  const [crossed, untimely, segments] = await db.batch([
    crossing(roomKey, { ts: ts - sign * DISORDER_MS, dir }).first<{ position: number }>(),
    sql`SELECT * FROM (
          SELECT ${COLUMNS} FROM events INDEXED BY untimely_events
          WHERE room_key = ${roomKey} AND untimely AND ${isBeyond(moment)}
          ORDER BY sent_at ${order}, position ${order}, backfill_offset ${order}
          LIMIT ${4 * PAGE_LIMITS.rowsScanned})
        WHERE position BETWEEN ${from} AND ${upTo} LIMIT ${limit}`.all<TimedEvent>(),
    listSegmentsNear(roomKey, moment, { from, upTo }),
  ]);
  const start = crossed?.position ?? 0;
  const [first, last] = dir === "f" ? [Math.max(start, from), upTo] : [from, Math.min(start, upTo)];
  const timely = await listTimely(db, roomKey, moment, {
    after: { position: first, offset: -1 },
    upTo: { position: last, offset: 0 },
    direction: dir,
    limit,
    filter: undefined,
  });
  const distanceOf = ({ sentAt }: TimedEvent): number => sign * (sentAt - ts);
  const nearestOf = (events: readonly TimedEvent[]): TimedEvent[] =>
    [...new Map(events.map((event) => [event.key, event])).values()]
      .filter((event) => distanceOf(event) >= 0)
      .sort((a, b) => distanceOf(a) - distanceOf(b) || inOrderOf(dir)(a, b))
      .slice(0, limit);

  let nearest = nearestOf([...timely, ...untimely]);
  for (const segment of segments) {
    const furthest = nearest[limit - 1];
    if (furthest && distanceOf(furthest) < segment.distance) break;
    // An unreadable segment matters only if it may hold the nearest event of all.
    const reading = readSegment(db.bucket, segment);
    const isNeeded = !nearest[0] || distanceOf(nearest[0]) >= segment.distance;
    const events = await (isNeeded ? reading : reading.catch(ignoreUnreadable));
    if (!events) return nearest.filter((event) => distanceOf(event) < segment.distance);
    nearest = nearestOf([...nearest, ...timesOf(events, { from, upTo })]);
  }
  return nearest;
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
  together([
    sql`SELECT 1 FROM events
        WHERE event_id = ${id} AND room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL`.exists(),
    locateIds([id], keyOfRoom(roomId)),
  ]).andThen(
    async ([isHere, located], db) =>
      isHere ||
      (await readLocated(db.bucket, located)).some(({ event }) => event.position !== null),
  );
