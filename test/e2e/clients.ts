import { createClient, type MatrixClient } from "matrix-js-sdk";
import { logger } from "matrix-js-sdk/lib/logger.js";

(logger as unknown as { disableAll(): void }).disableAll();

const quiet = {
  ...logger,
  getChild: () => quiet,
  trace() {},
  debug() {},
  info() {},
  warn() {},
  error() {},
  log() {},
};

/** Registers through interactive auth as an app would, and returns a client for the account. */
export async function register(baseUrl: string, username: string): Promise<MatrixClient> {
  const visitor = createClient({ baseUrl, logger: quiet });
  const request = { username, password: `${username} has a long password` };
  const session = await visitor.registerRequest(request).then(
    () => Promise.reject(new Error("Registration asked for no authentication")),
    (challenge) => challenge.data.session as string,
  );
  const account = await visitor.registerRequest({
    ...request,
    auth: { type: "m.login.dummy", session },
  });
  return createClient({
    baseUrl,
    logger: quiet,
    userId: account.user_id,
    deviceId: account.device_id,
    accessToken: account.access_token,
  });
}
