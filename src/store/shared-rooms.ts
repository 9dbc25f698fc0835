// Who is joined to what, for local and remote users alike.
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { inForce, NOW } from "./room-state.ts";
import { type Query, type Sql, sql } from "./sql.ts";

const isJoinOf = (roomKey: Sql, userId: Sql): Sql =>
  sql`${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: userId, at: sql`${NOW}` })}
      AND s.membership = 'join'`;

export const isJoined = (roomId: RoomId, userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM room_state AS s WHERE ${isJoinOf(keyOfRoom(roomId), sql`${userId}`)}`.exists();

/** A condition: a local user and any other are joined to the same room. */
export const sharesRoom = (userKey: number, otherId: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM memberships AS m CROSS JOIN room_state AS s ON ${isJoinOf(sql`m.room_key`, otherId)}
  WHERE m.user_key = ${userKey} AND m.membership = 'join')`;

/** The rooms that a local user and any other are both joined to, in the order of their keys. */
export const listMutualRooms = (
  userKey: number,
  otherId: UserId,
): Query<{ roomKey: number; roomId: RoomId }[]> =>
  sql`SELECT m.room_key AS roomKey, (SELECT room_id FROM rooms WHERE room_key = m.room_key) AS roomId
      FROM memberships AS m
      CROSS JOIN room_state AS s ON ${isJoinOf(sql`m.room_key`, sql`${otherId}`)}
      WHERE m.user_key = ${userKey} AND m.membership = 'join' ORDER BY m.room_key`.all();
