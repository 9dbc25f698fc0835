// The rooms that a user has entered and the invites that they have sent, for an admin to judge.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Membership } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { type Cursor, listOver, readSlice, sumOver, type Table } from "../database/table-scans.ts";
import { membershipsOf } from "../room/shared-rooms.ts";
import { IS_KNOWN } from "./room-overviews.ts";

export const listMemberships = (
  db: Database,
  userKey: number,
): Promise<{ roomId: RoomId; membership: Membership }[]> =>
  listOver(
    db,
    membershipsOf(userKey),
    (slice) =>
      sql`SELECT room_id AS roomId, membership FROM ${slice} CROSS JOIN rooms AS r USING (room_key)
      WHERE ${IS_KNOWN}`,
  );

/** How many rooms have a join of the user's from this time on, whether or not they have left since. */
export async function countJoinedRooms(
  db: Database,
  userId: UserId,
  since: number,
): Promise<number> {
  const joins: Table = {
    from: sql`room_state INDEXED BY room_state_by_member`,
    where: sql`state_key = ${userId} AND membership = 'join'`,
    key: ["until", "room_key", "type", "since"],
    rows: PAGE_LIMITS.rowsScanned,
  };
  const rooms = await listOver<{ roomKey: number }>(
    db,
    joins,
    (slice) => sql`
      SELECT DISTINCT s.room_key AS roomKey FROM ${slice} AS s CROSS JOIN events USING (event_key)
      WHERE sent_at >= ${since}`,
  );
  return new Set(rooms.map(({ roomKey }) => roomKey)).size;
}

const invitesIn = (roomKey: number): Table => ({
  from: sql`room_state INDEXED BY room_state_in_force`,
  where: sql`room_key = ${roomKey} AND membership = 'invite'`,
  key: ["until", "since", "type", "state_key"],
  rows: PAGE_LIMITS.rowsScanned,
});

/**
 * No index finds an invite by its sender, so this reads every invite of the user's rooms. Many rooms
 * share a call, and the one in which a call runs out is read again by itself.
 */
export async function countSentInvites(
  db: Database,
  { userId, userKey }: { userId: UserId; userKey: number },
  since: number,
): Promise<number> {
  const isCounted = sql`sender = ${userId} AND sent_at >= ${since}`;
  const countByRoom = (rooms: Sql): Query<Record<"roomKey" | "read" | "sent", number>[]> =>
    sql`SELECT roomKey, count(*) AS read, total(isCounted) AS sent FROM (
          SELECT m.room_key AS roomKey, ${isCounted} AS isCounted FROM ${rooms} AS m
          CROSS JOIN room_state AS s INDEXED BY room_state_in_force
            ON s.room_key = m.room_key AND s.membership = 'invite'
          CROSS JOIN events ON events.event_key = s.event_key LIMIT ${PAGE_LIMITS.rowsScanned})
        GROUP BY roomKey ORDER BY roomKey`.all();
  const countIn = (invites: Sql): Sql =>
    sql`SELECT total(${isCounted}) AS sent FROM ${invites} CROSS JOIN events USING (event_key)`;

  async function countAfter(after: Cursor): Promise<number> {
    const { next, result: rooms } = await db.run(
      readSlice(membershipsOf(userKey), after, countByRoom),
    );
    const isCut = rooms.reduce((sum, { read }) => sum + read, 0) === PAGE_LIMITS.rowsScanned;
    const cut = isCut ? rooms.pop() : undefined;
    const counts = cut
      ? [...rooms, await sumOver<"sent">(db, invitesIn(cut.roomKey), countIn)]
      : rooms;
    const rest = cut ? [cut.roomKey] : next;
    return counts.reduce((sum, { sent }) => sum + sent, rest ? await countAfter(rest) : 0);
  }
  return countAfter([0]);
}
