// What message search reads of the main database.
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { listOver } from "../database/table-scans.ts";
import { membershipsOf } from "../room/shared-rooms.ts";
import type { Viewer } from "../timeline/event-views.ts";
import { currentContent } from "./room-summaries.ts";
import type { SearchedRoom } from "./search-index.ts";

export interface SearchableRoom extends SearchedRoom {
  roomId: RoomId;
  joinedCount: number;
  isPartial: number;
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
        partial_since IS NOT NULL AS isPartial,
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
