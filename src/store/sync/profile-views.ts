// Finds the profiles that a sync sends. They are all local users', since no server is told when
// another's profiles change.
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import { type Membership, MEMBERSHIPS } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import type { Database } from "../database/database.ts";
import { pagesOf } from "../database/in-pages.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import type { LocalUser } from "../room/sync-leases.ts";

const { rows: ROWS_PER_CALL } = SYNC_LIMITS.perStatement;
/** A scan returns the profiles up to this size. Larger ones are read afterwards, a few at a time. */
const SMALL_PROFILE_BYTES = 1000;
const LARGE_PROFILES_PER_CALL = 20;

export interface Profile extends LocalUser {
  fields: JsonObject;
  /** The stream positions of the latest changes, by field. A field that is gone was removed. */
  changes: Map<string, number>;
}

/** A user whom a scan found. Their JSON is null if it is large, or if they may share no room. */
interface Found extends LocalUser {
  isShared: number;
  fields: string | null;
  changes: string | null;
}

/** The users in some rows of a scan, and the place of the last row if there may be more. */
export interface Page<Place> {
  found: Found[];
  next: Place | undefined;
}

const FIELDS = sql`coalesce(profiles.fields, '{}')`;
const CHANGES = sql`coalesce(profile_changes.fields, '{}')`;
const WITH_PROFILES = sql`LEFT JOIN profiles USING (user_key) LEFT JOIN profile_changes USING (user_key)`;

/**
 * Reads the first rows of a scan, which selects `place`, `user_key` and `is_shared`. The last is NULL
 * for a row of no interest. A shadow ban hides a user's profile from everybody else.
 */
function readPage<Place>({ userKey }: LocalUser, scan: Sql, rows: number): Query<Page<Place>> {
  const isSent = sql`is_shared AND octet_length(${FIELDS}) + octet_length(${CHANGES}) <= ${SMALL_PROFILE_BYTES}`;
  return sql`
    WITH page AS MATERIALIZED (${scan} LIMIT ${rows})
    SELECT NULL AS place, user_key AS userKey, user_id AS userId, is_shared AS isShared,
      iif(${isSent}, ${FIELDS}, NULL) AS fields, iif(${isSent}, ${CHANGES}, NULL) AS changes
    FROM (SELECT user_key, max(is_shared) AS is_shared FROM page
      WHERE is_shared IS NOT NULL GROUP BY user_key)
    CROSS JOIN users USING (user_key) ${WITH_PROFILES}
    WHERE NOT (shadow_banned AND is_shared) OR user_key = ${userKey}
    UNION ALL
    SELECT place, NULL, NULL, NULL, NULL, NULL FROM (SELECT place FROM page LIMIT 1 OFFSET ${rows - 1})`
    .all<Found & { place: string | null }>()
    .map((all) => {
      const last = all.find(({ place }) => place !== null)?.place;
      const next = last ? (JSON.parse(last) as Place) : undefined;
      return { found: all.filter(({ place }) => place === null), next };
    });
}

const toProfile = ({ userId, userKey, fields, changes }: Found): Profile => ({
  userId,
  userKey,
  fields: parseJsonObject(fields ?? "{}"),
  changes: new Map(Object.entries(JSON.parse(changes ?? "{}") as Record<string, number>)),
});

export const listProfiles = (userKeys: readonly number[]): Query<Profile[]> =>
  sql`SELECT user_key AS userKey, user_id AS userId, ${FIELDS} AS fields, ${CHANGES} AS changes
      FROM ${each(userKeys)} CROSS JOIN users ON user_key = value ${WITH_PROFILES}`
    .all<Found>()
    .map((found) => found.map(toProfile));

/** Yields the profiles of users whom a scan found, with further calls only for large ones. */
export async function* profilesOf(db: Database, found: readonly Found[]): AsyncGenerator<Profile> {
  yield* found.filter(({ fields }) => fields !== null).map(toProfile);
  const large = found.flatMap(({ fields, userKey }) => (fields === null ? userKey : []));
  for (const keys of pagesOf(large, LARGE_PROFILES_PER_CALL))
    yield* await db.run(listProfiles(keys));
}

/** Holds for a row `theirs` of memberships if both its user and the viewer are joined to its room. */
const isInOwnRoom = ({ userKey }: LocalUser): Sql => sql`theirs.membership = 'join' AND (
  SELECT membership FROM memberships WHERE user_key = ${userKey} AND room_key = theirs.room_key) = 'join'`;

/** A change of profile, and the last of its user's rooms that has been examined. */
export interface ChangePlace {
  position: number;
  roomKey: number;
}

/**
 * Goes through the server's changes of profile, once for each of their users' rooms, and finds those
 * that the viewer may see. A profile that changes meanwhile moves to the end, so it is not missed.
 */
export const readChangedProfiles = (
  viewer: LocalUser,
  { position, roomKey }: ChangePlace,
  rows: number = ROWS_PER_CALL,
): Query<Page<ChangePlace>> =>
  readPage(
    viewer,
    sql`SELECT json_object('position', changed.position, 'roomKey', coalesce(theirs.room_key, ${FOREVER})) AS place,
          changed.user_key,
          iif(changed.user_key = ${viewer.userKey} OR ${isInOwnRoom(viewer)}, 1, NULL) AS is_shared
        FROM profile_changes AS changed INDEXED BY profile_changes_by_position
        LEFT JOIN memberships AS theirs ON theirs.user_key = changed.user_key
          AND theirs.room_key > iif(changed.position = ${position}, ${roomKey}, 0)
        WHERE changed.position >= ${position} ORDER BY changed.position`,
    rows,
  );

/** The local users with one membership of a room, from a place in its index onwards. */
export interface MemberRange {
  roomKey: number;
  membership: Membership;
  position: number;
  userKey: number;
  /** Only those count whose latest stay began after the first, by the second, and lasted past the third. */
  joinedAfter: number;
  joinedBy: number;
  stayedPast: number;
  /** Whether those who count share the room with the viewer, or no longer do. */
  isShared: boolean;
}

/** Those who have joined a room of the viewer's since a position. */
export const joinersOf = (roomKey: number, after: number): MemberRange => ({
  roomKey,
  membership: "join",
  position: after,
  userKey: FOREVER,
  joinedAfter: after,
  joinedBy: FOREVER,
  stayedPast: after,
  isShared: true,
});

/** Those who have stopped sharing a room with the viewer since a position, as either has left it. */
export const leaversOf = (
  { roomKey, joinedUntil }: { roomKey: number; joinedUntil: number },
  after: number,
): MemberRange[] =>
  MEMBERSHIPS.filter((membership) => membership !== "join" || joinedUntil < FOREVER).map(
    (membership) => ({
      roomKey,
      membership,
      position: membership === "join" ? 0 : after,
      userKey: FOREVER,
      joinedAfter: 0,
      joinedBy: joinedUntil,
      stayedPast: after,
      isShared: false,
    }),
  );

type MemberPlace = { index: number; position: number; userKey: number };

/** The most ranges in one statement. Each costs a few rows, even if it is empty. */
const RANGES_PER_CALL = 1000;

const readMembers = (viewer: LocalUser, ranges: readonly MemberRange[]): Query<Page<MemberPlace>> =>
  readPage(
    viewer,
    sql`SELECT json_object('index', w.key, 'position', m.position, 'userKey', m.user_key) AS place, m.user_key,
          iif(m.joined_since > w.value ->> 'joinedAfter' AND m.joined_since <= w.value ->> 'joinedBy'
            AND m.joined_until > w.value ->> 'stayedPast', w.value ->> 'isShared', NULL) AS is_shared
        FROM ${each(ranges)} AS w CROSS JOIN memberships AS m INDEXED BY memberships_by_room
          ON m.room_key = w.value ->> 'roomKey' AND m.membership = w.value ->> 'membership'
          AND (m.position, m.user_key) > (w.value ->> 'position', w.value ->> 'userKey')`,
    ROWS_PER_CALL,
  );

/** Yields the users in some ranges, a call at a time. A user may come in more than one call. */
export async function* scanMembers(
  db: Database,
  viewer: LocalUser,
  ranges: readonly MemberRange[],
): AsyncGenerator<Found[]> {
  for (let unread of pagesOf(ranges, RANGES_PER_CALL)) {
    while (unread.length > 0) {
      const { found, next } = await db.run(readMembers(viewer, unread));
      yield found;
      if (!next) break;
      const { index, ...place } = next;
      unread = unread.slice(index).map((range, at) => (at === 0 ? { ...range, ...place } : range));
    }
  }
}

/**
 * Lists which of these users share no room with the viewer. It makes one call, and leaves out those
 * whose rooms that call could not go through.
 */
export const listStrangers = (viewer: LocalUser, users: readonly LocalUser[]): Query<UserId[]> =>
  sql`SELECT at, count(*) AS rows, max(is_shared) AS isShared FROM (
        SELECT w.key AS at, ${isInOwnRoom(viewer)} AS is_shared
        FROM ${each(users.slice(0, ROWS_PER_CALL).map(({ userKey }) => userKey))} AS w
        LEFT JOIN memberships AS theirs ON theirs.user_key = w.value LIMIT ${ROWS_PER_CALL})
      GROUP BY at ORDER BY at`
    .all<{ at: number; rows: number; isShared: number | null }>()
    .map((examined) => {
      const wasCut = examined.reduce((sum, { rows }) => sum + rows, 0) === ROWS_PER_CALL;
      return (wasCut ? examined.slice(0, -1) : examined).flatMap(({ at, isShared }) =>
        isShared ? [] : (users[at]?.userId ?? []),
      );
    });
