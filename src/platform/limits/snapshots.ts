import { DAY_MS, HOUR_MS, MINUTE_MS } from "../durations.ts";

/** The schedule and the bounds of snapshots. docs/contributing/snapshots.md explains them. */
export const SNAPSHOT_LIMITS = {
  /** The day's snapshot is due from this time, in UTC. */
  dueAtMs: 3 * HOUR_MS,
  /** The least time between two scheduled attempts, and after one that failed. */
  apartMs: 50 * MINUTE_MS,
  afterFailureMs: 4 * HOUR_MS,
  overdueMs: 2 * DAY_MS,
  mostKept: 100,
  /** Nobody can ask for another beyond this many, so that asking cannot push the older ones out. */
  mostOnRequest: 65,
  /** The size of a page on average, and the least that a row counts towards it. */
  pageBytes: 512_000,
  leastRowBytes: 200,
  /** How long a page that no write has touched goes without being read again. */
  trusted: { shortestMs: 30 * DAY_MS, longestMs: 90 * DAY_MS },
  entriesPerIndex: 2000,
  /** The pages of changes that a snapshot reads before its pause, and in it. */
  rounds: 1000,
  roundsInPause: 10,
  /** One request must send the whole of a download from the console. */
  download: { objects: 9000, bytes: 500_000_000, changes: 200_000 },
} as const;
