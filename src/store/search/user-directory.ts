// Decides which users a searcher may find.
// https://spec.matrix.org/v1.19/client-server-api/#user-directory
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { holdsTokens } from "../database/admin-lists.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, type Sql, sql } from "../database/sql.ts";
import { scan } from "../database/table-scans.ts";
import { jsonOf } from "../room/event-json.ts";
import { localJoined } from "../room/room-servers.ts";
import { inForce, NOW } from "../room/room-state.ts";
import type { Viewer } from "../timeline/event-views.ts";
import { usersTable } from "../users/user-views.ts";
import { currentContent } from "./room-summaries.ts";

export interface DirectoryUser {
  userId: UserId;
  name: unknown;
  avatar: unknown;
}

const isOpen = (roomKey: Sql): Sql => sql`coalesce(
  ${currentContent(roomKey, sql`'m.room.join_rules'`)} ->> '$.join_rule' = 'public' OR
  ${currentContent(roomKey, sql`'m.room.history_visibility'`)} ->> '$.history_visibility' = 'world_readable',
  FALSE)`;

const isIn = ({ userKey }: Viewer, roomKey: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM memberships AS own
  WHERE own.user_key = ${userKey} AND own.room_key = ${roomKey} AND own.membership = 'join')`;

type Candidate = DirectoryUser & { userKey: number };

/**
 * Lists, a slice at a time, the local users whose ID or display name may contain these folded
 * tokens, without checking who may find them. SQLite folds only ASCII, so every non-ASCII name is
 * listed too.
 */
export const scanLocalCandidates = (
  db: Database,
  tokens: readonly string[],
): AsyncGenerator<Candidate[]> =>
  scan(db, usersTable(PAGE_LIMITS.rowsScanned), (slice) =>
    sql`SELECT user_key AS userKey, user_id AS userId, name, avatar
        FROM (SELECT user_key, user_id, fields ->> 'displayname' AS name,
          fields ->> 'avatar_url' AS avatar
              FROM ${slice} AS users LEFT JOIN profiles USING (user_key) WHERE deactivated_at IS NULL)
        WHERE length(name) < octet_length(name)
          OR ${holdsTokens(sql`user_id || ' ' || coalesce(name, '')`, tokens)}`.all<Candidate>(),
  );

/**
 * Returns the users who are joined to a room `m.room_key` that meets a condition. Each call to D1
 * examines `roomsPerCall` rooms, divided among the users who are still undecided.
 */
async function findUsersInRoomThat(
  db: Database,
  userKeys: readonly number[],
  { condition, roomsPerCall }: { condition: Sql; roomsPerCall: number },
): Promise<number[]> {
  const found: number[] = [];
  const theirs = sql`memberships WHERE user_key = candidate.value ->> 'userKey'
    AND room_key > candidate.value ->> 'after' ORDER BY room_key`;
  let undecided = userKeys.map((userKey) => ({ userKey, after: 0 }));
  while (undecided.length > 0) {
    const share = Math.ceil(roomsPerCall / undecided.length);
    const rows = await db.run(
      sql`SELECT candidate.value ->> 'userKey' AS userKey, iif(
            EXISTS (SELECT 1 FROM (SELECT * FROM ${theirs} LIMIT ${share}) AS m
                    WHERE m.membership = 'join' AND ${condition}),
            'found', (SELECT room_key FROM ${theirs} LIMIT 1 OFFSET ${share - 1})) AS outcome
          FROM ${each(undecided)} AS candidate`.all<{
        userKey: number;
        outcome: "found" | number | null;
      }>(),
    );
    found.push(...rows.filter(({ outcome }) => outcome === "found").map(({ userKey }) => userKey));
    undecided = rows.flatMap(({ userKey, outcome }) =>
      typeof outcome === "number" ? { userKey, after: outcome } : [],
    );
  }
  return found;
}

/** The given local users whom the viewer may find, and whether each shares a room with the viewer. */
export async function findVisibleUsers(
  db: Database,
  viewer: Viewer,
  userKeys: readonly number[],
): Promise<Map<number, boolean>> {
  const others = userKeys.filter((key) => key !== viewer.userKey);
  const shared = new Set(
    await findUsersInRoomThat(db, others, {
      condition: isIn(viewer, sql`m.room_key`),
      roomsPerCall: 2 * PAGE_LIMITS.rowsScanned,
    }),
  );
  const open = await findUsersInRoomThat(
    db,
    userKeys.filter((key) => !shared.has(key)),
    {
      condition: isOpen(sql`m.room_key`),
      roomsPerCall: PAGE_LIMITS.rowsScanned / 2,
    },
  );
  return new Map([...shared, ...open].map((key) => [key, shared.has(key)]));
}

/**
 * Those of the users who are members of this server and can be reached. A guest or a bridge's user
 * has no password and no SSO identity.
 */
export const listMembersAmong = (userKeys: readonly number[]): Query<number[]> =>
  sql`SELECT user_key AS userKey FROM ${each(userKeys)} CROSS JOIN users ON user_key = value
      WHERE NOT locked AND (password_hash IS NOT NULL
        OR EXISTS (SELECT 1 FROM linked_identities WHERE user_key = users.user_key))`
    .all<{ userKey: number }>()
    .map((rows) => rows.map(({ userKey }) => userKey));

/** The given member events that are current joins, in an open room or one of the viewer's. */
export function findVisibleMembers(
  viewer: Viewer,
  eventKeys: readonly number[],
): Query<(DirectoryUser & { open: number; shared: number })[]> {
  if (eventKeys.length === 0) return known([]);
  const current = inForce({
    roomKey: sql`e.room_key`,
    type: sql`'m.room.member'`,
    stateKey: sql`e.state_key`,
    at: sql`${NOW}`,
  });
  return sql`
    WITH
      joins AS MATERIALIZED (
        SELECT e.event_key, e.room_key, e.state_key
        FROM ${each(eventKeys)} CROSS JOIN events AS e ON e.event_key = value
        CROSS JOIN room_state AS s ON ${current} AND s.event_key = e.event_key AND s.membership = 'join'),
      places AS MATERIALIZED (
        SELECT r.room_key, ${isOpen(sql`r.room_key`)} AS open, ${isIn(viewer, sql`r.room_key`)} AS shared
        FROM (SELECT DISTINCT room_key FROM joins) AS r WHERE ${localJoined(sql`r.room_key`)} > 0)
    SELECT state_key AS userId, open, shared,
      substr(${jsonOf(sql`joins.event_key`)} ->> '$.content.displayname', 1, 256) AS name,
      substr(${jsonOf(sql`joins.event_key`)} ->> '$.content.avatar_url', 1, 1000) AS avatar
    FROM joins JOIN places USING (room_key) WHERE open OR shared ORDER BY joins.event_key DESC`.all();
}
