// The way back in for an admin who cannot sign in. Whoever controls the deployment sets the secret
// ADMIN_RESET_TOKEN, which works once. SETUP_TOKEN does not serve, since many servers keep an unspent
// one that nobody means as a key to every admin's account.
import { limitGuesses } from "../../core/quotas/guesses.ts";
import { rememberSpentToken } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { networkOf } from "../../platform/network.ts";
import { checkSetUpToken } from "../../platform/operator-tokens.ts";
import { digest, isSameSecret } from "../../platform/secrets.ts";
import { forbidden, invalidParam } from "../../protocol/errors.ts";
import { type BrowserSession, deleteBrowserSessions } from "../../store/auth/browser-sessions.ts";
import { together } from "../../store/database/sql.ts";
import { operatorOf } from "../../store/server/admin-log.ts";
import { isUnspent, spendToken } from "../../store/server/set-up.ts";
import { findAccount } from "../../store/users/user-views.ts";
import { guardAdmin } from "../../store/users/users.ts";
import { openBrowserSession } from "../auth/browser-sessions.ts";
import { replacePassword } from "../auth/change-password.ts";
import { removeDevices } from "../auth/devices.ts";
import { resolveLoginName } from "../auth/email-addresses.ts";
import { runAdminAction } from "./users.ts";

interface AdminReset {
  token: string;
  /** The caller's IP address. */
  address: string;
  username: string;
  /** Undefined while passwords are off. */
  password: string | undefined;
  logOut: boolean;
}

// A variable in wrangler.toml may be written as a number.
const configuredToken = ({ env }: Server): string => String(env.ADMIN_RESET_TOKEN ?? "").trim();

/** Says why no token would work now, if none would. */
export async function findAdminResetProblem(server: Server): Promise<string | undefined> {
  const token = configuredToken(server);
  const problem = checkSetUpToken(token, "ADMIN_RESET_TOKEN");
  if (problem || (await server.db.run(isUnspent(digest(token))))) return problem;
  return "ADMIN_RESET_TOKEN has been used";
}

/** Spends the token, sets the admin's password and returns a token for their browser. */
export async function resetAdmin(
  server: Server,
  { token, address, username, password, logOut }: AdminReset,
  current: BrowserSession | undefined,
): Promise<string> {
  const problem = await findAdminResetProblem(server);
  if (problem) throw forbidden(problem);
  const isRight = await limitGuesses(server.db, `admin-reset ${networkOf(address)}`, () =>
    isSameSecret(token, configuredToken(server)),
  );
  if (!isRight) throw forbidden("That is not this server's ADMIN_RESET_TOKEN");
  const userId = await resolveLoginName(server, username);
  const account = userId && (await server.db.run(findAccount(userId)));
  if (!account?.admin) throw invalidParam("No admin has that username");

  const stillAdmin = guardAdmin(account.userId);
  const change = together([
    stillAdmin,
    spendToken(digest(token)),
    password === undefined
      ? deleteBrowserSessions(account.userKey)
      : replacePassword(account.userKey, password),
  ]);
  const entry = { action: "Let an admin back in", detail: "With ADMIN_RESET_TOKEN" };
  const devices = logOut ? { except: [] } : { only: [] };
  try {
    await runAdminAction(operatorOf(server), account, [entry], (first) =>
      removeDevices(server, account, devices, together([first, change])),
    );
  } finally {
    // The change may have been stored even if the request then failed.
    await rememberSpentToken(server, digest(token));
  }
  return openBrowserSession(server, account.userId, current, stillAdmin);
}
