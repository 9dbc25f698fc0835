/** The bounds on moving history to R2. docs/contributing/segments.md explains them. */
export const SEGMENT_LIMITS = {
  /** History moves at this size whatever the target, so that D1 does not fill first. */
  highestTargetMegabytes: 9000,
  /** A segment ends with the event that takes it to either of these. */
  events: 128,
  jsonLength: 256_000,
  /** Far above the size of any object that is written. */
  objectBytes: 4_000_000,
  /** One step takes this much of one room from D1. */
  eventsPerMove: 512,
  bytesPerMove: 2_000_000,
  /** The latest events of each room that stay in D1, so that a sync seldom reads R2. */
  latestEventsKept: 50,
} as const;

/** The bounds on moving backed-up keys to R2. docs/contributing/key-backup.md explains them. */
export const KEY_SEGMENT_LIMITS = {
  /** The most in a segment. Keys of the largest size then stay within `objectBytes`. */
  keys: 400,
  keysPerMove: 1000,
  /** A backup is due when D1 has this many of its keys, and one for every so many that have moved. */
  fewestMoved: 100,
  movedForEach: 32,
  /** More segments than a version within its limit can have. */
  perDelete: 2000,
  /** How often a write is tried while its backup's segments keep changing. */
  attempts: 5,
} as const;
