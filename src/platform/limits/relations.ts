export const RELATION_LIMITS = {
  /** How many relations away from its event `/relations?recurse=true` looks. */
  recursionDepth: 3,
  /** The newest references bundled with one event. `/relations` lists them all. */
  bundledReferences: 1000,
} as const;
