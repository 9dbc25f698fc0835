import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { wakeForDeviceLists, wakeUsers } from "../server/due-wakes.ts";
import { type DeviceSelection, selectedDevices } from "../users/devices.ts";
import { keyOfUser } from "../users/users.ts";

export type DeviceListChange =
  /** The device with this ID was added, renamed or deleted, or has new keys or signatures. */
  | { kind: "device"; subject: string }
  | { kind: "cross-signing" }
  /** Another server said that its user's devices or keys have changed. */
  | { kind: "remote" }
  /** The user signed this other user's master key, which nobody else may learn. */
  | { kind: "user-signature"; subject: UserId };

export type DueChange = DeviceListChange & { streamId: number; deletedDeviceKey: number | null };

/**
 * `rows` has the columns `kind`, `subject` and `deleted_device_key`. Every login and logout records
 * a change, so the user's wake here is also what ends the syncs of the tokens that those revoke.
 */
const record = (userId: UserId, rows: Sql): Query<unknown> =>
  together([
    advanceStream(),
    sql`INSERT INTO device_list_changes
          (user_id, stream_id, position, kind, subject, deleted_device_key)
        SELECT ${userId}, row_number() OVER () + (
            SELECT coalesce(max(stream_id), 0) FROM device_list_changes WHERE user_id = ${userId}),
          ${HEAD}, kind, subject, deleted_device_key
        FROM (${rows})`.changes(),
    wakeUsers(keyOfUser(userId)),
  ]);

export const recordChanges = (
  userId: UserId,
  changes: readonly DeviceListChange[],
): Query<unknown> =>
  together([
    record(
      userId,
      sql`SELECT value ->> 'kind' AS kind, value ->> 'subject' AS subject, NULL AS deleted_device_key
          FROM ${each(changes)}`,
    ),
    changes.every(({ kind }) => kind === "user-signature")
      ? known(0)
      : wakeForDeviceLists([userId]),
  ]);

/**
 * Records that remote users' device lists changed. Syncs need only a remote user's latest change,
 * so earlier ones are deleted. The rows are marked as announced, since the incoming transaction
 * announces them.
 */
export const recordRemoteChanges = (userIds: readonly UserId[]): Query<unknown> =>
  together([
    advanceStream(),
    sql`DELETE FROM device_list_changes WHERE user_id IN (SELECT value FROM ${each(userIds)})`.changes(),
    sql`INSERT INTO device_list_changes (user_id, stream_id, position, kind, announced)
        SELECT value, 1, ${HEAD}, 'remote', 1 FROM ${each(userIds)}`.changes(),
    wakeForDeviceLists(userIds),
  ]);

/** Records the deletion of devices. It must come before the statement that deletes them. */
export const recordDeletions = (
  { userId, userKey }: { userId: UserId; userKey: number },
  selection: DeviceSelection,
): Query<unknown> =>
  together([
    record(
      userId,
      sql`SELECT 'device' AS kind, device_id AS subject, device_key AS deleted_device_key
          FROM devices WHERE ${selectedDevices(userKey, selection)}`,
    ),
    wakeForDeviceLists([userId]),
  ]);

/** A user's oldest changes that have yet to be announced. */
export const listDueChanges = (userId: UserId, limit: number): Query<DueChange[]> =>
  sql`SELECT stream_id AS streamId, kind, subject, deleted_device_key AS deletedDeviceKey
      FROM device_list_changes INDEXED BY device_list_changes_due
      WHERE user_id = ${userId} AND announced = 0 ORDER BY stream_id LIMIT ${limit}`.all();

export const markAnnounced = (userId: UserId, upTo: number): Query<number> =>
  sql`UPDATE device_list_changes INDEXED BY device_list_changes_due SET announced = 1
      WHERE user_id = ${userId} AND announced = 0 AND stream_id <= ${upTo}`.changes();

/** The last change to one of a local user's devices before a stream ID. */
export const findLastDeviceChange = (
  userId: UserId,
  before: number,
): Query<{ streamId: number; subject: string } | undefined> =>
  sql`SELECT stream_id AS streamId, subject FROM device_list_changes
      WHERE user_id = ${userId} AND stream_id < ${before} AND kind = 'device'
      ORDER BY stream_id DESC LIMIT 1`.first();

/** The latest local users to join a room, if their devices or keys have changed since they did. */
export const listMembersWithChanges = (roomId: RoomId, limit: number): Query<UserId[]> =>
  sql`SELECT user_id FROM (
        SELECT user_key, joined_since FROM memberships
        WHERE room_key = ${keyOfRoom(roomId)} AND membership = 'join'
        ORDER BY position DESC LIMIT ${PAGE_LIMITS.rowsScanned})
      CROSS JOIN users USING (user_key)
      WHERE NOT ${unchangedSince(sql`users.user_id`, sql`joined_since`)} LIMIT ${limit}`
    .all<{ user_id: UserId }>()
    .map((rows) => rows.map((row) => row.user_id));

/** In a room's commit, records each user's last changed device and signing keys as changed again. */
export const repeatChanges = (userIds: readonly UserId[], position: Slot): Query<unknown> =>
  sql`INSERT INTO device_list_changes (user_id, stream_id, position, kind, subject)
      SELECT user_id, latest + 1 + step.key, ${slot(sql`${position}`)}, step.value,
        iif(step.value = 'device', device_id, NULL)
      FROM (
        SELECT value AS user_id,
          (SELECT max(stream_id) FROM device_list_changes WHERE user_id = value) AS latest,
          (SELECT subject FROM device_list_changes WHERE user_id = value AND kind = 'device'
           ORDER BY stream_id DESC LIMIT 1) AS device_id
        FROM ${each(userIds)} LIMIT -1)
      CROSS JOIN json_each('["cross-signing", "device"]') AS step
      WHERE latest IS NOT NULL AND (step.value != 'device' OR device_id IS NOT NULL)`.changes();

/** A condition: no change has been recorded for a user after a position. */
export const unchangedSince = (userId: Sql, position: number | Sql): Sql => sql`coalesce((
  SELECT position FROM device_list_changes WHERE user_id = ${userId}
  ORDER BY stream_id DESC LIMIT 1), 0) <= ${position}`;

/**
 * Makes other servers resync these users' devices after a restore or a rollback. They may have seen
 * stream IDs that the database has lost, so the IDs jump to the current time, and the next update's
 * `prev_id` names one that was never sent.
 */
export const forceDeviceListResync = (
  users: readonly { userId: UserId; deviceId: string }[],
): Query<unknown> =>
  together([
    advanceStream(),
    sql`UPDATE device_list_changes INDEXED BY device_list_changes_due SET announced = 1
        WHERE announced = 0 AND user_id IN (SELECT value ->> 'userId' FROM ${each(users)})`.changes(),
    sql`INSERT INTO device_list_changes (user_id, stream_id, position, kind, subject, announced)
        SELECT u.value ->> 'userId', step.key + max(${Date.now()}, (
            SELECT coalesce(max(stream_id), 0) + 1 FROM device_list_changes
            WHERE user_id = u.value ->> 'userId')),
          ${HEAD}, step.value, iif(step.value = 'device', u.value ->> 'deviceId', NULL), step.key = 0
        FROM ${each(users)} AS u, ${each(["device", "device", "cross-signing"])} AS step`.changes(),
    wakeForDeviceLists(users.map(({ userId }) => userId)),
  ]);

/** A page of the local users, each with a device that they have or had, if there is any. */
export const listDeviceOwners = (
  after: string,
  limit: number,
): Query<{ userId: UserId; deviceId: string | null }[]> =>
  sql`SELECT user_id AS userId, coalesce(
        (SELECT device_id FROM devices WHERE user_key = users.user_key),
        (SELECT subject FROM device_list_changes WHERE user_id = users.user_id AND kind = 'device')
      ) AS deviceId
      FROM users WHERE user_id > ${after} ORDER BY user_id LIMIT ${limit}`.all();
