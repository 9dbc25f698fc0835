import { DELEGATION_LIMITS } from "../../platform/limits/calls.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { type Query, sql } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { keyOfUser } from "../users/users.ts";

/** LiveKit's names for a call and for one connection to it. */
export interface Participant {
  room: string;
  identity: string;
}

interface Delegation extends Participant {
  userId: UserId;
  roomId: RoomId;
  delayId: string;
}

export interface DelegatedLeave extends Participant {
  delayKey: number;
  delayId: string;
  delayMs: number;
  since: number;
  expectedBy: number | null;
}

const IS_WAITING = sql`finalised_at IS NULL AND attempts = 0`;

/**
 * Replaces the participant's earlier delegation. Returns false unless the user has scheduled that
 * event in that room, with a long enough delay.
 */
export const putDelegation = (
  { userId, roomId, delayId, room, identity }: Delegation,
  expectedBy: number,
): Query<boolean> =>
  sql`INSERT OR REPLACE INTO delegated_leaves (delay_key, livekit_room, identity, expected_by)
      SELECT delay_key, ${room}, ${identity}, ${expectedBy} FROM delayed_events
      WHERE delay_id = ${delayId} AND user_key = ${keyOfUser(userId)} AND ${IS_WAITING}
        AND room_key = ${keyOfRoom(roomId)} AND delay_ms >= ${DELEGATION_LIMITS.shortestDelayMs}
      RETURNING 1`.exists();

/** The user's latest delegated events. Any others are left to their delays. */
export const listDelegatedLeaves = (userId: UserId): Query<DelegatedLeave[]> =>
  sql`SELECT delay_key AS delayKey, delay_id AS delayId, delay_ms AS delayMs, since,
        livekit_room AS room, identity, expected_by AS expectedBy
      FROM delayed_events CROSS JOIN delegated_leaves USING (delay_key)
      WHERE user_key = ${keyOfUser(userId)} AND ${IS_WAITING}
      ORDER BY delay_key DESC LIMIT ${DELEGATION_LIMITS.watchedPerUser}`.all();

/** Writes nothing if the event has been delegated again since `leave` was read. */
export const setExpectedBy = (leave: DelegatedLeave, time: number | null): Query<number> =>
  sql`UPDATE delegated_leaves SET expected_by = ${time}
      WHERE delay_key = ${leave.delayKey} AND expected_by IS ${leave.expectedBy}`.changes();

/** Makes the event due, unless its delegation has been renewed or replaced meanwhile. */
export const expireDelay = ({ delayKey }: DelegatedLeave): Query<number> =>
  sql`UPDATE delayed_events SET since = ${Date.now()} - delay_ms
      WHERE ${IS_WAITING} AND delay_key = (
        SELECT delay_key FROM delegated_leaves
        WHERE delay_key = ${delayKey} AND expected_by <= ${Date.now()})`.changes();
