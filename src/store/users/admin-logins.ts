// The devices on which admins have signed in as other users.
import type { UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { wakeUsers } from "../server/due-wakes.ts";

/** The browser session or the device that asked for a login, and its user if they asked as an admin. */
export interface LoginSource {
  sessionHash?: string;
  deviceKey?: number;
  adminKey?: number;
}

/**
 * Records which admins a new login depends on, so that it is revoked if one loses their rights.
 * They are the admin who asked for it, and all that the asking device's own login depends on. Fails
 * the batch if any is no longer an admin.
 */
export function recordLoginSource(device: Sql, source: LoginSource | undefined): Query<unknown> {
  const forget = sql`DELETE FROM admin_logins
    WHERE device_key = ${device} AND device_key IS NOT ${source?.deviceKey}`.changes();
  if (!source) return forget;
  return together([
    forget,
    sql`INSERT OR IGNORE INTO admin_logins (device_key, admin_key)
        SELECT ${device}, admin_key FROM admin_logins WHERE device_key = ${source.deviceKey}
        UNION SELECT ${device}, user_key FROM users WHERE user_key = ${source.adminKey}`.changes(),
    guard(sql`NOT EXISTS (
      SELECT 1 FROM admin_logins CROSS JOIN users ON user_key = admin_key
      WHERE device_key = ${device} AND NOT admin)`),
  ]);
}

/**
 * Revokes the logins that former admins made as other users. `adminKey` restricts this to one
 * former admin.
 */
export const revokeAdminLogins = (adminKey?: number | Sql): Query<unknown> =>
  revokeLogins(sql`SELECT user_key FROM users WHERE NOT admin AND user_key IN (
    ${adminKey ?? sql`SELECT admin_key FROM admin_logins UNION SELECT admin_key FROM admin_delays`})`);

/** Revokes an admin's logins as others, although they keep their rights. */
export const revokeLoginsMadeBy = (adminKey: number | Sql): Query<unknown> =>
  revokeLogins(sql`${adminKey}`);

/**
 * Revokes the logins that `admins`, a query of user keys, made as other users, and cancels the
 * delayed events scheduled through them. An OpenID token does not record its device, so all of
 * those users' OpenID tokens are deleted.
 */
function revokeLogins(admins: Sql): Query<unknown> {
  const ended = sql`SELECT device_key FROM admin_logins WHERE admin_key IN (${admins})`;
  return together([
    sql`UPDATE delayed_events SET finalised_at = ${Date.now()} WHERE +finalised_at IS NULL
        AND delay_key IN (SELECT delay_key FROM admin_delays WHERE admin_key IN (${admins}))`.changes(),
    wakeUsers(sql`SELECT user_key FROM access_tokens CROSS JOIN devices USING (device_key)
      WHERE device_key IN (${ended})`),
    sql`DELETE FROM access_tokens WHERE device_key IN (${ended})`.changes(),
    sql`DELETE FROM openid_tokens
        WHERE user_key IN (SELECT user_key FROM devices WHERE device_key IN (${ended}))`.changes(),
  ]);
}

/**
 * Makes a new delayed event depend on the same admins as the device that scheduled it. If that
 * device's login was revoked while the request was under way, the event is cancelled at once.
 */
export const recordDelaySource = (delayId: string, deviceKey: number): Query<unknown> =>
  together([
    sql`INSERT INTO admin_delays (delay_key, admin_key)
        SELECT delay_key, admin_key FROM admin_logins CROSS JOIN delayed_events
        WHERE device_key = ${deviceKey} AND delay_id = ${delayId}`.changes(),
    sql`UPDATE delayed_events SET finalised_at = ${Date.now()} WHERE delay_id = ${delayId}
          AND EXISTS (SELECT 1 FROM admin_logins WHERE device_key = ${deviceKey})
          AND NOT EXISTS (SELECT 1 FROM access_tokens WHERE device_key = ${deviceKey})`.changes(),
  ]);

/** Lists the devices of admins' logins that have no access token left. */
export const listEndedAdminLogins = (
  limit: number,
): Query<{ userId: UserId; userKey: number; deviceId: string }[]> =>
  sql`SELECT DISTINCT user_id AS userId, user_key AS userKey, device_id AS deviceId
      FROM admin_logins CROSS JOIN devices USING (device_key) CROSS JOIN users USING (user_key)
      WHERE NOT EXISTS (SELECT 1 FROM access_tokens WHERE device_key = admin_logins.device_key)
      LIMIT ${limit}`.all();
