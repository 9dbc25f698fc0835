/** The bounds on waking syncs. */
export const WAKE_LIMITS = {
  /** How often a user who keeps syncing renews their lease. */
  leaseRenewalMs: 600_000,
  /** A lease outlasts the longest wait by this much, for slow reads and clocks that differ. */
  leaseMarginMs: 60_000,
  /** How often a waiting sync reads again if its lease could not be stored. */
  pollWithoutLeaseMs: 2000,
  /** How long a waiting sync keeps back the end of typing, for the message that was typed. */
  typingStopLingerMs: 500,
  /** In a room with more local members, only those with a lease are told who is typing. */
  membersToldOfAllTyping: 50,
} as const;
