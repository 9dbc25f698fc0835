import { LIMITS } from "../../platform/limits/requests.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type Json, type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import { wakeForProfile, wakeUsers } from "../server/due-wakes.ts";

/** The fields of one profile whose last changes are remembered. */
export const CHANGES_PER_PROFILE = 100;

/** The fields that are copied into member events. */
export type MemberProfile = { displayname?: string; avatar_url?: string };

export const isMemberField = (name: string): name is keyof MemberProfile =>
  name === "displayname" || name === "avatar_url";

/** Finds the user by ID, so that it can follow the user's insert in one batch. */
export const createProfile = (userId: UserId, fields: JsonObject): Query<unknown> =>
  sql`INSERT INTO profiles (user_key, fields)
      SELECT user_key, ${JSON.stringify(fields)} FROM users WHERE user_id = ${userId}`.changes();

export const deleteProfile = (userKey: number): Query<unknown> =>
  together([
    sql`DELETE FROM profiles WHERE user_key = ${userKey}`.changes(),
    sql`DELETE FROM profile_changes WHERE user_key = ${userKey}`.changes(),
  ]);

export const findProfile = (userId: UserId): Query<JsonObject | undefined> =>
  sql`SELECT fields FROM profiles JOIN users USING (user_key) WHERE user_id = ${userId}`
    .first<{ fields: string }>()
    .map((row) => row && parseJsonObject(row.fields));

/** Users who have no profile here are left out. */
export const listMemberProfiles = (userIds: readonly UserId[]): Query<Map<UserId, MemberProfile>> =>
  // Patching an empty object drops the fields that are null.
  sql`SELECT user_id AS userId, json_patch('{}', json_object(
        'displayname', fields -> 'displayname', 'avatar_url', fields -> 'avatar_url')) AS profile
      FROM users JOIN profiles USING (user_key)
      WHERE user_id IN (SELECT value FROM ${each(userIds)})`
    .all<{ userId: UserId; profile: string }>()
    .map(
      (rows) => new Map(rows.map((row) => [row.userId, JSON.parse(row.profile) as MemberProfile])),
    );

/**
 * Sets one field, or removes it if the value is undefined, and says whether the profile had room.
 * SQLite edits the object in place, so concurrent writes to different fields all survive. The name
 * must be a namespaced identifier, which needs no escaping in a JSON path. A write that changes
 * nothing wakes nobody.
 */
export function writeProfileField(
  userKey: number,
  name: string,
  value: Json | undefined,
): Query<boolean> {
  const path = `$."${name}"`;
  const edited =
    value === undefined
      ? sql`json_remove(fields, ${path})`
      : sql`json_set(fields, ${path}, json(${JSON.stringify(value)}))`;
  const fits = sql`user_key = ${userKey} AND octet_length(${edited}) < ${LIMITS.profileBytes}`;
  const ifChanged = sql`SELECT user_key FROM profile_changes
    WHERE user_key = ${userKey} AND position = ${HEAD}`;
  return together([
    advanceStream(),
    sql`INSERT INTO profile_changes (user_key, position, fields)
        SELECT user_key, ${HEAD}, json_object(${name}, ${HEAD}) FROM profiles
        WHERE ${fits} AND fields <> ${edited}
        ON CONFLICT DO UPDATE SET position = excluded.position, fields = json_patch(excluded.fields, (
          SELECT json_group_object(key, value) FROM (
            SELECT key, value FROM json_each(profile_changes.fields) WHERE key != ${name}
            ORDER BY value DESC LIMIT ${CHANGES_PER_PROFILE - 1})))`.changes(),
    sql`UPDATE profiles
        SET fields = ${edited}, revision = revision + (${isMemberField(name)} AND fields <> ${edited})
        WHERE ${fits}`.changes(),
    wakeUsers(ifChanged),
    wakeForProfile(ifChanged),
  ]).map(([, , changes]) => changes > 0);
}

/** The profile's revision, if the user's rooms do not all have it yet and no shadow ban stops it. */
export const findUnspreadRevision = (userKey: number): Query<number | undefined> =>
  sql`SELECT revision FROM profiles JOIN users USING (user_key)
      WHERE user_key = ${userKey} AND revision > spread_revision AND NOT shadow_banned`
    .first<{ revision: number }>()
    .map((row) => row?.revision);

export const markRevisionSpread = (userKey: number, revision: number): Query<unknown> =>
  sql`UPDATE profiles SET spread_revision = ${revision} WHERE user_key = ${userKey}`.changes();
