// Approvals of a cross-signing reset, which a user gives in the browser, or an admin for them.

import { type Query, sql } from "../database/sql.ts";

/** Writes nothing if the session has ended. */
export const saveResetApproval = (sessionHash: string, expiresAt: number): Query<number> =>
  sql`INSERT OR REPLACE INTO reset_approvals (session_hash, expires_at)
      SELECT session_hash, ${expiresAt} FROM browser_sessions
      WHERE session_hash = ${sessionHash}`.changes();

/** Uses up a user's approval. If requests race, only one gets true. */
export const spendResetApproval = (userKey: number): Query<boolean> =>
  sql`DELETE FROM reset_approvals WHERE expires_at > ${Date.now()}
        AND session_hash IN (SELECT session_hash FROM browser_sessions WHERE user_key = ${userKey})
      RETURNING 1`.exists();

export const allowReset = (userKey: number, until: number): Query<number> =>
  sql`UPDATE users SET reset_allowed_until = ${until} WHERE user_key = ${userKey}`.changes();

export const isResetAllowed = (userKey: number): Query<boolean> =>
  sql`SELECT 1 FROM users WHERE user_key = ${userKey} AND reset_allowed_until > ${Date.now()}`.exists();
