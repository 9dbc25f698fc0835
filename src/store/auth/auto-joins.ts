// The rooms that new members are still to be put into.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomAlias, UserId } from "../../protocol/identifiers.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { keyOfUser } from "../users/users.ts";

/** A join that has been due for this long, with no attempt, has lost its job. */
const STALLED_AFTER_MS = 600_000;

export interface AutoJoin {
  userId: UserId;
  userKey: number;
  alias: RoomAlias;
  dueSince: number;
  deactivated: number;
}

export const insertAutoJoins = (userId: UserId, aliases: readonly RoomAlias[]): Query<unknown> =>
  sql`INSERT INTO auto_joins (user_key, alias, due_since)
      SELECT ${keyOfUser(userId)}, value, ${Date.now()} FROM ${each(aliases)}`.changes();

export const listDueAutoJoins = (alias: RoomAlias, limit: number): Query<AutoJoin[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey, alias, due_since AS dueSince,
        deactivated_at IS NOT NULL AS deactivated
      FROM auto_joins CROSS JOIN users USING (user_key)
      WHERE alias = ${alias} AND given_up = 0 LIMIT ${limit}`.all();

export const deleteAutoJoin = ({ userKey, alias }: AutoJoin): Query<unknown> =>
  sql`DELETE FROM auto_joins WHERE user_key = ${userKey} AND alias = ${alias}`.changes();

export const recordAutoJoinFailure = (
  { userKey, alias }: AutoJoin,
  { problem, givenUp }: { problem: string; givenUp: boolean },
): Query<unknown> =>
  sql`UPDATE auto_joins SET problem = ${problem}, given_up = ${givenUp}
      WHERE user_key = ${userKey} AND alias = ${alias}`.changes();

/** The new members who are not in a room that they should be in. */
export interface StalledAutoJoins {
  alias: RoomAlias;
  members: number;
  /** The reason for the newest of them, if there has been an attempt. */
  problem: string | null;
}

const stalled = (): Sql => sql`
  (SELECT * FROM auto_joins LIMIT ${PAGE_LIMITS.rowsScanned})
  WHERE problem IS NOT NULL OR due_since < ${Date.now() - STALLED_AFTER_MS}`;

export const listStalledAutoJoins = (): Query<StalledAutoJoins[]> =>
  sql`SELECT alias, count(*) AS members, problem, max(user_key) FROM ${stalled()} GROUP BY alias`.all();

export const hasStalledAutoJoins = (): Query<boolean> =>
  sql`SELECT 1 FROM ${stalled()} LIMIT 1`.exists();

const someWith = (condition: Sql): Sql => sql`(user_key, alias) IN (
  SELECT user_key, alias FROM auto_joins WHERE ${condition} LIMIT ${PAGE_LIMITS.rowsScanned})`;

/** Makes some of a room's abandoned joins due again, and returns how many. */
export const resumeAutoJoins = (alias: RoomAlias): Query<number> =>
  sql`UPDATE auto_joins SET given_up = 0, problem = NULL, due_since = ${Date.now()}
      WHERE ${someWith(sql`alias = ${alias} AND given_up = 1`)}`.changes();

/** Deletes some of a room's joins, and returns how many. */
export const deleteAutoJoins = (alias: RoomAlias): Query<number> =>
  sql`DELETE FROM auto_joins WHERE ${someWith(sql`alias = ${alias}`)}`.changes();
