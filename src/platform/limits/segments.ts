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
