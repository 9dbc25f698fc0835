import pMap from "p-map";
import { hasQuotas, type Server } from "../../core/server/server.ts";
import { KEY_BACKUP_LIMITS } from "../../platform/limits/e2ee.ts";
import { CALLS_AT_ONCE } from "../../platform/limits/requests.ts";
import { KEY_SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { matrixError, tooLarge, unavailable } from "../../protocol/errors.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { violates } from "../../store/database/database.ts";
import { isInScope, nameOfKey, type Scope } from "../../store/e2ee/backup-ranges.ts";
import {
  deleteSessions,
  isBetter,
  putSessions,
  sizeOfSession,
  toMovedKey,
  type Upload,
} from "../../store/e2ee/backup-sessions.ts";
import {
  type Backup,
  type BackupId,
  type BackupSession,
  findBackup,
  findCurrentBackup,
  guardBackupQuota,
  guardBackupSize,
  guardCurrentBackup,
} from "../../store/e2ee/key-backups.ts";
import {
  dropKeySegments,
  guardLayout,
  type KeySegment,
  listStraddling,
  locateKeySegments,
  NOTHING_MOVED,
  readKeySegment,
  readLayout,
} from "../../store/e2ee/key-segments.ts";
import { requireBackup, totalsOf } from "./key-backup-versions.ts";

function requireWithinLimits(sessions: readonly BackupSession[]): void {
  const { sessionsPerUpload, sessionBytes, idBytes } = KEY_BACKUP_LIMITS;
  if (sessions.length > sessionsPerUpload) {
    throw tooLarge(`An upload may hold ${sessionsPerUpload} sessions`);
  }
  if (sessions.some((session) => sizeOfSession(session) > sessionBytes)) {
    throw tooLarge(`A session may take ${sessionBytes} bytes`);
  }
  if (sessions.some(({ roomId, sessionId }) => Buffer.byteLength(roomId + sessionId) > idBytes)) {
    throw tooLarge(`A session's ID and its room's may take ${idBytes} bytes together`);
  }
}

function ignoreStale(error: unknown): undefined {
  if (!violates(error, "stale")) throw error;
  return undefined;
}

const stillMoving = (): Error => unavailable("This key backup is being moved. Try again");

/** Leaves out the keys that are no better than these segments', and notes what the others replace. */
async function compareWithMoved(
  { db }: Server,
  sessions: readonly BackupSession[],
  segments: readonly KeySegment[],
): Promise<Upload[]> {
  const uploads = new Map<string, Upload>(sessions.map((each) => [nameOfKey(each), each]));
  async function compare(segment: KeySegment): Promise<void> {
    for (const old of await readKeySegment(db.bucket, segment)) {
      const name = nameOfKey(old);
      const session = uploads.get(name);
      if (session && isBetter(session, old))
        uploads.set(name, { ...session, replaces: toMovedKey(segment.key, old) });
      else uploads.delete(name);
    }
  }
  await pMap(segments, compare, { concurrency: CALLS_AT_ONCE });
  return [...uploads.values()];
}

/**
 * Stores room keys in a backup. One batch checks the version, keeps the better key of each session
 * and checks the quota, so none of these can race. It also checks that the backup has the segments that
 * the keys were compared with. The first attempt supposes that it has none.
 */
export async function storeKeys(
  server: Server,
  id: BackupId,
  sessions: readonly BackupSession[],
): Promise<JsonObject> {
  requireWithinLimits(sessions);
  const { db } = server;
  let compared = { layout: NOTHING_MOVED, segments: [] as KeySegment[] };
  for (let attempt = 0; attempt < KEY_SEGMENT_LIMITS.attempts; attempt++) {
    const written = await db
      .batch({
        isCurrent: guardCurrentBackup(id),
        isCompared: guardLayout(id, compared.layout),
        stored: putSessions(id, await compareWithMoved(server, sessions, compared.segments)),
        fits: hasQuotas(server) ? guardBackupQuota(id.userKey) : guardBackupSize(id),
        backup: findBackup(id),
      })
      .catch(ignoreStale);
    if (written) return totalsOf(requireBackup(written.backup));
    const { current, ...found } = await db.batch({
      current: findCurrentBackup(id.userKey),
      layout: readLayout(id),
      segments: locateKeySegments(id, sessions),
    });
    requireCurrent(id, requireBackup(current));
    if (found.layout === compared.layout) throw tooLarge(whyFull(server));
    compared = found;
  }
  throw stillMoving();
}

function requireCurrent({ version }: BackupId, current: Backup): void {
  if (current.version === version) return;
  throw matrixError(403, "M_WRONG_ROOM_KEYS_VERSION", "That is not the current backup", {
    current_version: String(current.version),
  });
}

const whyFull = (server: Server): string =>
  hasQuotas(server)
    ? "Your key backups are full. Delete an old one"
    : `A backup may hold ${KEY_BACKUP_LIMITS.sessionsPerVersion} sessions`;

/**
 * Deletes part of a scope, and says whether there is more. A segment with keys both inside and outside
 * it is dropped, and those outside return to D1. Undefined if the segments changed meanwhile.
 */
async function deletePart(
  { db }: Server,
  id: BackupId,
  scope: Scope,
): Promise<{ more: boolean; backup: Backup | undefined } | undefined> {
  const [layout, straddling] = await db.batch([readLayout(id), listStraddling(id, scope)]);
  const read = await Promise.all(
    straddling.map(async (segment) => ({
      key: segment.key,
      keys: await readKeySegment(db.bucket, segment),
    })),
  );
  const touched = read.filter(({ keys }) => keys.some((key) => isInScope(key, scope)));
  const kept = touched.flatMap(({ keys }) => keys.filter((key) => !isInScope(key, scope)));
  return db
    .batch({
      isUnchanged: guardLayout(id, layout),
      more: deleteSessions(id, scope),
      dropped: dropKeySegments(touched),
      returned: putSessions(id, kept),
      backup: findBackup(id),
    })
    .catch(ignoreStale);
}

export async function deleteKeys(server: Server, id: BackupId, scope: Scope): Promise<JsonObject> {
  for (let failures = 0; failures < KEY_SEGMENT_LIMITS.attempts;) {
    const part = await deletePart(server, id, scope);
    if (!part) failures++;
    else if (!part.more) return totalsOf(requireBackup(part.backup));
  }
  throw stillMoving();
}
