import { LIMITS } from "../platform/limits/requests.ts";
import { type Query, type Sql, sql, together } from "./sql.ts";

/** A session answers only to the user and the operation that it was opened for. */
export interface AuthSession {
  sessionId: string;
  userKey: number | undefined;
  operation: string;
}

const matches = ({ sessionId, userKey, operation }: AuthSession): Sql =>
  sql`session_id = ${sessionId} AND user_key IS ${userKey} AND operation = ${operation}
      AND expires_at > ${Date.now()}`;

/** Also drops expired sessions, and the oldest of those that anybody could have opened. */
export const insertAuthSession = (session: AuthSession, remembered: object = {}): Query<unknown> =>
  together([
    sql`DELETE FROM auth_sessions WHERE expires_at <= ${Date.now()}`.changes(),
    sql`INSERT INTO auth_sessions (session_id, user_key, operation, remembered, expires_at)
        VALUES (${session.sessionId}, ${session.userKey}, ${session.operation},
          ${JSON.stringify(remembered)}, ${Date.now() + LIMITS.authSessionMs})`.changes(),
    sql`DELETE FROM auth_sessions WHERE user_key IS NULL AND session_key <=
          (SELECT max(session_key) FROM auth_sessions) - ${LIMITS.anonymousAuthSessions}`.changes(),
  ]);

/** Adds to what a live session remembers, and returns the whole. */
export const resumeAuthSession = <Remembered extends object>(
  session: AuthSession,
  additions: Remembered,
): Query<Remembered | undefined> =>
  sql`UPDATE auth_sessions SET remembered = json_patch(remembered, ${JSON.stringify(additions)})
      WHERE ${matches(session)} RETURNING remembered`
    .first<{ remembered: string }>()
    .map((row) => row && (JSON.parse(row.remembered) as Remembered));

/** Ends a live session. Of any number of racers, one gets true. */
export const spendAuthSession = (session: AuthSession): Query<boolean> =>
  sql`DELETE FROM auth_sessions WHERE ${matches(session)} RETURNING 1`.exists();
