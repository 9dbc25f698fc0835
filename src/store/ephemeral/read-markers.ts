// Checks and saves receipts and fully read markers. receipts.ts reads receipts for the syncs.
import type { MatrixError } from "../../protocol/errors.ts";
import { type EventId, isEventId, type RoomId } from "../../protocol/identifiers.ts";
import { FULLY_READ, type ReadMarker } from "../../protocol/receipts.ts";
import type { Database } from "../database/database.ts";
import {
  each,
  guard,
  inChunks,
  known,
  type Query,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { leadsTo, threadOf } from "../room/event-threads.ts";
import { countsAsJoined } from "../room/partial-state.ts";
import type { MovedEvent } from "../segments/format.ts";
import { readEachLocated, SegmentUnreadable } from "../segments/read.ts";
import { locateIds } from "../segments/segments.ts";
import { hasRoomFor } from "../users/account-data.ts";

/** The size of a fully read marker's content, with the longest event ID. */
const FULLY_READ_BYTES = 270;
/** How many of a user's fully read markers may have headroom, and how much each is given. */
const MARKERS_WITH_HEADROOM = 10;
const HEADROOM = 50_000;

/** Whether a marker would move its user forwards, would change nothing, or must be refused. */
export type MarkerStatus =
  | "ahead"
  | "behind"
  | "not-joined"
  | "unknown-event"
  | "wrong-thread"
  | "over-quota";

/** What markers need to know of an event. */
type MarkedEvent = Pick<
  MovedEvent,
  "event_key" | "event_id" | "room_key" | "position" | "backfill_offset" | "redacted_by"
>;

export interface PlacedMarker extends ReadMarker {
  /**
   * Set once the segments have been searched for the marker's event, its thread's root and the marker
   * that it replaces. Marking an event does not recall it, since that would cost a segment's rewrite.
   */
  moved?: MarkedEvent[];
  /** The event of the fully read marker that was stored then. Another one needs another search. */
  replaces?: EventId | undefined;
}

/** A marker in a commit, with the stream position that it takes. */
export type PendingMarker = PlacedMarker & { slot: Slot };

/** A table with at least the events whose IDs `ids` selects, be they in D1 or moved. */
type EventsWith = (ids: Sql) => Sql;

function eventsFor(markers: readonly PlacedMarker[]): EventsWith {
  const moved = new Map(markers.flatMap(({ moved = [] }) => moved.map((e) => [e.event_id, e])));
  if (moved.size === 0) return () => sql`events`;
  return (ids) => sql`(
    SELECT event_key, event_id, room_key, position, backfill_offset, redacted_by
    FROM events WHERE event_id IN (${ids})
    UNION ALL SELECT value ->> 'event_key', value ->> 'event_id', value ->> 'room_key',
      value ->> 'position', value ->> 'backfill_offset', value ->> 'redacted_by'
    FROM ${each(moved.values())} LIMIT -1)`;
}

const idsOf = (markers: readonly ReadMarker[]): Sql =>
  sql`SELECT value FROM ${each(markers.map(({ eventId }) => eventId))}`;

/** Holds if both IDs are of events in the room's timeline, and the first is not before the second. */
const isAtOrAfter = (
  roomId: RoomId,
  events: EventsWith,
  first: Sql,
  second: Sql,
): Sql => sql`EXISTS (
  SELECT 1 FROM ${events(first)} AS a, ${events(second)} AS b
  WHERE a.event_id = ${first} AND b.event_id = ${second}
    AND a.room_key = ${keyOfRoom(roomId)} AND b.room_key = a.room_key
    AND (a.position, a.backfill_offset) >= (b.position, b.backfill_offset))`;

/** `unplaced` says that the status may depend on a moved event. */
interface StatusRow {
  request: number;
  status: MarkerStatus | "unplaced";
  /** The event of the fully read marker that this one would replace. */
  replaced: EventId | null;
}

/** Selects a `StatusRow` for each marker. Its `request` is the index of the list that it is in. */
function statusesOf(roomId: RoomId, requests: readonly (readonly PlacedMarker[])[]): Sql {
  const events = eventsFor(requests.flat());
  const rows = requests.flatMap((markers, request) =>
    markers.map(({ userId, threadId = "", type, eventId, moved, replaces }) => ({
      request,
      userId,
      threadId,
      type,
      eventId,
      isPlaced: moved && true,
      replaces,
    })),
  );
  // Clients also show a root, and what relates to it, in its thread. A redacted event's thread is
  // unknown, so any event of the room may be named as its root.
  const fitsThread = sql`
    given.thread_id IN ('', e.event_id, ${threadOf(sql`e.event_key`)})
    OR ${leadsTo(sql`e.event_key`, sql`given.thread_id`)}
    OR e.redacted_by IS NOT NULL
      AND EXISTS (SELECT 1 FROM ${events(sql`given.thread_id`)}
        WHERE event_id = given.thread_id AND room_key = e.room_key)`;
  const fitsQuota = hasRoomFor(sql`users.user_key`, { roomId, type: FULLY_READ }, FULLY_READ_BYTES);
  const replaced = sql`marker.content ->> 'event_id'`;
  const isNotNewer = isAtOrAfter(roomId, events, replaced, sql`given.event_id`);
  const hasSegments = (from: Sql): Sql => sql`EXISTS (
    SELECT 1 FROM segments WHERE room_key = given.room_key AND last_position >= ${from})`;
  const mayHaveMoved = sql`given.is_placed IS NULL AND ${hasSegments(sql`0`)}`;
  const mayReplaceMoved = sql`given.replaces IS NOT ${replaced} AND ${hasSegments(sql`e.position`)}`;
  return sql`
    SELECT given.request, ${replaced} AS replaced, CASE
        WHEN NOT ${countsAsJoined(sql`given.room_key`, sql`given.user_id`)} THEN 'not-joined'
        WHEN e.position IS NULL THEN iif(${mayHaveMoved}, 'unplaced', 'unknown-event')
        WHEN NOT (${fitsThread}) THEN iif(${mayHaveMoved}, 'unplaced', 'wrong-thread')
        WHEN (held.event_position, held.event_offset) >= (e.position, e.backfill_offset) THEN 'behind'
        WHEN given.type != ${FULLY_READ} THEN 'ahead'
        WHEN marker.content IS NULL THEN iif(${fitsQuota}, 'ahead', 'over-quota')
        WHEN ${isNotNewer} THEN 'behind'
        ELSE iif(${mayReplaceMoved}, 'unplaced', 'ahead') END AS status
    FROM (SELECT key, ${keyOfRoom(roomId)} AS room_key, value ->> 'request' AS request,
            value ->> 'userId' AS user_id, value ->> 'threadId' AS thread_id,
            value ->> 'type' AS type, value ->> 'eventId' AS event_id,
            value ->> 'isPlaced' AS is_placed, value ->> 'replaces' AS replaces
          FROM ${each(rows)}) AS given
    LEFT JOIN ${events(idsOf(requests.flat()))} AS e
      ON e.event_id = given.event_id AND e.room_key = given.room_key
    LEFT JOIN receipts AS held ON (held.room_key, held.user_id, held.thread_id, held.type)
      = (given.room_key, given.user_id, given.thread_id, given.type)
    LEFT JOIN users ON users.user_id = iif(given.type = ${FULLY_READ}, given.user_id, NULL)
    LEFT JOIN account_data AS marker
      ON (marker.user_key, marker.room_id, marker.type) = (users.user_key, ${roomId}, given.type)`;
}

export interface MarkersCheck {
  /** The error is that of a marked event's segment, which cannot be read. */
  status: MarkerStatus | MatrixError;
  /** The request's markers, in the form in which they are to be saved. */
  markers: readonly PlacedMarker[];
}

/** A request has the status of its first refused marker, or else is ahead if any marker is. */
function statusOf(rows: readonly StatusRow[]): StatusRow["status"] {
  const statuses = rows.map(({ status }) => status);
  const refusal = statuses.find((status) => status !== "ahead" && status !== "behind");
  return refusal ?? (statuses.includes("ahead") ? "ahead" : "behind");
}

const listStatuses = (
  roomId: RoomId,
  requests: readonly (readonly PlacedMarker[])[],
): Query<StatusRow[][]> =>
  sql`${statusesOf(roomId, requests)} ORDER BY given.key`.all<StatusRow>().map((rows) => {
    const byRequest = Map.groupBy(rows, ({ request }) => request);
    return requests.map((_, request) => byRequest.get(request) ?? []);
  });

interface Unplaced {
  markers: readonly ReadMarker[];
  /** The events on which the markers' status depends. */
  ids: EventId[];
  replaces: EventId | undefined;
}

/** Checks requests again, with the moved events that they depend on. */
async function checkAmongMoved(
  db: Database,
  roomId: RoomId,
  requests: readonly Unplaced[],
): Promise<MarkersCheck[]> {
  const wanted = requests.flatMap(({ ids }) => ids);
  const found = await readEachLocated(
    db.bucket,
    await db.run(locateIds(wanted, keyOfRoom(roomId))),
  );
  const placed = requests.map(({ markers, ids, replaces }) => {
    const moved: MarkedEvent[] = [];
    let failure: MatrixError | undefined;
    for (const id of ids) {
      const result = found.get(id);
      if (result && "event" in result) {
        const { event_key, event_id, room_key, position, backfill_offset, redacted_by } =
          result.event;
        moved.push({ event_key, event_id, room_key, position, backfill_offset, redacted_by });
      } else if (result) {
        // A marker that lies in a lost segment must not keep its user from moving it on.
        const isMarked = markers.some(({ eventId }) => eventId === id);
        if (isMarked || !(result.failure instanceof SegmentUnreadable)) failure = result.failure;
      }
    }
    return { failure, markers: markers.map((marker) => ({ ...marker, moved, replaces })) };
  });
  const rows = await db.run(
    listStatuses(
      roomId,
      placed.map(({ markers }) => markers),
    ),
  );
  const checks = placed.map(async ({ failure, markers }, index) => {
    const status = failure ?? statusOf(rows[index] ?? []);
    // Another request may have moved the fully read marker meanwhile.
    return status === "unplaced" ? db.run(checkMarkers(roomId, [markers])) : { status, markers };
  });
  return (await Promise.all(checks)).flat();
}

/** Checks the markers of several requests against the room and the markers that they would replace. */
export function checkMarkers(
  roomId: RoomId,
  requests: readonly (readonly ReadMarker[])[],
): Query<MarkersCheck[]> {
  if (requests.length === 0) return known([]);
  return listStatuses(roomId, requests).andThen(async (statuses, db) => {
    const checks = requests.map((markers, index) => {
      const rows = statuses[index] ?? [];
      const named = markers.flatMap(({ eventId, threadId }) => [eventId, threadId]);
      const [replaces] = rows.flatMap(({ replaced }) => replaced ?? []);
      const ids = [...named, replaces].filter(isEventId);
      return { status: statusOf(rows), markers, ids, replaces };
    });
    const unplaced = checks.filter(({ status }) => status === "unplaced");
    const again = unplaced.length === 0 ? [] : await checkAmongMoved(db, roomId, unplaced);
    return checks.map(({ status, markers }) =>
      status === "unplaced" ? (again.shift() as MarkersCheck) : { status, markers },
    );
  });
}

/** Fails the batch as `stale` unless `checkMarkers` would find every request to be ahead. */
export const guardMarkers = (
  roomId: RoomId,
  requests: readonly (readonly PlacedMarker[])[],
): Query<unknown> =>
  requests.length === 0
    ? known(0)
    : guard(sql`NOT EXISTS (
        SELECT 1 FROM (${statusesOf(roomId, requests)} LIMIT -1) GROUP BY request
        HAVING max(status NOT IN ('ahead', 'behind')) OR NOT max(status = 'ahead'))`);

/** Saves the receipts that are ahead of those they replace, each at its own stream position. */
export const saveReceipts = (roomId: RoomId, receipts: readonly PendingMarker[]): Query<unknown> =>
  inChunks(
    receipts,
    (rows) => sql`
      INSERT INTO receipts
        (room_key, user_id, thread_id, type, event_id, event_position, event_offset, ts, position)
      SELECT e.room_key, value ->> 'userId', coalesce(value ->> 'threadId', ''), value ->> 'type',
        e.event_id, e.position, e.backfill_offset, value ->> 'ts', ${slot(sql`value ->> 'slot'`)}
      FROM ${rows} CROSS JOIN ${eventsFor(receipts)(idsOf(receipts))} AS e
        ON e.event_id = value ->> 'eventId'
      WHERE e.room_key = ${keyOfRoom(roomId)} AND e.position IS NOT NULL
      ON CONFLICT DO UPDATE SET event_id = excluded.event_id, ts = excluded.ts,
        event_position = excluded.event_position, event_offset = excluded.event_offset,
        position = excluded.position
      WHERE (excluded.event_position, excluded.event_offset) > (event_position, event_offset)`,
  );

/**
 * A marker is given headroom unless its user has enough that hold some. Each of their syncs looks at
 * those, changed or not.
 */
const MARKER_HEADROOM = sql`iif((
  SELECT 1 FROM account_data AS other WHERE other.user_key = users.user_key AND other.position > ${HEAD}
  LIMIT 1 OFFSET ${MARKERS_WITH_HEADROOM - 1}), 0, ${HEADROOM})`;

/**
 * Saves the fully read markers that are ahead of those they replace, as room account data. The first
 * statement takes those that fit in their headroom, which the second then finds to be saved.
 */
export function saveFullyRead(roomId: RoomId, markers: readonly PendingMarker[]): Query<unknown> {
  const isAhead = sql`NOT ${isAtOrAfter(roomId, eventsFor(markers), sql`account_data.content ->> 'event_id'`, sql`excluded.content ->> 'event_id'`)}`;
  const save = (change: Sql, condition: Sql): Query<unknown> =>
    inChunks(
      markers,
      (rows) => sql`
        INSERT INTO account_data (user_key, room_id, type, position, headroom, content)
        SELECT user_key, ${roomId}, ${FULLY_READ}, at + headroom, headroom, content FROM (
          SELECT user_key, ${slot(sql`value ->> 'slot'`)} AS at, ${MARKER_HEADROOM} AS headroom,
            json_object('event_id', value ->> 'eventId') AS content
          FROM ${rows} CROSS JOIN users WHERE user_id = value ->> 'userId') WHERE TRUE
        ON CONFLICT DO UPDATE SET content = excluded.content, ${change} WHERE ${condition}`,
    );
  const left = sql`position - (excluded.position - excluded.headroom)`;
  return together([
    save(sql`headroom = ${left}`, sql`${left} >= 0 AND ${isAhead}`),
    save(sql`position = excluded.position, headroom = excluded.headroom`, isAhead),
  ]);
}
