import { forbidden, type MatrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { violates } from "../../store/database.ts";
import { findUser, guardPassword } from "../../store/users.ts";
import type { Server } from "../server.ts";
import { type Credentials, type DeviceRequest, signInDevice } from "./devices.ts";
import { verifyPassword } from "./secrets.ts";
import { throttled } from "./throttle.ts";
import { parseLoginName } from "./usernames.ts";

const wrongLogin = (): MatrixError => forbidden("Wrong username or password");

/**
 * Returns the hash that the password matched. Each purpose has its own allowance of guesses, so a
 * stranger at the login page cannot stop a signed-in user from securing their account.
 */
export const checkPassword = (
  server: Server,
  purpose: "login" | "confirmation",
  { userId, password }: { userId: UserId; password: string },
): Promise<string | undefined> =>
  throttled(server, `${purpose} ${userId}`, async () => {
    const hash = (await server.db.run(findUser(userId)))?.passwordHash ?? undefined;
    return verifyPassword(password, hash) ? hash : undefined;
  });

export async function logIn(
  server: Server,
  { name, password }: { name: string; password: string },
  device: DeviceRequest,
): Promise<Credentials & { user_id: UserId }> {
  const userId = parseLoginName(server, name);
  if (!userId) throw wrongLogin();
  const hash = await checkPassword(server, "login", { userId, password });
  if (!hash) throw wrongLogin();
  try {
    const credentials = await signInDevice(server, userId, device, guardPassword(userId, hash));
    return { user_id: userId, ...credentials };
  } catch (error) {
    throw violates(error, "stale") ? wrongLogin() : error;
  }
}
