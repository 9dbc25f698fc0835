import { matrixError, notFound } from "../../protocol/errors.ts";
import type { FileLabel, Mxc } from "../../protocol/media.ts";
import { type ByteRange, findFile, ORIGINAL, type StoredFile } from "../../store/media-bucket.ts";
import { findMedia, type Media } from "../../store/media.ts";
import type { Server } from "../server.ts";
import { hasExpired } from "./upload.ts";

export type Download = StoredFile & FileLabel;

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;

/** Finds media that is stored here, waiting up to `timeoutMs` if its upload is pending. */
export async function requireStoredMedia(
  { db }: Server,
  mxc: Mxc,
  timeoutMs: number,
): Promise<Media> {
  let left = timeoutMs;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const media = await db.run(findMedia(mxc));
    if (media && media.sha256 !== null) return media;
    if (!media || hasExpired(media.createdAt)) throw notFound("No such media");
    if (left <= 0)
      throw matrixError(504, "M_NOT_YET_UPLOADED", "The file has not been uploaded yet");
    await scheduler.wait(Math.min(pause, left));
    left -= pause;
  }
}

export async function openOriginal(
  { env }: Server,
  { folder, contentType, fileName }: Media,
  range?: ByteRange,
): Promise<Download> {
  const file = await findFile(env.MEDIA, folder, ORIGINAL, range);
  if (!file) throw notFound("No such media");
  return { body: file.body, size: file.size, contentType, fileName };
}
