import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, guard, type Query, sql, together } from "../database/sql.ts";
import { listOver } from "../database/table-scans.ts";
import { usersTable } from "../users/user-views.ts";
import { keyOfUser } from "../users/users.ts";

/**
 * A user's identity at an SSO provider. No other claim, such as an email address, is sure to be
 * unique.
 */
export interface Identity {
  issuer: string;
  subject: string;
}

interface Holder {
  userId: UserId;
  userKey: number;
  deactivated: number;
}

/** The constraint that an identity breaks if some account already has it. */
export const IDENTITY_TAKEN = "linked_identities.issuer";

export const findIdentityOwner = ({ issuer, subject }: Identity): Query<Holder | undefined> =>
  sql`SELECT user_id AS userId, user_key AS userKey, deactivated_at IS NOT NULL AS deactivated
      FROM linked_identities JOIN users USING (user_key)
      WHERE issuer = ${issuer} AND subject = ${subject}`.first();

/** Fails the batch unless the identity still opens that account. */
export const guardIdentityOwner = ({ issuer, subject }: Identity, userId: UserId): Query<number> =>
  guard(sql`EXISTS (
    SELECT 1 FROM linked_identities JOIN users USING (user_key)
    WHERE issuer = ${issuer} AND subject = ${subject} AND user_id = ${userId}
      AND deactivated_at IS NULL AND NOT locked
  )`);

export const insertIdentity = ({ issuer, subject }: Identity, userId: UserId): Query<number> =>
  sql`INSERT INTO linked_identities (issuer, subject, user_key)
      VALUES (${issuer}, ${subject}, ${keyOfUser(userId)})`.changes();

export const replaceIdentities = (
  userId: UserId,
  identities: readonly Identity[],
): Query<unknown> =>
  together([
    sql`DELETE FROM linked_identities WHERE user_key = ${keyOfUser(userId)}`.changes(),
    ...identities.map((identity) => insertIdentity(identity, userId)),
  ]);

const hasPassword = (userKey: number): Query<boolean> =>
  sql`SELECT 1 FROM users WHERE user_key = ${userKey} AND password_hash IS NOT NULL`.exists();

export interface SignInMethods {
  hasPassword: boolean;
  issuers: string[];
}

export const findSignInMethods = (userKey: number): Query<SignInMethods> =>
  together({
    hasPassword: hasPassword(userKey),
    issuers: sql`SELECT issuer FROM linked_identities WHERE user_key = ${userKey}`
      .all<{ issuer: string }>()
      .map((rows) => rows.map(({ issuer }) => issuer)),
  });

/** Does nothing unless the user has a password that counts, or an identity at one of the `others`. */
export const deleteIdentity = (
  userKey: number,
  issuer: string,
  { others, passwordCounts }: { others: readonly string[]; passwordCounts: boolean },
): Query<boolean> =>
  sql`DELETE FROM linked_identities WHERE user_key = ${userKey} AND issuer = ${issuer} AND (
        EXISTS (SELECT 1 FROM users
          WHERE user_key = ${userKey} AND password_hash IS NOT NULL AND ${passwordCounts})
        OR EXISTS (SELECT 1 FROM linked_identities
          WHERE user_key = ${userKey} AND issuer IN (SELECT value FROM ${each(others)})))
      RETURNING 1`.exists();

/** The accounts that have a password, and no identity at any of these issuers. */
export const listPasswordOnly = (
  db: Database,
  issuers: readonly string[],
): Promise<{ userId: UserId; admin: number }[]> =>
  listOver(
    db,
    usersTable(PAGE_LIMITS.rowsScanned),
    (slice) => sql`
    SELECT user_id AS userId, admin FROM ${slice} AS u
    WHERE password_hash IS NOT NULL AND NOT EXISTS (SELECT 1 FROM linked_identities AS l
      WHERE l.user_key = u.user_key AND +issuer IN (SELECT value FROM ${each(issuers)}))`,
  );
