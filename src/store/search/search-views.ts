// What message search reads of the main database.
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import type { HistoryVisibility } from "../../protocol/visibility.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { listOver } from "../database/table-scans.ts";
import { jsonOf } from "../room/event-json.ts";
import { IS_INDEXED, IS_WHOLE } from "../room/search-removals.ts";
import { membershipsOf } from "../room/shared-rooms.ts";
import type { Viewer } from "../timeline/event-views.ts";
import { currentContent } from "./room-summaries.ts";
import type { SearchedRoom } from "./search-index.ts";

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
const readIndexable = (events: Sql, bytes: number): Query<IndexableRow[]> =>
  sql`SELECT * FROM (
        SELECT *, sum(octet_length(content)) OVER (ORDER BY key) AS bytesSoFar FROM (
          SELECT e.event_key AS key, e.room_key AS roomKey, e.type, e.state_key AS stateKey,
            e.sent_at AS sentAt, coalesce(e.position, 0) AS position, e.visibility,
            ${jsonOf(sql`e.event_key`)} -> '$.content' AS content
          FROM ${events}))
      WHERE bytesSoFar - octet_length(content) < ${bytes} ORDER BY key`.all();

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

/**
 * The next events that may have words to index, and the key up to which there are no others. An
 * outlier is among them, since it keeps its key if it is given a place in the history later.
 * With `roomKeys`, only those rooms' events are listed.
 */
export function listIndexable(
  after: number,
  { scan, limit, bytes }: { scan: number; limit: number; bytes: number },
  roomKeys?: readonly number[],
): Query<{ events: IndexableEvent[]; upTo: number; hasMore: boolean }> {
  const scanned = sql`(SELECT event_key FROM events WHERE event_key > ${after}
    ORDER BY event_key LIMIT ${scan})`;
  return together([
    sql`SELECT count(*) AS count, max(event_key) AS last FROM ${scanned}`.first<{
      count: number;
      last: number | null;
    }>(),
    readIndexable(
      sql`events AS e
          WHERE e.event_key > ${after} AND e.event_key <= (SELECT max(event_key) FROM ${scanned})
            AND ${IS_INDEXED}
            AND ${roomKeys ? sql`+e.room_key IN (SELECT value FROM ${each(roomKeys)})` : sql`TRUE`}
          ORDER BY e.event_key LIMIT ${limit}`,
      bytes,
    ),
  ]).map(([span, rows]) => {
    const last = rows.at(-1);
    const isFull = last !== undefined && (rows.length === limit || last.bytesSoFar >= bytes);
    return {
      events: rows.map(parseIndexable),
      upTo: isFull ? last.key : (span?.last ?? after),
      hasMore: isFull || span?.count === scan,
    };
  });
}

export interface SearchableRoom extends SearchedRoom {
  roomId: RoomId;
  joinedCount: number;
}

/** The rooms that a user is or was in, and has not forgotten. */
export async function listSearchableRooms(
  db: Database,
  { userKey, userId }: Viewer,
): Promise<SearchableRoom[]> {
  const rows = await listOver<Omit<SearchableRoom, "memberRanges"> & { memberRanges: string }>(
    db,
    membershipsOf(userKey),
    (slice) => sql`
      SELECT room_key AS roomKey, room_id AS roomId, joined_count AS joinedCount,
        nullif(joined_until, ${FOREVER}) AS upTo,
        (SELECT json_group_array(json_array(s.since, s.until, s.membership)) FROM room_state AS s
          WHERE s.room_key = rooms.room_key AND s.type = 'm.room.member' AND s.state_key = ${userId}
            AND +s.membership IN ('join', 'invite')) AS memberRanges
      FROM ${slice} CROSS JOIN rooms USING (room_key) WHERE joined_until > 0 AND NOT forgotten`,
  );
  return rows.map((row) => ({
    ...row,
    memberRanges: JSON.parse(row.memberRanges) as SearchedRoom["memberRanges"],
  }));
}

/** The most rooms that `listWithPredecessors` returns. */
const MAX_ROOMS_WITH_PREDECESSORS = 2000;

/** These rooms, and those that they say they were upgraded from. */
export const listWithPredecessors = (roomIds: readonly string[]): Query<string[]> =>
  sql`WITH RECURSIVE lineage (id) AS (
        SELECT value FROM ${each(roomIds)}
        UNION
        SELECT ${currentContent(sql`r.room_key`, sql`'m.room.create'`)} ->> '$.predecessor.room_id'
        FROM lineage CROSS JOIN rooms AS r ON r.room_id = id
        LIMIT ${MAX_ROOMS_WITH_PREDECESSORS})
      SELECT id FROM lineage WHERE typeof(id) = 'text'`
    .all<{ id: string }>()
    .map((rows) => rows.map(({ id }) => id));
