import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { inChunks, type Query, type Sql, sql } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { threadOf } from "../room/event-threads.ts";

export interface ReadPosition {
  userId: UserId;
  position: Slot;
  /** Undefined for the thread of the event at `position`. */
  threadId: string | undefined;
}

/** Marks a room as read up to its senders' events. Remote users have no row in `users`, so are skipped. */
export function advanceReadPositions(
  roomId: RoomId,
  positions: readonly ReadPosition[],
): Query<unknown> {
  const position = slot(sql`value ->> 'position'`);
  const thread = positions.some(({ threadId }) => threadId === undefined)
    ? sql`coalesce(value ->> 'threadId', ${threadOf(position)})`
    : sql`value ->> 'threadId'`;
  return inChunks(
    positions,
    (rows) => sql`
      INSERT INTO read_positions (user_key, room_key, thread_id, position)
      SELECT user_key, ${keyOfRoom(roomId)}, ${thread}, ${position}
      FROM ${rows} CROSS JOIN users WHERE user_id = value ->> 'userId'
      ON CONFLICT DO UPDATE SET position = excluded.position WHERE excluded.position > position`,
  );
}

/**
 * The position up to which a user has read a thread, or 0: the furthest of their own messages and of
 * their receipts. An empty thread ID means the whole room. A backfilled event has the position of the
 * event after its gap, which a receipt for it does not mark as read.
 */
export const readPosition = (userKey: number, roomKey: Sql, threadId: Sql): Sql => sql`(
  SELECT max(coalesce(max(receipt.event_position - (receipt.event_offset < 0)), 0), coalesce((
    SELECT position FROM read_positions AS seen
    WHERE seen.user_key = ${userKey} AND seen.room_key = ${roomKey} AND seen.thread_id = ${threadId}), 0))
  FROM receipts AS receipt WHERE receipt.room_key = ${roomKey} AND receipt.thread_id = ${threadId}
    AND receipt.user_id = (SELECT user_id FROM users WHERE user_key = ${userKey}))`;
