import { MEDIA_LIMITS } from "../../platform/limits/media.ts";
import { logFailure } from "../../platform/log.ts";
import { notFound } from "../../protocol/errors.ts";
import type { Mxc } from "../../protocol/media.ts";
import { violates } from "../../store/database.ts";
import { emptyFolder } from "../../store/media-bucket.ts";
import {
  abandonFolder,
  abandonOldFolders,
  deleteLooseFolder,
  releaseContent,
} from "../../store/media-content.ts";
import { deleteMediaId, deletePendingMedia, findMedia } from "../../store/media.ts";
import type { Server } from "../server.ts";

/** Deletes an ID, and its bytes and thumbnails unless another ID leads to them. */
export async function deleteMedia(server: Server, mxc: Mxc): Promise<void> {
  const { db, env } = server;
  const media = await db.run(findMedia(mxc));
  if (!media) throw notFound("No such media");
  try {
    const { sha256 } = media;
    const [, folder] = await db.batch([
      deleteMediaId(mxc, sha256),
      releaseContent(sha256, Date.now()),
    ]);
    // The folder stays on record, so the sweep catches a thumbnail that is being made just now.
    if (folder) await emptyFolder(env.MEDIA, folder);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    // The ID was pending, and its upload has finished meanwhile.
    await deleteMedia(server, mxc);
  }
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
export async function sweepMedia({ db, env }: Server): Promise<void> {
  const now = Date.now();
  const [folders] = await db.batch([
    abandonOldFolders(now - MEDIA_LIMITS.looseFolderMs, MEDIA_LIMITS.foldersPerSweep),
    deletePendingMedia(now - MEDIA_LIMITS.pendingUploadMs, MEDIA_LIMITS.pendingUploadsPerSweep),
  ]);
  for (const folder of folders) {
    await emptyFolder(env.MEDIA, folder);
    await db.run(deleteLooseFolder(folder));
  }
}
