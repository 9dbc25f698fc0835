// Sets of the rooms that a user is in, as tables with the columns room_key, room_id and joined_since.
import type { RoomId } from "../protocol/identifiers.ts";
import { each, type Sql, sql } from "./sql.ts";
import { changedRooms } from "./sync-rooms.ts";

const joinedAmong = (userKey: number, rooms: Sql): Sql => sql`(
  SELECT r.room_key, r.room_id, m.joined_since FROM ${rooms}
  CROSS JOIN memberships AS m
    ON m.user_key = ${userKey} AND m.room_key = r.room_key AND m.membership = 'join')`;

export const allJoinedRooms = (userKey: number): Sql => sql`(
  SELECT room_key, room_id, joined_since FROM memberships CROSS JOIN rooms USING (room_key)
  WHERE user_key = ${userKey} AND membership = 'join')`;

export const joinedRoomsChangedSince = (userKey: number, since: number): Sql =>
  joinedAmong(
    userKey,
    sql`(SELECT * FROM rooms INDEXED BY rooms_by_position WHERE position > ${since}) AS r`,
  );

/** The joined rooms of `listSyncRooms`. */
export const joinedRoomsWithNews = (
  userKey: number,
  since: number,
  also: readonly RoomId[],
): Sql => sql`(
  SELECT r.room_key, r.room_id, m.joined_since FROM ${changedRooms(userKey, since, also)}
  WHERE m.membership = 'join')`;

export const joinedRoomsAmong = (userKey: number, roomKeys: readonly number[]): Sql =>
  joinedAmong(userKey, sql`${each(roomKeys)} CROSS JOIN rooms AS r ON r.room_key = value`);
