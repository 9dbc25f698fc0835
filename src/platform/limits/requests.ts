import type { Rate } from "../rate-limiter.ts";

/** As many calls as Cloudflare lets one request wait for at once. */
export const CALLS_AT_ONCE = 6;

/** The bounds on what a client may ask of the server. docs/guide/limits.md lists them for operators. */
export const LIMITS = {
  bodyBytes: 1_000_000,
  jsonDepth: 100,
  eventsPerPage: 500,
  eventsPerSyncTimeline: 100,
  syncTimeoutMs: 120_000,
  roomsPerDirectoryPage: 100,
  /** A whole profile must be smaller than this. */
  profileBytes: 65_536,
  displayNameCharacters: 256,
  accountDataEntriesPerUser: 20_000,
  pushRulesPerUser: 2000,
  /** Unsubscriptions count too. The one changed longest ago is dropped first. */
  threadSubscriptionsPerUser: 5000,
  filterBytes: 65_536,
  /** The most filters per user. The one uploaded longest ago is dropped first. */
  filtersPerUser: 200,
  passwordLength: 512,
  registrationTokenLength: 64,
  deviceIdLength: 128,
  deviceNameLength: 1000,
  /** The life of an access token that comes with a refresh token. Others do not expire. */
  accessTokenMs: 3_600_000,
  /** How old a device's last-seen time may grow before a request renews it. */
  lastSeenMs: 600_000,
} as const;

export const RATES = {
  /** Any request but a GET, per user or else per address, unless its route names another rate. */
  write: { burst: 300, perSecond: 30 },
  /** A GET from somebody who is not signed in, per address, unless its route names another rate. */
  anonymousRead: { burst: 600, perSecond: 20 },
  /** Syncs of both kinds, so that one user cannot keep the notifier that they share busy. */
  sync: { burst: 300, perSecond: 50 },
  /** The pages of a backup, which one command asks for as fast as it can. */
  backup: { burst: 2000, perSecond: 1000 },
  /** A change of profile wakes many users, so in the long run it is as rare as one of presence. */
  profileChange: { burst: 60, perSecond: 0.2 },
  createRoom: { burst: 30, perSecond: 0.5 },
  /** Events from one sender, counted by the room itself. */
  roomEvent: { burst: 60, perSecond: 3 },
  /** Logins, and forms that check or set a password, per address. */
  signIn: { burst: 30, perSecond: 0.5 },
  /** Requests towards a new account, per address. A whole office may make four each at once. */
  signUp: { burst: 300, perSecond: 0.5 },
  /** Accounts made with no invitation, per address, counted in D1. */
  uninvitedAccount: { burst: 60, perSecond: 0.25 },
  /** Reads of the room directory with no access token, per address. */
  directory: { burst: 30, perSecond: 1 },
  /** Look-ups of a room alias, which may reach another server, per address. */
  aliasLookup: { burst: 100, perSecond: 2 },
  usernameCheck: { burst: 300, perSecond: 2 },
  /** Wrong guesses at one secret from one address, counted in D1. */
  wrongGuess: { burst: 10, perSecond: 1 / 60 },
  /** Wrong passwords for one account from all addresses together, counted in D1. */
  wrongGuessAtAccount: { burst: 100, perSecond: 1 / 6 },
} as const satisfies Record<string, Rate>;
