import { SSO_LIMITS } from "../../platform/limits/accounts.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";

/** The most login tokens that a user may have. The oldest are dropped first. */
const LOGIN_TOKENS_PER_USER = 10;

/** The device or the browser session that vouches for a new login. */
export interface LoginTokenSource {
  userKey: number;
  deviceKey?: number;
  sessionHash?: string;
}

/** Also drops the user's expired tokens, and any beyond the limit. */
export const insertLoginToken = (
  tokenHash: string,
  { userKey, deviceKey, sessionHash }: LoginTokenSource,
): Query<unknown> =>
  together([
    sql`DELETE FROM login_tokens WHERE user_key = ${userKey} AND token_hash NOT IN (
          SELECT token_hash FROM login_tokens
          WHERE user_key = ${userKey} AND expires_at > ${Date.now()}
          ORDER BY expires_at DESC LIMIT ${LOGIN_TOKENS_PER_USER - 1})`.changes(),
    sql`INSERT INTO login_tokens (token_hash, user_key, device_key, session_hash, expires_at)
        VALUES (${tokenHash}, ${userKey}, ${deviceKey}, ${sessionHash},
          ${Date.now() + SSO_LIMITS.loginTokenMs})`.changes(),
  ]);

const selectLive = (tokenHash: string): Sql =>
  sql`SELECT user_id AS userId, locked, device_key AS deviceKey, session_hash AS sessionHash
      FROM login_tokens JOIN users USING (user_key)
      WHERE token_hash = ${tokenHash} AND expires_at > ${Date.now()} AND deactivated_at IS NULL`;

interface LiveToken {
  userId: UserId;
  locked: number;
  deviceKey: number | null;
  sessionHash: string | null;
}

export const findLoginToken = (tokenHash: string): Query<LiveToken | undefined> =>
  selectLive(tokenHash).first();

/** Uses up a token, or fails the batch if it is no longer good. */
export const spendLoginToken = (tokenHash: string): Query<unknown> =>
  together([
    guard(sql`EXISTS (${selectLive(tokenHash)})`),
    sql`DELETE FROM login_tokens WHERE token_hash = ${tokenHash}`.changes(),
  ]);
