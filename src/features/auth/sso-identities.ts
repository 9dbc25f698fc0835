// Signing in with an identity at an SSO provider, and linking such identities to accounts.

import { rememberAccess } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import type { Provider } from "../../platform/provider-settings.ts";
import { forbidden, type MatrixError } from "../../protocol/errors.ts";
import type { Claims } from "../../remote/identity-provider.ts";
import { type BrowserSession, guardBrowserSession } from "../../store/auth/browser-sessions.ts";
import {
  deleteIdentity,
  findIdentityOwner,
  guardIdentityOwner,
  type Identity,
  IDENTITY_TAKEN,
  insertIdentity,
} from "../../store/auth/linked-identities.ts";
import { violates } from "../../store/database/database.ts";
import { notSignedIn, openBrowserSession } from "./browser-sessions.ts";
import { requireUnbound } from "./sso-binding.ts";
import { ssoSessionOf } from "./sso-logout.ts";
import { checkAuthTime } from "./sso-provider.ts";

export const identityTaken = (): MatrixError =>
  forbidden("That identity is already linked to an account here");

/** Returns the browser's new token, or nothing if no account has the identity. */
export async function signInAs(
  server: Server,
  provider: Provider,
  claims: Claims,
  current: BrowserSession | undefined,
): Promise<string | undefined> {
  const identity = { issuer: provider.issuer, subject: claims.sub };
  const holder = await server.db.run(findIdentityOwner(identity));
  if (!holder) return undefined;
  if (holder.deactivated) throw forbidden("This account has been deactivated");
  const { userId } = holder;
  // Signing in as the current user renews the session, so it counts as reauthentication however the
  // flow began.
  if (current?.userId === userId) checkAuthTime(provider, claims);
  try {
    const unchanged = guardIdentityOwner(identity, userId);
    return await openBrowserSession(
      server,
      userId,
      current,
      unchanged,
      ssoSessionOf(provider, claims),
    );
  } catch (error) {
    throw violates(error, "stale") ? forbidden("The account has changed. Sign in again") : error;
  }
}

export async function linkIdentity(
  server: Server,
  { sessionHash, userId, userKey }: BrowserSession,
  identity: Identity,
): Promise<void> {
  await requireUnbound(server, userKey);
  try {
    await server.db.batch([guardBrowserSession(sessionHash), insertIdentity(identity, userId)]);
  } catch (error) {
    if (violates(error, IDENTITY_TAKEN)) throw identityTaken();
    if (violates(error, "linked_identities.user_key")) {
      throw forbidden("Your account is already linked to that provider");
    }
    throw violates(error, "stale") ? notSignedIn() : error;
  }
}

export async function unlinkProvider(
  server: Server,
  { userId, userKey }: BrowserSession,
  { issuer }: Provider,
): Promise<void> {
  await requireUnbound(server, userKey);
  const { db, settings } = server;
  const others = settings.OIDC_PROVIDERS.map((other) => other.issuer).filter((it) => it !== issuer);
  if (await db.run(deleteIdentity(userKey, issuer, { others, passwordCounts: settings.PASSWORDS })))
    return rememberAccess(server, userId);
  const advice = settings.PASSWORDS ? "Set a password or link" : "Link";
  throw forbidden(`${advice} another provider first, or you could not sign in again`);
}
