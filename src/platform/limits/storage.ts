import type { Rate } from "../rate-limiter.ts";
import { MEGABYTE } from "./media.ts";

/**
 * Storage allowances in bytes: how much may be stored at once, and how fast that refills. Each has
 * a reserve of the same size.
 */
export const ALLOWANCES = {
  /** A user's events, and the rows that their other requests leave. */
  user: { burst: 25 * MEGABYTE, perDay: 50 * MEGABYTE },
  /** What a user has this server fetch from other servers, or queue for them. A room of 300,000 fits. */
  federation: { burst: 500 * MEGABYTE, perDay: 100 * MEGABYTE },
  /** The files that a user has this server fetch from other servers. They go to R2, not D1. */
  media: { burst: 2000 * MEGABYTE, perDay: 5000 * MEGABYTE },
  /** What another server sends, and what has to be fetched to make sense of it. */
  server: { burst: 100 * MEGABYTE, perDay: 200 * MEGABYTE },
  /** All other servers together, since anybody with a domain can invent server names. */
  servers: { burst: 400 * MEGABYTE, perDay: 400 * MEGABYTE },
} as const;

/** The bytes that are counted for rows and their index entries, beside any JSON in them. */
export const ROW_BYTES = {
  event: 500,
  /** A row of room state, of a state delta or of a thread's receipt, without its keys. */
  small: 150,
  /** A request that leaves a lasting row, such as a change to a device list. */
  request: 2000,
} as const;

/** Invites and knocks, counted in D1. */
export const INVITE_RATES = {
  /** From one user, of this server or another. */
  sender: { burst: 100, perSecond: 1 / 10 },
  server: { burst: 500, perSecond: 1 / 2 },
  /**
   * Invites for one user from all other servers, and from any one, so that one server cannot crowd
   * out the rest.
   */
  invitee: { burst: 100, perSecond: 1 / 300 },
  inviteeFromServer: { burst: 50, perSecond: 1 / 600 },
} as const satisfies Record<string, Rate>;
