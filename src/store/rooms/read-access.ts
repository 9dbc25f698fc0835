import type { Membership } from "../../protocol/events.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { parseJson } from "../../protocol/json.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { jsonOf } from "../room/event-json.ts";
import { awaitsMembers } from "../room/partial-state.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { ignoredUsers, ignoredUsersIn } from "../users/account-data.ts";

/** The facts that decide how much of a room a user may read. */
export interface ReadAccessRow {
  head: number;
  roomKey: number;
  worldReadable: number | null;
  awaitsMembers: number;
  membership: Membership | null;
  /** The user's latest joined range: 0 and 0 if they never joined, or have forgotten the room. */
  joinedSince: number;
  joinedUntil: number;
  ignored: Set<string>;
}

const HISTORY_VISIBILITY = sql`(
  SELECT ${jsonOf(sql`s.event_key`)} ->> '$.content.history_visibility' FROM room_state AS s
  WHERE ${inForce({
    roomKey: sql`r.room_key`,
    type: sql`'m.room.history_visibility'`,
    stateKey: sql`''`,
    at: sql`${NOW}`,
  })})`;

export const findReadAccess = (userKey: number, roomId: RoomId): Query<ReadAccessRow | undefined> =>
  sql`SELECT ${HEAD} AS head, r.room_key AS roomKey, m.membership,
        ${HISTORY_VISIBILITY} = 'world_readable' AS worldReadable, ${awaitsMembers(sql`r`)} AS awaitsMembers,
        coalesce(m.joined_since, 0) AS joinedSince, coalesce(m.joined_until, 0) AS joinedUntil,
        ${ignoredUsers(userKey)} AS ignored
      FROM rooms AS r
      LEFT JOIN memberships AS m
        ON m.user_key = ${userKey} AND m.room_key = r.room_key AND NOT m.forgotten
      WHERE r.room_id = ${roomId}`
    .first<Omit<ReadAccessRow, "ignored"> & { ignored: string }>()
    .map(
      (row) =>
        row && { ...row, ignored: ignoredUsersIn({ ignored_users: parseJson(row.ignored) }) },
    );

/** A room's key, or NULL unless the user is joined to it. */
export const keyIfJoined = (userKey: number, roomId: RoomId): Sql => sql`(
  SELECT room_key FROM rooms CROSS JOIN memberships USING (room_key)
  WHERE room_id = ${roomId} AND user_key = ${userKey} AND membership = 'join')`;
