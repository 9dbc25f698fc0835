// The limits on what a sync reads and sends.

/** The bounds on what the syncs read at a time. */
export const SYNC_LIMITS = {
  /**
   * The rows that one statement examines, the events that it reads and the bytes of their JSON. If
   * a group of rooms has more, fewer rooms are read at a time.
   */
  perStatement: { rows: 4000, events: 1500, bytes: 1_500_000 },
  /** The memberships that one call scans to list a user's rooms. */
  roomsListedPerCall: 1000,
  /** A sync's first batch has many statements, so each of them reads little. */
  firstBatch: { rows: 256, rooms: 20, timelineEvents: 220, notifications: 2000 },
  /** The members or changes that one call scans to find presence. */
  presenceRows: 3000,
  /** The segments after which one request reads no more for its timelines, however many rooms it has. */
  segments: 200,
} as const;

/** The bounds on to-device messages, typing and presence. */
export const EPHEMERAL_LIMITS = {
  toDeviceMessagesPerSync: 100,
  statusMessageCharacters: 1000,
} as const;
