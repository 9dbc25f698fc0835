import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { positionAt } from "../database/stream-marks.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import { withdrawNotifications } from "../push/notifications.ts";
import { jsonOf, shrinkEventJson } from "../room/event-json.ts";
import { deleteFileEvents } from "../room/file-events.ts";
import { deleteRelations } from "../room/relations.ts";
import { forgetInSearch } from "../room/search-removals.ts";
import { SEGMENT_COLUMNS, type Segment, type SegmentRow, toSegment } from "../segments/segments.ts";
import { wakeRooms } from "../server/due-wakes.ts";

export interface OldEvent {
  key: number;
  roomId: RoomId;
  version: string;
  /**
   * Null for an event that is kept: state, and redactions, which others may still need to apply. Null
   * too for a stub, which is erased with its segment.
   */
  json: string | null;
}

/**
 * The columns of an `OldEvent`, for a row `old` of events and its room. An event for which `wanted`
 * is false is kept too.
 */
export const oldEventColumns = (wanted: Sql = sql`TRUE`): Sql => sql`
  event_key AS key, room_id AS roomId, version,
  iif(state_key IS NULL AND type != 'm.room.redaction' AND ${wanted}, ${jsonOf(sql`old.event_key`)}, NULL) AS json`;

const arrivedBy = (time: number): Sql => sql`events AS e
  WHERE e.event_key > (SELECT expired_to FROM retention) AND e.event_key <= ${positionAt(time)}`;

/** The least key in a segment that retention has not dealt with, as an index spells it. */
const FIRST_UNEXPIRED = sql`max(first_key, expired_to + 1)`;

/** The segments, of the whole server or of one room, with events that had arrived by a time. */
export function segmentsDueBy(time: number | Sql, roomKey?: number | Sql): Sql {
  const isDue = sql`expired_to < last_key AND ${FIRST_UNEXPIRED} <= ${positionAt(time)}`;
  return roomKey === undefined
    ? sql`segments AS s INDEXED BY segments_to_expire WHERE ${isDue}`
    : sql`segments AS s INDEXED BY segments_to_expire_by_room WHERE s.room_key = ${roomKey} AND ${isDue}`;
}

export const hasOldEvents = (time: number): Query<boolean> =>
  sql`SELECT 1 WHERE EXISTS (SELECT 1 FROM ${arrivedBy(time)})
        OR EXISTS (SELECT 1 FROM ${segmentsDueBy(time)})`.exists();

/** The next events that had arrived by a time, and that retention has not dealt with. */
export const listOldEvents = (time: number): Query<OldEvent[]> =>
  sql`SELECT ${oldEventColumns()}
      FROM (SELECT * FROM ${arrivedBy(time)}
            ORDER BY e.event_key LIMIT ${UPKEEP_LIMITS.eventsExpiredPerStep}) AS old
      CROSS JOIN rooms USING (room_key) ORDER BY event_key`.all();

/**
 * Takes events out of the timeline. In its redacted form, `json`, each keeps its place in the graph.
 * A lost event has no such form.
 * Returns the rooms whose unread counts may have fallen, and the stream position of that change.
 */
export function eraseMessages(
  events: readonly { key: number; roomId: RoomId; json?: string }[],
): Query<{ recounted: RoomId[]; position: number }> {
  const keys = events.map(({ key }) => key);
  const rooms = [...Map.groupBy(events, ({ roomId }) => roomId)];
  const withdrawals = rooms.map(([roomId, own]) =>
    withdrawNotifications(roomId, { keys: own.map(({ key }) => key), at: -1 }),
  );
  return together([
    together(withdrawals),
    advanceStream(),
    deleteRelations(keys),
    deleteFileEvents(sql`SELECT value FROM ${each(keys)}`),
    shrinkEventJson(events.flatMap(({ key, json }) => (json ? { key, json } : []))),
    forgetInSearch(sql`SELECT value FROM ${each(keys)}`),
    sql`UPDATE events SET position = NULL, backfill_offset = NULL, contains_url = 0
        WHERE event_key IN (SELECT value FROM ${each(keys)})`.changes(),
    wakeRooms(sql`SELECT room_id FROM rooms WHERE position >= ${HEAD} AND changed_at = ${HEAD}`),
  ]).map(([hadAny, position]) => ({
    recounted: rooms.filter((_, index) => hadAny[index]).map(([roomId]) => roomId),
    position,
  }));
}

export const markExpiredTo = (key: number): Query<unknown> =>
  sql`UPDATE retention SET expired_to = max(expired_to, ${key})`.changes();

export interface OldSegment {
  segment: Segment;
  roomId: RoomId;
  version: string;
  /** Its events have expired from the first of these keys up to the second. */
  dueFrom: number;
  dueTo: number;
}

/** The next segments with events that had arrived by a time, beyond those due from the key `after`. */
export const listOldSegments = (
  time: number,
  after: number,
  roomKey?: number,
): Query<OldSegment[]> =>
  sql`SELECT due.*, room_id AS roomId, version, ${positionAt(time)} AS dueTo
      FROM (SELECT ${SEGMENT_COLUMNS}, ${FIRST_UNEXPIRED} AS dueFrom
            FROM ${segmentsDueBy(time, roomKey)} AND ${FIRST_UNEXPIRED} > ${after}
            ORDER BY ${FIRST_UNEXPIRED} LIMIT ${UPKEEP_LIMITS.segmentsErasedPerStep}) AS due
      CROSS JOIN rooms ON room_key = due.roomKey ORDER BY dueFrom`
    .all<SegmentRow & Omit<OldSegment, "segment">>()
    .map((rows) =>
      rows.map(({ roomId, version, dueFrom, dueTo, ...row }) => ({
        segment: toSegment(row),
        roomId,
        version,
        dueFrom,
        dueTo,
      })),
    );

export const markSegmentExpiredTo = (segment: Segment, key: number): Query<unknown> =>
  sql`UPDATE segments SET expired_to = max(expired_to, ${key})
      WHERE segment_key = ${segment.key}`.changes();

/** Whether more than this many moved events are back in D1, until their segments are rewritten. */
export const hasMoreRecalledThan = (count: number): Query<boolean> =>
  sql`SELECT 1 FROM recalled_events LIMIT 1 OFFSET ${count}`.exists();
