import type { Env } from "../../platform/bindings.ts";
import { logAction } from "../../store/admin-log.ts";
import { spendSetUpToken } from "../../store/set-up.ts";
import { together } from "../../store/sql.ts";
import { guardPassword } from "../../store/users.ts";
import { openBrowserSession } from "../accounts/browser-sessions.ts";
import { createAccount } from "../accounts/register.ts";
import { hashPassword } from "../accounts/secrets.ts";
import { parseNewUsername } from "../accounts/usernames.ts";
import { nameServer } from "../server.ts";
import { requireSetUpOpen, setUpTokenHash } from "./token.ts";

/**
 * Names the server if need be, makes its first admin and returns a token for their browser. The
 * caller has verified the set-up token, which this spends.
 */
export async function makeFirstAdmin(
  env: Env,
  { name, username, password }: Record<"name" | "username" | "password", string>,
): Promise<string> {
  // A name is for ever, so whatever can be refused is refused before it is stored.
  const userId = parseNewUsername({ name }, username);
  const server = await nameServer(env, name);
  const passwordHash = hashPassword(password);
  const first = together([
    spendSetUpToken(setUpTokenHash(env)),
    logAction({ userId }, { action: "Set the server up", target: name }),
  ]);
  try {
    await createAccount(server, { userId, passwordHash, admin: true, first }, undefined);
  } catch (error) {
    await requireSetUpOpen(env);
    throw error;
  }
  return openBrowserSession(server, userId, undefined, guardPassword(userId, passwordHash));
}
