// A user's backup versions. Their totals are kept by backup-sessions.ts and key-segments.ts, with what they count.
import { KEY_BACKUP_LIMITS } from "../../platform/limits/e2ee.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { KEY_SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { readSlice } from "../database/table-scans.ts";
import type { KeyId } from "./backup-ranges.ts";

export interface BackupId {
  userKey: number;
  version: number;
}

export interface BackupSettings {
  algorithm: string;
  /** JSON text. */
  authData: string;
}

export interface Backup extends BackupSettings {
  version: number;
  etag: number;
  count: number;
}

/** A room key in a backup. Segments store it with these names. */
export interface BackupSession extends KeyId {
  isVerified: number;
  firstMessageIndex: number;
  forwardedCount: number;
  /** JSON text. */
  data: string;
}

/** NULL if there is no such backup, or it has been deleted. */
export const keyOfBackup = ({ userKey, version }: BackupId): Sql => sql`(
  SELECT backup_key FROM key_backups
  WHERE user_key = ${userKey} AND version = ${version} AND NOT deleted)`;

const keyOfCurrent = (userKey: number): Sql => sql`(
  SELECT backup_key FROM key_backups
  WHERE user_key = ${userKey} AND NOT deleted ORDER BY version DESC LIMIT 1)`;

export const keysOfDeleted = (userKey: number): Sql =>
  sql`(SELECT backup_key FROM key_backups WHERE user_key = ${userKey} AND deleted)`;

const findByKey = (key: Sql): Query<Backup | undefined> =>
  sql`SELECT version, algorithm, auth_data AS authData, etag, count
      FROM key_backups WHERE backup_key = ${key}`.first();

export const findBackup = (id: BackupId): Query<Backup | undefined> => findByKey(keyOfBackup(id));

export const findCurrentBackup = (userKey: number): Query<Backup | undefined> =>
  findByKey(keyOfCurrent(userKey));

/** Searches the next slice of all backups for one with enough keys in D1 to be worth rewriting its segments. */
export const findBackupToMove = (
  after: number,
  fewest: number,
): Query<{ due: { key: number; id: BackupId } | undefined; next: number | undefined }> =>
  readSlice(
    { from: sql`key_backups`, key: ["backup_key"], rows: PAGE_LIMITS.rowsScanned },
    [after],
    (slice) =>
      sql`SELECT backup_key AS key, user_key AS userKey, version FROM ${slice}
          WHERE NOT deleted
            AND count - moved >= max(${fewest}, moved / ${KEY_SEGMENT_LIMITS.movedForEach})
          ORDER BY backup_key LIMIT 1`.first<BackupId & { key: number }>(),
  ).map(({ next, result: row }) => ({
    due: row && { key: row.key, id: { userKey: row.userKey, version: row.version } },
    next: next && Number(next[0]),
  }));

/** Whether the user has, or ever had, this version. */
export const backupWasMade = ({ userKey, version }: BackupId): Query<boolean> =>
  sql`SELECT 1 FROM key_backups
      WHERE user_key = ${userKey} AND ${version} BETWEEN 1 AND version LIMIT 1`.exists();

/**
 * A device may still write to a version that a rollback or a restore has lost. So from then on a new
 * version is no lower than the head of the stream, which leaps with each recovery.
 */
const LOWEST_UNUSED_VERSION = sql`(SELECT iif(epoch_position IS NULL, 1, ${HEAD}) FROM server)`;

/** Returns the new version, or nothing if the user has too many. */
export const insertBackup = (
  userKey: number,
  { algorithm, authData }: BackupSettings,
): Query<number | undefined> =>
  together([
    sql`INSERT INTO key_backups (user_key, version, algorithm, auth_data)
        SELECT ${userKey}, max(latest + 1, ${LOWEST_UNUSED_VERSION}), ${algorithm}, ${authData}
        FROM (SELECT coalesce(max(version), 0) AS latest, total(NOT deleted) AS live
              FROM key_backups WHERE user_key = ${userKey})
        WHERE live < ${KEY_BACKUP_LIMITS.versionsPerUser}
        RETURNING version`.first<{ version: number }>(),
    sql`DELETE FROM key_backups WHERE user_key = ${userKey} AND deleted AND count = 0
          AND version < (SELECT max(version) FROM key_backups WHERE user_key = ${userKey})`.changes(),
  ]).map(([row]) => row?.version);

/** Changes nothing unless the algorithm is the backup's own. */
export const updateAuthData = (
  id: BackupId,
  { algorithm, authData }: BackupSettings,
): Query<unknown> =>
  sql`UPDATE key_backups SET auth_data = ${authData}
      WHERE backup_key = ${keyOfBackup(id)} AND algorithm = ${algorithm}`.changes();

/** Marks one version as deleted, or all of them if none is named. */
export const markBackupsDeleted = (userKey: number, version?: number): Query<unknown> =>
  sql`UPDATE key_backups SET deleted = 1, auth_data = '{}'
      WHERE user_key = ${userKey} AND version = coalesce(${version}, version) AND NOT deleted`.changes();

export const guardCurrentBackup = (id: BackupId): Query<unknown> =>
  guard(sql`coalesce(${keyOfBackup(id)} = ${keyOfCurrent(id.userKey)}, FALSE)`);

/** Fails the batch if the backup has been deleted, or its keys have changed. */
export const guardEtag = (id: BackupId, etag: number): Query<unknown> =>
  guard(sql`(SELECT etag FROM key_backups WHERE backup_key = ${keyOfBackup(id)}) IS ${etag}`);

export const guardBackupSize = (id: BackupId): Query<unknown> =>
  guard(sql`NOT EXISTS (SELECT 1 FROM key_backups
    WHERE backup_key = ${keyOfBackup(id)} AND count > ${KEY_BACKUP_LIMITS.sessionsPerVersion})`);

export const guardBackupQuota = (userKey: number): Query<unknown> =>
  guard(sql`
    SELECT total(count) <= ${KEY_BACKUP_LIMITS.sessionsPerUser}
      AND total(bytes) <= ${KEY_BACKUP_LIMITS.bytesPerUser}
    FROM key_backups WHERE user_key = ${userKey}`);
