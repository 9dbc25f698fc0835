export const ADMIN_LIMITS = {
  /** Rows on one page of the console. */
  pageRows: 50,
  /** Rows in one reply of the admin API. */
  replyRows: 1000,
  /** Beyond this, the oldest entries of the admin log are dropped. */
  logEntries: 100_000,
  /** The target and the detail of a log entry are cut to this. */
  logTextLength: 1000,
} as const;
