// What an admin can do to a local account.
import { finishWakes, writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { mintTokens } from "../../core/requester/access-tokens.ts";
import type { Requester } from "../../core/requester/authenticate.ts";
import { rememberAccess } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { hashPassword } from "../../platform/secrets.ts";
import { forbidden, invalidParam, notFound } from "../../protocol/errors.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { allowReset } from "../../store/auth/reset-approvals.ts";
import { violates } from "../../store/database/database.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { hasMasterKey } from "../../store/e2ee/cross-signing.ts";
import {
  type Admin,
  type AdminAction,
  isOperator,
  logAction,
} from "../../store/server/admin-log.ts";
import { type Account, findAccount } from "../../store/users/user-views.ts";
import { type Flags, guardAdmin, markReactivated, setFlags } from "../../store/users/users.ts";
import { replacePassword } from "../auth/change-password.ts";
import { deactivate } from "../auth/deactivate.ts";
import { ensureDevice, removeDevices, renameDevice, signInDevice } from "../auth/devices.ts";
import { createAccount } from "../auth/register.ts";
import type { UnbindResult } from "../auth/threepid-bindings.ts";
import { parseNewUsername } from "../auth/usernames.ts";

const RESET_ALLOWED_MS = 600_000;

export async function findLocalAccount(
  server: Server,
  userId: UserId,
): Promise<Account | undefined> {
  if (serverNameOf(userId) !== server.name) throw invalidParam("That user is not of this server");
  return server.db.run(findAccount(userId));
}

export async function requireAccount(server: Server, userId: UserId): Promise<Account> {
  const account = await findLocalAccount(server, userId);
  if (!account) throw notFound("No such user");
  return account;
}

export async function requireOpenAccount(server: Server, userId: UserId): Promise<Account> {
  const account = await requireAccount(server, userId);
  if (account.deactivated) throw notFound("That account is deactivated");
  return account;
}

/**
 * Runs an admin's change to an account. `write` is given a query to put first in its transaction,
 * which checks that the admin still is one, and writes the entries of the admin log.
 */
export async function runAdminAction<Result>(
  admin: Admin,
  { userId: target }: Pick<Account, "userId">,
  actions: readonly AdminAction[],
  write: (first: Query<unknown>) => Promise<Result>,
): Promise<Result> {
  const entries = actions.map((action) => logAction(admin, { ...action, target }));
  const check = isOperator(admin.userId) ? known(0) : guardAdmin(admin.userId);
  try {
    return await write(together([check, ...entries]));
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    throw forbidden("You are no longer a server admin, or the account has just changed");
  }
}

/** Creates an account, whatever the REGISTRATION setting says. */
export async function createUser(
  server: Server,
  admin: Admin,
  wanted: { username: string; password: string | undefined; admin: boolean },
): Promise<UserId> {
  const userId = parseNewUsername(server, wanted.username);
  const passwordHash = wanted.password && hashPassword(wanted.password);
  const action = wanted.admin ? "Created admin" : "Created user";
  const first = logAction(admin, { action, target: userId });
  await createAccount(server, { userId, passwordHash, admin: wanted.admin, first }, undefined);
  return userId;
}

const FLAG_ACTIONS: Record<keyof Flags, { on: string; off: string }> = {
  admin: { on: "Made admin", off: "Removed admin rights" },
  locked: { on: "Locked user", off: "Unlocked user" },
  suspended: { on: "Suspended user", off: "Lifted suspension" },
  shadowBanned: { on: "Shadow-banned user", off: "Lifted shadow ban" },
};

/**
 * Checks a change to an account's flags, and returns its log entries. No admin can be
 * restricted, and none can give up their own rights, so one admin always remains.
 */
export function planFlags(
  admin: Admin,
  account: Pick<Account, keyof Flags | "userId" | "guest" | "deactivated">,
  wanted: Partial<Flags>,
): AdminAction[] {
  const next = (flag: keyof Flags): boolean => wanted[flag] ?? account[flag];
  const changed = (Object.keys(FLAG_ACTIONS) as (keyof Flags)[]).filter(
    (flag) => next(flag) !== account[flag],
  );
  if (changed.length === 0) return [];
  if (account.userId === admin.userId) {
    throw forbidden(
      "You cannot lock, suspend or shadow-ban yourself, or give up your own admin rights",
    );
  }
  const isRestricted = next("locked") || next("suspended") || next("shadowBanned");
  if (next("admin") && (isRestricted || account.guest || account.deactivated)) {
    throw forbidden("An admin cannot be locked, suspended, shadow-banned, deactivated or a guest");
  }
  return changed.map((flag) => ({ action: FLAG_ACTIONS[flag][next(flag) ? "on" : "off"] }));
}

export async function changeFlags(
  server: Server,
  admin: Admin,
  account: Account,
  wanted: Partial<Flags>,
): Promise<void> {
  const actions = planFlags(admin, account, wanted);
  // This may repeat a request that stored its change, and then failed to wake the user's syncs.
  if (actions.length === 0) return finishWakes(server);
  await runAdminAction(admin, account, actions, (first) =>
    writeAndWake(server, together([first, setFlags(account.userId, wanted)]), () =>
      rememberAccess(server, account.userId),
    ),
  );
}

export async function resetPassword(
  server: Server,
  admin: Admin,
  account: Account,
  { password, logOut }: { password: string; logOut: boolean },
): Promise<void> {
  const change = replacePassword(account.userKey, password);
  await runAdminAction(admin, account, [{ action: "Reset password" }], (first) =>
    removeDevices(
      server,
      account,
      logOut ? { except: [] } : { only: [] },
      together([first, change]),
    ),
  );
}

export async function signOutDevices(
  server: Server,
  admin: Admin,
  account: Account,
  deviceIds: readonly string[],
): Promise<void> {
  await runAdminAction(
    admin,
    account,
    [{ action: "Signed out devices", detail: deviceIds.join(", ") }],
    (first) => removeDevices(server, account, { only: deviceIds }, first),
  );
}

/** Makes a device with no access token, unless the user has one with that ID. */
export async function createDeviceFor(
  server: Server,
  admin: Admin,
  account: Account,
  deviceId: string,
): Promise<void> {
  const device = { deviceId, displayName: undefined, address: "" };
  await runAdminAction(admin, account, [{ action: "Created device", detail: deviceId }], (first) =>
    ensureDevice(server, account, device, first),
  );
}

export async function renameDeviceFor(
  server: Server,
  admin: Admin,
  account: Account,
  { deviceId, displayName }: { deviceId: string; displayName: string | undefined },
): Promise<void> {
  await runAdminAction(admin, account, [{ action: "Renamed device", detail: deviceId }], (first) =>
    renameDevice(server, account, { deviceId, displayName }, first),
  );
}

/** Lets a user replace their cross-signing keys unchallenged, and returns until when. */
export async function allowCrossSigningReset(
  { db }: Server,
  admin: Admin,
  account: Account,
): Promise<number> {
  if (!(await db.run(hasMasterKey(account.userId))))
    throw notFound("That user has no cross-signing keys");
  const until = Date.now() + RESET_ALLOWED_MS;
  await runAdminAction(admin, account, [{ action: "Allowed a cross-signing reset" }], (first) =>
    db.batch([first, allowReset(account.userKey, until)]),
  );
  return until;
}

/**
 * Returns an access token for the user, on a device whose name tells them who made it. The token
 * stops working when the admin loses their rights.
 */
export async function signInAs(
  server: Server,
  admin: Requester,
  account: Account,
  expiresAt: number | undefined,
): Promise<string> {
  const { tokens, stored } = mintTokens("lasting");
  const granted = { tokens, stored: { ...stored, expiresAt }, record: known(undefined) };
  const device = {
    displayName: `Signed in by ${isOperator(admin.userId) ? "the operator" : admin.userId}`,
    address: "",
    granted,
    source: { deviceKey: admin.deviceKey, adminKey: admin.userKey },
  };
  await runAdminAction(admin, account, [{ action: "Signed in as user" }], (first) =>
    signInDevice(server, account.userId, device, first),
  );
  return tokens.access_token;
}

export function checkDeactivation(admin: Admin, userId: UserId): void {
  if (userId === admin.userId) throw forbidden("Another admin must deactivate your account");
}

export async function deactivateUser(
  server: Server,
  admin: Admin,
  account: Account,
  { erase }: { erase: boolean },
): Promise<UnbindResult> {
  checkDeactivation(admin, account.userId);
  return runAdminAction(
    admin,
    account,
    [{ action: erase ? "Erased user" : "Deactivated user" }],
    (first) => deactivate(server, account, { erase }, first),
  );
}

export function checkReactivation({ erased }: Account): void {
  if (erased) throw forbidden("An erased account cannot be reactivated");
}

/** The account comes back with no password, no rooms and no admin rights. */
export async function reactivateUser(
  { db }: Server,
  admin: Admin,
  account: Account,
): Promise<void> {
  checkReactivation(account);
  await runAdminAction(admin, account, [{ action: "Reactivated user" }], (first) =>
    db.batch([first, markReactivated(account.userKey)]),
  );
}
