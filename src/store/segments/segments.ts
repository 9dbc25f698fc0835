// Finds the segments that hold a range of history, or some events.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Database } from "../database/database.ts";
import { each, guard, known, type Query, readInChunks, type Sql, sql } from "../database/sql.ts";
import { sumOver } from "../database/table-scans.ts";
import { locatorOfId } from "./format.ts";

/** A history position. */
export interface Place {
  position: number;
  offset: number;
}

export interface Segment {
  key: number;
  roomKey: number;
  /** The object's prefix in R2, which is also the segment's version. */
  folder: string;
  first: Place;
  last: Place;
  /** How many events it holds, and how many of those are in the timeline. */
  events: number;
  messages: number;
}

export interface SegmentRow extends Omit<Segment, "first" | "last"> {
  firstPosition: number;
  firstOffset: number;
  lastPosition: number;
  lastOffset: number;
}

/** The columns of a `SegmentRow`, for a row `s` of the segments table. */
export const SEGMENT_COLUMNS = sql`
  s.segment_key AS key, s.room_key AS roomKey, s.folder, s.events, s.messages,
  s.first_position AS firstPosition, s.first_offset AS firstOffset,
  s.last_position AS lastPosition, s.last_offset AS lastOffset`;

export const toSegment = (row: SegmentRow): Segment => ({
  key: row.key,
  roomKey: row.roomKey,
  folder: row.folder,
  first: { position: row.firstPosition, offset: row.firstOffset },
  last: { position: row.lastPosition, offset: row.lastOffset },
  events: row.events,
  messages: row.messages,
});

export const distinctSegments = (segments: readonly Segment[]): Segment[] => [
  ...new Map(segments.map((segment) => [segment.folder, segment])).values(),
];

/** `rest` follows FROM, and has the segments table as `s`. */
export const selectSegments = (rest: Sql): Query<Segment[]> =>
  sql`SELECT ${SEGMENT_COLUMNS} FROM ${rest}`.all<SegmentRow>().map((rows) => rows.map(toSegment));

/** Selects the key of a room's first segment that does not end before a position and an offset. */
export const segmentReaching = (roomKey: Sql, place: Sql): Sql => sql`
  SELECT segment_key FROM segments AS reaching INDEXED BY segments_in_history
  WHERE reaching.room_key = ${roomKey} AND (last_position, last_offset) >= (${place})
  ORDER BY last_position, last_offset LIMIT 1`;

const byPlace = (direction: "b" | "f"): Sql =>
  direction === "b"
    ? sql`ORDER BY last_position DESC, last_offset DESC`
    : sql`ORDER BY last_position, last_offset`;

/**
 * Selects the keys of the first segments, in a direction, that overlap the history after `start` and
 * up to `end`. Each of those is a position and an offset.
 */
export function segmentsIn(
  roomKey: Sql,
  { start, end, direction }: { start: Sql; end: Sql; direction: "b" | "f" },
  limit: number,
): Sql {
  const endsWithin = sql`
    SELECT segment_key FROM segments INDEXED BY segments_in_history
    WHERE room_key = ${roomKey} AND (last_position, last_offset) > (${start})
      AND (last_position, last_offset) <= (${end})
    ${byPlace(direction)} LIMIT ${limit}`;
  return sql`
    SELECT segment_key FROM segments
    WHERE segment_key IN (
        SELECT * FROM (${endsWithin}) UNION ALL SELECT * FROM (${segmentReaching(roomKey, end)}))
      AND (first_position, first_offset) <= (${end}) AND (last_position, last_offset) > (${start})
    ${byPlace(direction)} LIMIT ${limit}`;
}

/** The first segments, in a direction, that overlap the history after `after` and up to `upTo`. */
export function listSegmentsIn(
  roomKey: Sql,
  { after, upTo, direction }: { after: Place; upTo: Place; direction: "b" | "f" },
  limit: number,
): Query<Segment[]> {
  const start = sql`${after.position}, ${after.offset}`;
  const end = sql`${upTo.position}, ${upTo.offset}`;
  return selectSegments(sql`segments AS s
    WHERE segment_key IN (${segmentsIn(roomKey, { start, end, direction }, limit)})
    ${byPlace(direction)}`);
}

/** Holds unless the event with this key has moved, or does not exist. */
export const hasJson = (key: Sql): Sql =>
  sql`EXISTS (SELECT 1 FROM event_json AS held WHERE held.event_key = ${key})`;

const isOfRoom = (roomKey: Sql | undefined): Sql =>
  roomKey ? sql`s.room_key = ${roomKey}` : sql`TRUE`;

/** A segment that may hold the event with this ID or key. */
export interface Located<Name> {
  wanted: Name;
  segment: Segment;
}

const locate = <Name>(
  items: readonly unknown[],
  select: (list: Sql) => Sql,
): Query<Located<Name>[]> =>
  readInChunks<SegmentRow & { wanted: Name }>(items, select).map((rows) =>
    rows.map((row) => ({ wanted: row.wanted, segment: toSegment(row) })),
  );

/** Locates those of these events whose JSON is not in D1. */
export const locateIds = <Id extends string>(
  ids: readonly Id[],
  roomKey?: Sql,
): Query<Located<Id>[]> =>
  locate(
    [...new Set(ids)].map((id) => ({ id, locator: locatorOfId(id) })),
    (list) => sql`
      SELECT value ->> 'id' AS wanted, ${SEGMENT_COLUMNS}
      FROM ${list} CROSS JOIN segment_locators ON locator = value ->> 'locator'
      CROSS JOIN segments AS s USING (segment_key)
      WHERE ${isOfRoom(roomKey)}
        AND NOT ${hasJson(sql`(SELECT event_key FROM events WHERE event_id = value ->> 'id')`)}`,
  );

/**
 * Selects the segment that may hold the event with a key, or NULL if its JSON is in D1. With no room,
 * a moved event is found only if it is a stub or has a locator for its key.
 */
export const segmentOfKey = (key: Sql, roomKey?: Sql): Sql => sql`
  iif(${hasJson(key)}, NULL, coalesce(
    (SELECT segment_key FROM segment_locators WHERE locator = -${key}),
    (${segmentReaching(
      roomKey ?? sql`(SELECT own.room_key FROM events AS own WHERE own.event_key = ${key})`,
      sql`${key}, 0`,
    )})))`;

/** Locates those of these events whose JSON is not in D1, as `segmentOfKey` does. */
export const locateKeys = (keys: readonly number[], roomKey?: Sql): Query<Located<number>[]> =>
  locate(
    [...new Set(keys)],
    (list) => sql`
      SELECT value AS wanted, ${SEGMENT_COLUMNS}
      FROM ${list} CROSS JOIN segments AS s ON s.segment_key = ${segmentOfKey(sql`value`, roomKey)}
      WHERE ${isOfRoom(roomKey)} AND value BETWEEN s.first_key AND s.last_key`,
  );

/** Fails the batch if any of these segments has been rewritten or dropped. */
export const guardSegments = (segments: readonly Segment[]): Query<unknown> =>
  segments.length === 0
    ? known(undefined)
    : guard(sql`NOT EXISTS (
        SELECT 1 FROM ${each(distinctSegments(segments).map(({ key, folder }) => ({ key, folder })))}
        WHERE value ->> 'folder' IS NOT (
          SELECT folder FROM segments WHERE segment_key = value ->> 'key'))`);

/** Fails the batch if any of these events has moved, or has been deleted. */
export const guardInDatabase = (keys: readonly number[]): Query<unknown> =>
  keys.length === 0
    ? known(undefined)
    : guard(sql`NOT EXISTS (SELECT 1 FROM ${each(keys)} WHERE NOT ${hasJson(sql`value`)})`);

export const measureSegments = (
  db: Database,
): Promise<Record<"segments" | "events" | "bytes", number>> =>
  sumOver(
    db,
    { from: sql`segments`, key: ["segment_key"], rows: 2 * PAGE_LIMITS.rowsScanned },
    (slice) =>
      sql`SELECT count(*) AS segments, total(events) AS events, total(bytes) AS bytes FROM ${slice}`,
  );

/** Whether the last search for history to move left the database above its target. */
export const isOutOfMovableHistory = (): Query<boolean> =>
  sql`SELECT 1 FROM history_mover WHERE exhausted`.exists();
