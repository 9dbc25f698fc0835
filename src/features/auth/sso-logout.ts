// https://openid.net/specs/openid-connect-backchannel-1_0.html
import { finishWakes } from "../../core/notifier/write-and-wake.ts";
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import type { Provider } from "../../platform/provider-settings.ts";
import { invalidParam, unavailable } from "../../protocol/errors.ts";
import { RemoteError } from "../../remote/errors.ts";
import { faultyField, verifyLogoutToken } from "../../remote/identity-provider.ts";
import { deleteBrowserSessions } from "../../store/auth/browser-sessions.ts";
import { findIdentityOwner, type Identity } from "../../store/auth/linked-identities.ts";
import {
  deleteSsoBrowsers,
  listSsoDevices,
  type SsoSession,
} from "../../store/auth/sso-sessions.ts";
import { removeDevices } from "./devices.ts";

export const ssoSessionOf = (
  { issuer }: Provider,
  { sid }: { sid?: string },
): SsoSession | undefined => (sid === undefined ? undefined : { issuer, sid });

/** Ends the session that a provider's logout token names or, if it names none, all of its user's. */
export async function logOutForProvider(
  server: Server,
  provider: Provider,
  token: string,
): Promise<void> {
  const claims = await verifyLogoutToken(server, provider, token).catch((error: unknown) => {
    const field = faultyField(error);
    logFailure("a logout token was refused", error, {
      provider: provider.id,
      ...(field && { field }),
    });
    if (error instanceof RemoteError) throw unavailable("The provider's keys cannot be fetched");
    throw invalidParam("The logout token is not valid");
  });
  const session = ssoSessionOf(provider, claims);
  if (session) await endSession(server, session);
  else if (claims.sub)
    await endAllSessions(server, { issuer: provider.issuer, subject: claims.sub });
}

async function endSession(server: Server, session: SsoSession): Promise<void> {
  // The browsers go first, with their unused codes, so that they can add no device to the list.
  const [, owners] = await server.db.batch([deleteSsoBrowsers(session), listSsoDevices(session)]);
  // This may repeat a request that removed the devices, and then failed to wake their syncs.
  if (owners.length === 0) await finishWakes(server);
  for (const { deviceIds, ...owner } of owners)
    await removeDevices(server, owner, { only: deviceIds });
}

async function endAllSessions(server: Server, identity: Identity): Promise<void> {
  const owner = await server.db.run(findIdentityOwner(identity));
  if (owner)
    await removeDevices(server, owner, { except: [] }, deleteBrowserSessions(owner.userKey));
}
