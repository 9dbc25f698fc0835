import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import type { TokenOwner } from "../auth/access-tokens.ts";
import { each, type Query, sql, together } from "../database/sql.ts";

/** A user whom an appservice acts as, with the key of the device that it named, if there is one. */
export type Puppet = Omit<TokenOwner, "deviceId" | "deviceKey" | "expiresAt"> & {
  deviceKey: number | null;
};

export const findPuppet = (userId: string, deviceId?: string): Query<Puppet | undefined> =>
  sql`SELECT user_id AS userId, users.user_key AS userKey, device_key AS deviceKey, admin, guest,
        locked, suspended, shadow_banned AS shadowBanned, last_seen_at AS lastSeenAt
      FROM users LEFT JOIN devices ON devices.user_key = users.user_key AND device_id = ${deviceId}
      WHERE user_id = ${userId} AND deactivated_at IS NULL`.first();

/**
 * Those of the users who are people: admins, guests, and users with a way to sign in. An
 * application service's own user is none of these.
 */
export const listPeopleAmong = (userIds: readonly UserId[]): Query<UserId[]> =>
  sql`SELECT user_id AS userId FROM users
      WHERE user_id IN (SELECT value FROM ${each(userIds)})
        AND (admin OR guest OR password_hash IS NOT NULL
          OR EXISTS (SELECT 1 FROM linked_identities WHERE user_key = users.user_key))`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map(({ userId }) => userId));

/** Gives an appservice's own user an account and a profile, unless that name was ever taken. */
export const ensureSenderAccount = (userId: UserId): Query<unknown> =>
  together([
    sql`INSERT INTO users (user_id, created_at) SELECT ${userId}, ${Date.now()}
        WHERE NOT EXISTS (SELECT 1 FROM users WHERE user_id = ${userId})`.changes(),
    sql`INSERT OR IGNORE INTO profiles (user_key, fields)
        SELECT user_key, json_object('displayname', ${localpartOf(userId)}) FROM users
        WHERE user_id = ${userId} AND deactivated_at IS NULL`.changes(),
  ]);
