import { waitUntil } from "cloudflare:workers";
import type { Env } from "../../platform/bindings.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { logFailure } from "../../platform/log.ts";
import { digest } from "../../platform/secrets.ts";
import type { Appservice } from "../../protocol/appservices/appservice.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { appserviceTokenExists } from "../../store/appservices/registrations.ts";
import { findPuppet, ensureSenderAccount } from "../../store/appservices/users.ts";
import {
  findAdmission,
  findTokenOwner,
  revokeReplacedRefreshToken,
  tokenExists,
  type TokenOwner,
} from "../../store/auth/access-tokens.ts";
import { known, type Query, type Sql, together } from "../../store/database/sql.ts";
import { markDeviceSeen } from "../../store/users/devices.ts";
import { findMarkedActive } from "../../store/users/last-active.ts";
import { isFromLauncher } from "../server/load-appservices.ts";
import {
  isRateLimited,
  openCurrentServer,
  openServer,
  type Server,
  stampOf,
} from "../server/server.ts";
import { isExpiring } from "./access-tokens.ts";
import { calledBy, findAppserviceByToken } from "./appservice-tokens.ts";
import { type Assertion, assertIdentity, requireControl } from "./identity-assertion.ts";
import { noteActivity } from "./last-active.ts";
import { rememberRequester } from "./recall.ts";
import { userLocked } from "./restrictions.ts";
import { chargeLookup, rememberToken } from "./unknown-tokens.ts";

/** The user and device behind a request. */
export interface Requester {
  userId: UserId;
  userKey: number;
  /** Empty if an application service acts as the user with no device. */
  deviceId: string;
  deviceKey: number;
  admin: boolean;
  guest: boolean;
  locked: boolean;
  suspended: boolean;
  shadowBanned: boolean;
  tokenHash: string;
  /** Set if the isolate only recalled whose the token is. See recall.ts. */
  recalled?: { address: string; isConfirmed: boolean };
}

export const unknownToken = (): MatrixError =>
  matrixError(401, "M_UNKNOWN_TOKEN", "Unknown access token", { soft_logout: false });

export const expiredToken = (): MatrixError =>
  matrixError(401, "M_UNKNOWN_TOKEN", "The access token has expired", { soft_logout: true });

export const hasExpired = (expiresAt: number | null): boolean =>
  (expiresAt ?? Infinity) <= Date.now();

interface Presented {
  token: string;
  address: string;
  /**
   * Reads the `user_id` and `device_id` parameters. It is called only for an application service's
   * token.
   */
  readAssertion?: () => Assertion;
}

interface Authenticated {
  server: Server;
  requester: Requester;
}

/**
 * Finds the user and device of an access token, in one round trip. The answer is never cached, so a
 * revoked token fails on its next request.
 */
export async function authenticate(env: Env, presented: Presented): Promise<Authenticated> {
  const { token, address } = presented;
  const tokenHash = digest(token);
  const lastKnown = await openServer(env);
  const appservice = findAppserviceByToken(lastKnown, tokenHash);
  if (appservice) return authenticateAppservice(lastKnown, appservice, presented);

  const charge = isRateLimited(lastKnown) ? chargeLookup(tokenHash, address) : {};
  if (charge === "still-unknown") throw unknownToken();
  const { server, result } = await openCurrentServer(
    env,
    together({
      owner: findTokenOwner(tokenHash),
      revoked: isExpiring(token) ? revokeReplacedRefreshToken(tokenHash) : known(0),
    }),
  ).catch((error: unknown) => {
    charge.refund?.();
    throw error;
  });
  rememberToken(tokenHash, { isReal: result.owner !== undefined });
  if (result.owner) {
    charge.refund?.();
    return admitOwner(server, result.owner, { address, tokenHash });
  }
  if (findAppserviceByToken(server, tokenHash)) return authenticate(env, presented);
  throw unknownToken();
}

/** https://spec.matrix.org/v1.19/application-service-api/#identity-assertion */
async function authenticateAppservice(
  lastKnown: Server,
  appservice: Appservice,
  presented: Presented,
): Promise<Authenticated> {
  const { userId: named = appservice.sender, deviceId } = presented.readAssertion?.() ?? {};
  const {
    server,
    result: [result, activeAt = 0],
  } = await openCurrentServer(
    lastKnown.env,
    together([findPuppet(named, deviceId), findMarkedActive(named)]),
  );
  // The application service may have been changed or removed.
  if (stampOf(server) !== stampOf(lastKnown)) return authenticate(server.env, presented);

  const userId = requireControl(server, appservice, named);
  const [, puppet] =
    !result && userId === appservice.sender
      ? await server.db.batch([ensureSenderAccount(userId), findPuppet(userId, deviceId)])
      : [undefined, result];
  const owner = assertIdentity(appservice, puppet, deviceId);
  if (deviceId === undefined) waitUntil(noteActivity(server, userId, activeAt));
  return admitOwner(calledBy(server, appservice, userId), owner, {
    ...presented,
    tokenHash: appservice.registration.asTokenHash,
  });
}

export function toRequester(owner: TokenOwner, tokenHash: string): Requester {
  const { expiresAt, lastSeenAt, admin, guest, locked, suspended, shadowBanned, ...identity } =
    owner;
  const flags = {
    admin: admin === 1,
    guest: guest === 1,
    locked: locked === 1,
    suspended: suspended === 1,
    shadowBanned: shadowBanned === 1,
  };
  return { ...identity, ...flags, tokenHash };
}

/** Accepts a token's owner, and marks their device as seen if that is due. */
export function admitOwner(
  server: Server,
  owner: TokenOwner,
  { address, tokenHash }: { address: string; tokenHash: string },
): Authenticated {
  const { expiresAt, lastSeenAt } = owner;
  // A locked user cannot refresh, and their app should know why.
  if (hasExpired(expiresAt)) throw owner.locked ? userLocked() : expiredToken();
  let seenAgainAt = (lastSeenAt ?? 0) + LIMITS.lastSeenMs;
  if (owner.deviceId && seenAgainAt <= Date.now()) {
    seenAgainAt = Date.now() + LIMITS.lastSeenMs;
    const marked = server.db.run(markDeviceSeen(owner.deviceKey, address));
    waitUntil(marked.catch((error: unknown) => logFailure("last-seen update failed", error)));
  }
  const requester = toRequester(owner, tokenHash);
  const entry = { requester, until: Math.min(expiresAt ?? Infinity, seenAgainAt) };
  if (!server.caller) rememberRequester(entry);
  return { server, requester };
}

/**
 * Checks that a long poll's access token has not been revoked while it waited. It throws if the
 * user has been locked or the token has expired, since neither may receive newer events.
 */
export const isStillAuthenticated = (server: Server, requester: Requester): Query<boolean> =>
  findAdmission(requester, unrevoked(server, requester)).map((found) => {
    if (found?.locked) throw userLocked();
    if (found && hasExpired(found.expiresAt)) throw expiredToken();
    return found !== undefined;
  });

/**
 * The SQL condition that the token is still valid. There is none for an application service that
 * the launcher read from a file, whose token cannot be revoked.
 */
function unrevoked({ env, caller }: Server, { tokenHash }: Requester): Sql | undefined {
  if (!caller) return tokenExists(tokenHash);
  return isFromLauncher(env, caller.appservice.id) ? undefined : appserviceTokenExists(tokenHash);
}
