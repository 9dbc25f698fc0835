// Finds the events that may move to segments, and keeps the mover's place in its search for them.
import { SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { each, joined, named, type Query, type Sql, sql, together } from "../database/sql.ts";
import { readSlice, type Table } from "../database/table-scans.ts";
import { bytesOf, jsonOf } from "../room/event-json.ts";
import { IS_WHOLE } from "../room/search-removals.ts";
import { isSticky } from "../room/sticky-events.ts";
import { EVENT_COLUMNS, type MovedEvent } from "../segments/format.ts";
import {
  hasJson,
  type Place,
  type Segment,
  SEGMENT_COLUMNS,
  segmentReaching,
  type SegmentRow,
  selectSegments,
  toSegment,
} from "../segments/segments.ts";

/** Each event of a slice may take a look at its room's latest events. */
const EVENTS_SEARCHED = 600;
/** The rows that one move looks at in a room's timeline, and again outside it. */
const ROWS_PER_RUN = 3000;

export interface MoverState {
  scannedTo: number;
  packedTo: number;
  isExhausted: number;
  isResting: number;
  lastSegmentKey: number;
}

export const readMoverState = (): Query<MoverState> =>
  sql`SELECT scanned_to AS scannedTo, exhausted AS isExhausted, resting AS isResting,
        packed_to AS packedTo, last_segment_key AS lastSegmentKey FROM history_mover`
    .first<MoverState>()
    .map((row) => row as MoverState);

export const markScannedTo = (key: number): Query<unknown> =>
  sql`UPDATE history_mover SET scanned_to = ${key}`.changes();

export const markExhausted = (): Query<unknown> =>
  sql`UPDATE history_mover SET scanned_to = 0, exhausted = 1, resting = 1`.changes();

export const markUnderTarget = (): Query<unknown> =>
  sql`UPDATE history_mover SET exhausted = 0, resting = 0`.changes();

export const endRest = (): Query<unknown> => sql`UPDATE history_mover SET resting = 0`.changes();

/** A room has no extremities while a purge deletes it, or before this server has been in it. */
export const HAS_TIMELINE = sql`rooms.extremities != '[]'`;

/** Holds for a row `e` whose content has been filled in, and which search has yet to index again. */
const AWAITS_INDEXING = sql`(${IS_WHOLE}
  AND EXISTS (SELECT 1 FROM search_removals WHERE event_key = e.event_key))`;

/** Holds if a row `e` of the events table may move. `kept` is how many of its room's latest stay. */
const isMovable = (roomKey: Sql, kept: number): Sql => sql`CASE
  WHEN e.state_key IS NOT NULL OR e.type = 'm.room.redaction' OR e.outcome = 'out-of-band' THEN FALSE
  WHEN NOT ${hasJson(sql`e.event_key`)} THEN FALSE
  WHEN ${isSticky(sql`e.event_key`)} THEN FALSE
  WHEN e.position IS NULL OR (e.position, e.backfill_offset) < (
    SELECT position, backfill_offset FROM events INDEXED BY events_in_history
    WHERE room_key = ${roomKey} AND position IS NOT NULL
    ORDER BY position DESC, backfill_offset DESC LIMIT 1 OFFSET ${kept - 1})
  THEN (SELECT ${HAS_TIMELINE} FROM rooms WHERE room_key = ${roomKey})
    AND e.event_id NOT IN (
      SELECT value ->> 'id' FROM json_each((SELECT extremities FROM rooms WHERE room_key = ${roomKey})))
    AND NOT EXISTS (SELECT 1 FROM recalled_events WHERE event_key = e.event_key)
    AND NOT ${AWAITS_INDEXING} END`;

/** An event outside the timeline is placed by its key, which is when it arrived. */
export interface OldestEvent extends Place {
  key: number;
  roomKey: number;
  roomId: RoomId;
}

const PLACE = sql`coalesce(e.position, e.event_key), coalesce(e.backfill_offset, 0)`;

/** Holds for a row `e` that could only join an unreadable segment. It must not hold up its room. */
const IS_STRANDED = sql`EXISTS (
  SELECT 1 FROM segments WHERE segment_key = (${segmentReaching(sql`e.room_key`, PLACE)})
    AND problem IS NOT NULL AND (first_position, first_offset) <= (${PLACE}))`;

const EVENTS_WITH_JSON: Table = {
  from: sql`event_json`,
  key: ["event_key"],
  columns: sql`event_key`,
  rows: EVENTS_SEARCHED,
};

/** The first movable events in the slice after a key. `next` is undefined at the table's end. */
export const listOldestEvents = (
  after: number,
  { kept, limit, skippedRooms }: { kept: number; limit: number; skippedRooms: readonly number[] },
): Query<{ events: OldestEvent[]; next: number | undefined }> =>
  readSlice(EVENTS_WITH_JSON, [after], (slice) =>
    sql`SELECT e.event_key AS key, e.room_key AS roomKey,
          coalesce(e.position, e.event_key) AS position, coalesce(e.backfill_offset, 0) AS offset,
          (SELECT room_id FROM rooms WHERE room_key = e.room_key) AS roomId
        FROM ${slice} CROSS JOIN events AS e USING (event_key)
        WHERE e.room_key NOT IN (SELECT value FROM ${each(skippedRooms)})
          AND ${isMovable(sql`e.room_key`, kept)} AND NOT ${IS_STRANDED}
        LIMIT ${limit}`.all<OldestEvent>(),
  ).map(({ result, next }) => ({ events: result, next: next && Number(next[0]) }));

/** The room's last segment that begins at or before a place, and its first that begins after it. */
export function findNeighbours(
  roomKey: number,
  { position, offset }: Place,
): Query<{ before: Segment | undefined; after: Segment | undefined }> {
  const ofRoom = sql`segments AS s INDEXED BY segments_in_history WHERE room_key = ${roomKey}`;
  return together([
    selectSegments(sql`${ofRoom} AND (last_position, last_offset) < (${position}, ${offset})
      ORDER BY last_position DESC, last_offset DESC LIMIT 1`),
    selectSegments(sql`${ofRoom} AND (last_position, last_offset) >= (${position}, ${offset})
      ORDER BY last_position, last_offset LIMIT 2`),
  ]).map((found) => {
    const isAfter = ({ first }: Segment): boolean =>
      (first.position - position || first.offset - offset) > 0;
    const segments = found.flat();
    return { before: segments.findLast((each) => !isAfter(each)), after: segments.find(isAfter) };
  });
}

/** An event as it was read from D1. It may be deleted there only while its fingerprint stands. */
export interface ReadEvent {
  event: MovedEvent;
  fingerprint: string;
}

const COLUMNS = joined(EVENT_COLUMNS.map((column) => sql`e.${named(column)}`));

/** Every column of a row `e`, and the size of its JSON, which any erasure of content changes. */
export const FINGERPRINT = sql`json_array(${COLUMNS}, ${bytesOf(sql`e.event_key`)})`;

const READ_COLUMNS = sql`${COLUMNS}, ${jsonOf(sql`e.event_key`)} AS json, ${FINGERPRINT} AS fingerprint`;

type ReadRow = MovedEvent & { fingerprint: string };

const toReadEvent = ({ fingerprint, ...event }: ReadRow): ReadEvent => ({ event, fingerprint });

export interface Run {
  /** The run begins a little before this event, for those that were the room's latest until lately. */
  oldest: OldestEvent;
  /** It lies strictly between these. */
  after: Place;
  before: Place;
  /** The greatest key and position that may move. */
  upTo: number;
  kept: number;
}

/** Reads the first movable events of a run, as many as one move takes. */
export function readRun({ oldest, after, before, upTo, kept }: Run): Query<ReadEvent[]> {
  const { roomKey, position, offset } = oldest;
  const history = sql`events AS e INDEXED BY events_in_history
    WHERE room_key = ${roomKey} AND position IS NOT NULL`;
  const [place, start] = [sql`(position, backfill_offset)`, sql`(${position}, ${offset})`];
  const earlier = sql`SELECT event_key FROM ${history}
    AND ${place} > (${after.position}, ${after.offset}) AND ${place} < ${start}
    ORDER BY position DESC, backfill_offset DESC LIMIT ${2 * SEGMENT_LIMITS.latestEventsKept}`;
  const later = sql`SELECT event_key FROM ${history}
    AND ${place} >= ${start} AND ${place} < (${before.position}, ${before.offset})
    ORDER BY position, backfill_offset LIMIT ${ROWS_PER_RUN}`;
  const outside = sql`SELECT event_key FROM events INDEXED BY events_outside_history
    WHERE room_key = ${roomKey} AND position IS NULL
      AND event_key >= ${position} AND event_key < ${before.position}
    ORDER BY event_key LIMIT ${ROWS_PER_RUN}`;
  const movable = (keys: Sql): Sql => sql`SELECT * FROM (
    SELECT e.event_key, coalesce(e.position, e.event_key) AS place, coalesce(e.backfill_offset, 0) AS offset
    FROM (${keys}) CROSS JOIN events AS e USING (event_key)
    WHERE max(e.event_key, coalesce(e.position, 0)) <= ${upTo} AND ${isMovable(sql`${roomKey}`, kept)}
    LIMIT ${SEGMENT_LIMITS.eventsPerMove})`;
  return sql`
    SELECT ${READ_COLUMNS} FROM (
      SELECT event_key, total(${bytesOf(sql`run.event_key`)}) OVER (
        ORDER BY place, offset ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
      FROM (${movable(earlier)} UNION ALL ${movable(later)} UNION ALL ${movable(outside)}
            ORDER BY place, offset LIMIT ${SEGMENT_LIMITS.eventsPerMove}) AS run)
    CROSS JOIN events AS e USING (event_key) WHERE bytes_before < ${SEGMENT_LIMITS.bytesPerMove}`
    .all<ReadRow>()
    .map((rows) => rows.map(toReadEvent));
}

/** A segment that holds stale copies of recalled events. */
export const findStaleSegment = (skipped: readonly number[]): Query<Segment | undefined> =>
  selectSegments(sql`recalled_events CROSS JOIN segments AS s USING (segment_key)
    CROSS JOIN rooms ON rooms.room_key = s.room_key
    WHERE ${HAS_TIMELINE} AND segment_key NOT IN (SELECT value FROM ${each(skipped)}) LIMIT 1`).map(
    ([segment]) => segment,
  );

/** The first recalled event after a key, and its segment. */
export const findRecalledAfter = (
  key: number,
): Query<{ key: number; segment: Segment } | undefined> =>
  sql`SELECT event_key AS recalledKey, ${SEGMENT_COLUMNS}
      FROM recalled_events CROSS JOIN segments AS s USING (segment_key)
      CROSS JOIN rooms ON rooms.room_key = s.room_key
      WHERE event_key > ${key} AND ${HAS_TIMELINE} ORDER BY event_key LIMIT 1`
    .first<SegmentRow & { recalledKey: number }>()
    .map((row) => row && { key: row.recalledKey, segment: toSegment(row) });

export const recalledFrom = ({ roomKey, key }: Segment): Sql =>
  sql`(SELECT event_key FROM recalled_events WHERE room_key = ${roomKey} AND segment_key = ${key})`;

export interface Recalled {
  keys: number[];
  /** Those that may go back into the segment. The others stay in D1 as ordinary events. */
  returning: ReadEvent[];
}

/** Reads a segment's recalled events. An outlier among them may have been placed outside its range. */
export const readRecalled = (segment: Segment): Query<Recalled> =>
  together({
    keys: sql`SELECT event_key AS key FROM ${recalledFrom(segment)}`
      .all<{ key: number }>()
      .map((rows) => rows.map(({ key }) => key)),
    returning: sql`
      SELECT ${READ_COLUMNS} FROM ${recalledFrom(segment)} CROSS JOIN events AS e USING (event_key)
      WHERE NOT ${AWAITS_INDEXING} AND (e.position IS NULL OR (e.position, e.backfill_offset)
        BETWEEN (${segment.first.position}, ${segment.first.offset})
        AND (${segment.last.position}, ${segment.last.offset}))`
      .all<ReadRow>()
      .map((rows) => rows.map(toReadEvent)),
  });
