import { waitUntil } from "cloudflare:workers";
import type { Server } from "../../core/server/server.ts";
import { backOff } from "../../platform/back-off.ts";
import { logFailure } from "../../platform/log.ts";
import { notFound, unavailable } from "../../protocol/errors.ts";
import type { FileLabel, Mxc } from "../../protocol/media.ts";
import { notFederating } from "../../remote/errors.ts";
import { federatesWith } from "../../remote/server-lists.ts";
import {
  type ByteRange,
  findFile,
  ORIGINAL,
  type StoredFile,
} from "../../store/media/media-bucket.ts";
import { findMedia, markUsed, type Media, type MediaRow } from "../../store/media/media.ts";
import { isQuarantined } from "../../store/media/quarantined-media.ts";
import { markUsedInCache } from "../../store/media/remote-media-cache.ts";
import { cacheRemoteMedia, notYetUploaded } from "./remote.ts";
import { hasExpired } from "./upload.ts";

/** How stale the record of a file's last use may be, so that few downloads write. */
const USE_RECORDED_EVERY_MS = 3_600_000;

export type Download = StoredFile & FileLabel;

/** The waits between checks of a file that is still being uploaded. */
const PENDING_UPLOAD_BACK_OFF = { shortestMs: 50, longestMs: 1000 };

/**
 * Finds media, waiting up to `waitMs` if its upload is pending, here or at its origin. Remote media
 * is found only if `remoteFor` is given: the user or network whose rate limit a fetch counts
 * against. Only an admin may ask for a file `evenInQuarantine`.
 */
export async function requireMedia(
  server: Server,
  mxc: Mxc,
  {
    waitMs,
    remoteFor,
    evenInQuarantine,
  }: { waitMs: number; remoteFor?: string; evenInQuarantine?: boolean },
): Promise<Media> {
  const held = evenInQuarantine ? await server.db.run(findMedia(mxc)) : undefined;
  if (held && held.sha256 !== null) return held;
  if (mxc.origin === server.name) return requireLocalMedia(server, mxc, waitMs);
  if (remoteFor === undefined) throw notFound("No such media");
  if (!federatesWith(server, mxc.origin)) throw notFederating(mxc.origin);
  let media = await findServable(server, mxc);
  if (!media) {
    await cacheRemoteMedia(server, mxc, { waitMs, caller: remoteFor });
    media = await findServable(server, mxc);
  }
  if (!media || media.sha256 === null) throw unavailable("The file could not be kept. Try again");
  return media;
}

/** Refuses media in quarantine as if there were none, and notes the use of any other. */
async function findServable({ db }: Server, mxc: Mxc): Promise<MediaRow | undefined> {
  const [media, withheld] = await db.batch([findMedia(mxc), isQuarantined(mxc)]);
  if (withheld) throw notFound("No such media");
  const now = Date.now();
  if (media?.sha256 && media.usedAt < now - USE_RECORDED_EVERY_MS) {
    const marked = db.batch([markUsed(mxc, now), markUsedInCache(mxc, now)]);
    waitUntil(marked.catch((error: unknown) => logFailure("noting a download failed", error)));
  }
  return media;
}

async function requireLocalMedia(server: Server, mxc: Mxc, waitMs: number): Promise<Media> {
  let left = waitMs;
  for (let retries = 0; ; retries++) {
    const media = await findServable(server, mxc);
    if (media && media.sha256 !== null) return media;
    if (!media || hasExpired(media.createdAt)) throw notFound("No such media");
    if (left <= 0) throw notYetUploaded();
    const pause = backOff({ ...PENDING_UPLOAD_BACK_OFF, retries });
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
