// Finds the local users whom a recorded wake concerns, among those who hold a sync lease.
import type { Membership } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, known, type Query, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { localJoined } from "./room-servers.ts";
import type { LocalUser } from "./sync-leases.ts";

/** The most memberships that are read to find some users' rooms. */
const MAX_MEMBERSHIPS = 5000;

/**
 * The most members that one call to D1 reads. Each costs up to five rows, and a room counts as one
 * more member.
 */
export const MEMBERS_PER_CALL = 8000;

/** A room, with how many local users are joined to it. */
export interface RoomSize {
  roomKey: number;
  members: number;
}

/** The rooms in which any of these users has one of these memberships, and whether there are more. */
export function listRoomsOfUsers(
  userIds: readonly UserId[],
  memberships: readonly Membership[],
): Query<{ rooms: RoomSize[]; hasMore: boolean }> {
  if (userIds.length === 0) return known({ rooms: [], hasMore: false });
  return sql`
    SELECT room_key AS roomKey, ${localJoined(sql`theirs.room_key`)} AS members, count(*) AS found
    FROM (
      SELECT room_key FROM ${each(userIds)} AS subject CROSS JOIN ${each(memberships)} AS wanted
      CROSS JOIN room_state INDEXED BY room_state_by_member
      WHERE state_key = subject.value AND membership IS NOT NULL AND membership = wanted.value
        AND until = ${FOREVER} LIMIT ${MAX_MEMBERSHIPS}) AS theirs
    GROUP BY room_key`
    .all<RoomSize & { found: number }>()
    .map((rooms) => ({
      rooms,
      hasMore: rooms.reduce((sum, { found }) => sum + found, 0) === MAX_MEMBERSHIPS,
    }));
}

export const listRoomSizes = (roomIds: readonly RoomId[]): Query<RoomSize[]> =>
  roomIds.length === 0
    ? known([])
    : sql`SELECT room_key AS roomKey, ${localJoined(sql`rooms.room_key`)} AS members
          FROM ${each(roomIds)} CROSS JOIN rooms ON room_id = value`.all();

/** The leaseholders among these users and the local members of these rooms. */
export const listLeaseholdersIn = (
  userIds: readonly UserId[],
  roomKeys: readonly number[],
): Query<LocalUser[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey FROM (
        SELECT user_key FROM ${each(userIds)} CROSS JOIN users ON user_id = value
        UNION
        SELECT user_key FROM (
          SELECT user_key FROM ${each(roomKeys)}
          CROSS JOIN memberships ON room_key = value AND membership = 'join'
          LIMIT ${MEMBERS_PER_CALL}))
      CROSS JOIN sync_leases USING (user_key) CROSS JOIN users USING (user_key)
      WHERE until > ${Date.now()}`.all();

export const findLastUserKey = (): Query<number> =>
  sql`SELECT max(user_key) AS key FROM users`
    .first<{ key: number | null }>()
    .map((row) => row?.key ?? 0);

export interface UserKeyRange {
  first: number;
  last: number;
}

export const listLeaseholdersBetween = ({ first, last }: UserKeyRange): Query<LocalUser[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey FROM sync_leases CROSS JOIN users USING (user_key)
      WHERE user_key BETWEEN ${first} AND ${last} AND until > ${Date.now()}`.all();
