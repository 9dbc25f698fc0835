import { waitUntil } from "cloudflare:workers";
import type { Env } from "../../platform/bindings.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { logFailure } from "../../platform/log.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { findTokenOwner, revokeReplacedRefreshToken } from "../../store/access-tokens.ts";
import { markDeviceSeen } from "../../store/devices.ts";
import { known, together } from "../../store/sql.ts";
import { openCurrentServer, type Server } from "../server.ts";
import { digest } from "./secrets.ts";
import { isExpiring } from "./tokens.ts";

/** The user and device behind a request. */
export interface Requester {
  userId: UserId;
  userKey: number;
  deviceId: string;
  deviceKey: number;
  admin: boolean;
  guest: boolean;
  locked: boolean;
  suspended: boolean;
  tokenHash: string;
}

export const unknownToken = (): MatrixError =>
  matrixError(401, "M_UNKNOWN_TOKEN", "Unknown access token", { soft_logout: false });

/** One round trip, and never cached, so that a revoked token fails on its next request. */
export async function authenticate(
  env: Env,
  { token, address }: { token: string; address: string },
): Promise<{ server: Server; requester: Requester }> {
  const tokenHash = digest(token);
  const { server, result } = await openCurrentServer(
    env,
    together({
      owner: findTokenOwner(tokenHash),
      revoked: isExpiring(token) ? revokeReplacedRefreshToken(tokenHash) : known(0),
    }),
  );
  if (!result.owner) throw unknownToken();
  const { expiresAt, lastSeenAt, admin, guest, locked, suspended, ...identity } = result.owner;
  if (expiresAt !== null && expiresAt <= Date.now()) {
    throw matrixError(401, "M_UNKNOWN_TOKEN", "The access token has expired", {
      soft_logout: true,
    });
  }
  if ((lastSeenAt ?? 0) + LIMITS.lastSeenMs <= Date.now()) {
    const marked = server.db.run(markDeviceSeen(identity.deviceKey, address));
    waitUntil(marked.catch((error: unknown) => logFailure("last-seen update failed", error)));
  }
  const standing = {
    admin: admin === 1,
    guest: guest === 1,
    locked: locked === 1,
    suspended: suspended === 1,
  };
  return { server, requester: { ...identity, ...standing, tokenHash } };
}
