import type { UserId } from "../../protocol/identifiers.ts";
import { each, guard, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { expectHead } from "../database/stream.ts";
import { wakeUsers } from "../server/due-wakes.ts";
import type { StampAndHead } from "../server/server.ts";
import { keyOfDevice } from "../users/devices.ts";

export interface TokenOwner {
  userId: UserId;
  userKey: number;
  deviceId: string;
  deviceKey: number;
  admin: number;
  guest: number;
  locked: number;
  suspended: number;
  shadowBanned: number;
  expiresAt: number | null;
  lastSeenAt: number | null;
}

export interface StoredTokens {
  tokenHash: string;
  refreshHash?: string;
  expiresAt?: number;
}

const OWNER_COLUMNS = sql`user_id AS userId, user_key AS userKey, device_id AS deviceId,
  device_key AS deviceKey, admin, guest, locked, suspended, shadow_banned AS shadowBanned,
  expires_at AS expiresAt, last_seen_at AS lastSeenAt`;

export const findTokenOwner = (tokenHash: string): Query<TokenOwner | undefined> =>
  sql`SELECT ${OWNER_COLUMNS}
      FROM access_tokens JOIN devices USING (device_key) JOIN users USING (user_key)
      WHERE token_hash = ${tokenHash}`.first();

/** Does what `findTokenOwner` and `findStampAndHead` do, in one statement. */
export function findOwnerStampAndHead(
  tokenHash: string,
): Query<StampAndHead & { owner: TokenOwner | undefined }> {
  const noteHead = expectHead();
  return sql`SELECT epoch, version, stream.position AS head, ${OWNER_COLUMNS}
             FROM stream LEFT JOIN server LEFT JOIN access_tokens ON token_hash = ${tokenHash}
             LEFT JOIN devices USING (device_key) LEFT JOIN users USING (user_key)`
    .all<StampAndHead & TokenOwner>()
    .map(([row]) => {
      const { epoch, version, head, ...owner } = row as StampAndHead & TokenOwner;
      return { epoch, version, head: noteHead(head), owner: owner.userId ? owner : undefined };
    });
}

export const tokenExists = (tokenHash: string): Sql =>
  sql`EXISTS (SELECT 1 FROM access_tokens WHERE token_hash = ${tokenHash})`;

/** Holds unless the token is revoked or has expired, or its user is locked. */
export const tokenWorks = (tokenHash: string): Sql => sql`EXISTS (
  SELECT 1 FROM access_tokens JOIN devices USING (device_key) JOIN users USING (user_key)
  WHERE token_hash = ${tokenHash} AND NOT locked
    AND (expires_at IS NULL OR expires_at > ${Date.now()}))`;

/** Whether a user is locked and when their token expires, or nothing unless `provided` holds. */
export const findAdmission = (
  { userKey, tokenHash }: { userKey: number; tokenHash: string },
  provided = sql`TRUE`,
): Query<{ locked: number; expiresAt: number | null } | undefined> =>
  sql`SELECT locked, (SELECT expires_at FROM access_tokens WHERE token_hash = ${tokenHash}) AS expiresAt
      FROM users WHERE user_key = ${userKey} AND ${provided}`.first();

/** Fails the batch if the token has been revoked since its request was admitted. */
export const guardToken = (tokenHash: string): Query<number> => guard(tokenExists(tokenHash));

/** All that a request was admitted on: its token, whose it is, and how the server was set. */
export interface Admission {
  tokenHash: string;
  deviceKey: number;
  deviceId: string;
  admin: boolean;
  guest: boolean;
  locked: boolean;
  suspended: boolean;
  shadowBanned: boolean;
  epoch: string;
  version: string;
}

function lapsedAmong(admissions: readonly Admission[]): Sql {
  const rows = admissions.map((given) => ({
    tokenHash: given.tokenHash,
    deviceKey: given.deviceKey,
    deviceId: given.deviceId,
    admin: given.admin,
    guest: given.guest,
    locked: given.locked,
    suspended: given.suspended,
    shadowBanned: given.shadowBanned,
    epoch: given.epoch,
    version: given.version,
  }));
  return sql`
    SELECT key FROM ${each(rows)} WHERE NOT EXISTS (
      SELECT 1 FROM access_tokens JOIN devices USING (device_key) JOIN users USING (user_key), server
      WHERE token_hash = value ->> 'tokenHash' AND (expires_at IS NULL OR expires_at > ${Date.now()})
        AND (+device_key, device_id, admin, guest, locked, suspended, shadow_banned, epoch, version) = (
          value ->> 'deviceKey', value ->> 'deviceId', value ->> 'admin', value ->> 'guest',
          value ->> 'locked', value ->> 'suspended', value ->> 'shadowBanned',
          value ->> 'epoch', value ->> 'version'))`;
}

/** Those of which anything is no longer true. */
export const findLapsed = (admissions: readonly Admission[]): Query<Set<Admission>> =>
  admissions.length === 0
    ? known(new Set())
    : lapsedAmong(admissions)
        .all<{ key: number }>()
        .map((rows) => new Set(rows.flatMap(({ key }) => admissions[key] ?? [])));

export const noneHasLapsed = (admissions: readonly Admission[]): Sql =>
  admissions.length === 0 ? sql`TRUE` : sql`NOT EXISTS (${lapsedAmong(admissions)})`;

/** Makes these a device's only tokens, and says whether that revoked any. */
export function replaceDeviceTokens(
  userId: UserId,
  deviceId: string,
  { tokenHash, refreshHash, expiresAt }: StoredTokens,
): Query<boolean> {
  const deviceKey = keyOfDevice(userId, deviceId);
  return together([
    sql`DELETE FROM access_tokens WHERE device_key = ${deviceKey}`.changes(),
    sql`INSERT INTO access_tokens (token_hash, device_key, expires_at, refresh_hash)
        VALUES (${tokenHash}, ${deviceKey}, ${expiresAt}, ${refreshHash})`.changes(),
  ]).map(([revoked]) => revoked > 0);
}

const deviceOfRefreshToken = (refreshHash: string): Sql =>
  sql`(SELECT device_key FROM access_tokens WHERE refresh_hash = ${refreshHash})`;

const otherTokens = (refreshHash: string): Sql => sql`access_tokens
  WHERE device_key = ${deviceOfRefreshToken(refreshHash)} AND refresh_hash IS NOT ${refreshHash}`;

/**
 * Issues the successor of a refresh token. The device keeps only these two rows. If it has another
 * token that still works, such as an unused successor from an earlier attempt, nothing is issued.
 */
export const exchangeRefreshToken = (
  presentedHash: string,
  next: StoredTokens,
): Query<"exchanged" | "unknown" | "other-tokens"> =>
  together([
    sql`DELETE FROM ${otherTokens(presentedHash)} AND expires_at <= ${Date.now()}`.changes(),
    sql`SELECT 1 FROM ${otherTokens(presentedHash)}`.exists(),
    sql`INSERT INTO access_tokens (token_hash, device_key, expires_at, refresh_hash, replaces)
        SELECT ${next.tokenHash}, device_key, ${next.expiresAt}, ${next.refreshHash}, token_hash
        FROM access_tokens WHERE refresh_hash = ${presentedHash}
          AND NOT EXISTS (SELECT 1 FROM ${otherTokens(presentedHash)})`.changes(),
  ]).map(([, hasOthers, inserted]) => {
    if (hasOthers) return "other-tokens";
    return inserted > 0 ? "exchanged" : "unknown";
  });

/** Revokes all of a device's tokens except the one with this refresh token. */
export const revokeOtherTokens = (refreshHash: string): Query<unknown> =>
  together([
    wakeUsers(
      sql`SELECT user_key FROM devices WHERE device_key = ${deviceOfRefreshToken(refreshHash)}`,
    ),
    sql`DELETE FROM ${otherTokens(refreshHash)}`.changes(),
  ]);

/** Revokes the refresh token that was exchanged for this access token. It writes at most once. */
export const revokeReplacedRefreshToken = (tokenHash: string): Query<number> =>
  sql`UPDATE access_tokens SET refresh_hash = NULL
      WHERE token_hash = (SELECT replaces FROM access_tokens WHERE token_hash = ${tokenHash})
        AND refresh_hash IS NOT NULL`.changes();
