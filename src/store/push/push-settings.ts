// What decides a local user's notifications: their push rules and whom they ignore.
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { parseJsonObject } from "../../protocol/json.ts";
import type { RuleChanges } from "../../protocol/push/rule-changes.ts";
import { each, known, type Query, type Sql, sql } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { blocksInvites, ignoredUsersIn } from "../users/account-data.ts";

/**
 * The most bytes of push rules and ignore lists read for a room. Beyond that, the members with the
 * largest settings are treated as having the defaults.
 */
const SETTINGS_BYTES_PER_ROOM = 10_000_000;

/** The total length of a user's patterns that are matched against event content. */
export const CONTENT_PATTERN_CHARACTERS = 5000;

export interface PushSettings {
  userId: UserId;
  changes: RuleChanges;
  ignored: ReadonlySet<string>;
  /** The `displayname` in the user's member event, which may be any JSON value. */
  displayName: unknown;
  /** Whether the user blocks invites. Only `listPushSettings`, which reads invitees, sets this. */
  blocksInvites: boolean;
}

interface SettingsRow extends Pick<PushSettings, "userId" | "displayName"> {
  rules: string | null;
  ignores: string | null;
  blocks: number;
}

const contentOf = (type: string): Sql => sql`(
  SELECT content FROM account_data WHERE user_key = u.user_key AND room_id = '' AND type = ${type})`;

const sizeOf = (type: string): Sql => sql`coalesce((
  SELECT octet_length(content) FROM account_data
  WHERE user_key = u.user_key AND room_id = '' AND type = ${type}), 0)`;

/**
 * Reads the settings of the users `u`, except those who have only the defaults. If there is too
 * much to read at once it leaves out the largest, so that a few members cannot stop a room.
 */
const listSettings = (
  users: Sql,
  { displayName, blocks }: Record<"displayName" | "blocks", Sql>,
): Query<PushSettings[]> =>
  sql`SELECT user_id AS userId, ${contentOf("m.push_rules")} AS rules,
        ${contentOf("m.ignored_user_list")} AS ignores, displayName, blocks
      FROM (
        SELECT *, sum(bytes) OVER (ORDER BY bytes, user_key) AS total FROM (
          SELECT u.user_key, user_id, ${displayName} AS displayName, ${blocks} AS blocks,
            ${sizeOf("m.push_rules")} + ${sizeOf("m.ignored_user_list")} AS bytes
          FROM ${users} WHERE bytes > 0 OR blocks)
      ) AS u WHERE total <= ${SETTINGS_BYTES_PER_ROOM}`
    .all<SettingsRow>()
    .map((rows) =>
      rows.map(({ rules, ignores, ...row }) => ({
        userId: row.userId,
        displayName: row.displayName,
        blocksInvites: row.blocks === 1,
        changes: parseJsonObject(rules ?? "{}"),
        ignored: ignoredUsersIn(parseJsonObject(ignores ?? "{}")),
      })),
    );

export const listMembersPushSettings = (roomId: RoomId): Query<PushSettings[]> =>
  listSettings(
    sql`memberships AS m CROSS JOIN users AS u
        ON m.room_key = ${keyOfRoom(roomId)} AND m.membership = 'join' AND u.user_key = m.user_key`,
    {
      displayName: sql`${jsonOf(sql`m.event_key`)} ->> '$.content.displayname'`,
      blocks: sql`FALSE`,
    },
  );

/** Reads these users' settings, without display names, which belong to a room. */
export const listPushSettings = (userIds: readonly string[]): Query<PushSettings[]> =>
  userIds.length === 0
    ? known([])
    : listSettings(sql`${each(userIds)} CROSS JOIN users AS u ON user_id = value`, {
        displayName: sql`NULL`,
        blocks: blocksInvites(sql`u.user_key`),
      });

/** Holds unless a member of the room has changed settings after a position. */
export const pushSettingsUnchanged = (roomId: RoomId, since: number): Sql =>
  sql`NOT EXISTS (
    SELECT 1 FROM account_data AS a INDEXED BY push_settings_by_position
    CROSS JOIN memberships AS m ON m.user_key = a.user_key AND m.room_key = ${keyOfRoom(roomId)}
    WHERE a.room_id = '' AND a.type IN ('m.push_rules', 'm.ignored_user_list')
      AND a.position > ${since} AND m.membership = 'join')`;
