// Validates email addresses by sending links, for registration, adding a 3PID and password resets.
// https://spec.matrix.org/v1.19/client-server-api/#adding-account-administrative-contact-information
import {
  applySharedRateLimit,
  isWithinSharedRateLimit,
} from "../../core/quotas/shared-rate-limits.ts";
import { isLocked } from "../../core/requester/restrictions.ts";
import type { Server } from "../../core/server/server.ts";
import { THREEPID_LIMITS } from "../../platform/limits/accounts.ts";
import { networkOf } from "../../platform/network.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import {
  forbidden,
  invalidParam,
  type MatrixError,
  matrixError,
  notFound,
} from "../../protocol/errors.ts";
import { canonicalEmail, isEmailAddress } from "../../protocol/third-party.ts";
import { canSendEmail, sendEmail } from "../../remote/email.ts";
import { findAddressOwner } from "../../store/auth/email-addresses.ts";
import {
  deleteLink,
  type EmailLink,
  findConfirmedLink,
  findLink,
  insertLink,
  type Purpose,
  wasAttempted,
} from "../../store/auth/email-links.ts";
import { composeEmail } from "./email-texts.ts";
import { requirePasswords } from "./passwords.ts";

/** Requests for an email per network address. */
const REQUESTS_PER_CALLER = { burst: 10, perSecond: 1 / 300 };
const EMAILS_PER_RECIPIENT = { burst: 5, perSecond: 1 / 900 };
/**
 * The server-wide rate of emails, since each costs the operator money. Emails with a link and
 * emails without one are counted separately.
 */
const EMAILS_PER_SERVER = { burst: 200, perSecond: 1 / 60 };

export const LINK_PATH = "/account/email/confirm";

export interface LinkRequest {
  purpose: Purpose;
  email: string;
  /** The network address of whoever asks, and the URL by which they reached this server. */
  caller: { address: string; url: string };
  clientSecret?: string;
  sendAttempt?: number;
  nextLink?: string;
  userKey?: number;
}

/** How a client shows that it is the one that asked for an email. */
export interface EmailCredentials {
  sid: string;
  client_secret: string;
}

export const mediumNotSupported = (what: string): MatrixError =>
  matrixError(400, "M_THREEPID_MEDIUM_NOT_SUPPORTED", `This server cannot send ${what}`);

export const addressInUse = (): MatrixError =>
  matrixError(400, "M_THREEPID_IN_USE", "That email address already belongs to an account");

const linkExpired = (): MatrixError =>
  notFound("This link has expired or has been used. Ask for another email");

/**
 * Registration by email is offered only when registration is open. It never replaces a registration
 * token.
 */
export const registersByEmail = (server: Server): boolean =>
  server.settings.REGISTRATION === "open" && server.settings.PASSWORDS && canSendEmail(server);

export function requireEmail(server: Server): void {
  if (!canSendEmail(server)) throw mediumNotSupported("email");
}

const sessionId = (purpose: Purpose, address: string, clientSecret: string): string =>
  digest(JSON.stringify([purpose, address, clientSecret]));

/**
 * Emails a link, unless this attempt has been made before, and returns the session's ID. Whether the
 * address has an account is told only to its owner: if that rules the request out, the email says so
 * in place of the link, and the caller gets the same answer.
 */
export async function sendLink(server: Server, request: LinkRequest): Promise<string> {
  requireEmail(server);
  const { db } = server;
  const { purpose, caller, clientSecret = randomToken(24), sendAttempt = 1, nextLink } = request;
  if (purpose === "register" && !registersByEmail(server)) {
    throw matrixError(403, "M_THREEPID_DENIED", "An email address cannot open an account here");
  }
  const isReset = purpose === "reset" || purpose === "reset-by-page";
  if (isReset) requirePasswords(server);
  const address = parseAddress(request.email);
  const sid = sessionId(purpose, address, clientSecret);
  const link = { sid, sendAttempt, purpose, address, nextLink };
  const [isRepeat, owner] = await db.batch([wasAttempted(link), findAddressOwner(address)]);
  if (isRepeat) return sid;

  await applySharedRateLimit(
    server,
    `email-from ${networkOf(caller.address)}`,
    REQUESTS_PER_CALLER,
  );
  await applySharedRateLimit(server, `email-to ${mailboxOf(address)}`, EMAILS_PER_RECIPIENT);
  // An account with no password signs in through a provider, which email must not get round.
  const isPossible = isReset ? owner?.hasPassword : !owner;
  if (isPossible) await applySharedRateLimit(server, "email", EMAILS_PER_SERVER);
  else if (!(await maySendDeclineEmail(server))) return sid;

  const token = randomToken(32);
  const userKey = isReset && isPossible ? owner?.userKey : request.userKey;
  if (!(await db.run(insertLink(digest(token), { ...link, userKey })))) return sid;
  const url = new URL(`${LINK_PATH}?token=${token}`, server.settings.PUBLIC_URL || caller.url);
  const letter = composeEmail(purpose, server.name, isPossible ? url.href : undefined);
  if (await sendEmail(server, address, letter)) return sid;
  // The link is deleted, or the client's retry with the same `send_attempt` would send nothing.
  await db.run(deleteLink(digest(token)));
  throw matrixError(502, "M_UNKNOWN", "The email could not be sent");
}

function parseAddress(typed: string): string {
  if (typed.length <= THREEPID_LIMITS.addressLength && isEmailAddress(typed)) {
    return canonicalEmail(typed);
  }
  throw invalidParam("That is not an email address");
}

/** Addresses that differ only in a tag after a plus sign fill the same inbox. */
const mailboxOf = (address: string): string => address.replace(/\+.*@/, "@");

/**
 * Whether an email that declines a request may be sent. These have their own rate limit, so that
 * they cannot use up the one for real resets. Over the limit they are dropped silently, since an
 * error would reveal whether the address has an account.
 */
const maySendDeclineEmail = (server: Server): Promise<boolean> =>
  isWithinSharedRateLimit(server, "email-declining", EMAILS_PER_SERVER);

export async function requireLink(server: Server, token: string): Promise<EmailLink> {
  const link = await server.db.run(findLink(digest(token)));
  if (!link) throw linkExpired();
  if (link.userId && (await isLocked(server, link.userId))) {
    throw forbidden("This account has been locked");
  }
  return link;
}

/** A link that the address's owner has confirmed, for this client and this purpose alone. */
export async function findConfirmed(
  { db }: Server,
  purpose: Purpose,
  { sid, client_secret }: EmailCredentials,
): Promise<EmailLink | undefined> {
  const link = await db.run(findConfirmedLink(sid));
  return link && sessionId(purpose, link.address, client_secret) === sid ? link : undefined;
}
