import type { Rate } from "../../platform/rate-limiter.ts";
import { digest } from "../../platform/secrets.ts";
import { limitExceeded } from "../../protocol/errors.ts";
import { takeFromBuckets } from "../../store/server/guesses.ts";
import { isRateLimited, type Server } from "../server/server.ts";

/** Returns how long to wait, or 0 if the action may go ahead and has been counted. */
const take = async (server: Server, subject: string, rate: Rate): Promise<number> =>
  isRateLimited(server)
    ? server.db.run(takeFromBuckets([{ subjectHash: digest(subject), rate }]))
    : 0;

/**
 * Applies a rate limit that is counted in D1, and so shared by all isolates. It is for actions that
 * are costly or reach other people.
 */
export async function applySharedRateLimit(
  server: Server,
  subject: string,
  rate: Rate,
): Promise<void> {
  const wait = await take(server, subject, rate);
  if (wait > 0) throw limitExceeded(wait);
}

/** The same, for an action that is left undone with no error. */
export const isWithinSharedRateLimit = async (
  server: Server,
  subject: string,
  rate: Rate,
): Promise<boolean> => (await take(server, subject, rate)) === 0;
