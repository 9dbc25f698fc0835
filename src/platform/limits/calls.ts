import { DAY_MS } from "../durations.ts";
import type { Rate } from "../rate-limiter.ts";

export const DELAY_LIMITS = {
  longestMs: 7 * DAY_MS,
  scheduledPerUser: 100,
  firstRetryMs: 500,
} as const;

export const DELEGATION_LIMITS = {
  /** A shorter delay could run out between two checks on its caller. */
  shortestDelayMs: 60_000,
  watchedPerUser: 5,
} as const;

export const CALL_RATES = {
  /** Per user. Each may be a request to Cloudflare. */
  turnCredentials: { burst: 20, perSecond: 0.1 },
  /** Per user, server or address. A whole office may share one as its meeting starts. */
  liveKitToken: { burst: 100, perSecond: 2 },
  delayEvent: { burst: 60, perSecond: 3 },
} as const satisfies Record<string, Rate>;
