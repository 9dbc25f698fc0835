import { notFound, unavailable } from "../../protocol/errors.ts";
import type { FileLabel, Mxc } from "../../protocol/media.ts";
import { type ByteRange, findFile, ORIGINAL, type StoredFile } from "../../store/media-bucket.ts";
import { findMedia, type Media } from "../../store/media.ts";
import type { Server } from "../server.ts";
import { cacheRemoteMedia, notYetUploaded } from "./remote.ts";
import { hasExpired } from "./upload.ts";

export type Download = StoredFile & FileLabel;

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;

/**
 * Finds media, waiting up to `waitMs` if its upload is pending, here or at its origin. Another
 * server's is found only with `remoteFor`, the user or the network that a fetch counts against.
 */
export async function requireMedia(
  server: Server,
  mxc: Mxc,
  { waitMs, remoteFor }: { waitMs: number; remoteFor?: string },
): Promise<Media> {
  if (mxc.origin === server.name) return requireLocalMedia(server, mxc, waitMs);
  if (remoteFor === undefined) throw notFound("No such media");
  let media = await server.db.run(findMedia(mxc));
  if (!media) {
    await cacheRemoteMedia(server, mxc, { waitMs, caller: remoteFor });
    media = await server.db.run(findMedia(mxc));
  }
  if (!media || media.sha256 === null) throw unavailable("The file could not be kept. Try again");
  return media;
}

async function requireLocalMedia({ db }: Server, mxc: Mxc, waitMs: number): Promise<Media> {
  let left = waitMs;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const media = await db.run(findMedia(mxc));
    if (media && media.sha256 !== null) return media;
    if (!media || hasExpired(media.createdAt)) throw notFound("No such media");
    if (left <= 0) throw notYetUploaded();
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
