import { LIMITS } from "../../platform/limits/requests.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import { changedAfter } from "../database/headroom.ts";
import { each, guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import type { Remainder } from "../database/table-scans.ts";
import { wakeUsers } from "../server/due-wakes.ts";

export const ACCOUNT_DATA_BYTES_PER_USER = 8_000_000;

export interface AccountDataKey {
  /** Undefined for global data. */
  roomId: RoomId | undefined;
  type: string;
}

export interface AccountDataEvent extends AccountDataKey {
  content: JsonObject;
}

const isEntry = (userKey: number, { roomId, type }: AccountDataKey): Sql =>
  sql`(user_key = ${userKey} AND room_id = ${roomId ?? ""} AND type = ${type})`;

const listWhere = (condition: Sql): Query<AccountDataEvent[]> =>
  sql`SELECT room_id AS roomId, type, content FROM account_data WHERE ${condition}`
    .all<{ roomId: RoomId | ""; type: string; content: string }>()
    .map((rows) =>
      rows.map(({ roomId, type, content }) => ({
        roomId: roomId === "" ? undefined : roomId,
        type,
        content: parseJsonObject(content),
      })),
    );

/** The changes that are read in a sync's first batch, beside its other lists. */
const CHANGES_PER_BATCH = 500;

/** All of a user's entries. The limit on their number keeps this within the rows of one call. */
export const listAccountData = (userKey: number): Query<AccountDataEvent[]> =>
  listWhere(sql`user_key = ${userKey}`);

/**
 * Lists the entries changed after `since`. Many changes take a second call, whose result may
 * include later ones.
 */
export function listAccountDataSince(
  userKey: number,
  since: number,
): Query<Remainder<AccountDataEvent[]>> {
  const changed = sql`user_key = ${userKey} AND ${changedAfter(since)}`;
  return listWhere(sql`${changed} LIMIT ${CHANGES_PER_BATCH + 1}`).map(
    (first) => async (db) =>
      first.length > CHANGES_PER_BATCH ? db.run(listWhere(changed)) : first,
  );
}

export const listAccountDataIn = (
  userKey: number,
  roomIds: readonly RoomId[],
): Query<AccountDataEvent[]> =>
  listWhere(sql`user_key = ${userKey} AND room_id IN (SELECT value FROM ${each(roomIds)})`);

export const findAccountData = (
  userKey: number,
  key: AccountDataKey,
): Query<{ content: JsonObject; position: number } | undefined> =>
  sql`SELECT content, changed_at AS position FROM account_data WHERE ${isEntry(userKey, key)}`
    .first<{ content: string; position: number }>()
    .map((row) => row && { ...row, content: parseJsonObject(row.content) });

/** https://spec.matrix.org/v1.19/client-server-api/#mignored_user_list */
export const ignoredUsersIn = ({ ignored_users: users }: JsonObject): Set<string> =>
  new Set(isJsonObject(users) ? Object.keys(users) : []);

export const readIgnoredUsers = (userKey: number): Query<Set<string>> =>
  findAccountData(userKey, { roomId: undefined, type: "m.ignored_user_list" }).map((entry) =>
    ignoredUsersIn(entry?.content ?? {}),
  );

/** The `ignored_users` of a user's list, as JSON. */
export const ignoredUsers = (userKey: number): Sql => sql`ifnull((
  SELECT content -> '$.ignored_users' FROM account_data
  WHERE user_key = ${userKey} AND room_id = '' AND type = 'm.ignored_user_list'), '{}')`;

export const ignoresNobody = (userKey: number): Sql => sql`${ignoredUsers(userKey)} = '{}'`;

/** Looks the sender up by a JSON path, since `json_each` would cost a row for each ignored user. */
export const ignores = (userKey: number, sender: Sql): Sql =>
  sql`(json_type(${ignoredUsers(userKey)}, '$.' || json_quote(${sender})) IS NOT NULL)`;

/** https://spec.matrix.org/v1.19/client-server-api/#invite-permission */
export const blocksInvites = (userKey: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM account_data AS config WHERE config.user_key = ${userKey} AND config.room_id = ''
    AND config.type = 'm.invite_permission_config' AND config.content ->> '$.default_action' = 'block')`;

export const anyBlocksInvites = (userIds: readonly UserId[]): Query<boolean> =>
  sql`SELECT 1 FROM ${each(userIds)} CROSS JOIN users ON user_id = value
      WHERE ${blocksInvites(sql`users.user_key`)}`.exists();

/** Holds if the user's quota has room for an entry of this size, in place of any with its key. */
export const hasRoomFor = (
  userKey: Sql,
  { roomId, type }: AccountDataKey,
  bytes: number,
): Sql => sql`(
  SELECT count(*) < ${LIMITS.accountDataEntriesPerUser}
    AND total(octet_length(other.content)) + ${bytes} <= ${ACCOUNT_DATA_BYTES_PER_USER}
  FROM account_data AS other
  WHERE other.user_key = ${userKey} AND NOT (other.room_id = ${roomId ?? ""} AND other.type = ${type}))`;

/** Writes an entry at a new stream position, and says whether the user's quota had room for it. */
export const saveAccountData = (
  userKey: number,
  key: AccountDataKey,
  content: string,
): Query<boolean> =>
  together([
    advanceStream(),
    sql`REPLACE INTO account_data (user_key, room_id, type, position, content)
        SELECT ${userKey}, ${key.roomId ?? ""}, ${key.type}, ${HEAD}, ${content}
        WHERE ${hasRoomFor(sql`${userKey}`, key, Buffer.byteLength(content))}`.changes(),
    wakeUsers(userKey),
  ]).map(([, changes]) => changes > 0);

/** Fails the batch as `stale` unless the entry is still at this position, or still absent. */
export const guardAccountData = (
  userKey: number,
  key: AccountDataKey,
  position: number | undefined,
): Query<unknown> =>
  guard(sql`(SELECT changed_at FROM account_data WHERE ${isEntry(userKey, key)}) IS ${position}`);

export const deleteAccountData = (userKey: number): Query<unknown> =>
  sql`DELETE FROM account_data WHERE user_key = ${userKey}`.changes();
