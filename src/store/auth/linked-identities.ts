import type { UserId } from "../../protocol/identifiers.ts";
import { each, guard, type Query, sql, together } from "../database/sql.ts";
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
  deactivated: number;
}

/** The constraint that an identity breaks if some account already has it. */
export const IDENTITY_TAKEN = "linked_identities.issuer";

export const findIdentityOwner = ({ issuer, subject }: Identity): Query<Holder | undefined> =>
  sql`SELECT user_id AS userId, deactivated_at IS NOT NULL AS deactivated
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

/** Does nothing unless the user has a password, or an identity at one of the `others`. */
export const deleteIdentity = (
  userKey: number,
  issuer: string,
  others: readonly string[],
): Query<boolean> =>
  sql`DELETE FROM linked_identities WHERE user_key = ${userKey} AND issuer = ${issuer} AND (
        EXISTS (SELECT 1 FROM users WHERE user_key = ${userKey} AND password_hash IS NOT NULL)
        OR EXISTS (SELECT 1 FROM linked_identities
          WHERE user_key = ${userKey} AND issuer IN (SELECT value FROM ${each(others)})))
      RETURNING 1`.exists();
