import { PUSHER_LIMITS } from "../../platform/limits/delivery.ts";
import type { Membership } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { listForMembers } from "../room/local-members.ts";
import type { Remainder } from "../database/table-scans.ts";

/** What identifies a pusher among its user's pushers. */
export interface PusherAddress {
  appId: string;
  pushkey: string;
}

export interface PusherSettings extends PusherAddress {
  appDisplayName: string;
  deviceDisplayName: string;
  profileTag: string | null;
  lang: string;
  /** The pusher's `data`, as a JSON object. */
  data: string;
  /** 0 if the pusher is switched off (MSC3881), and otherwise 1. */
  enabled: number;
}

export interface Pusher extends PusherSettings {
  pusherId: string;
  userKey: number;
  updatedAt: number;
}

const COLUMNS = sql`pusher_id AS pusherId, user_key AS userKey, app_id AS appId, pushkey,
  app_display_name AS appDisplayName, device_display_name AS deviceDisplayName,
  profile_tag AS profileTag, lang, data, enabled, updated_at AS updatedAt`;

const at = ({ appId, pushkey }: PusherAddress): Sql =>
  sql`app_id = ${appId} AND pushkey = ${pushkey}`;

export interface ListedPusher extends Pusher {
  deviceId: string;
}

export const listPushers = (userKey: number): Query<ListedPusher[]> =>
  sql`SELECT ${COLUMNS}, (SELECT device_id FROM devices WHERE device_key = pushers.device_key) AS deviceId
      FROM pushers WHERE user_key = ${userKey} ORDER BY app_id, pushkey`.all();

/** A pusher, with what decides whether it may be sent anything. The flags are 0 or 1. */
export interface OwnedPusher extends Pusher {
  userId: UserId;
  locked: number;
  /** The pusher's device has an access token that is valid, or that can be refreshed. */
  loggedIn: number;
  /** The pusher's device was made by an admin logging in as the user. */
  isAdminLogin: number;
}

export const findPusher = (pusherId: string): Query<OwnedPusher | undefined> =>
  sql`SELECT ${COLUMNS}, user_id AS userId, locked, EXISTS (
        SELECT 1 FROM access_tokens WHERE device_key = pushers.device_key
          AND (refresh_hash IS NOT NULL OR expires_at IS NULL OR expires_at > ${Date.now()})
      ) AS loggedIn,
      EXISTS (SELECT 1 FROM admin_logins WHERE device_key = pushers.device_key) AS isAdminLogin
      FROM pushers CROSS JOIN users USING (user_key) WHERE pusher_id = ${pusherId}`.first();

/**
 * Saves a pusher and returns its ID, which is `newId` unless it already existed. It fails the batch
 * as `stale` if the user has too many. Adding or switching a pusher changes the server's version,
 * which is how rooms learn that their cached lists of pushers are out of date.
 */
export function putPusher(
  { userKey, deviceKey }: { userKey: number; deviceKey: number },
  pusher: PusherSettings & { keepsDevice: boolean },
  { newId, newVersion }: { newId: string; newVersion: string },
): Query<string | undefined> {
  return together([
    sql`UPDATE server SET version = ${newVersion} WHERE NOT EXISTS (
          SELECT 1 FROM pushers
          WHERE ${at(pusher)} AND user_key = ${userKey} AND enabled = ${pusher.enabled})`.changes(),
    sql`INSERT INTO pushers (pusher_id, user_key, device_key, app_id, pushkey, app_display_name,
          device_display_name, profile_tag, lang, data, enabled, updated_at, since)
        SELECT ${newId}, user_key, device_key, ${pusher.appId}, ${pusher.pushkey},
          ${pusher.appDisplayName}, ${pusher.deviceDisplayName}, ${pusher.profileTag}, ${pusher.lang},
          ${pusher.data}, ${pusher.enabled}, ${Date.now()}, ${HEAD}
        FROM devices WHERE device_key = ${deviceKey}
        ON CONFLICT (app_id, pushkey, user_key) DO UPDATE SET
          (app_display_name, device_display_name, profile_tag, lang, data, enabled, updated_at)
          = (excluded.app_display_name, excluded.device_display_name, excluded.profile_tag,
            excluded.lang, excluded.data, excluded.enabled, excluded.updated_at),
          device_key = iif(${pusher.keepsDevice}, device_key, excluded.device_key),
          since = iif(enabled, since, excluded.since)
        RETURNING pusher_id`.first<{ pusher_id: string }>(),
    guard(
      sql`(SELECT count(*) FROM pushers WHERE user_key = ${userKey}) <= ${PUSHER_LIMITS.pushersPerUser}`,
    ),
  ]).map(([, row]) => row?.pusher_id);
}

export const deletePusher = (userKey: number, address: PusherAddress): Query<unknown> =>
  sql`DELETE FROM pushers WHERE ${at(address)} AND user_key = ${userKey}`.changes();

export const deleteDevicePushers = (deviceKey: Sql): Query<unknown> =>
  sql`DELETE FROM pushers WHERE device_key = ${deviceKey}`.changes();

export const deleteOthersPushers = (userKey: number, address: PusherAddress): Query<unknown> =>
  sql`DELETE FROM pushers WHERE ${at(address)} AND user_key != ${userKey}`.changes();

/** A pusher, with its user's membership of a room. */
export interface RoomPusher {
  pusherId: string;
  since: number;
  userKey: number;
  userId: UserId;
  membership: Membership;
  /** The stream position of that membership. */
  position: number;
  joinedSince: number;
}

/**
 * Lists the enabled pushers of a room's members, and of users whose membership changed after a
 * position.
 */
export const listRoomPushers = (roomId: RoomId, after: number): Query<Remainder<RoomPusher[]>> =>
  listForMembers<RoomPusher | (Omit<RoomPusher, "pusherId"> & { pusherId: null })>(
    { roomId, after, onlyIf: sql`EXISTS (SELECT 1 FROM pushers LIMIT 1)` },
    (slice) => sql`
      SELECT pusher_id AS pusherId, p.since, m.user_key AS userKey, membership, position,
        joined_since AS joinedSince, (SELECT user_id FROM users WHERE user_key = p.user_key) AS userId
      FROM ${slice} AS m LEFT JOIN pushers AS p ON p.user_key = m.user_key AND p.enabled`,
  ).map((remainder) => async (db) => (await remainder(db)).filter((row) => row.pusherId !== null));
