import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { applySharedRateLimit } from "../../core/quotas/shared-rate-limits.ts";
import { checkNamespace } from "../../core/requester/appservice-namespaces.ts";
import { rememberRegistration } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { RATES } from "../../platform/limits/requests.ts";
import { networkOf } from "../../platform/network.ts";
import { hashPassword } from "../../platform/secrets.ts";
import { forbidden, MatrixError, missingParam } from "../../protocol/errors.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import type { BrowserSession } from "../../store/auth/browser-sessions.ts";
import { spendRegistrationToken } from "../../store/auth/registration-tokens.ts";
import { violates } from "../../store/database/database.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { createProfile } from "../../store/users/profiles.ts";
import { guardPassword, insertUser, type NewUser } from "../../store/users/users.ts";
import { openBrowserSession } from "./browser-sessions.ts";
import { type Credentials, type DeviceRequest, prepareDevice } from "./devices.ts";
import { claimRegisteredAddress, emailRegistrationStages } from "./email-stage.ts";
import { type AuthData, passInteractiveAuth, type Stage } from "./interactive-auth.ts";
import { planAutoJoins } from "./plan-auto-joins.ts";
import { requirePasswords } from "./passwords.ts";
import { findTokenProblem, type TokenAttempt } from "./registration-tokens.ts";
import { recordRegistration, repeatRegistration } from "./repeated-registration.ts";
import { requireGuest, upgradeGuest } from "./upgrade-guest.ts";
import { generateUsername, parseNewUsername, requireFreeUsername, userInUse } from "./usernames.ts";

interface RegistrationRequest extends DeviceRequest {
  username?: string;
  password?: string;
  inhibitLogin?: boolean;
  /** The token of a guest who is to become the user. */
  guestToken?: string;
}

interface NewAccount extends NewUser {
  displayName?: string;
  avatarUrl?: string;
  /** Runs ahead in the same transaction, to guard what was checked. */
  first?: Query<unknown>;
  /** Runs in the same transaction, once the user exists. */
  last?: Query<unknown>;
  /**
   * The user ID need not stay reserved after a rollback of D1. An application service, for example,
   * registers its users again.
   */
  isDisposable?: boolean;
  /** Whether the user is put into the rooms for new members. By default, all but the disposable are. */
  isMember?: boolean;
  /** The registration token that the user came with, which may name more rooms. */
  invitation?: string;
}

export type Registered = { user_id: UserId } & Partial<Credentials>;

export function requireRegistrationEnabled({ settings }: Server): void {
  if (settings.REGISTRATION === "closed") throw forbidden("Registration is closed on this server");
}

export const checkRegistrationToken = async (
  server: Server,
  attempt: TokenAttempt,
): Promise<boolean> => (await findTokenProblem(server, attempt)) === undefined;

export async function requireRegistrationToken(
  server: Server,
  attempt: TokenAttempt,
): Promise<void> {
  const problem = await findTokenProblem(server, attempt);
  if (problem) throw forbidden(problem);
}

const DUMMY_STAGE: Stage = { type: "m.login.dummy", check: () => undefined };

const tokenStage = (server: Server, address: string): Stage => ({
  type: "m.login.registration_token",
  async check({ token }) {
    if (token === undefined) throw missingParam("auth.token is required");
    return findTokenProblem(server, { token, address });
  },
});

/**
 * Returns the write that counts a use of the registration token. It goes in the transaction that
 * creates the account, so that the token is neither overused nor wasted. Registrations with no
 * token are rate-limited by IP address.
 */
async function chargeRegistration(server: Server, attempt: TokenAttempt): Promise<Query<unknown>> {
  const { token, address } = attempt;
  const required = server.settings.REGISTRATION !== "open";
  const isInvited = required || (token !== "" && (await checkRegistrationToken(server, attempt)));
  if (!isInvited) {
    await applySharedRateLimit(server, `uninvited ${networkOf(address)}`, RATES.uninvitedAccount);
  }
  return spendRegistrationToken(token, { required });
}

/** Registers a member of the public, on the terms of the REGISTRATION setting. */
export async function register(
  server: Server,
  request: RegistrationRequest,
  auth: AuthData | undefined,
): Promise<Registered> {
  try {
    return await registerNewAccount(server, request, auth);
  } catch (error) {
    // The request may be a retry of one that succeeded. Any step can fail for that reason, since a
    // retry can race with the first request.
    const sessionId = error instanceof MatrixError && auth?.session;
    const repeated = sessionId && (await repeatRegistration(server, sessionId, request));
    if (repeated) return repeated;
    throw error;
  }
}

async function registerNewAccount(
  server: Server,
  { password, guestToken, ...request }: RegistrationRequest,
  auth: AuthData | undefined,
): Promise<Registered> {
  requireRegistrationEnabled(server);
  requirePasswords(server);
  const guest = guestToken ? await requireGuest(server, guestToken, request) : undefined;
  if (!guest && request.username !== undefined) {
    await requireFreeUsername(server, request.username);
  }
  const { address } = request;
  const { remembered, passedWith, session } = await passInteractiveAuth(server, auth, {
    operation: ["register"],
    stages: [
      server.settings.REGISTRATION === "open" ? DUMMY_STAGE : tokenStage(server, address),
      ...emailRegistrationStages(server),
    ],
    remember: { ...request, guestId: guest, passwordHash: password && hashPassword(password) },
  });
  const { username, passwordHash, inhibitLogin, guestId, ...login } = remembered;
  const userId = guestId ?? parseNewUsername(server, username ?? generateUsername());
  const device = inhibitLogin ? undefined : login;
  const registration = { userId, passwordHash, heldPassword: password !== undefined, device };
  const last = together([
    await claimRegisteredAddress(server, userId, passedWith),
    await chargeRegistration(server, { token: passedWith.token ?? "", address }),
    session ? recordRegistration(session, registration) : known(undefined),
  ]);
  const account = { userId, passwordHash, admin: false, last, invitation: passedWith.token };
  if (!guestId) return createAccount(server, account, device);
  const upgraded = await upgradeGuest(server, guestId, account, device);
  await rememberRegistration(server, guestId);
  return upgraded;
}

/** Registers from the sign-up page, on the same terms, and signs the browser in. */
export async function signUpBrowser(
  server: Server,
  { username, password, ...attempt }: TokenAttempt & Record<"username" | "password", string>,
  current: BrowserSession | undefined,
): Promise<string> {
  requireRegistrationEnabled(server);
  requirePasswords(server);
  await requireFreeUsername(server, username);
  if (server.settings.REGISTRATION !== "open") await requireRegistrationToken(server, attempt);
  const last = await chargeRegistration(server, attempt);
  const userId = parseNewUsername(server, username);
  const passwordHash = hashPassword(password);
  const account = { userId, passwordHash, admin: false, last, invitation: attempt.token };
  await createAccount(server, account, undefined);
  return openBrowserSession(server, userId, current, guardPassword(userId, passwordHash));
}

/** Creates a user, their profile and any first device, all or nothing. */
export async function createAccount(
  server: Server,
  {
    displayName,
    avatarUrl,
    first = known(undefined),
    last,
    isDisposable,
    isMember = !isDisposable,
    invitation,
    ...user
  }: NewAccount,
  device: DeviceRequest | undefined,
): Promise<Registered> {
  const { userId } = user;
  checkNamespace(server, userId);
  const creation = together([
    first,
    insertUser(user),
    createProfile(userId, {
      displayname: displayName ?? localpartOf(userId),
      avatar_url: avatarUrl,
    }),
    isMember ? await planAutoJoins(server, userId, invitation) : known(undefined),
    last ?? known(undefined),
  ]);
  const login = device && prepareDevice(userId, device);
  try {
    await writeAndWake(server, together([creation, login?.write ?? known(false)]));
    if (!isDisposable) await rememberRegistration(server, userId);
    return { user_id: userId, ...login?.credentials };
  } catch (error) {
    if (violates(error, "users.user_id")) throw userInUse();
    if (!violates(error, "stale")) throw error;
    throw forbidden("Something that this account needed, such as its invitation, has just run out");
  }
}
