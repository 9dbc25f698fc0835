import { throttled } from "../../core/quotas/guesses.ts";
import type { Server } from "../../core/server/server.ts";
import { RATES } from "../../platform/limits/requests.ts";
import { networkOf } from "../../platform/network.ts";
import { verifyPassword } from "../../platform/secrets.ts";
import { forbidden, type MatrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { violates } from "../../store/database/database.ts";
import type { Query } from "../../store/database/sql.ts";
import { findUser, guardPassword, rehashPassword } from "../../store/users/users.ts";
import { type Credentials, type DeviceRequest, signInDevice } from "./devices.ts";
import { resolveLoginName } from "./email-addresses.ts";
import { requirePasswords } from "./passwords.ts";

type Purpose = "login" | "confirmation";

export interface PasswordLogin {
  name: string;
  password: string;
  /** The caller's IP address. */
  address: string;
}

export type Login = Credentials & { user_id: UserId };

/** Deactivation wipes the hash, so the right password for such an account looks like a wrong one. */
const wrongLogin = (): MatrixError =>
  forbidden("Wrong username or password. If both are right, the account may be deactivated");

/**
 * Returns the user's hash if the password is right, having replaced an imported one. Each purpose
 * has its own allowance of guesses, so a stranger at the login page cannot stop a signed-in user
 * from securing their account.
 */
export async function checkPassword(
  server: Server,
  purpose: Purpose,
  { userId, password, address = "" }: { userId: UserId; password: string; address?: string },
): Promise<string | undefined> {
  requirePasswords(server);
  const hash = (await server.db.run(findUser(userId)))?.passwordHash ?? undefined;
  const check = (): string | undefined =>
    verifyPassword(password, hash, server.settings.IMPORTED_PASSWORDS);
  // Guesses count against the password that they were aimed at, so a new one starts with none.
  const subject = `${purpose} ${userId} ${hash}`;
  const kept = await (purpose === "confirmation"
    ? throttled(server, subject, check)
    : throttled(server, `${subject} ${networkOf(address)}`, () =>
        throttled(server, subject, check, RATES.wrongGuessAtAccount),
      ));
  if (hash && kept && kept !== hash) await server.db.run(rehashPassword(userId, hash, kept));
  return kept;
}

/**
 * Checks a name and a password, then calls `signIn`. That must put `unchanged` in its batch, which
 * fails if the password has changed since the check.
 */
export async function withPassword<Result>(
  server: Server,
  purpose: Purpose,
  { name, ...attempt }: PasswordLogin,
  signIn: (userId: UserId, unchanged: Query<unknown>) => Promise<Result>,
): Promise<Result> {
  const userId = await resolveLoginName(server, name);
  if (!userId) throw wrongLogin();
  const hash = await checkPassword(server, purpose, { userId, ...attempt });
  if (!hash) throw wrongLogin();
  try {
    return await signIn(userId, guardPassword(userId, hash));
  } catch (error) {
    throw violates(error, "stale") ? wrongLogin() : error;
  }
}

export const logIn = (
  server: Server,
  login: PasswordLogin,
  device: DeviceRequest,
): Promise<Login> =>
  withPassword(server, "login", login, async (userId, unchanged) => ({
    user_id: userId,
    ...(await signInDevice(server, userId, device, unchanged)),
  }));
