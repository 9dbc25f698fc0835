/** The bounds on to-device messages, typing and presence. */
export const SIGNAL_LIMITS = {
  toDeviceMessageBytes: 250_000,
  toDeviceRecipients: 5000,
  toDeviceMessagesPerDevice: 10_000,
  toDeviceBytesPerDevice: 20_000_000,
  toDeviceMessagesPerSync: 100,
  toDeviceBytesPerSync: 1_000_000,
  /** A recipient knows a repeated transaction for this long, if it is among their latest. */
  toDeviceTransactionMs: 86_400_000,
  toDeviceTransactionsPerUser: 10_000,
  typingMs: 120_000,
  typistsPerRoom: 20,
  /** A user's object remembers the typing of this many rooms, the latest to change. */
  typingRoomsPerUser: 200,
  statusMessageCharacters: 1000,
  presenceEventsPerSync: 1000,
  /** Any others who may see a change find it when their poll ends. */
  wakesPerPresenceChange: 500,
  /** How old a user's presence may grow before a poll renews it. */
  presenceRenewalMs: 300_000,
  /** How long presence lasts unless it is renewed: a renewal period, the longest poll and a margin. */
  presenceMs: 450_000,
  presenceChanges: { burst: 20, perSecond: 0.2 },
} as const;
