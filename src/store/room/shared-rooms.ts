// Who is joined to what, for local and remote users alike.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Membership } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { listOver, scan, type Table } from "../database/table-scans.ts";
import { keyOfRoom } from "./commit.ts";
import { countsAsJoined } from "./partial-state.ts";
import { inForce, NOW } from "./room-state.ts";

const isJoinOf = (roomKey: Sql, userId: Sql): Sql =>
  sql`${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: userId, at: sql`${NOW}` })}
      AND s.membership = 'join'`;

export const mayType = (roomId: RoomId, userId: UserId): Query<boolean> =>
  sql`SELECT 1 WHERE ${countsAsJoined(keyOfRoom(roomId), sql`${userId}`)}`.exists();

export const membershipsOf = (userKey: number): Table => ({
  from: sql`memberships`,
  where: sql`user_key = ${userKey}`,
  key: ["room_key"],
  rows: PAGE_LIMITS.rowsScanned / 2,
});

/** Whether a local user and any other are joined to the same room. */
export async function sharesRoom(db: Database, userKey: number, otherId: UserId): Promise<boolean> {
  const isShared = (slice: Sql): Query<boolean> =>
    sql`SELECT 1 FROM ${slice} AS m
        CROSS JOIN room_state AS s ON ${isJoinOf(sql`m.room_key`, sql`${otherId}`)}
        WHERE m.membership = 'join' LIMIT 1`.exists();
  for await (const found of scan(db, membershipsOf(userKey), isShared)) if (found) return true;
  return false;
}

interface KeyedRoom {
  roomKey: number;
  roomId: RoomId;
}

/** The next rooms, by key, in which a local user has one of these memberships. */
export async function listRoomsOf(
  db: Database,
  userKey: number,
  memberships: readonly Membership[],
  { after, limit }: { after: number; limit: number },
): Promise<KeyedRoom[]> {
  const rooms: KeyedRoom[] = [];
  const read = (slice: Sql): Query<KeyedRoom[]> =>
    sql`SELECT room_key AS roomKey, room_id AS roomId FROM ${slice} CROSS JOIN rooms USING (room_key)
        WHERE membership IN (SELECT value FROM ${each(memberships)})
        ORDER BY room_key LIMIT ${limit - rooms.length}`.all();
  for await (const found of scan(db, membershipsOf(userKey), read, [after])) {
    rooms.push(...found);
    if (rooms.length >= limit) break;
  }
  return rooms;
}

/** A local user's joined rooms in the order of their keys, or those that another user is in too. */
export function listJoinedRooms(
  db: Database,
  userKey: number,
  otherId?: UserId,
): Promise<KeyedRoom[]> {
  const isShared = otherId
    ? sql`EXISTS (SELECT 1 FROM room_state AS s WHERE ${isJoinOf(sql`m.room_key`, sql`${otherId}`)})`
    : sql`TRUE`;
  return listOver(
    db,
    membershipsOf(userKey),
    (slice) => sql`
    SELECT m.room_key AS roomKey, (SELECT room_id FROM rooms WHERE room_key = m.room_key) AS roomId
    FROM ${slice} AS m WHERE m.membership = 'join' AND ${isShared} ORDER BY m.room_key`,
  );
}
