// The messages on the socket between a sync and its user's notifier.
import type { LocalUser } from "../../store/room/sync-leases.ts";
import type { TypingChange } from "./typing-lists.ts";

/** What a sync asks for when it opens the socket. */
export interface Subscription extends LocalUser {
  typingAfter: number;
  /** The handoff that the sync wants. */
  handoff?: Pick<Handoff, "slot" | "key">;
}

/** A sync's last message to the notifier. */
export interface Handoff {
  /** Names the device and its connection, which have one handoff at a time. */
  slot: string;
  /** Only a sync with this key may take over. */
  key: string;
  /** How many of the wakes on this socket the sync has acted on. */
  consumed: number;
  /** What the next sync needs to know. The notifier does not look inside. */
  state: string;
}

/** A handoff's state, with the wakes that the sync which made it has not acted on. */
export interface Resumed {
  state: string;
  backlog: string[];
}

/** The notifier's first message, and its message for each change of typing. All others are wakes. */
export interface TypingMessage {
  typing: TypingChange[];
  /** Only the first message has this. */
  resumed?: Resumed;
  /** How long a waiting sync may keep this for a later reply. */
  canWaitMs?: number;
}

/** A wake which says that these devices' to-device messages or key counts have changed. */
export interface DeviceWake {
  deviceKeys: readonly number[];
}

/** A wake which says that a profile has changed. Only a sync that follows profiles acts on it. */
export const PROFILE_WAKE = "profile";

/**
 * A wake is a `RoomNews`, one of the two above or this plain one, which says that anything may have
 * changed, the caller's access token included.
 */
export const WAKE = "wake";

/** A sync sends this, and gets it back behind every wake that the notifier has sent so far. */
export const ECHO = "echo";
