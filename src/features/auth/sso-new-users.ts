// Registration through SSO, for a user whom a provider has authenticated and who has no account
// here yet.
import type { Server } from "../../core/server/server.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import type { Provider } from "../../platform/provider-settings.ts";
import { forbidden } from "../../protocol/errors.ts";
import { localpartOf } from "../../protocol/identifiers.ts";
import { textOrNothing } from "../../protocol/json.ts";
import type { Claims } from "../../remote/identity-provider.ts";
import type { BrowserSession } from "../../store/auth/browser-sessions.ts";
import {
  guardIdentityOwner,
  type Identity,
  IDENTITY_TAKEN,
  insertIdentity,
} from "../../store/auth/linked-identities.ts";
import { spendRegistrationToken } from "../../store/auth/registration-tokens.ts";
import type { SsoSession } from "../../store/auth/sso-sessions.ts";
import { violates } from "../../store/database/database.ts";
import { together } from "../../store/database/sql.ts";
import { isNameTaken } from "../../store/users/users.ts";
import { openBrowserSession } from "./browser-sessions.ts";
import { createAccount, requireRegistrationToken } from "./register.ts";
import { BrowserStep, type StepRef } from "./sso-browser-steps.ts";
import { identityTaken } from "./sso-identities.ts";
import { ssoSessionOf } from "./sso-logout.ts";
import { type SsoIntent, requireProvider } from "./sso-provider.ts";
import { generateUsername, parseNewUsername, requireFreeUsername } from "./usernames.ts";

interface PendingRegistration extends Pick<SsoIntent, "next" | "token"> {
  providerId: string;
  identity: Identity;
  ssoSession: SsoSession | undefined;
  suggestedUsername: string;
  displayName: string | undefined;
}

export interface SsoRegistration extends PendingRegistration {
  needsToken: boolean;
}

const REGISTRATION_STEP = new BrowserStep<PendingRegistration>("newcomer");

const SUGGESTED_USERNAME_LENGTH = 32;
const NUMBERED_SUGGESTIONS = 9;

/** Whether a new account needs an invitation. Throws if none may be made at all. */
function needsToken({ settings }: Server, { name, registration }: Provider): boolean {
  const terms = registration ?? settings.REGISTRATION;
  if (terms !== "closed") return terms === "token";
  throw forbidden(
    `No account here is linked to yours at ${name}, and this server is not taking new ones. ` +
      `If you have an account, sign in another way and link ${name} under Security`,
  );
}

/** Suggests a free username that is as close as possible to the user's name at the provider. */
async function suggestUsername(server: Server, claims: Claims): Promise<string> {
  const [stem] = [claims.preferred_username, claims.email, claims.name]
    .map((claim) =>
      (textOrNothing(claim) ?? "")
        .replace(/@.*/s, "")
        .normalize("NFKD")
        .toLowerCase()
        .replaceAll(/\s+/g, ".")
        .replaceAll(/[^a-z0-9._-]/g, "")
        .replace(/^[._-]+/, "")
        .slice(0, SUGGESTED_USERNAME_LENGTH),
    )
    .filter((name) => name !== "");
  if (!stem) return generateUsername();
  const numbered = Array.from({ length: NUMBERED_SUGGESTIONS }, (_, index) => stem + (index + 2));
  const userIds = [stem, ...numbered].map((name) => parseNewUsername(server, name));
  const taken = await server.db.batch(userIds.map((userId) => isNameTaken(userId)));
  const free = userIds.find((_, index) => !taken[index]);
  return free ? localpartOf(free) : generateUsername();
}

/**
 * Stores a pending registration while the user chooses a username, and returns the ID of that step.
 */
export async function beginSsoRegistration(
  server: Server,
  provider: Provider,
  { claims, browserToken, next, token }: SsoIntent & { claims: Claims; browserToken: string },
): Promise<string> {
  needsToken(server, provider);
  const name = textOrNothing(claims.name)?.slice(0, LIMITS.displayNameCharacters).toWellFormed();
  return REGISTRATION_STEP.begin(server, browserToken, {
    providerId: provider.id,
    identity: { issuer: provider.issuer, subject: claims.sub },
    ssoSession: ssoSessionOf(provider, claims),
    suggestedUsername: await suggestUsername(server, claims),
    displayName: name || undefined,
    next,
    token,
  });
}

/**
 * Loads a pending registration. The registration settings are checked again, since they may have
 * changed.
 */
export async function requireSsoRegistration(
  server: Server,
  step: StepRef,
): Promise<SsoRegistration> {
  const pending = await REGISTRATION_STEP.require(server, step);
  const provider = requireProvider(server, pending.providerId);
  return { ...pending, needsToken: needsToken(server, provider) };
}

/** Makes the account and its link, all or nothing, and returns the browser's new token. */
export async function completeSsoRegistration(
  server: Server,
  { identity, displayName, ...welcome }: SsoRegistration,
  { username, token: typed, address }: Record<"username" | "token" | "address", string>,
  current: BrowserSession | undefined,
): Promise<string> {
  await requireFreeUsername(server, username);
  const token = typed || (welcome.token ?? "");
  if (welcome.needsToken) await requireRegistrationToken(server, { token, address });
  const userId = parseNewUsername(server, username);
  const account = {
    userId,
    passwordHash: undefined,
    admin: false,
    displayName,
    invitation: token,
    last: together([
      insertIdentity(identity, userId),
      spendRegistrationToken(token, { required: welcome.needsToken }),
    ]),
  };
  await createAccount(server, account, undefined).catch((error: unknown) => {
    throw violates(error, IDENTITY_TAKEN) ? identityTaken() : error;
  });
  const unchanged = guardIdentityOwner(identity, userId);
  return openBrowserSession(server, userId, current, unchanged, welcome.ssoSession);
}
