/** The bounds on a backup, a restore and a recovery. docs/guide/backup.md explains them. */
export const BACKUP_LIMITS = {
  /** The segments that the command copies at once. They are small, and a server may have very many. */
  segmentsAtOnce: 16,
  /** How long writes stay paused after the command was last heard from. */
  leaseMs: 10_000,
  /** A paused write is tried again this many times, and is then refused. */
  pauseRetries: 3,
  pauseBackOff: { shortestMs: 50, factor: 3, longestMs: 400 },
  retryAfterMs: 1000,
  /** A new backup may replace one that has made no request for this long. */
  givesWayMs: 30_000,
  /** The triggers of a backup that has made no request for this long are removed. */
  abandonedMs: 3_600_000,
  /** SQLite reads the whole schema, some 500 rows, for each trigger that it drops. */
  triggersPerCall: 50,
  rowsPerPage: 5000,
  /** A page ends with the row that takes it over this size. */
  pageBytes: 2_000_000,
  /** The end of a restore counts every table, and reads each row twice to do so. */
  rowsCountedPerCall: 20_000,
  countsPerRequest: 50,
  changesPerPage: 1000,
  /** How often changes may outrun their reading before a backup pauses writes to catch up. */
  setbacks: 20,
  namesPerPage: 1000,
  objectsPerRequest: 20,
  objectPageBytes: 250_000,
  /** One record of an archive, other than a file. */
  recordBytes: 32_000_000,
  /** A larger file is restored in parts of this size, since Cloudflare bounds a request's body. */
  filePartBytes: 10 * 2 ** 20,
  /** The most parts in one of R2's multipart uploads. */
  partsPerFile: 10_000,
  /** Longer than a command takes to stop a server that it ran only to load an archive. */
  deferredRecoveryMs: 5000,
  /**
   * The stream positions that a recovery skips, in case more were used before the rollback than
   * were reported.
   */
  skippedPositions: 1_000_000,
  /** How long after a write an object reports the stream's position to the deployment's object. */
  reportPositionMs: 5000,
  /** How far back Time Travel reaches. */
  timeTravelMs: 30 * 86_400_000,
  /** The most logouts, password changes and finalised delays that one recovery makes again. */
  lastingChanges: 50_000,
} as const;
