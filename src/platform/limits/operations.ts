// The limits on running a server: the admin API, the doctor and scheduled upkeep.

import { DAY_MS } from "../durations.ts";

export const ADMIN_LIMITS = {
  /** Rows in one reply of the admin API. */
  replyRows: 1000,
  reasonLength: 4000,
  /** Days of activity that are kept and charted. */
  activityDays: 30,
  /** What D1 lets one database hold. */
  databaseBytes: 10e9,
} as const;

export const DOCTOR_LIMITS = {
  /** For each request or handshake. */
  probeMs: 10_000,
  replyBytes: 200_000,
} as const;

export const UPKEEP_LIMITS = {
  rowsPerPass: 5000,
  /** Moving an alias or a listing to another room reads five rows. */
  rowsMovedPerPass: 2000,
  filesPerPass: 100,
  /**
   * How long an expired access token is kept, so that its client gets a soft logout and keeps its
   * keys.
   */
  expiredTokenMs: 30 * DAY_MS,
  /**
   * How long to keep what only a client that has been offline still needs, such as old device list
   * changes.
   */
  keptForAbsentClientsMs: 30 * DAY_MS,
  /** The events that one step of message retention reads and rewrites. */
  eventsExpiredPerStep: 200,
  /** The segments that one step of retention, of a purge or of redacting a user reads. */
  segmentsErasedPerStep: 2,
} as const;
