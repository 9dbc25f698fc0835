// Approval of a cross-signing reset in the browser, for devices that signed in through OAuth.
// https://spec.matrix.org/v1.19/client-server-api/#oauth-authentication
import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { OAUTH_LIMITS } from "../../platform/limits/accounts.ts";
import { randomToken } from "../../platform/random.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { BrowserSession } from "../../store/auth/browser-sessions.ts";
import {
  isResetAllowed,
  saveResetApproval,
  spendResetApproval,
} from "../../store/auth/reset-approvals.ts";
import { findOAuthLoginOfDevice } from "../../store/oauth/oauth-logins.ts";
import { type AuthData, confirmIdentity } from "../auth/interactive-auth.ts";

/** The stable name, and the proposal's, which deployed clients still look for. */
const STAGES = ["m.oauth", "org.matrix.cross_signing_reset"];

export async function approveReset({ db }: Server, { sessionHash }: BrowserSession): Promise<void> {
  await db.run(saveResetApproval(sessionHash, Date.now() + OAUTH_LIMITS.resetApprovalMs));
}

/**
 * Has a user confirm new cross-signing keys: at `url` if the device signed in through OAuth, and
 * otherwise with their password. An approval belongs to the user and not to a challenge, because
 * the Rust SDK repeats its request with no `auth` until it passes.
 */
export async function confirmReset(
  server: Server,
  requester: Requester,
  { auth, url }: { auth: AuthData | undefined; url: string },
): Promise<void> {
  // https://spec.matrix.org/v1.19/application-service-api/#cross-signing
  if (server.caller) return;
  const [isAllowedByAdmin, oauthLogin] = await server.db.batch([
    isResetAllowed(requester.userKey),
    findOAuthLoginOfDevice(requester.deviceKey),
  ]);
  if (isAllowedByAdmin) return;
  if (!oauthLogin) return confirmIdentity(server, requester, auth, ["replace-cross-signing-keys"]);
  if (await server.db.run(spendResetApproval(requester.userKey))) return;
  const body = {
    session: auth?.session || randomToken(24),
    flows: STAGES.map((stage) => ({ stages: [stage] })),
    params: Object.fromEntries(STAGES.map((stage) => [stage, { url }])),
  };
  throw new MatrixError({ status: 401, body });
}
