import { randomToken } from "../platform/random.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { type Query, sql, together } from "./sql.ts";
import { keyOfUser } from "./users.ts";

/** A new one renews the server's version, which is how rooms learn of it without asking. */
export const addSyncingPuppet = (userId: UserId): Query<unknown> =>
  together([
    sql`UPDATE server SET version = ${randomToken(9)}
        WHERE NOT EXISTS (SELECT 1 FROM syncing_puppets WHERE user_key = ${keyOfUser(userId)})`.changes(),
    sql`INSERT OR IGNORE INTO syncing_puppets (user_key)
        SELECT user_key FROM users WHERE user_id = ${userId}`.changes(),
  ]);

/** Those who have any membership of a room. */
export const listSyncingPuppets = (roomId: RoomId): Query<Set<UserId>> =>
  sql`SELECT user_id AS userId FROM syncing_puppets CROSS JOIN memberships USING (user_key)
      CROSS JOIN users USING (user_key) WHERE room_key = ${keyOfRoom(roomId)}`
    .all<{ userId: UserId }>()
    .map((rows) => new Set(rows.map(({ userId }) => userId)));
