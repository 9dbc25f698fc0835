// Moves backed-up keys to segments in R2, one backup after another. It needs no bindings, so an import
// runs it in Node. docs/contributing/key-backup.md explains the design.
import { KEY_SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { DatabaseError, violates } from "../../store/database/database.ts";
import { known } from "../../store/database/sql.ts";
import { firstIn, justAfter, type KeyId } from "../../store/e2ee/backup-ranges.ts";
import {
  deleteMovedSessions,
  listSessions,
  mergeSessions,
  toMovedKey,
} from "../../store/e2ee/backup-sessions.ts";
import {
  type BackupId,
  type BackupSession,
  findBackup,
  findBackupToMove,
  guardEtag,
} from "../../store/e2ee/key-backups.ts";
import {
  countLive,
  findLastKeySegment,
  insertKeySegments,
  listKeySegments,
  type MovedKey,
  type NewKeySegment,
  readKeySegment,
  retireKeySegment,
} from "../../store/e2ee/key-segments.ts";
import { ignoreUnreadable } from "../../store/segments/read.ts";
import {
  guardLastSegmentKey,
  markLastSegmentKey,
  type Storage,
  writeContents,
} from "../../store/segments/write.ts";

export interface KeyProgress {
  /** The `backup_key` after which the search goes on. */
  after: number;
  /** The backup that is being moved, and the IDs that it has been moved up to. */
  moving?: { id: BackupId; from: KeyId };
}

/** Cuts keys into equal parts, so that no segment is under half full unless it is its backup's only one. */
function cut(keys: readonly BackupSession[]): BackupSession[][] {
  const parts = Math.ceil(keys.length / KEY_SEGMENT_LIMITS.keys);
  const boundary = (part: number): number => Math.floor((part * keys.length) / parts);
  return Array.from({ length: parts }, (_, part) => keys.slice(boundary(part), boundary(part + 1)));
}

const idsOf = (keys: readonly KeyId[], index: number): KeyId => firstIn(keys.at(index) ?? {});

async function writeSegment(
  storage: Storage,
  key: number,
  keys: BackupSession[],
): Promise<{ segment: NewKeySegment; moved: MovedKey[] }> {
  const object = await writeContents(storage, key, { keys });
  return {
    segment: { ...object, key, first: idsOf(keys, 0), last: idsOf(keys, -1) },
    moved: keys.map((session) => toMovedKey(key, session)),
  };
}

/**
 * Merges the next keys in D1 into the first segment that does not end before them, or else into the
 * backup's last. Returns the IDs to go on from, unless this backup has no more that can move.
 */
async function moveRun(
  storage: Storage,
  lastSegmentKey: number,
  { id, from }: { id: BackupId; from: KeyId },
): Promise<KeyId | undefined> {
  const { db, bucket } = storage;
  const [next] = await db.run(listSessions(id, {}, { from, limit: 1 }));
  if (!next) return undefined;
  const start = firstIn(next);
  const { backup, rows, reaching, last } = await db.batch({
    backup: findBackup(id),
    rows: listSessions(id, {}, { from: start, limit: KEY_SEGMENT_LIMITS.keysPerMove, segments: 1 }),
    reaching: listKeySegments(id, {}, { from: start, limit: 1 }),
    last: findLastKeySegment(id),
  });
  const base = reaching[0] ?? last;
  const held = base ? await readKeySegment(bucket, base).catch(ignoreUnreadable) : [];
  if (!backup || rows.length === 0 || !held) return undefined;

  const written = await Promise.all(
    cut(mergeSessions(held, rows)).map((keys, index) =>
      writeSegment(storage, lastSegmentKey + 1 + index, keys),
    ),
  );
  const end = idsOf(rows, -1);
  // The deletion comes first, since a full database takes no other write before one.
  await db.batch([
    guardLastSegmentKey(lastSegmentKey),
    guardEtag(id, backup.etag),
    deleteMovedSessions(id, start, end),
    base ? retireKeySegment(base) : known(undefined),
    insertKeySegments(
      id,
      written.map(({ segment }) => segment),
    ),
    countLive(
      id,
      written.flatMap(({ moved }) => moved),
      1,
    ),
    markLastSegmentKey(lastSegmentKey + written.length),
  ]);
  return justAfter(end);
}

/** A backup that changes during its move, or frees no page of a full database, must not hold up the rest. */
function passOver(error: unknown): undefined {
  if (violates(error, "stale") || (error instanceof DatabaseError && error.isFull))
    return undefined;
  throw error;
}

/** Moves one run of keys, or searches for a backup that is due. Undefined once it has been through all. */
export async function moveKeys(
  storage: Storage,
  { lastSegmentKey, fewest }: { lastSegmentKey: number; fewest: number },
  { after, moving }: KeyProgress,
): Promise<KeyProgress | undefined> {
  if (moving) {
    const from = await moveRun(storage, lastSegmentKey, moving).catch(passOver);
    return { after, moving: from && { id: moving.id, from } };
  }
  const { due, next } = await storage.db.run(findBackupToMove(after, fewest));
  if (due) return { after: due.key, moving: { id: due.id, from: firstIn({}) } };
  return next === undefined ? undefined : { after: next };
}
