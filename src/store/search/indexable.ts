// What the indexer reads of the main database.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import type { HistoryVisibility } from "../../protocol/visibility.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { jsonOf } from "../room/event-json.ts";
import { IS_INDEXED, IS_WHOLE } from "../room/search-removals.ts";
import { hasJson } from "../segments/segments.ts";
import type { IndexCursor, Marks } from "./index-cursor.ts";

export interface IndexableEvent {
  key: number;
  roomKey: number;
  type: string;
  stateKey: UserId | null;
  sentAt: number;
  position: number;
  visibility: HistoryVisibility | null;
  content: JsonObject;
}

type IndexableRow = Omit<IndexableEvent, "content"> & { content: string; bytesSoFar: number };

/** The first of the rows `e` that `events` gives, up to and including the one that passes `bytes`. */
const readIndexable = (events: Sql, bytes: number, order = sql`ASC`): Query<IndexableRow[]> =>
  sql`SELECT * FROM (
        SELECT *, sum(octet_length(content)) OVER (ORDER BY key ${order}) AS bytesSoFar FROM (
          SELECT e.event_key AS key, e.room_key AS roomKey, e.type, e.state_key AS stateKey,
            e.sent_at AS sentAt, coalesce(e.position, 0) AS position, e.visibility,
            ${jsonOf(sql`e.event_key`)} -> '$.content' AS content
          FROM ${events}))
      WHERE bytesSoFar - octet_length(content) < ${bytes} ORDER BY key ${order}`.all();

const parseIndexable = (row: IndexableRow): IndexableEvent => ({
  ...row,
  content: parseJsonObject(row.content),
});

/**
 * The next keys whose words must leave the index. Those of them that have been given their content,
 * after first coming without it, are also in `filledIn`, to be indexed again.
 */
export function listRemovals({ limit, bytes }: Record<"limit" | "bytes", number>): Query<{
  keys: number[];
  filledIn: IndexableEvent[];
  hasMore: boolean;
}> {
  const next = sql`(SELECT event_key FROM search_removals ORDER BY event_key LIMIT ${limit})`;
  return together([
    sql`SELECT event_key AS key FROM ${next}`.all<{ key: number }>(),
    readIndexable(sql`${next} CROSS JOIN events AS e USING (event_key) WHERE ${IS_WHOLE}`, bytes),
  ]).map(([rows, filledIn]) => {
    const last = filledIn.at(-1);
    const upTo = last && last.bytesSoFar >= bytes ? last.key : Infinity;
    return {
      keys: rows.map(({ key }) => key).filter((key) => key <= upTo),
      filledIn: filledIn.map(parseIndexable),
      hasMore: rows.length === limit || upTo < Infinity,
    };
  });
}

export interface EventScan {
  /** The key that the scan starts beyond. */
  from: number;
  backwards?: boolean;
  /** A condition on a row `e`, which every event that may have words meets by default. */
  wanted?: Sql;
  scan: number;
  limit: number;
  bytes: number;
}

export const IS_MEMBER = sql`e.type = 'm.room.member'`;

export const isInRooms = (roomKeys: readonly number[]): Sql =>
  sql`+e.room_key IN (SELECT value FROM ${each(roomKeys)})`;

/**
 * The next events in D1 that may have words to index, and the key as far as which there are no others.
 * An outlier is among them, since it keeps its key if it is given a place in the history later.
 */
export function listIndexable({
  from,
  backwards,
  wanted = sql`TRUE`,
  scan,
  limit,
  bytes,
}: EventScan): Query<{ events: IndexableEvent[]; upTo: number; hasMore: boolean }> {
  const [beyond, within, furthest, order] = backwards
    ? [sql`<`, sql`>=`, sql`min`, sql`DESC`]
    : [sql`>`, sql`<=`, sql`max`, sql`ASC`];
  const scanned = sql`(SELECT event_key FROM events WHERE event_key ${beyond} ${from}
    ORDER BY event_key ${order} LIMIT ${scan})`;
  return together([
    sql`SELECT count(*) AS count, ${furthest}(event_key) AS last FROM ${scanned}`.first<{
      count: number;
      last: number | null;
    }>(),
    readIndexable(
      sql`events AS e
          WHERE e.event_key ${beyond} ${from}
            AND e.event_key ${within} (SELECT ${furthest}(event_key) FROM ${scanned})
            AND ${IS_INDEXED} AND ${wanted} AND ${hasJson(sql`e.event_key`)}
          ORDER BY e.event_key ${order} LIMIT ${limit}`,
      bytes,
      order,
    ),
  ]).map(([span, rows]) => {
    const last = rows.at(-1);
    const isFull = last !== undefined && (rows.length === limit || last.bytesSoFar >= bytes);
    return {
      events: rows.map(parseIndexable),
      upTo: isFull ? last.key : (span?.last ?? from),
      hasMore: isFull || span?.count === scan,
    };
  });
}

export interface IndexableSegment {
  key: number;
  folder: string;
  latestAt: number;
  /** The keys of events that have been redacted or erased since the object was written. */
  erased: number[];
}

/** The segments that one step examines for those that it must read. */
const SEGMENTS_SCANNED = PAGE_LIMITS.rowsScanned / 5;

interface SegmentScan {
  segments: IndexableSegment[];
  upTo: number;
  hasMore: boolean;
}

/** The next segments `s` that have messages and are `wanted`, as `listIndexable` does for events. */
function listSegments(
  { from, backwards, wanted = sql`TRUE` }: Pick<EventScan, "from" | "backwards" | "wanted">,
  limit: number,
): Query<SegmentScan> {
  const [beyond, furthest, order] = backwards
    ? [sql`<`, sql`min`, sql`DESC`]
    : [sql`>`, sql`max`, sql`ASC`];
  const scanned = sql`(SELECT * FROM segments WHERE segment_key ${beyond} ${from}
    ORDER BY segment_key ${order} LIMIT ${SEGMENTS_SCANNED})`;
  return together([
    sql`SELECT count(*) AS count, ${furthest}(segment_key) AS last FROM ${scanned}`.first<{
      count: number;
      last: number | null;
    }>(),
    sql`SELECT segment_key AS key, folder, latest_at AS latestAt,
          (SELECT json_group_array(event_key)
            FROM recalled_events AS recalled CROSS JOIN events AS e USING (event_key)
            WHERE recalled.room_key = due.room_key AND recalled.segment_key = due.segment_key
              AND NOT (${IS_WHOLE})) AS erased
        FROM (SELECT * FROM ${scanned} AS s WHERE searchable > 0 AND ${wanted}
              ORDER BY segment_key ${order} LIMIT ${limit}) AS due
        ORDER BY segment_key ${order}`.all<Omit<IndexableSegment, "erased"> & { erased: string }>(),
  ]).map(([span, rows]) => {
    const last = rows.length === limit ? rows.at(-1) : undefined;
    return {
      segments: rows.map((row) => ({ ...row, erased: JSON.parse(row.erased) as number[] })),
      upTo: last?.key ?? span?.last ?? from,
      hasMore: last !== undefined || span?.count === SEGMENTS_SCANNED,
    };
  });
}

/**
 * The next new segments that may hold events which moved before the index had reached them. During a
 * rebuild any may, since a new segment can take in an older one.
 */
export const listNewSegments = (
  { eventKey, segmentKey, older }: Pick<IndexCursor, keyof Marks | "older">,
  limit: number,
): Query<SegmentScan> => {
  const wanted = older?.takesMessages ? undefined : sql`s.last_key > ${eventKey}`;
  return listSegments({ from: segmentKey, wanted }, limit);
};

/** The segments that were made last, up to the one with this key. */
export const listOlderSegments = (upTo: number, limit: number): Query<SegmentScan> =>
  listSegments({ from: upTo + 1, backwards: true }, limit);

/** The marks after which so many events and segments are left. Either is 0 if there are no more. */
export const findMarksBefore = (left: Record<"events" | "segments", number>): Query<Marks> =>
  sql`SELECT
        coalesce((SELECT event_key FROM events
          ORDER BY event_key DESC LIMIT 1 OFFSET ${left.events}), 0) AS eventKey,
        coalesce((SELECT segment_key FROM segments
          ORDER BY segment_key DESC LIMIT 1 OFFSET ${left.segments}), 0) AS segmentKey`
    .first<Marks>()
    .map((marks) => marks ?? { eventKey: 0, segmentKey: 0 });
