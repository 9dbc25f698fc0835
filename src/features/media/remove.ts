import pMap from "p-map";
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { MEDIA_LIMITS, MEGABYTE } from "../../platform/limits/media.ts";
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import { logFailure } from "../../platform/log.ts";
import { notFound } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { formatMxc, type Mxc } from "../../protocol/media.ts";
import { violates } from "../../store/database/database.ts";
import { known, type Query } from "../../store/database/sql.ts";
import { emptyFolder } from "../../store/media/media-bucket.ts";
import {
  abandonFolder,
  abandonOldFolders,
  deleteLooseFolder,
  releaseContent,
} from "../../store/media/media-content.ts";
import {
  type FileSearch,
  listExpiredCopies,
  listFiles,
  listUnusedFiles,
  type UnusedFiles,
} from "../../store/media/media-views.ts";
import {
  deleteMediaIds,
  deletePendingMedia,
  findMedia,
  type MediaRef,
} from "../../store/media/media.ts";
import { listExcessCopies, removeFromCache } from "../../store/media/remote-media-cache.ts";
import { readHolds } from "../../store/operations/snapshot-state.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";

/** A copy this new may not have been served yet, so it is not removed to make room. */
const NEW_COPY_MS = 60_000;
/** How long an upload may take before the sweep removes what it has written. */
const LOOSE_FOLDER_MS = 21_600_000;
const FOLDERS_PER_SWEEP = 100;
/** The most files that one request from an admin deletes. */
const FILES_DELETED_AT_ONCE = 500;
const PENDING_UPLOADS_PER_SWEEP = 5000;

/** A Worker may have six connections open at once, and a download may be using one. */
const FOLDERS_AT_ONCE = 5;

async function emptyFolders(
  { env }: Server,
  folders: readonly string[],
  sparedUntil?: number,
): Promise<void> {
  await pMap(folders, (folder) => emptyFolder(env.MEDIA, folder, sparedUntil), {
    concurrency: FOLDERS_AT_ONCE,
  });
}

/** Deletes IDs, and their bytes and thumbnails unless another ID leads to them. */
export async function deleteFiles(
  server: Server,
  refs: readonly MediaRef[],
  logEntry: Query<unknown> = known(undefined),
): Promise<void> {
  const [, folders] = await server.db.batch([
    deleteMediaIds(refs),
    releaseContent(
      refs.map(({ sha256 }) => sha256),
      Date.now(),
    ),
    removeFromCache(refs),
    logEntry,
  ]);
  if (folders.length === 0) return;
  // The folders stay on record. So the sweep catches a thumbnail that is being made just now, and
  // deletes a file that a snapshot may need once that has expired.
  await emptyFolders(server, folders, (await readHolds(server)).uploadedUntil);
}

export async function deleteMedia(server: Server, admin: Admin, mxc: Mxc): Promise<void> {
  const media = await server.db.run(findMedia(mxc));
  if (!media) throw notFound("No such media");
  try {
    const entry = logAction(admin, { action: "Deleted media", target: formatMxc(mxc) });
    await deleteFiles(server, [{ ...mxc, sha256: media.sha256 }], entry);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    // The ID was pending, and its upload has finished meanwhile.
    await deleteMedia(server, admin, mxc);
  }
}

/** Deletes as many as one request may, and returns them. */
export async function deleteUnusedMedia(
  server: Server,
  admin: Admin,
  criteria: UnusedFiles,
): Promise<Mxc[]> {
  const refs = await listUnusedFiles(server.db, criteria, FILES_DELETED_AT_ONCE);
  const entry = {
    action: `Deleted unused ${criteria.whose} media`,
    detail: `Files: ${refs.length}`,
  };
  await deleteFiles(server, refs, logAction(admin, entry));
  return refs;
}

/** Deletes a page of a user's uploads, and returns them. */
export async function deleteUserMedia(
  server: Server,
  admin: Admin,
  page: FileSearch & { uploader: UserId },
): Promise<Mxc[]> {
  const limit = Math.min(page.limit, FILES_DELETED_AT_ONCE);
  const { files } = await listFiles(server.db, { ...page, limit });
  if (files.length === 0) return [];
  const entry = {
    action: "Deleted a user’s media",
    target: page.uploader,
    detail: `Files: ${files.length}`,
  };
  await deleteFiles(server, files, logAction(admin, entry));
  return files;
}

/** Removes some of the least recently used copies if the cache is over its size. True if more may be. */
export async function trimRemoteMedia(server: Server): Promise<boolean> {
  const bytes = server.settings.REMOTE_MEDIA_CACHE_MB * MEGABYTE;
  if (bytes === 0) return false;
  const criteria = { bytes, usedBefore: Date.now() - NEW_COPY_MS };
  const copies = await server.db.run(listExcessCopies(criteria, UPKEEP_LIMITS.filesPerPass));
  const { kept, spare } = Object.groupBy(copies, ({ isKept }) => (isKept ? "kept" : "spare"));
  // A file that an admin has protected or quarantined is kept, and no longer counts.
  if (kept) await server.db.run(removeFromCache(kept));
  if (spare) await deleteFiles(server, spare);
  return copies.length === UPKEEP_LIMITS.filesPerPass;
}

/** Applies the cache's size, then its retention. A copy that is wanted again is fetched again. */
export async function expireRemoteMedia(server: Server): Promise<boolean> {
  if (await trimRemoteMedia(server)) return true;
  const days = server.settings.REMOTE_MEDIA_RETENTION_DAYS;
  if (days === 0) return false;
  const usedBefore = Date.now() - days * DAY_MS;
  const refs = await server.db.run(listExpiredCopies(usedBefore, UPKEEP_LIMITS.filesPerPass));
  if (refs.length > 0) await deleteFiles(server, refs);
  return refs.length === UPKEEP_LIMITS.filesPerPass;
}

/** Removes a folder unless it has become content. What cannot be done now is left to the sweep. */
export async function discardFolder({ db, env }: Server, folder: string): Promise<void> {
  try {
    if (!(await db.run(abandonFolder(folder)))) return;
    await emptyFolder(env.MEDIA, folder);
    await db.run(deleteLooseFolder(folder));
  } catch (error) {
    logFailure("discarding an upload failed", error, { folder });
  }
}

/** Removes expired IDs, and whatever requests that were cut short have left in R2. */
export async function sweepMedia(server: Server): Promise<boolean> {
  const now = Date.now();
  const { releasedFrom: releasedBefore } = await readHolds(server);
  const [folders] = await server.db.batch([
    abandonOldFolders({ before: now - LOOSE_FOLDER_MS, releasedBefore }, FOLDERS_PER_SWEEP),
    deletePendingMedia(now - MEDIA_LIMITS.pendingUploadMs, PENDING_UPLOADS_PER_SWEEP),
  ]);
  await emptyFolders(server, folders);
  await server.db.batch(folders.map(deleteLooseFolder));
  return folders.length === FOLDERS_PER_SWEEP;
}
