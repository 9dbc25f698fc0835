// A waiting sync reads D1 only when it is woken. So a write that changes what a sync would say, or
// whether it is allowed, includes one of these queries, and `writeAndWake` runs it.
import type { UserId } from "../../protocol/identifiers.ts";
import { each, Query, Sql, sql, WakingSql } from "../database/sql.ts";

/** A request has this long to make a user's wake itself, before the job makes it. */
const RETRY_AFTER_MS = 1000;
/** The changes of presence and profiles within one such period share their wakes. */
const PRESENCE_WINDOW_MS = 1000;
/** With more people online than this, changes and their audiences are many, so the period is longer. */
const BUSY_LEASEHOLDERS = 100;
/** This is shorter than the time in which the job makes its first six checks. */
const BUSY_PRESENCE_WINDOW_MS = 30_000;

export type DueWake = { dueAt: number; nonce: number } & (
  | { kind: "user"; subject: UserId; userKey: number }
  | { kind: "device-list" | "presence" | "profile"; subject: UserId }
  | { kind: "room" | "everybody"; subject: string }
);

const COLUMNS = sql`due_at AS dueAt, nonce, kind, subject,
  iif(kind = 'user', (SELECT user_key FROM users WHERE user_id = subject), NULL) AS userKey`;

/** `subjects` selects one column, named `subject`. */
const insert = (kind: DueWake["kind"], subjects: Sql, dueAt: Sql | number): Sql => sql`
  INSERT INTO due_wakes (due_at, nonce, kind, subject)
  SELECT ${dueAt}, random() >> 12, ${kind}, subject FROM (${subjects}) RETURNING ${COLUMNS}`;

const record = (kind: DueWake["kind"], subjects: Sql, dueAt = Date.now()): Query<unknown> =>
  new WakingSql(insert(kind, subjects, dueAt), dueAt).changes();

function leaseholdersAmong(userKeys: Sql | number): Sql {
  return sql`SELECT user_id AS subject FROM sync_leases CROSS JOIN users USING (user_key)
    WHERE user_key IN (${userKeys}) AND until > ${Date.now()}`;
}

/** Wakes these users, before the request returns. Those who hold no lease have no sync to wake. */
export const wakeUsers = (userKeys: Sql | number): Query<unknown> =>
  record("user", leaseholdersAmong(userKeys), Date.now() + RETRY_AFTER_MS);

/** Wakes whoever tracks the device lists of these users. */
export const wakeForDeviceLists = (userIds: readonly UserId[]): Query<unknown> =>
  record("device-list", sql`SELECT value AS subject FROM ${each(userIds)}`);

/** Wakes those who share a room with the users that `userIds` selects, when the window ends. */
function wakeAfterWindow(kind: "presence" | "profile", userIds: Sql): Query<unknown> {
  const endOfWindow = (ms: number): number => Math.ceil(Date.now() / ms) * ms;
  const soonest = endOfWindow(PRESENCE_WINDOW_MS);
  // Leases are numbered in the order of their renewal, so the later ones are live if this one is.
  const isBusy = sql`(SELECT until FROM sync_leases WHERE serial > 0
    ORDER BY serial DESC LIMIT 1 OFFSET ${BUSY_LEASEHOLDERS}) > ${Date.now()}`;
  const dueAt = sql`iif(${isBusy}, ${endOfWindow(BUSY_PRESENCE_WINDOW_MS)}, ${soonest})`;
  const subjects = sql`SELECT user_id AS subject FROM (${userIds})`;
  return new WakingSql(insert(kind, subjects, dueAt), soonest).changes();
}

/** Wakes whoever may see the presence of the users that `userIds` selects. */
export const wakeForPresence = (userIds: Sql): Query<unknown> =>
  wakeAfterWindow("presence", userIds);

/** Wakes the syncs that follow profiles, for a change by the user whom `userKey` selects. */
export const wakeForProfile = (userKey: Sql): Query<unknown> =>
  wakeAfterWindow(
    "profile",
    sql`SELECT user_id FROM users WHERE user_key IN (${userKey}) AND NOT shadow_banned`,
  );

/** Wakes the members of the rooms that `roomIds` selects. */
export const wakeRooms = (roomIds: Sql): Query<unknown> =>
  record("room", sql`SELECT room_id AS subject FROM (${roomIds})`);

export const wakeEverybody = (): Query<unknown> => record("everybody", sql`SELECT '' AS subject`);

/** When the first of the wakes that a write records falls due, or Infinity if it records none. */
export const firstDueAt = ({ statements }: Query<unknown>): number =>
  Math.min(
    ...statements.flatMap((statement) => (statement instanceof WakingSql ? statement.dueAt : [])),
  );

/** Lets `Database` run a write, and adds the wakes that it recorded to its result. */
export const withDueWakes = <Result>({
  statements,
  read,
}: Query<Result>): Query<{ result: Result; wakes: DueWake[] }> =>
  new Query(
    statements.map(({ text, values }) => new Sql(text, values)),
    async (results, db) => ({
      result: await read(results, db),
      wakes: results
        .filter((_, index) => statements[index] instanceof WakingSql)
        .flatMap((rows) => rows.results as DueWake[]),
    }),
  );

/** Records again, behind all the others that are due, the wakes that did not reach these users. */
export const retryWakes = (userIds: readonly UserId[]): Query<unknown> =>
  insert(
    "user",
    leaseholdersAmong(
      sql`SELECT user_key FROM ${each(userIds)} CROSS JOIN users ON user_id = value`,
    ),
    Date.now(),
  ).changes();

export const listDueWakes = (limit: number): Query<DueWake[]> =>
  sql`SELECT ${COLUMNS} FROM due_wakes WHERE due_at <= ${Date.now()}
      ORDER BY due_at LIMIT ${limit}`.all();

/** The wakes that requests have yet to make themselves, or have failed to. */
export const listUsersWakes = (limit: number): Query<DueWake[]> =>
  sql`SELECT ${COLUMNS} FROM due_wakes WHERE kind = 'user' LIMIT ${limit}`.all();

export const deleteWakes = (wakes: readonly DueWake[]): Query<unknown> =>
  sql`DELETE FROM due_wakes WHERE (due_at, nonce) IN (
        SELECT value ->> 'dueAt', value ->> 'nonce' FROM ${each(wakes)})`.changes();
