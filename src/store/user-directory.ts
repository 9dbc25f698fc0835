// Who may be found: https://spec.matrix.org/v1.19/client-server-api/#user-directory
import type { UserId } from "../protocol/identifiers.ts";
import { jsonOf } from "./event-json.ts";
import type { Viewer } from "./event-views.ts";
import { localJoined } from "./room-servers.ts";
import { inForce, NOW } from "./room-state.ts";
import { currentContent } from "./room-summaries.ts";
import { each, known, type Query, type Sql, sql } from "./sql.ts";

export interface Person {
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

/**
 * The local users whose ID or profile may hold these folded tokens, whoever may find them. SQLite
 * folds only ASCII, so every other name is listed too, after those that plainly match.
 */
export const listLocalCandidates = (
  tokens: readonly string[],
  limit: number,
): Query<(Person & { userKey: number })[]> =>
  sql`SELECT user_key AS userKey, user_id AS userId, name, avatar FROM (
        SELECT *, NOT EXISTS (
          SELECT 1 FROM ${each(tokens)} WHERE NOT instr(lower(user_id || ' ' || coalesce(name, '')), value)
        ) AS plain
        FROM (SELECT user_key, user_id, fields ->> 'displayname' AS name, fields ->> 'avatar_url' AS avatar
              FROM users LEFT JOIN profiles USING (user_key) WHERE deactivated_at IS NULL))
      WHERE plain OR length(name) < octet_length(name)
      ORDER BY plain DESC LIMIT ${limit}`.all();

/** Those of these local users whom the viewer may find, and whether the two share a room. */
export function findVisibleUsers(
  viewer: Viewer,
  userKeys: readonly number[],
): Query<Map<number, boolean>> {
  if (userKeys.length === 0) return known(new Map());
  const inRoomThat = (condition: Sql): Sql => sql`EXISTS (
    SELECT 1 FROM memberships AS m
    WHERE m.user_key = candidate.value AND m.membership = 'join' AND ${condition})`;
  return sql`
    SELECT candidate.value AS userKey, CASE
        WHEN candidate.value <> ${viewer.userKey} AND ${inRoomThat(isIn(viewer, sql`m.room_key`))} THEN 1
        WHEN ${inRoomThat(isOpen(sql`m.room_key`))} THEN 0 END AS shared
    FROM ${each(userKeys)} AS candidate`
    .all<{ userKey: number; shared: number | null }>()
    .map(
      (rows) =>
        new Map(
          rows.flatMap((row) => (row.shared === null ? [] : [[row.userKey, row.shared === 1]])),
        ),
    );
}

/** Those of these member events that are current joins, in an open room or one of the viewer's. */
export function findVisibleMembers(
  viewer: Viewer,
  eventKeys: readonly number[],
): Query<(Person & { open: number; shared: number })[]> {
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
