import { SPACE_LIMITS } from "../platform/limits/finding.ts";
import { type Query, sql, together } from "./sql.ts";

/** Drops the user's oldest walks to make room. */
export const saveSpaceWalk = (userKey: number, token: string, walk: string): Query<unknown> =>
  together([
    sql`DELETE FROM space_walks WHERE rowid IN (
          SELECT rowid FROM space_walks WHERE user_key = ${userKey}
          ORDER BY expires_at DESC LIMIT -1 OFFSET ${SPACE_LIMITS.walksPerUser - 1})`.changes(),
    sql`INSERT INTO space_walks (token, user_key, expires_at, walk)
        VALUES (${token}, ${userKey}, ${Date.now() + SPACE_LIMITS.walkMs}, ${walk})`.changes(),
  ]);

export const findSpaceWalk = (userKey: number, token: string): Query<string | undefined> =>
  sql`SELECT walk FROM space_walks
      WHERE token = ${token} AND user_key = ${userKey} AND expires_at > ${Date.now()}`
    .first<{ walk: string }>()
    .map((row) => row?.walk);
