import type { UserId } from "../../protocol/identifiers.ts";
import { each, guard, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { wakeUsers } from "../server/due-wakes.ts";
import { revokeAdminLogins } from "./admin-logins.ts";
import { forgetLastActive } from "./last-active.ts";

export interface User {
  userKey: number;
  deactivated: boolean;
  locked: boolean;
  passwordHash: string | null;
}

/** What an admin may switch on and off for a user. */
export type Flags = Record<"admin" | "locked" | "suspended" | "shadowBanned", boolean>;

export interface NewUser {
  userId: UserId;
  passwordHash: string | undefined;
  admin: boolean;
}

/** A user's key as a subquery, for a batch that may be the one to insert the user. */
export const keyOfUser = (userId: UserId): Sql =>
  sql`(SELECT user_key FROM users WHERE user_id = ${userId})`;

export const findUser = (userId: UserId): Query<User | undefined> =>
  sql`SELECT user_key AS userKey, deactivated_at AS deactivatedAt, locked,
        password_hash AS passwordHash
      FROM users WHERE user_id = ${userId}`
    .first<
      Pick<User, "userKey" | "passwordHash"> & { deactivatedAt: number | null; locked: number }
    >()
    .map(
      (row) =>
        row && {
          userKey: row.userKey,
          deactivated: row.deactivatedAt !== null,
          locked: row.locked === 1,
          passwordHash: row.passwordHash,
        },
    );

/** The users whose IDs differ from this one at most by case. It must have no capital in its localpart. */
const namesakes = (userId: UserId): Sql => sql`(
  SELECT user_id, password_hash FROM users WHERE user_id = ${userId}
  UNION ALL SELECT user_id, password_hash FROM users
  WHERE lower(user_id) = lower(${userId}) AND user_id != lower(user_id))`;

export const isNameTaken = (userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM ${namesakes(userId)}`.exists();

/** Of the namesakes who have a password: the one spelt as typed, or else the one in lower case, or any. */
export const findPasswordHolder = (userId: UserId, asTyped: string): Query<UserId | undefined> =>
  sql`SELECT user_id FROM ${namesakes(userId)} WHERE password_hash IS NOT NULL
      ORDER BY user_id = ${asTyped} DESC, user_id = ${userId} DESC, user_id LIMIT 1`
    .first<{ user_id: UserId }>()
    .map((row) => row?.user_id);

/** The users, among these, who exist here and are not deactivated. */
export const listActiveUsers = (userIds: UserId[]): Query<UserId[]> =>
  sql`SELECT user_id AS userId FROM users
      WHERE user_id IN (SELECT value FROM ${each(userIds)}) AND deactivated_at IS NULL`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map((row) => row.userId));

/** Breaks the constraint `users.user_id` if the ID was ever taken. */
export const insertUser = ({ userId, passwordHash, admin }: NewUser): Query<number> =>
  sql`INSERT INTO users (user_id, password_hash, admin, created_at)
      VALUES (${userId}, ${passwordHash}, ${admin}, ${Date.now()})`.changes();

/** Fails the batch if the password has changed since it was checked, or the account has closed. */
export const guardPassword = (userId: UserId, passwordHash: string | undefined): Query<number> =>
  guard(sql`EXISTS (
    SELECT 1 FROM users
    WHERE user_id = ${userId} AND password_hash IS ${passwordHash} AND deactivated_at IS NULL
  )`);

export const setPasswordHash = (userKey: number, passwordHash: string): Query<number> =>
  sql`UPDATE users SET password_hash = ${passwordHash}
      WHERE user_key = ${userKey} AND deactivated_at IS NULL`.changes();

/** Does nothing if the password has changed since it was checked. */
export const rehashPassword = (userId: UserId, from: string, to: string): Query<number> =>
  sql`UPDATE users SET password_hash = ${to}
      WHERE user_id = ${userId} AND password_hash = ${from}`.changes();

export const markDeactivated = (userKey: number, { erase }: { erase: boolean }): Query<unknown> =>
  together([
    sql`UPDATE users
        SET deactivated_at = coalesce(deactivated_at, ${Date.now()}), password_hash = NULL, admin = 0,
          erased_position = coalesce(erased_position, iif(${erase}, ${HEAD}, NULL))
        WHERE user_key = ${userKey}`.changes(),
    revokeAdminLogins(userKey),
    erase ? forgetLastActive(userKey) : known(0),
  ]);

export const markReactivated = (userKey: number): Query<number> =>
  sql`UPDATE users SET deactivated_at = NULL
      WHERE user_key = ${userKey} AND erased_position IS NULL`.changes();

/** A flag that is undefined stays as it is. */
export const setFlags = (userId: UserId, flags: Partial<Flags>): Query<unknown> =>
  together([
    sql`UPDATE users
        SET admin = coalesce(${flags.admin}, admin), locked = coalesce(${flags.locked}, locked),
          suspended = coalesce(${flags.suspended}, suspended),
          shadow_banned = coalesce(${flags.shadowBanned}, shadow_banned)
        WHERE user_id = ${userId}`.changes(),
    wakeUsers(keyOfUser(userId)),
    revokeAdminLogins(keyOfUser(userId)),
  ]);

export const setUserType = (userId: UserId, type: string | null): Query<unknown> =>
  sql`UPDATE users SET user_type = ${type} WHERE user_id = ${userId}`.changes();

/** Fails the batch unless the user is still an admin, so that two cannot remove each other at once. */
export const guardAdmin = (userId: UserId): Query<number> =>
  guard(sql`EXISTS (
    SELECT 1 FROM users
    WHERE user_id = ${userId} AND admin AND NOT locked AND NOT suspended AND deactivated_at IS NULL
  )`);

/** Fails the batch if the refresh token belongs to a locked user. */
export const guardUnlockedRefresh = (refreshHash: string): Query<number> =>
  guard(sql`NOT EXISTS (
    SELECT 1 FROM access_tokens JOIN devices USING (device_key) JOIN users USING (user_key)
    WHERE refresh_hash = ${refreshHash} AND locked
  )`);

/** Whether a user is one of this server's, and locked or suspended. */
export const isUserRestricted = (userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM users WHERE user_id = ${userId} AND (locked OR suspended)`.exists();
