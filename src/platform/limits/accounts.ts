// The limits on signing in, and on what an account holds: OAuth, SSO, 3PIDs and web forms.

import { DAY_MS, MINUTE_MS } from "../durations.ts";
import type { Rate } from "../rate-limiter.ts";

export const OAUTH_LIMITS = {
  /** A form from a browser or an OAuth client. */
  formBytes: 32_768,
  /** A client with no login is forgotten once this many registrations have followed its last. */
  recentRegistrations: 5000,
  codeMs: 10 * MINUTE_MS,
  deviceCodeMs: 15 * MINUTE_MS,
  devicePollMs: 5000,
  browserSessionMs: 7 * DAY_MS,
  /** How long after a sign-in a browser may grant access, or do what is hard to undo. */
  recentSignInMs: 10 * MINUTE_MS,
  resetApprovalMs: 10 * MINUTE_MS,
} as const;

export const OAUTH_RATES = {
  /** Client registrations and device codes, per address. */
  oauthStart: { burst: 30, perSecond: 0.5 },
  oauthToken: { burst: 100, perSecond: 5 },
  /** Writes to rendezvous sessions, per address. One QR sign-in makes about ten. */
  rendezvousWrite: { burst: 200, perSecond: 1 },
} as const satisfies Record<string, Rate>;

export const SSO_LIMITS = {
  loginTokenMs: 120_000,
} as const;

export const SSO_RATES = {
  /** Redirects to an SSO provider, per address. */
  sso: { burst: 120, perSecond: 0.5 },
  /** Each token takes two requests, since the first is answered with a challenge. */
  loginToken: { burst: 6, perSecond: 1 / 30 },
} as const satisfies Record<string, Rate>;

/** The bounds on email, identity servers and invites by address. */
export const THREEPID_LIMITS = {
  addressLength: 254,
  addressesPerUser: 10,
} as const;

export const FORM_LIMITS = {
  /** How long a record of a form is kept, and so how long a form may stay open and still act. */
  recordMs: 24 * 60 * 60_000,
  /** The largest form with a file, which is held in memory. */
  fileBytes: 10_000_000,
  /**
   * The most form records per user, and for all visitors together. The oldest are dropped first.
   */
  recordsPerUser: 100,
  anonymousRecords: 1000,
} as const;
