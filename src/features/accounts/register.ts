import { networkOf } from "../../platform/network.ts";
import { forbidden, missingParam } from "../../protocol/errors.ts";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";
import type { BrowserSession } from "../../store/browser-sessions.ts";
import { violates } from "../../store/database.ts";
import { createProfile } from "../../store/profiles.ts";
import {
  isRegistrationTokenUsable,
  spendRegistrationToken,
} from "../../store/registration-tokens.ts";
import { known, type Query, together } from "../../store/sql.ts";
import { guardPassword, insertUser, type NewUser } from "../../store/users.ts";
import { checkNamespace } from "../bridges/namespaces.ts";
import { claimRegisteredAddress, emailRegistrationStages } from "../email/stage.ts";
import { requireGuest, upgradeGuest } from "../guests/upgrade.ts";
import type { Server } from "../server.ts";
import { openBrowserSession } from "./browser-sessions.ts";
import { type Credentials, type DeviceRequest, prepareDevice } from "./devices.ts";
import { type AuthData, requireInteractiveAuth, type Stage } from "./interactive-auth.ts";
import { hashPassword } from "./secrets.ts";
import { throttled } from "./throttle.ts";
import { generateUsername, parseNewUsername, requireFreeUsername, userInUse } from "./usernames.ts";

interface Application extends DeviceRequest {
  username?: string;
  password?: string;
  inhibitLogin?: boolean;
  /** The token of a guest who is to become the user. */
  guestToken?: string;
}

interface NewAccount extends NewUser {
  displayName?: string;
  /** Spent with the account's creation, so that it is neither over-spent nor wasted. */
  registrationToken?: string;
  /** Runs ahead in the same transaction, to guard what was checked. */
  first?: Query<unknown>;
  /** Runs in the same transaction, once the user exists. */
  last?: Query<unknown>;
}

export type Registered = { user_id: UserId } & Partial<Credentials>;

const BAD_TOKEN = "The registration token is unknown, expired or used up";

export function requireRegistrationEnabled({ settings }: Server): void {
  if (settings.REGISTRATION === "closed") throw forbidden("Registration is closed on this server");
}

export const checkRegistrationToken = (
  server: Server,
  { token, address }: { token: string; address: string },
): Promise<boolean> =>
  throttled(server, `registration-token ${networkOf(address)}`, () =>
    server.db.run(isRegistrationTokenUsable(token)),
  );

export async function requireRegistrationToken(
  server: Server,
  attempt: { token: string; address: string },
): Promise<void> {
  if (!(await checkRegistrationToken(server, attempt))) throw forbidden(BAD_TOKEN);
}

const DUMMY_STAGE: Stage = { type: "m.login.dummy", check: () => undefined };

const tokenStage = (server: Server, address: string): Stage => ({
  type: "m.login.registration_token",
  async check({ token }) {
    if (token === undefined) throw missingParam("auth.token is required");
    return (await checkRegistrationToken(server, { token, address })) ? undefined : BAD_TOKEN;
  },
});

/** Registers a member of the public, on the terms of the REGISTRATION setting. */
export async function register(
  server: Server,
  { password, guestToken, ...application }: Application,
  auth: AuthData | undefined,
): Promise<Registered> {
  requireRegistrationEnabled(server);
  const guest = guestToken ? await requireGuest(server, guestToken, application) : undefined;
  if (!guest && application.username !== undefined) {
    await requireFreeUsername(server, application.username);
  }
  const isOpen = server.settings.REGISTRATION === "open";
  const { username, passwordHash, inhibitLogin, guestId, passedWith, ...device } =
    await requireInteractiveAuth(server, auth, {
      operation: ["register"],
      stages: [
        isOpen ? DUMMY_STAGE : tokenStage(server, application.address),
        ...emailRegistrationStages(server),
      ],
      remember: {
        ...application,
        guestId: guest,
        passwordHash: password && hashPassword(password),
      },
    });
  const userId = guestId ?? parseNewUsername(server, username ?? generateUsername());
  const account = {
    userId,
    last: await claimRegisteredAddress(server, userId, passedWith),
    passwordHash,
    admin: false,
    registrationToken: isOpen ? undefined : (passedWith.token ?? ""),
  };
  const login = inhibitLogin ? undefined : device;
  return guestId
    ? upgradeGuest(server, guestId, account, login)
    : createAccount(server, account, login);
}

/** Registers from the sign-up page, on the same terms, and signs the browser in. */
export async function signUpBrowser(
  server: Server,
  {
    username,
    password,
    token,
    address,
  }: Record<"username" | "password" | "token" | "address", string>,
  current: BrowserSession | undefined,
): Promise<string> {
  requireRegistrationEnabled(server);
  await requireFreeUsername(server, username);
  const registrationToken = server.settings.REGISTRATION === "open" ? undefined : token;
  if (registrationToken !== undefined) await requireRegistrationToken(server, { token, address });
  const userId = parseNewUsername(server, username);
  const passwordHash = hashPassword(password);
  await createAccount(server, { userId, passwordHash, admin: false, registrationToken }, undefined);
  return openBrowserSession(server, userId, current, guardPassword(userId, passwordHash));
}

/** Creates a user, their profile and any first device, all or nothing. */
export async function createAccount(
  server: Server,
  { displayName, registrationToken, first = known(undefined), last, ...user }: NewAccount,
  device: DeviceRequest | undefined,
): Promise<Registered> {
  const { userId } = user;
  checkNamespace(server, userId);
  const creation = together([
    first,
    insertUser(user),
    createProfile(userId, { displayname: displayName ?? localpartOf(userId) }),
    registrationToken === undefined ? known(undefined) : spendRegistrationToken(registrationToken),
    last ?? known(undefined),
  ]);
  const login = device && prepareDevice(userId, device);
  try {
    await server.db.batch([creation, login?.write ?? known(false)]);
    return { user_id: userId, ...login?.credentials };
  } catch (error) {
    if (violates(error, "users.user_id")) throw userInUse();
    throw violates(error, "stale") ? forbidden(BAD_TOKEN) : error;
  }
}
