import { createHash } from "node:crypto";
import type { Env } from "../../platform/bindings.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { findTokenOwner } from "../../store/access-tokens.ts";
import { openCurrentServer, type Server } from "../server.ts";

/** The user and device behind a request. */
export interface Requester {
  userId: UserId;
  userKey: number;
  deviceId: string;
  deviceKey: number;
  admin: boolean;
  tokenHash: string;
}

export const unknownToken = (): MatrixError =>
  matrixError(401, "M_UNKNOWN_TOKEN", "Unknown access token", { soft_logout: false });

/** One round trip, and never cached, so that a revoked token fails on its next request. */
export async function authenticate(
  env: Env,
  { token }: { token: string; address: string },
): Promise<{ server: Server; requester: Requester }> {
  const tokenHash = createHash("sha256").update(token).digest("base64url");
  const { server, result: owner } = await openCurrentServer(env, findTokenOwner(tokenHash));
  if (!owner) throw unknownToken();
  const { expiresAt, admin, ...identity } = owner;
  if (expiresAt !== null && expiresAt <= Date.now()) {
    throw matrixError(401, "M_UNKNOWN_TOKEN", "The access token has expired", {
      soft_logout: true,
    });
  }
  return { server, requester: { ...identity, admin: admin === 1, tokenHash } };
}
