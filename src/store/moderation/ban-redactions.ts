import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { isPartial } from "../room/partial-state.ts";

export interface BanRedaction {
  roomKey: number;
  userId: UserId;
  eventId: EventId;
  after: number;
  position: number;
}

/**
 * Records that a kick or ban redacts what a user has sent since they last entered the room. Nothing is
 * recorded for a user who had no membership before it, as with most of a ban list, unless a partial
 * state may lack it.
 */
export function insertBanRedaction(
  roomId: RoomId,
  { userId, eventId, position }: Pick<BanRedaction, "userId" | "eventId"> & { position: Slot },
): Query<unknown> {
  const at = slot(sql`${position}`);
  const latest = (membership: Sql, before: Sql): Sql => sql`(
    SELECT since FROM room_state
    WHERE room_key = ${keyOfRoom(roomId)} AND type = 'm.room.member' AND state_key = ${userId}
      AND since < ${before} AND ${membership} ORDER BY since DESC LIMIT 1)`;
  const entered = latest(sql`+membership != 'join'`, latest(sql`+membership = 'join'`, at));
  return sql`
    INSERT INTO ban_redactions (room_key, user_id, event_id, after, position)
    SELECT ${keyOfRoom(roomId)}, ${userId}, ${eventId}, coalesce(${entered}, 0), ${at}
    WHERE ${latest(sql`TRUE`, at)} IS NOT NULL OR ${isPartial(roomId)}
    ON CONFLICT DO UPDATE SET
      event_id = excluded.event_id, after = min(after, excluded.after), position = excluded.position`.changes();
}

/** A room's oldest unfinished one. They wait while its state is partial, since the ban may yet be rejected. */
export const findBanRedaction = (roomId: RoomId): Query<BanRedaction | undefined> =>
  sql`SELECT room_key AS roomKey, user_id AS userId, event_id AS eventId, after, position
      FROM ban_redactions WHERE room_key = ${keyOfRoom(roomId)} AND NOT (${isPartial(roomId)})
      ORDER BY position LIMIT 1`.first();

export const deleteBanRedaction = ({ roomKey, userId, eventId }: BanRedaction): Query<unknown> =>
  sql`DELETE FROM ban_redactions
      WHERE room_key = ${roomKey} AND user_id = ${userId} AND event_id = ${eventId}`.changes();

export const hasBanRedactions = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 FROM ban_redactions WHERE room_key = ${keyOfRoom(roomId)} LIMIT 1`.exists();
