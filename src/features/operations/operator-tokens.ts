import { type Requester, unknownToken } from "../../core/requester/authenticate.ts";
import { openCurrentServer, type Server } from "../../core/server/server.ts";
import type { Env } from "../../platform/bindings.ts";
import { LAUNCHER_PREFIX, SET_UP_PREFIX } from "../../platform/operator-tokens.ts";
import { isSameSecret } from "../../platform/secrets.ts";
import { known } from "../../store/database/sql.ts";
import { type Admin, operatorOf } from "../../store/server/admin-log.ts";
import { type Presented, verifySetUpBearer } from "./set-up-token.ts";

export const isOperatorToken = (token: string): boolean =>
  token.startsWith(LAUNCHER_PREFIX) || token.startsWith(SET_UP_PREFIX);

/**
 * Authenticates the server's operator as an admin, by the launcher's token or the set-up token. The
 * operator has no account, so only admin routes may use this.
 */
export async function authenticateOperator(
  env: Env,
  presented: Presented,
): Promise<{ server: Server; requester: Requester }> {
  const { server } = await openCurrentServer(env, known(undefined));
  if (presented.token.startsWith(SET_UP_PREFIX)) await verifySetUpBearer(env, presented);
  else if (!isSameSecret(presented.token, env.LAUNCHER_TOKEN ?? "")) throw unknownToken();
  return { server, requester: withoutAccount(operatorOf(server)) };
}

/** An admin who calls with no account or device, as only an admin route may be called. */
export const withoutAccount = ({ userId }: Admin): Requester => ({
  userId,
  // No row has the key 0.
  userKey: 0,
  deviceId: "",
  deviceKey: 0,
  tokenHash: "",
  admin: true,
  guest: false,
  locked: false,
  suspended: false,
  shadowBanned: false,
});
