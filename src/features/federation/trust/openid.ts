// https://spec.matrix.org/v1.19/client-server-api/#openid
import { TRUST_LIMITS } from "../../../platform/limits/trust.ts";
import { randomToken } from "../../../platform/random.ts";
import { matrixError } from "../../../protocol/errors.ts";
import type { UserId } from "../../../protocol/identifiers.ts";
import { findOpenIdSubject, insertOpenIdToken } from "../../../store/openid-tokens.ts";
import type { Requester } from "../../accounts/authenticate.ts";
import { digest } from "../../accounts/secrets.ts";
import type { Server } from "../../server.ts";

/** A token that proves who its holder is, and gives no access. */
export async function issueOpenIdToken({ db }: Server, { userKey }: Requester): Promise<string> {
  const token = randomToken(24);
  const expiresAt = Date.now() + TRUST_LIMITS.openIdTokenMs;
  await db.run(insertOpenIdToken(userKey, { tokenHash: digest(token), expiresAt }));
  return token;
}

export async function requireOpenIdSubject({ db }: Server, token: string): Promise<UserId> {
  const userId = await db.run(findOpenIdSubject(digest(token)));
  if (!userId) throw matrixError(401, "M_UNKNOWN_TOKEN", "The token is unknown or has expired");
  return userId;
}
