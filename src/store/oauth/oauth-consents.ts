// A consent records that a user approved an authorisation code or a device code. It is used once.

import type { UserId } from "../../protocol/identifiers.ts";
import { deleteAFew } from "../database/expired-rows.ts";
import { guard, type Query, sql, together } from "../database/sql.ts";
import type { CodeRequest } from "./oauth-codes.ts";

export interface Consent {
  codeHash: string;
  sessionHash: string;
  userId: UserId;
  userKey: number;
  signedInAt: number;
  spentAt: number | null;
  loginHash: string | null;
  /** A copy of what KV holds for an authorisation code. */
  request: CodeRequest | undefined;
}

type ConsentRow = Omit<Consent, "request"> & { request: string | null };

export const findConsent = (codeHash: string): Query<Consent | undefined> =>
  sql`SELECT code_hash AS codeHash, session_hash AS sessionHash, user_id AS userId,
        user_key AS userKey, signed_in_at AS signedInAt, spent_at AS spentAt,
        login_hash AS loginHash, request
      FROM oauth_consents JOIN browser_sessions USING (session_hash) JOIN users USING (user_key)
      WHERE code_hash = ${codeHash} AND expires_at > ${Date.now()}`
    .first<ConsentRow>()
    .map(
      (row) =>
        row && {
          ...row,
          request: row.request ? (JSON.parse(row.request) as CodeRequest) : undefined,
        },
    );

/** Writes no consent if the session has ended. Also drops those that have expired. */
export const insertConsent = (
  sessionHash: string,
  { codeHash, expiresAt, request }: { codeHash: string; expiresAt: number; request?: CodeRequest },
): Query<unknown> =>
  together([
    deleteAFew(sql`oauth_consents WHERE expires_at <= ${Date.now()}`),
    sql`INSERT INTO oauth_consents (code_hash, session_hash, expires_at, request)
        SELECT ${codeHash}, session_hash, ${expiresAt}, ${request ? JSON.stringify(request) : null}
        FROM browser_sessions WHERE session_hash = ${sessionHash}`.changes(),
  ]);

/** Marks a consent as used, or fails the batch if it has been used or withdrawn. */
export const spendConsent = (codeHash: string, loginHash: string): Query<unknown> =>
  together([
    guard(sql`EXISTS (
      SELECT 1 FROM oauth_consents WHERE code_hash = ${codeHash} AND spent_at IS NULL
    )`),
    sql`UPDATE oauth_consents SET spent_at = ${Date.now()}, login_hash = ${loginHash}
        WHERE code_hash = ${codeHash}`.changes(),
  ]);
