// Cookie sessions for the server's own web pages: sign-in, the account pages and the admin console.

import { noteActivity } from "../../core/requester/last-active.ts";
import { isLocked } from "../../core/requester/restrictions.ts";
import { chargeLookup, rememberToken } from "../../core/requester/unknown-tokens.ts";
import {
  isRateLimited,
  openCurrentServer,
  openServer,
  type Server,
} from "../../core/server/server.ts";
import type { Env } from "../../platform/bindings.ts";
import { OAUTH_LIMITS } from "../../platform/limits/accounts.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden, type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import {
  type BrowserSession,
  deleteBrowserSession,
  findBrowserSession,
  insertBrowserSession,
} from "../../store/auth/browser-sessions.ts";
import { recordSsoBrowser, type SsoSession } from "../../store/auth/sso-sessions.ts";
import { known, type Query } from "../../store/database/sql.ts";
import { type PasswordLogin, withPassword } from "./login.ts";
import { isNameOf } from "./usernames.ts";

export const notSignedIn = (): MatrixError => matrixError(401, "M_UNAUTHORIZED", "Sign in first");

export const newBrowserToken = (): string => randomToken(32);

/** Whether the user signed in recently enough to grant access, or to do what is hard to undo. */
export const isRecent = ({ signedInAt }: BrowserSession): boolean =>
  signedInAt + OAUTH_LIMITS.recentSignInMs > Date.now();

/** Cookies and access tokens are remembered apart, since neither is valid as the other. */
const memoryKeyOf = (token: string): string => `cookie ${digest(token)}`;

/**
 * Looks up the session for a cookie's token, in one round trip. As with an access token, a session is
 * never cached, and an address is limited in how many look-ups may fail. The result is undefined if
 * D1 was not asked: there is no cookie, or the browser keeps sending one that is not signed in.
 */
export async function authenticateBrowser(
  env: Env,
  token: string | undefined,
  address: string,
): Promise<{ server: Server; session: BrowserSession | undefined } | undefined> {
  const lastKnown = await openServer(env);
  if (token === undefined) return undefined;
  const charge = isRateLimited(lastKnown) ? chargeLookup(memoryKeyOf(token), address) : {};
  if (charge === "still-unknown") return undefined;
  const { server, result } = await openCurrentServer(env, findBrowserSession(digest(token))).catch(
    (error: unknown) => {
      charge.refund?.();
      throw error;
    },
  );
  rememberToken(memoryKeyOf(token), { isReal: result !== undefined });
  if (result) {
    charge.refund?.();
    await noteActivity(server, result.userId, result.activeAt);
  }
  return { server, session: result };
}

/**
 * Signs a browser in. Every kind of browser sign-in ends here. The cookie always gets a new token,
 * which prevents session fixation. `first` runs earlier in the same transaction, so that it can
 * fail the sign-in if what the caller checked has changed.
 */
export async function openBrowserSession(
  server: Server,
  userId: UserId,
  replaced: BrowserSession | undefined,
  first: Query<unknown>,
  sso?: SsoSession,
): Promise<string> {
  // Not the 401 that the API gives, which would only send the browser back to sign in.
  if (await isLocked(server, userId)) throw forbidden("This account has been locked");
  const token = newBrowserToken();
  await server.db.batch([
    first,
    replaced ? deleteBrowserSession(replaced.sessionHash) : known(0),
    insertBrowserSession(digest(token), userId),
    sso ? recordSsoBrowser(digest(token), sso) : known(0),
  ]);
  rememberToken(memoryKeyOf(token), { isReal: true });
  return token;
}

export function signInBrowser(
  server: Server,
  login: PasswordLogin,
  current: BrowserSession | undefined,
): Promise<string> {
  const isAgain = current !== undefined && isNameOf(server, login.name, current.userId);
  return withPassword(server, isAgain ? "confirmation" : "login", login, (userId, unchanged) =>
    openBrowserSession(server, userId, current, unchanged),
  );
}

export async function signOutBrowser({ db }: Server, session: BrowserSession): Promise<void> {
  await db.run(deleteBrowserSession(session.sessionHash));
}
