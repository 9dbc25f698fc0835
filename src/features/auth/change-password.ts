import { type Requester, unknownToken } from "../../core/requester/authenticate.ts";
import { isLocked, userLocked } from "../../core/requester/restrictions.ts";
import type { Server } from "../../core/server/server.ts";
import { hashPassword } from "../../platform/secrets.ts";
import { forbidden } from "../../protocol/errors.ts";
import { guardToken } from "../../store/auth/access-tokens.ts";
import {
  type BrowserSession,
  deleteBrowserSessions,
  guardBrowserSession,
} from "../../store/auth/browser-sessions.ts";
import { guardAddressOwner } from "../../store/auth/email-addresses.ts";
import { deleteLinksOf, type EmailLink, spendLinks } from "../../store/auth/email-links.ts";
import { violates } from "../../store/database/database.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { setPasswordHash } from "../../store/users/users.ts";
import { removeDevices } from "./devices.ts";
import { requirePasswords } from "./passwords.ts";
import { isBoundToProvider, requireUnbound } from "./sso-binding.ts";

interface PasswordChange {
  password: string;
  logOutOthers: boolean;
}

/**
 * Sets a password. It also ends other browser sessions and emailed links, since each could sign a
 * new device in.
 */
export const replacePassword = (
  userKey: number,
  password: string,
  keptSessionHash?: string,
): Query<unknown> =>
  together([
    setPasswordHash(userKey, hashPassword(password)),
    deleteBrowserSessions(userKey, keptSessionHash),
    deleteLinksOf(userKey),
  ]);

/** Refuses unless the user may choose a password for themselves. */
export async function requireMaySetPassword(server: Server, userKey: number): Promise<void> {
  requirePasswords(server);
  await requireUnbound(server, userKey);
}

export const maySetPassword = async (server: Server, userKey: number): Promise<boolean> =>
  server.settings.PASSWORDS && !(await isBoundToProvider(server, userKey));

export async function changePassword(
  server: Server,
  caller: Requester | BrowserSession,
  { password, logOutOthers }: PasswordChange,
): Promise<void> {
  await requireMaySetPassword(server, caller.userKey);
  const isDevice = "deviceId" in caller;
  const change = together([
    // Without the guard, two callers that race could each log the other out.
    isDevice ? guardToken(caller.tokenHash) : guardBrowserSession(caller.sessionHash),
    replacePassword(caller.userKey, password, isDevice ? undefined : caller.sessionHash),
  ]);
  const selection = logOutOthers ? { except: isDevice ? [caller.deviceId] : [] } : { only: [] };
  try {
    await removeDevices(server, caller, selection, change);
  } catch (error) {
    throw violates(error, "stale") ? unknownToken() : error;
  }
}

/**
 * Resets a password for the holder of a link that was emailed to the account. A link works once.
 */
export async function resetPassword(
  server: Server,
  { sid, address, userId, userKey }: EmailLink,
  { password, logOutOthers }: PasswordChange,
): Promise<void> {
  if (userId === null || userKey === null) throw new Error("A link for a reset names no account");
  if (await isLocked(server, userId)) throw userLocked();
  await requireMaySetPassword(server, userKey);
  const change = together([
    spendLinks(sid),
    guardAddressOwner(address, userKey),
    replacePassword(userKey, password),
  ]);
  const selection = logOutOthers ? { except: [] } : { only: [] };
  try {
    await removeDevices(server, { userId, userKey }, selection, change);
  } catch (error) {
    throw violates(error, "stale") ? forbidden("That email can no longer be used") : error;
  }
}
