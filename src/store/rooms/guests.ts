// The `guest` column of the users table.
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { wakeUsers } from "../server/due-wakes.ts";
import { keyOfUser } from "../users/users.ts";

export const isGuest = (userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM users WHERE user_id = ${userId} AND guest`.exists();

export const markGuest = (userId: UserId): Query<number> =>
  sql`UPDATE users SET guest = 1 WHERE user_id = ${userId}`.changes();

/** Fails the batch unless the user is still a guest, so only one upgrade sets a password. */
export const promoteGuest = (userId: UserId, passwordHash: string | undefined): Query<unknown> =>
  together([
    guard(sql`EXISTS (
      SELECT 1 FROM users WHERE user_id = ${userId} AND guest AND deactivated_at IS NULL)`),
    sql`UPDATE users SET guest = 0, password_hash = ${passwordHash}
        WHERE user_id = ${userId}`.changes(),
    wakeUsers(keyOfUser(userId)),
  ]);

export const listJoinedGuests = (roomId: RoomId, limit: number): Query<UserId[]> =>
  sql`SELECT user_id AS userId FROM memberships CROSS JOIN users USING (user_key)
      WHERE room_key = ${keyOfRoom(roomId)} AND membership = 'join' AND guest LIMIT ${limit}`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map((row) => row.userId));
