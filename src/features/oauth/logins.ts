// The life of an OAuth login, whichever grant began it: first tokens, refresh and revocation.

import { finishWakes } from "../../core/notifier/write-and-wake.ts";
import { isLocked } from "../../core/requester/restrictions.ts";
import type { Server } from "../../core/server/server.ts";
import { digest } from "../../platform/secrets.ts";
import { type MatrixError, unavailable } from "../../protocol/errors.ts";
import { findTokenOwner, guardToken } from "../../store/auth/access-tokens.ts";
import { violates } from "../../store/database/database.ts";
import type { Query } from "../../store/database/sql.ts";
import type { OAuthClient } from "../../store/oauth/oauth-clients.ts";
import { type Consent, spendConsent } from "../../store/oauth/oauth-consents.ts";
import {
  findOAuthLogin,
  guardOAuthLogin,
  insertOAuthLogin,
  type OAuthLogin,
} from "../../store/oauth/oauth-logins.ts";
import { removeDevices, signInDevice } from "../auth/devices.ts";
import { exchangeTokens } from "../auth/refresh.ts";
import { nameOfClient } from "./clients.ts";
import { invalidGrant } from "./errors.ts";
import { openSigner } from "./keys.ts";
import { parseScope } from "./scope.ts";
import {
  loginSecretOf,
  mintIdToken,
  mintOAuthTokens,
  newLoginSecret,
  type TokenReply,
} from "./tokens.ts";

/**
 * A code that is reused within this time is taken for a double submission, and its login is not
 * revoked.
 */
const CODE_REPEAT_MS = 10_000;

/** A client at the token endpoint. */
export interface TokenCaller {
  clientId: string;
  /** The issuer's URL, as this client reached it. */
  issuer: string;
  address: string;
}

interface Grant {
  client: OAuthClient;
  consent: Consent;
  scope: string;
  nonce?: string;
}

export const badCode = (): MatrixError => invalidGrant("The code is unknown, expired or used");

/** Spends a consent and signs its device in, in one transaction. */
export async function startLogin(
  server: Server,
  caller: TokenCaller,
  { client, consent, scope, nonce }: Grant,
): Promise<TokenReply> {
  if (consent.spentAt !== null) {
    await endReplayedLogin(server, consent);
    throw badCode();
  }
  const { userId, userKey, signedInAt } = consent;
  const { deviceId, openId } = parseScope(scope);
  const secret = newLoginSecret();
  const loginHash = digest(secret);
  const login = { loginHash, userId, userKey, deviceId, clientId: client.client_id, scope };
  const issuer = { url: caller.issuer, sign: await openSigner(server) };
  const { tokens, stored } = await mintOAuthTokens(issuer, login, secret);
  if (openId) tokens.id_token = await mintIdToken(issuer, login, { signedInAt, nonce });
  const device = {
    deviceId,
    displayName: nameOfClient(client),
    address: caller.address,
    source: { sessionHash: consent.sessionHash },
    granted: { tokens, stored, record: insertOAuthLogin(login) },
  };
  try {
    await signInDevice(server, userId, device, spendConsent(consent.codeHash, loginHash));
    return tokens;
  } catch (error) {
    throw violates(error, "stale") ? badCode() : error;
  }
}

/** https://www.rfc-editor.org/rfc/rfc6749#section-4.1.2 */
async function endReplayedLogin(server: Server, { spentAt, loginHash }: Consent): Promise<void> {
  if (!spentAt || !loginHash || spentAt + CODE_REPEAT_MS > Date.now()) return;
  await endLogin(server, await server.db.run(findOAuthLogin(loginHash)));
}

/** https://spec.matrix.org/v1.19/client-server-api/#refresh-token-grant */
export async function refreshLogin(
  server: Server,
  caller: TokenCaller,
  refreshToken: string,
): Promise<TokenReply> {
  const secret = loginSecretOf(refreshToken);
  const login = await server.db.run(findOAuthLogin(digest(secret)));
  if (login?.clientId !== caller.clientId) throw invalidGrant("Unknown refresh token");
  // A locked user gets no new token, since other services trust a JWT by its signature alone. The
  // error is a 503, because an app would take a 4xx as a logout.
  if (await isLocked(server, login.userId)) throw unavailable("This account has been locked");
  const issuer = { url: caller.issuer, sign: await openSigner(server) };
  const { tokens, stored } = await mintOAuthTokens(issuer, login, secret);
  if (await exchangeTokens(server, refreshToken, stored)) return tokens;
  // Two parties hold this login's tokens, and there is no telling which is the thief.
  await endLogin(server, login);
  throw invalidGrant("The refresh token was already replaced, so the login has been ended");
}

/**
 * Revokes a token. Legacy access tokens are accepted too, so that whoever finds a leaked one can
 * revoke it.
 * https://spec.matrix.org/v1.19/client-server-api/#token-revocation
 */
export async function revokeToken(server: Server, token: string): Promise<void> {
  const tokenHash = digest(token);
  const [login, owner] = await server.db.batch([
    findOAuthLogin(digest(loginSecretOf(token))),
    findTokenOwner(tokenHash),
  ]);
  if (owner) return logOut(server, owner, guardToken(tokenHash));
  return login ? endLogin(server, login) : finishWakes(server);
}

async function endLogin(server: Server, login: OAuthLogin | undefined): Promise<void> {
  if (login) await logOut(server, login, guardOAuthLogin(login.loginHash));
}

/** Deletes the device, unless `unchanged` finds that another login has taken it over meanwhile. */
async function logOut(
  server: Server,
  device: Pick<OAuthLogin, "userId" | "userKey" | "deviceId">,
  unchanged: Query<unknown>,
): Promise<void> {
  try {
    await removeDevices(server, device, { only: [device.deviceId] }, unchanged);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
  }
}
