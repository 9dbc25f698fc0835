// The keys of a long list of users, as many users at a time as fit in a page.
import { KEY_LIMITS } from "../../platform/limits/e2ee.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import type { Remainder } from "../database/table-scans.ts";
import { listCrossSigningKeys, type OwnedKey } from "./cross-signing.ts";
import { type DeviceKeys, listDeviceKeys } from "./device-keys.ts";
import { scanDevices } from "./device-pages.ts";
import { type Devices, listCachedDevices } from "./remote-device-lists.ts";

/** All the keys of a list's first users, and how many users that is. */
export interface KeyPage<Key> {
  keys: Key[];
  done: number;
  /** Reads the last user's keys, if they are too many for one call and so are not among `keys`. */
  readLast?: Remainder<Key[]>;
}

/** Each device counts as at least this many bytes, so that a page is bounded in rows too. */
const DEVICE_BYTES = 2000;

const SIZE = sql`octet_length(content) + octet_length(signatures)`;

/** A user who has this many devices fills a page alone. */
const MOST_DEVICES = PAGE_LIMITS.bytes / DEVICE_BYTES;

const firstDevicesOf = (userId: Sql): Sql => sql`(
  SELECT device_key FROM users CROSS JOIN devices USING (user_key)
  WHERE user_id = ${userId} LIMIT ${MOST_DEVICES})`;

const bytesOfDevices = (userId: Sql): Sql => sql`(
  SELECT total(max(${DEVICE_BYTES}, coalesce(${SIZE}, 0)))
  FROM ${firstDevicesOf(userId)} LEFT JOIN device_keys USING (device_key))`;

const bytesOfSigningKeys = (userId: Sql): Sql =>
  sql`(SELECT total(${SIZE}) FROM cross_signing_keys WHERE user_id = ${userId})`;

const bytesOfCachedList = (userId: Sql): Sql =>
  sql`(SELECT total(octet_length(devices)) FROM remote_device_lists WHERE user_id = ${userId})`;

/**
 * Reads the keys of as many users as fit in a page. `list` is given some users, and SQL for how
 * many of them to take. The last user taken may pass the budget. One who would fill a page alone is
 * left to `readAlone`, if that is given.
 */
function readFirst<Key>(
  userIds: readonly UserId[],
  bytesOf: (userId: Sql) => Sql,
  list: (userIds: readonly UserId[], taken: Sql) => Query<Key[]>,
  readAlone?: (userId: UserId) => Remainder<Key[]>,
): Query<KeyPage<Key>> {
  const asked = userIds.slice(0, KEY_LIMITS.usersPerRead);
  const isAlone = readAlone ? sql`bytes - before >= ${PAGE_LIMITS.bytes}` : sql`FALSE`;
  const page = sql`(
    WITH RECURSIVE taken (count, before, bytes) AS (
      SELECT 0, 0, 0
      UNION ALL
      SELECT taken.count + 1, taken.bytes,
        taken.bytes + ${bytesOf(sql`${JSON.stringify(asked)} ->> taken.count`)}
      FROM taken WHERE taken.count < ${asked.length} AND taken.bytes < ${PAGE_LIMITS.bytes})
    SELECT max(count) AS done, ${isAlone} AS alone FROM taken)`;
  return together({
    found: sql`SELECT done, alone FROM ${page}`.first<{ done: number; alone: number }>(),
    keys: list(asked, sql`(SELECT done - alone FROM ${page})`),
  }).map(({ found: { done = 0, alone = 0 } = {}, keys }) => ({
    keys,
    done,
    readLast: alone ? readAlone?.(asked[done - 1] as UserId) : undefined,
  }));
}

export const readFirstDevices = (userIds: readonly UserId[]): Query<KeyPage<DeviceKeys>> =>
  readFirst(
    userIds,
    bytesOfDevices,
    (asked, taken) =>
      listDeviceKeys(
        asked.map((userId) => [userId, []] as const),
        taken,
      ),
    (userId) => (db) => Array.fromAsync(scanDevices(db, userId)),
  );

export const readFirstSigningKeys = (
  userIds: readonly UserId[],
  viewer: UserId | undefined,
): Query<KeyPage<OwnedKey>> =>
  readFirst(userIds, bytesOfSigningKeys, (asked, taken) =>
    listCrossSigningKeys(asked, viewer, taken),
  );

export interface CachedList {
  userId: UserId;
  devices: Devices;
}

export const readFirstCachedLists = (userIds: readonly UserId[]): Query<KeyPage<CachedList>> =>
  readFirst(userIds, bytesOfCachedList, (asked, taken) =>
    listCachedDevices(asked, taken).map((lists) =>
      [...lists].map(([userId, devices]) => ({ userId, devices })),
    ),
  );
