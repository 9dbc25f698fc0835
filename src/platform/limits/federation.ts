// The limits on federation: server keys, rooms, joins and EDUs.

import type { Rate } from "../rate-limiter.ts";

/** The bounds on requests to other servers, and on what they may ask about keys. */
export const FEDERATION_LIMITS = {
  /** A reply may wrap an event as deep as any that a client may send. */
  replyJsonDepth: 128,
  discoveryBytes: 50_000,
  /** The most keys that are kept for one server. Those whose validity ends first are dropped. */
  keysPerServer: 200,
  /** So that a call to D1 stays small even if every server has `keysPerServer`. */
  serversPerKeyRead: 100,
  serversPerKeySave: 12,
  /** How long a server is left alone after it failed to give us a key. */
  keyRetryMs: 15_000,
  /**
   * The same wait while a large room state is verified, where every chunk would otherwise wait for
   * the same dead servers.
   */
  bulkKeyRetryMs: 300_000,
  /** The signatures from one server that are tried on a request or an event. */
  signaturesPerServer: 8,
  openIdTokenMs: 3_600_000,
} as const;

export const FEDERATION_RATES = {
  /** Any signed request, per origin, unless its route names another rate. */
  federation: { burst: 2000, perSecond: 200 },
  /** Signed requests whose key is not in memory, per address. */
  unknownKey: { burst: 100, perSecond: 5 },
  /** Questions to this server as a notary, per origin if they are signed and otherwise per address. */
  keyQuery: { burst: 30, perSecond: 1 },
  /** Profile look-ups, which may reach another server, per address. */
  profileLookup: { burst: 500, perSecond: 30 },
} as const satisfies Record<string, Rate>;

export const ROOM_FEDERATION_LIMITS = {
  pdusPerTransaction: 50,
  edusPerTransaction: 100,
  /** The most events that are requested from, or served to, another server in one request. */
  missingEvents: 50,
  backfillEvents: 100,
  /** How often one transaction or page of history may make us ask for the state at an event. */
  claimedStatesPerRequest: 20,
  /** A reply that is read whole. A join's is streamed. */
  replyBytes: 16_000_000,
  /** The IDs that are held of a reply to /state_ids, beyond those of our own current state. */
  claimedIds: 400_000,
} as const;

export const JOIN_LIMITS = {
  /** Each change to the room's state reads about six rows. */
  changesPerCommit: 2000,
  /** Finding a server and its keys takes several calls, of which one invocation has only so many. */
  newServersPerStep: 100,
  /** The most state that a join adopts, which it compares in memory. Members beyond that come later. */
  stateEvents: 50_000,
  /** The servers that are remembered for a partial state. Their names fit in one row of D1. */
  serversInRoom: 7000,
} as const;

/** For a join, knock or invite that failed here after it was sent. */
export const UNCONFIRMED_MEMBERSHIP_LIMITS = {
  /** After this long, both servers are taken to have finished with the event, one way or the other. */
  settleMs: 600_000,
} as const;

/** The bounds on the keys, device lists, typing, receipts and presence that cross servers. */
export const EDU_LIMITS = {
  /**
   * How long a remote user's device list is cached. This bounds the harm of a lost update that no
   * later one reveals.
   */
  cachedDeviceListMs: 86_400_000,
  /** Typing and presence go to this many servers, those with most users in the rooms first. */
  serversPerEdu: 200,
  /** Another server's user counts as typing for this long, and ours are repeated this often. */
  remoteTypingMs: 60_000,
  /** How long a remote user's presence lasts without an update. Synapse waits half an hour too. */
  remotePresenceMs: 1_800_000,
} as const;
