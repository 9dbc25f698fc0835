import { MEDIA_LIMITS } from "../../platform/limits/media.ts";
import { RateLimiter } from "../../platform/rate-limiter.ts";
import { type MatrixError, matrixError, notFound } from "../../protocol/errors.ts";
import type { Mxc } from "../../protocol/media.ts";
import { relayError, RemoteError } from "../../remote/errors.ts";
import { fetchMedia } from "../../remote/media.ts";
import { insertMedia } from "../../store/media.ts";
import type { Server } from "../server.ts";
import { storeFile } from "./store.ts";
import { maxFileBytes } from "./upload.ts";

const limiter = new RateLimiter();

/** Copies another server's file into R2. If two requests race, the first copy stands. */
export async function cacheRemoteMedia(
  server: Server,
  mxc: Mxc,
  { waitMs, caller }: { waitMs: number; caller: string },
): Promise<void> {
  // Copies count towards no quota.
  if (server.settings.RATE_LIMITS === "on") limiter.take(caller, MEDIA_LIMITS.remoteFetches);
  const maxBytes = maxFileBytes(server);
  const checkSize = (size: number): void => {
    if (size > maxBytes) throw new RemoteError(mxc.origin, "too-large");
  };
  try {
    await fetchMedia(server, mxc, { waitMs, maxBytes }, ({ chunks, ...label }) =>
      storeFile(server, { chunks, checkSize }, ({ sha256 }) =>
        insertMedia({ ...mxc, ...label, sha256 }, null, Date.now()),
      ),
    );
  } catch (error) {
    throw error instanceof RemoteError ? explain(error) : error;
  }
}

export const notYetUploaded = (): MatrixError =>
  matrixError(504, "M_NOT_YET_UPLOADED", "The file has not been uploaded yet");

function explain(error: RemoteError): MatrixError {
  if (error.failure === "too-large" || error.errcode === "M_TOO_LARGE") {
    return matrixError(502, "M_TOO_LARGE", "The file is too large to fetch");
  }
  if (error.errcode === "M_NOT_YET_UPLOADED") return notYetUploaded();
  return error.status === 404 ? notFound("No such media") : relayError(error);
}
