// The runs of backed-up keys that have moved to R2. A row of backup_sessions replaces a segment's key
// with the same IDs, and is always the better of the two.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { KEY_SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import type { Database } from "../database/database.ts";
import {
  each,
  guard,
  inChunks,
  known,
  type Query,
  readInChunks,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { sumOver } from "../database/table-scans.ts";
import { readContents } from "../segments/read.ts";
import { segmentKeyOf } from "../segments/objects.ts";
import type { WrittenObject } from "../segments/write.ts";
import { endOf, type KeyId, type Scope, startOf } from "./backup-ranges.ts";
import { type BackupId, type BackupSession, keyOfBackup, keysOfDeleted } from "./key-backups.ts";

export interface KeySegment {
  key: number;
  folder: string;
  first: KeyId;
  last: KeyId;
}

/** A key in a segment, and its size there. */
export interface MovedKey extends KeyId {
  segmentKey: number;
  bytes: number;
}

/** A segment's keys, in order. */
export const readKeySegment = async (
  bucket: R2Bucket,
  { folder }: Pick<KeySegment, "folder">,
): Promise<BackupSession[]> =>
  (await readContents<{ keys: BackupSession[] }>(bucket, folder, "Part of this key backup")).keys;

type SegmentRow = Pick<KeySegment, "key" | "folder"> &
  Record<"firstRoom" | "firstSession" | "lastRoom" | "lastSession", string>;

const COLUMNS = sql`segment_key AS key, folder, first_room AS firstRoom,
  first_session AS firstSession, last_room AS lastRoom, last_session AS lastSession`;

const toSegment = (row: SegmentRow): KeySegment => ({
  key: row.key,
  folder: row.folder,
  first: { roomId: row.firstRoom, sessionId: row.firstSession },
  last: { roomId: row.lastRoom, sessionId: row.lastSession },
});

const selectSegments = (rest: Sql): Query<KeySegment[]> =>
  sql`SELECT ${COLUMNS} FROM ${rest}`.all<SegmentRow>().map((rows) => rows.map(toSegment));

/** Follows FROM, and gives in order a backup's segments that do not end before two IDs. */
export const segmentsFrom = (id: BackupId, start: Sql): Sql => sql`
  key_segments WHERE backup_key = ${keyOfBackup(id)} AND (last_room, last_session) >= (${start})
  ORDER BY last_room, last_session`;

/** The first segments that overlap a scope from a key on. */
export const listKeySegments = (
  id: BackupId,
  scope: Scope,
  { from, limit }: { from: KeyId; limit: number },
): Query<KeySegment[]> =>
  selectSegments(sql`(SELECT * FROM ${segmentsFrom(id, startOf(from))} LIMIT ${limit})
    WHERE (first_room, first_session) <= (${endOf(scope)}) ORDER BY last_room, last_session`);

export const findLastKeySegment = (id: BackupId): Query<KeySegment | undefined> =>
  selectSegments(sql`key_segments WHERE backup_key = ${keyOfBackup(id)}
    ORDER BY last_room DESC, last_session DESC LIMIT 1`).map(([segment]) => segment);

const GIVEN_IDS = sql`value ->> 'roomId', value ->> 'sessionId'`;

/** The segments in whose ranges these keys lie. */
export const locateKeySegments = (id: BackupId, keys: readonly KeyId[]): Query<KeySegment[]> =>
  readInChunks<SegmentRow>(
    keys.map(({ roomId, sessionId }) => ({ roomId, sessionId })),
    (rows) => sql`
      SELECT DISTINCT ${COLUMNS} FROM ${rows} CROSS JOIN key_segments
        ON segment_key = (SELECT segment_key FROM ${segmentsFrom(id, GIVEN_IDS)} LIMIT 1)
      WHERE (first_room, first_session) <= (${GIVEN_IDS})`,
  ).map((rows) => [...new Map(rows.map((row) => [row.key, toSegment(row)])).values()]);

/** The segments, at most two, that reach over an end of a scope. */
export const listStraddling = (id: BackupId, scope: Scope): Query<KeySegment[]> =>
  selectSegments(sql`key_segments WHERE segment_key IN (
      (SELECT segment_key FROM ${segmentsFrom(id, startOf(scope))} LIMIT 1),
      (SELECT segment_key FROM ${segmentsFrom(id, endOf(scope))} LIMIT 1))
    AND (first_room, first_session) <= (${endOf(scope)}) AND NOT ${isWithin(scope)}`);

const isWithin = (scope: Scope): Sql => sql`(
  (first_room, first_session) >= (${startOf(scope)})
  AND (last_room, last_session) BETWEEN (${startOf(scope)}) AND (${endOf(scope)}))`;

/** A backup's layout changes whenever it gains or loses a segment, since no key is used twice. */
const layoutOf = (id: BackupId): Sql => sql`(
  SELECT count(*) || ' ' || ifnull(max(segment_key), 0) FROM key_segments
  WHERE backup_key = ${keyOfBackup(id)})`;

/** The layout of a backup with no segments. */
export const NOTHING_MOVED = "0 0";

export const readLayout = (id: BackupId): Query<string> =>
  sql`SELECT ${layoutOf(id)} AS layout`.first<{ layout: string }>().map((row) => row?.layout ?? "");

export const guardLayout = (id: BackupId, layout: string): Query<unknown> =>
  guard(sql`${layoutOf(id)} = ${layout}`);

/** Adds to their segments' live totals, or takes from them, those of these keys that have no row in D1. */
export function countLive(id: BackupId, keys: readonly MovedKey[], sign: 1 | -1): Query<unknown> {
  if (keys.length === 0) return known(undefined);
  return together([
    inChunks(
      [...Map.groupBy(keys, ({ segmentKey }) => segmentKey).values()],
      (groups) => sql`
        UPDATE key_segments SET (live_count, live_bytes) = (
          SELECT live_count + ${sign} * count(*), live_bytes + ${sign} * ifnull(sum(value ->> 'bytes'), 0)
          FROM json_each(own_keys) WHERE NOT EXISTS (
            SELECT 1 FROM backup_sessions
            WHERE backup_key = ${keyOfBackup(id)} AND (room_id, session_id) = (${GIVEN_IDS})))
        FROM (SELECT value AS own_keys FROM ${groups})
        WHERE segment_key = own_keys ->> '$[0].segmentKey'`,
    ),
    sql`UPDATE key_backups SET moved = (
          SELECT sum(live_count) FROM key_segments WHERE backup_key = key_backups.backup_key)
        WHERE backup_key = ${keyOfBackup(id)}`.changes(),
  ]);
}

/** A segment whose object is in R2, and which is not yet in use. */
export type NewKeySegment = KeySegment & WrittenObject;

/** Their keys must then be counted, with `countLive`. */
export const insertKeySegments = (
  id: BackupId,
  segments: readonly NewKeySegment[],
): Query<unknown> =>
  sql`INSERT INTO key_segments (segment_key, backup_key, folder, bytes, md5,
        first_room, first_session, last_room, last_session)
      SELECT value ->> 'key', ${keyOfBackup(id)}, value ->> 'folder', value ->> 'bytes',
        value ->> 'md5', value ->> '$.first.roomId', value ->> '$.first.sessionId',
        value ->> '$.last.roomId', value ->> '$.last.sessionId'
      FROM ${each(segments)}`.changes();

const among = (segments: readonly Pick<KeySegment, "key">[]): Sql =>
  sql`segment_key IN (SELECT value FROM ${each(segments.map(({ key }) => key))})`;

/** Returns how many segments it took out of use. Their objects stay while a rollback could need them. */
const retire = (chosen: Sql): Query<number> =>
  together([
    sql`REPLACE INTO retired_segments (folder, retired_at)
        SELECT folder, ${Date.now()} FROM ${chosen}`.changes(),
    sql`DELETE FROM key_segments WHERE segment_key IN (SELECT segment_key FROM ${chosen})
        RETURNING 1`.all(),
  ]).map(([, deleted]) => deleted.length);

/** For a segment whose keys have all been written to others. */
export const retireKeySegment = (segment: KeySegment): Query<unknown> =>
  retire(sql`key_segments WHERE ${among([segment])}`);

/** Removes a bounded number of segments with their live keys, and returns true if there may be more. */
function drop(condition: Sql): Query<boolean> {
  const { perDelete } = KEY_SEGMENT_LIMITS;
  const chosen = sql`(SELECT * FROM key_segments WHERE ${condition} LIMIT ${perDelete})`;
  return together([
    sql`UPDATE key_backups SET etag = etag + 1, count = count - removed, moved = moved - removed,
          bytes = bytes - freed
        FROM (SELECT backup_key AS owner, sum(live_count) AS removed, sum(live_bytes) AS freed
              FROM ${chosen} GROUP BY owner)
        WHERE backup_key = owner`.changes(),
    retire(chosen),
  ]).map(([, dropped]) => dropped === perDelete);
}

export const dropKeySegments = (segments: readonly Pick<KeySegment, "key">[]): Query<unknown> =>
  segments.length === 0 ? known(undefined) : drop(among(segments));

export const dropKeySegmentsWithin = (id: BackupId, scope: Scope): Query<boolean> =>
  drop(sql`backup_key = ${keyOfBackup(id)} AND ${isWithin(scope)}`);

export const sweepKeySegments = (userKey: number): Query<boolean> =>
  drop(sql`backup_key IN ${keysOfDeleted(userKey)}`);

export const measureKeySegments = (
  db: Database,
): Promise<Record<"segments" | "keys" | "bytes", number>> =>
  sumOver(
    db,
    { from: sql`key_segments`, key: ["segment_key"], rows: 2 * PAGE_LIMITS.rowsScanned },
    (slice) =>
      sql`SELECT count(*) AS segments, total(live_count) AS keys, total(bytes) AS bytes FROM ${slice}`,
  );

export interface DescribedKeySegment {
  key: number;
  folder: string;
  md5: string;
  userId: string;
  keys: number;
}

export const describeKeySegment = (folder: string): Query<DescribedKeySegment | undefined> =>
  sql`SELECT segment_key AS key, folder, md5, user_id AS userId, live_count AS keys
      FROM key_segments CROSS JOIN key_backups USING (backup_key) CROSS JOIN users USING (user_key)
      WHERE segment_key = ${segmentKeyOf(folder)} AND folder = ${folder}`.first();
