// The newest events of many rooms at once, for the syncs' timelines.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import type { RoomEventFilter } from "../../protocol/filters.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, type Sql, sql } from "../database/sql.ts";
import { inForce } from "../room/room-state.ts";
import { viewAllOrNone } from "./bounded-reads.ts";
import { byRoom, type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { countSegmentsRead } from "./moved-json.ts";
import {
  addMovedEvents,
  type Choices,
  listOverlaps,
  type Overlap,
  shareOfSegments,
} from "./moved-ranges.ts";
import { type Budgeted, withinBudget } from "./page-budget.ts";
import { type StateView, stateColumns } from "./state-views.ts";
import { filterCondition, type HistoryPoint, inOrderOf, narrows } from "./timelines.ts";

/** A range of one room's stream: the positions after `after`, up to and including `upTo`. */
export interface Window {
  roomKey: number;
  after: number;
  upTo: number;
}

/** Windows as a table with the columns room_key, after and up_to. */
export const windowTable = (windows: readonly Window[]): Sql => sql`(
  SELECT value ->> 'roomKey' AS room_key, value ->> 'after' AS after, value ->> 'upTo' AS up_to
  FROM ${each(windows.map(({ roomKey, after, upTo }) => ({ roomKey, after, upTo })))})`;

export interface LatestQuery {
  /** A table such as `windowTable` makes. `rooms` is the most rows that it can have. */
  windows: Sql;
  rooms: number;
  limit: number;
  filter: RoomEventFilter | undefined;
  /** The events that the filter may look at in all the windows, if fewer than for a page. */
  scanned?: number;
}

/** How many events a filter may examine in each window. */
const depthOf = ({ rooms, limit, scanned = PAGE_LIMITS.rowsScanned }: LatestQuery): number =>
  Math.max(limit, Math.floor(scanned / rooms));

const NEWEST_FIRST = sql`SELECT * FROM events
  WHERE room_key = w.room_key AND position > w.after AND position <= w.up_to
  ORDER BY position DESC, backfill_offset DESC`;

/**
 * The keys of the latest events of a window `w`. An event that follows a gap is included whatever
 * the filter says, since it tells a sync that its timeline is limited.
 */
const keysIn = (latest: LatestQuery): Sql => sql`
  SELECT t.event_key FROM (${NEWEST_FIRST} LIMIT ${depthOf(latest)}) AS t
  WHERE t.follows_gap OR ${filterCondition(latest.filter)} LIMIT ${latest.limit}`;

const latestEvents = (latest: LatestQuery): Sql => sql`
  ${latest.windows} AS w CROSS JOIN events AS recent ON recent.event_key IN (${keysIn(latest)})`;

/** The latest events of many rooms, in no order. It fails with `TooMuch` if they are too large. */
export const viewLatest = (viewer: Viewer, latest: LatestQuery): Query<EventView[]> =>
  viewAllOrNone(sql`SELECT recent.event_key FROM ${latestEvents(latest)}`, viewColumns(viewer));

/** Reads as many of one room's latest events as fit in a statement's bytes, and one more. */
export function viewLatestThatFit(
  viewer: Viewer,
  latest: LatestQuery,
): Query<(EventView & Budgeted)[]> {
  const fitting = withinBudget(
    sql`SELECT recent.event_key, recent.position, recent.backfill_offset FROM ${latestEvents(latest)}`,
    sql`ORDER BY position DESC, backfill_offset DESC`,
    SYNC_LIMITS.perStatement.bytes,
  );
  return sql`SELECT overBudget, ${viewColumns(viewer)}
             FROM ${fitting} CROSS JOIN events AS e USING (event_key)`.all();
}

/** Where the reading of a room's window stopped: at the first event that it did not take. */
export interface Stop extends HistoryPoint {
  roomId: RoomId;
}

const ROOM_OF_WINDOW = sql`(SELECT room_id FROM rooms WHERE room_key = w.room_key)`;

/**
 * Lists the windows in which a filter found too few events, and stopped before the window's start.
 */
export const listUnfinished = (latest: LatestQuery): Query<(Stop & { after: number })[]> =>
  narrows(latest.filter)
    ? sql`SELECT ${ROOM_OF_WINDOW} AS roomId, w.after, e.position, e.backfill_offset AS offset
          FROM ${latest.windows} AS w CROSS JOIN events AS e ON e.event_key =
            CASE WHEN (SELECT count(*) FROM (${keysIn(latest)})) < ${latest.limit}
            THEN (SELECT event_key FROM (${NEWEST_FIRST} LIMIT 1 OFFSET ${depthOf(latest)})) END`.all()
    : known([]);

const choicesOf = ({ limit, filter, rooms }: LatestQuery): Choices => ({
  direction: "b",
  limit,
  filter,
  segments: shareOfSegments(rooms),
});

/** Lists, by room ID, the windows whose latest events may include some that have moved. */
export function listMovedWindows(latest: LatestQuery): Query<Map<string, Overlap>> {
  // With no filter, a window is not read beyond the last event that D1 can give for it.
  const reach = narrows(latest.filter)
    ? sql`w.after`
    : sql`coalesce((SELECT position - 1 FROM (${NEWEST_FIRST} LIMIT 1 OFFSET ${latest.limit - 1})), w.after)`;
  const ranges = sql`(
    SELECT ${ROOM_OF_WINDOW} AS name, w.room_key, w.after, 0 AS after_offset, w.up_to,
      0 AS up_to_offset
    FROM (SELECT 1 FROM segments WHERE segment_key > 0 LIMIT 1)
    CROSS JOIN ${latest.windows} AS w
    WHERE EXISTS (SELECT 1 FROM segments WHERE room_key = w.room_key AND last_position > ${reach})
    LIMIT -1)`;
  return listOverlaps(ranges, choicesOf(latest));
}

/** Once this is false, a sync's timelines have only what is in D1, and are `limited`. */
export const maySyncReadSegments = (db: Database): boolean =>
  countSegmentsRead(db) < SYNC_LIMITS.segments;

/** Completes the windows' latest events with those that have moved. `cut` names the short ones. */
export async function addMovedToLatest(
  db: Database,
  viewer: Viewer,
  latest: LatestQuery,
  found: { views: readonly EventView[]; stops: readonly Stop[]; moved: Map<string, Overlap> },
): Promise<{ events: Map<string, EventView[]>; cut: Set<string> }> {
  const events = byRoom(found.views);
  const stops = new Map<string, Stop>(found.stops.map((stop) => [stop.roomId, stop]));
  const roomIds = [...new Set([...events.keys(), ...stops.keys(), ...found.moved.keys()])];
  const ranges = roomIds.map((roomId) => ({
    events: events.get(roomId)?.sort(inOrderOf("b")) ?? [],
    stop: stops.get(roomId),
    overlap: found.moved.get(roomId),
  }));
  const choices = { ...choicesOf(latest), ...(!maySyncReadSegments(db) && { segments: 0 }) };
  const readings = await addMovedEvents(db, viewer, ranges, choices);
  return {
    events: byRoom(readings.flatMap((reading) => reading.events)),
    cut: new Set(roomIds.filter((_, index) => readings[index]?.stop)),
  };
}

/** `sent` selects a room_key, a sender, and the position `after` at which to read their member event. */
function viewSenders(viewer: Viewer, sent: Sql): Query<StateView[]> {
  const member = inForce({
    roomKey: sql`sent.room_key`,
    type: sql`'m.room.member'`,
    stateKey: sql`sent.sender`,
    at: sql`sent.after`,
  });
  return viewAllOrNone(
    sql`SELECT s.event_key, s.since, s.until FROM (${sent}) AS sent CROSS JOIN room_state AS s ON ${member}`,
    stateColumns(viewer),
  );
}

/** Reads the member events that the senders of `viewLatest`'s events had when each window began. */
export const viewLatestSenders = (viewer: Viewer, latest: LatestQuery): Query<StateView[]> =>
  viewSenders(
    viewer,
    sql`SELECT DISTINCT w.room_key, w.after, recent.sender FROM ${latestEvents(latest)} WHERE w.after > 0`,
  );

/** The same for events that have been read, since D1 cannot tell who sent those that have moved. */
export const viewSendersOf = (
  viewer: Viewer,
  sent: readonly { roomId: string; after: number; sender: string }[],
): Query<StateView[]> =>
  sent.length === 0
    ? known([])
    : viewSenders(
        viewer,
        sql`SELECT DISTINCT room_key, value ->> 'after' AS after, value ->> 'sender' AS sender
            FROM ${each(sent)} CROSS JOIN rooms ON room_id = value ->> 'roomId'`,
      );
