// https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv1loginget_token
import { userLocked } from "../../core/requester/restrictions.ts";
import type { Server } from "../../core/server/server.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden, type MatrixError } from "../../protocol/errors.ts";
import {
  findLoginToken,
  insertLoginToken,
  spendLoginToken,
  type LoginTokenSource,
} from "../../store/auth/login-tokens.ts";
import { violates } from "../../store/database/database.ts";
import { type DeviceRequest, signInDevice } from "./devices.ts";
import type { Login } from "./login.ts";

const badToken = (): MatrixError => forbidden("The login token is unknown, expired or used");

export async function issueLoginToken({ db }: Server, voucher: LoginTokenSource): Promise<string> {
  const token = randomToken(24);
  await db.run(insertLoginToken(digest(token), voucher));
  return token;
}

export async function logInWithToken(
  server: Server,
  token: string,
  device: DeviceRequest,
): Promise<Login> {
  const tokenHash = digest(token);
  const owner = await server.db.run(findLoginToken(tokenHash));
  if (!owner) throw badToken();
  if (owner.locked) throw userLocked();
  const source = {
    deviceKey: owner.deviceKey ?? undefined,
    sessionHash: owner.sessionHash ?? undefined,
  };
  try {
    const credentials = await signInDevice(
      server,
      owner.userId,
      { ...device, source },
      spendLoginToken(tokenHash),
    );
    return { user_id: owner.userId, ...credentials };
  } catch (error) {
    throw violates(error, "stale") ? badToken() : error;
  }
}
