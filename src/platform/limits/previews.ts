/** The bounds on URL previews. */
export const PREVIEW_LIMITS = {
  urlLength: 4096,
  /** For the page, and again for its image. */
  fetchMs: 10_000,
  /** Only this much of a page is read. */
  pageBytes: 2_000_000,
  imageBytes: 5_000_000,
  properties: 50,
  propertyNameLength: 64,
  textLength: 500,
  freshMs: 3_600_000,
  /** A preview's image can be downloaded until it is this old, or this many newer ones exist. */
  keptMs: 172_800_000,
  kept: 5000,
  /** Old previews that each new one clears away. */
  sweptPerFetch: 3,
  /** Previews that are not in the cache, per user. */
  fetches: { burst: 60, perSecond: 0.2 },
} as const;
