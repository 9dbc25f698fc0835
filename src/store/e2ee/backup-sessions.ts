// The backed-up keys that are in D1. Each write brings its backup's etag and totals up to date in the same batch.
import { inChunks, type Query, type Sql, sql, together } from "../database/sql.ts";
import { compareKeys, endOf, type KeyId, nameOfKey, type Scope, startOf } from "./backup-ranges.ts";
import {
  type BackupId,
  type BackupSession,
  keyOfBackup,
  keysOfDeleted,
  markBackupsDeleted,
} from "./key-backups.ts";
import {
  countLive,
  dropKeySegmentsWithin,
  type MovedKey,
  segmentsFrom,
  sweepKeySegments,
} from "./key-segments.ts";

const SESSIONS_PER_DELETE = 5000;

export const sizeOfSession = ({ roomId, sessionId, data }: BackupSession): number =>
  Buffer.byteLength(roomId + sessionId + data);

export const toMovedKey = (segmentKey: number, session: BackupSession): MovedKey => ({
  segmentKey,
  roomId: session.roomId,
  sessionId: session.sessionId,
  bytes: sizeOfSession(session),
});

/** Segments' keys and D1's together, in order. D1's replace the others. */
export function mergeSessions(
  moved: readonly BackupSession[],
  rows: readonly BackupSession[],
): BackupSession[] {
  const byName = new Map([...moved, ...rows].map((session) => [nameOfKey(session), session]));
  return [...byName.values()].toSorted(compareKeys);
}

/** The comparison of `rankOf`, for a key that is in a segment. */
export const isBetter = (session: BackupSession, old: BackupSession): boolean =>
  (old.isVerified - session.isVerified ||
    session.firstMessageIndex - old.firstMessageIndex ||
    session.forwardedCount - old.forwardedCount) < 0;

/** A key to store. If a segment has a worse one, `replaces` describes that. */
export type Upload = BackupSession & { replaces?: MovedKey };

const describe = (session: Upload): object => ({
  roomId: session.roomId,
  sessionId: session.sessionId,
  isVerified: session.isVerified,
  firstMessageIndex: session.firstMessageIndex,
  forwardedCount: session.forwardedCount,
  bytes: sizeOfSession(session),
  movedBytes: session.replaces?.bytes,
});

/**
 * Of two keys for a session, the one with the lower rank is better.
 * https://spec.matrix.org/v1.19/client-server-api/#server-side-key-backups
 */
const rankOf = (row: Sql): Sql =>
  sql`(NOT ${row}.is_verified, ${row}.first_message_index, ${row}.forwarded_count)`;

/** Of the rows that `describe` made, those that are new or better than the stored session `old`. */
const improvements = (id: BackupId, rows: Sql): Sql => sql`
  ${rows} LEFT JOIN backup_sessions AS old ON old.backup_key = ${keyOfBackup(id)}
    AND old.room_id = value ->> 'roomId' AND old.session_id = value ->> 'sessionId'
  WHERE old.backup_key IS NULL
    OR (NOT value ->> 'isVerified', value ->> 'firstMessageIndex', value ->> 'forwardedCount')
    < ${rankOf(sql`old`)}`;

/**
 * Stores the sessions that are new or better, no two of which may have the same IDs. The totals are
 * updated first, while the rows to be replaced can still be read.
 */
export const putSessions = (id: BackupId, sessions: readonly Upload[]): Query<unknown> =>
  together([
    countLive(
      id,
      sessions.flatMap(({ replaces }) => replaces ?? []),
      -1,
    ),
    inChunks(
      sessions.map(describe),
      (rows) => sql`
        UPDATE key_backups SET etag = etag + 1, count = count + added, bytes = bytes + growth
        FROM (SELECT count(*) AS changed, sum(coalesce(old.bytes, value ->> 'movedBytes') IS NULL) AS added,
                sum((value ->> 'bytes') - coalesce(old.bytes, value ->> 'movedBytes', 0)) AS growth
              FROM ${improvements(id, rows)})
        WHERE backup_key = ${keyOfBackup(id)} AND changed > 0`,
    ),
    inChunks(
      sessions.map((session) => ({ ...describe(session), data: session.data })),
      (rows) => sql`
        INSERT INTO backup_sessions AS old (backup_key, room_id, session_id, is_verified,
          first_message_index, forwarded_count, bytes, session_data)
        SELECT ${keyOfBackup(id)}, value ->> 'roomId', value ->> 'sessionId', value ->> 'isVerified',
          value ->> 'firstMessageIndex', value ->> 'forwardedCount',
          value ->> 'bytes', value ->> 'data'
        FROM ${rows} WHERE TRUE
        ON CONFLICT DO UPDATE SET is_verified = excluded.is_verified,
          first_message_index = excluded.first_message_index,
          forwarded_count = excluded.forwarded_count,
          bytes = excluded.bytes, session_data = excluded.session_data
        WHERE ${rankOf(sql`excluded`)} < ${rankOf(sql`old`)}`,
    ),
  ]);

const between = (id: BackupId, start: Sql, end: Sql): Sql => sql`
  backup_key = ${keyOfBackup(id)} AND (room_id, session_id) BETWEEN (${start}) AND (${end})`;

/**
 * A scope's sessions from some IDs on, in order. With `segments`, they go no further than so many of
 * the backup's segments do from there.
 */
export function listSessions(
  id: BackupId,
  scope: Scope,
  { from, limit, segments }: { from: KeyId; limit: number; segments?: number },
): Query<BackupSession[]> {
  const end = segments
    ? sql`SELECT ${endOf(scope)} UNION ALL SELECT * FROM (
            SELECT last_room, last_session FROM ${segmentsFrom(id, startOf(from))}
            LIMIT 1 OFFSET ${segments - 1})
          ORDER BY 1, 2 LIMIT 1`
    : endOf(scope);
  return sql`
    SELECT room_id AS roomId, session_id AS sessionId, is_verified AS isVerified,
      first_message_index AS firstMessageIndex, forwarded_count AS forwardedCount,
      session_data AS data
    FROM backup_sessions WHERE ${between(id, startOf(from), end)}
    ORDER BY room_id, session_id LIMIT ${limit}`.all();
}

/** For sessions that segments now hold, so the totals stay as they are. */
export const deleteMovedSessions = (id: BackupId, first: KeyId, last: KeyId): Query<unknown> =>
  sql`DELETE FROM backup_sessions WHERE ${between(id, startOf(first), endOf(last))}`.changes();

function deleteSome(condition: Sql): Query<boolean> {
  const chosen = sql`(
    SELECT rowid AS row, backup_key AS owner, bytes AS size FROM backup_sessions
    WHERE ${condition} ORDER BY backup_key, room_id, session_id LIMIT ${SESSIONS_PER_DELETE})`;
  return together([
    sql`UPDATE key_backups SET etag = etag + 1, count = count - removed, bytes = bytes - freed
        FROM (SELECT owner, count(*) AS removed, sum(size) AS freed FROM ${chosen} GROUP BY owner)
        WHERE backup_key = owner`.changes(),
    sql`DELETE FROM backup_sessions WHERE rowid IN (SELECT row FROM ${chosen})`.changes(),
  ]).map(([, deleted]) => deleted >= SESSIONS_PER_DELETE);
}

/**
 * Deletes a bounded number of a scope's sessions, and of the segments that lie within it. The batch must
 * drop any other segment with a key in it. Returns true if it should be run again.
 */
export const deleteSessions = (id: BackupId, scope: Scope): Query<boolean> =>
  together([
    deleteSome(between(id, startOf(scope), endOf(scope))),
    dropKeySegmentsWithin(id, scope),
  ]).map((more) => more.includes(true));

/** As `deleteSessions`, for what is left of a user's deleted backups. */
export const sweepBackups = (userKey: number): Query<boolean> =>
  together([
    deleteSome(sql`backup_key IN ${keysOfDeleted(userKey)}`),
    sweepKeySegments(userKey),
  ]).map((more) => more.includes(true));

/**
 * Deletes one of a user's backups, or all of them if no version is named. The first run hides
 * them. Returns true if it should be run again to remove more of their sessions.
 */
export const deleteBackups = (userKey: number, version?: number): Query<boolean> =>
  together([markBackupsDeleted(userKey, version), sweepBackups(userKey)]).map(([, more]) => more);
