import type { Rate } from "../rate-limiter.ts";

/** docs/contributing/search.md lists these. */
export const SEARCH_LIMITS = {
  termLength: 1000,
  /** Words of a search, or characters in a script that has no spaces. The rest are ignored. */
  tokens: 64,
  /** The matches that are counted, and ranked against each other. */
  window: 500,
  /** Matches taken from the index for one request, including those that the user may not see. */
  candidates: 2000,
  eventsScannedPerStep: 5000,
  /**
   * A step ends with the event that takes it over this size. Tokens take many times the memory of
   * their text.
   */
  bytesIndexedPerStep: 500_000,
  /** A longer backlog is left to a job. */
  stepsPerRequest: 10,
  /** A full index is about this many volumes, and lets its messages go a volume at a time. */
  volumes: 20,
} as const;

/** docs/contributing/directories.md lists these. */
export const DIRECTORY_LIMITS = {
  /** Other servers asked about one room or date, and how long each has to answer. */
  serversAsked: 3,
  answerMs: 10_000,
  answerBytes: 2_000_000,
} as const;

export const SPACE_LIMITS = {
  childrenPerSpace: 1000,
} as const;

export const SEARCH_RATES = {
  /** A client searches the user directory at every keystroke. */
  search: { burst: 60, perSecond: 3 },
  /** Hierarchies, summaries and jumps to a date, which may each reach other servers. */
  preview: { burst: 100, perSecond: 5 },
} as const satisfies Record<string, Rate>;
