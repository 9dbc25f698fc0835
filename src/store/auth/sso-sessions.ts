// Which browsers and devices were signed in on which session at an SSO provider.
import type { UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import type { LoginSource } from "../users/admin-logins.ts";

/** A provider's session, by the `sid` claim of its tokens. */
export interface SsoSession {
  issuer: string;
  sid: string;
}

export const recordSsoBrowser = (sessionHash: string, { issuer, sid }: SsoSession): Query<number> =>
  sql`INSERT INTO sso_sessions (issuer, sid, session_hash)
      VALUES (${issuer}, ${sid}, ${sessionHash})`.changes();

/** A device's login belongs to the same SSO session as the browser or the device that asked for it. */
export function recordSsoDevice(device: Sql, source: LoginSource | undefined): Query<unknown> {
  const forget = sql`DELETE FROM sso_sessions
    WHERE device_key = ${device} AND device_key IS NOT ${source?.deviceKey}`.changes();
  if (!source) return forget;
  return together([
    forget,
    sql`INSERT OR IGNORE INTO sso_sessions (issuer, sid, device_key)
        SELECT issuer, sid, ${device} FROM sso_sessions
        WHERE session_hash = ${source.sessionHash} OR device_key = ${source.deviceKey}`.changes(),
  ]);
}

export const deleteSsoBrowsers = ({ issuer, sid }: SsoSession): Query<number> =>
  sql`DELETE FROM browser_sessions WHERE session_hash IN (
        SELECT session_hash FROM sso_sessions WHERE issuer = ${issuer} AND sid = ${sid})`.changes();

export const listSsoDevices = ({
  issuer,
  sid,
}: SsoSession): Query<{ userId: UserId; userKey: number; deviceIds: string[] }[]> =>
  sql`SELECT user_id AS userId, user_key AS userKey, json_group_array(device_id) AS deviceIds
      FROM sso_sessions CROSS JOIN devices USING (device_key) CROSS JOIN users USING (user_key)
      WHERE issuer = ${issuer} AND sid = ${sid} GROUP BY user_key`
    .all<{ userId: UserId; userKey: number; deviceIds: string }>()
    .map((rows) =>
      rows.map((row) => ({ ...row, deviceIds: JSON.parse(row.deviceIds) as string[] })),
    );
