/** The bounds on guests and the event stream. */
export const PEEKING_LIMITS = {
  eventsPerChunk: 100,
  guestsRemovedPerStep: 20,
  /** New guests, per address. */
  guestRegistrations: { burst: 10, perSecond: 1 / 60 },
} as const;
