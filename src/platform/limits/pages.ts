// The limits on reading: one reply, and one call to D1.

/** The bounds on what one reply reads and holds, however large the room or the server. */
export const PAGE_LIMITS = {
  /** The event JSON in one page. A paged reply that reaches it continues from its token. */
  bytes: 4_000_000,
  /** The rows that one search looks at in one call. A page that has not filled by then is short. */
  rowsScanned: 5000,
  /** The events that one call views for a reply that streams. */
  eventsViewed: 1000,
  /** The segments that one step of a request reads from R2. Each holds about 256 KB at most. */
  segmentsPerRead: 32,
} as const;

/** The bounds on one call to D1. A batch is one call. */
export const DATABASE_LIMITS = {
  /** D1 runs one call at a time, so every other request waits while a call reads. */
  rowsReadPerCall: 50_000,
} as const;
