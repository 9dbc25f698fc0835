import type { UserId } from "../protocol/identifiers.ts";
import { each, guard, type Query, type Sql, sql } from "./sql.ts";
import { HEAD } from "./stream.ts";

export interface User {
  userKey: number;
  deactivated: boolean;
  passwordHash: string | null;
}

export interface NewUser {
  userId: UserId;
  passwordHash: string | undefined;
  admin: boolean;
}

/** A user's key as a subquery, for a batch that may be the one to insert the user. */
export const keyOfUser = (userId: UserId): Sql =>
  sql`(SELECT user_key FROM users WHERE user_id = ${userId})`;

export const findUser = (userId: UserId): Query<User | undefined> =>
  sql`SELECT user_key AS userKey, deactivated_at AS deactivatedAt, password_hash AS passwordHash
      FROM users WHERE user_id = ${userId}`
    .first<{ userKey: number; deactivatedAt: number | null; passwordHash: string | null }>()
    .map(
      (row) =>
        row && {
          userKey: row.userKey,
          deactivated: row.deactivatedAt !== null,
          passwordHash: row.passwordHash,
        },
    );

/** Those of the users who exist here and are not deactivated. */
export const listActiveUsers = (userIds: UserId[]): Query<UserId[]> =>
  sql`SELECT user_id AS userId FROM users
      WHERE user_id IN (SELECT value FROM ${each(userIds)}) AND deactivated_at IS NULL`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map((row) => row.userId));

/** Breaks the constraint `users.user_id` if the ID was ever taken. */
export const insertUser = ({ userId, passwordHash, admin }: NewUser): Query<number> =>
  sql`INSERT INTO users (user_id, password_hash, admin, created_at)
      VALUES (${userId}, ${passwordHash}, ${admin}, ${Date.now()})`.changes();

/** Fails the batch if the password has been changed or wiped since it was checked. */
export const guardPassword = (userId: UserId, passwordHash: string): Query<number> =>
  guard(sql`EXISTS (
    SELECT 1 FROM users WHERE user_id = ${userId} AND password_hash = ${passwordHash}
  )`);

export const setPasswordHash = (userKey: number, passwordHash: string): Query<number> =>
  sql`UPDATE users SET password_hash = ${passwordHash}
      WHERE user_key = ${userKey} AND deactivated_at IS NULL`.changes();

export const markDeactivated = (userKey: number, { erase }: { erase: boolean }): Query<number> =>
  sql`UPDATE users
      SET deactivated_at = coalesce(deactivated_at, ${Date.now()}), password_hash = NULL,
        erased_position = coalesce(erased_position, iif(${erase}, ${HEAD}, NULL))
      WHERE user_key = ${userKey}`.changes();
