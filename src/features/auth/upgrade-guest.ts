// https://spec.matrix.org/v1.19/client-server-api/#guest-access
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { authenticate } from "../../core/requester/authenticate.ts";
import { userLocked } from "../../core/requester/restrictions.ts";
import type { Server } from "../../core/server/server.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { violates } from "../../store/database/database.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { promoteGuest } from "../../store/rooms/guests.ts";
import { type Credentials, type DeviceRequest, signInDevice } from "./devices.ts";
import { planAutoJoins } from "./plan-auto-joins.ts";
import { parseLoginName } from "./usernames.ts";

/** The guest whose token this is. Their ID cannot change, so any username must be the one in it. */
export async function requireGuest(
  server: Server,
  token: string,
  { username, address }: { username?: string; address: string },
): Promise<UserId> {
  const { requester } = await authenticate(server.env, { token, address });
  if (requester.locked) throw userLocked();
  if (!requester.guest) throw forbidden("That token is not a guest's");
  if (username !== undefined && parseLoginName(server, username) !== requester.userId) {
    throw forbidden("A guest keeps their username");
  }
  return requester.userId;
}

interface Upgrade {
  passwordHash: string | undefined;
  last: Query<unknown>;
  invitation: string | undefined;
}

/** Makes a guest a full user, who keeps their rooms, profile and device. */
export async function upgradeGuest(
  server: Server,
  userId: UserId,
  { passwordHash, last, invitation }: Upgrade,
  device: DeviceRequest | undefined,
): Promise<{ user_id: UserId } & Partial<Credentials>> {
  const upgrade = together([
    promoteGuest(userId, passwordHash),
    await planAutoJoins(server, userId, invitation),
    last,
  ]);
  try {
    if (device)
      return { user_id: userId, ...(await signInDevice(server, userId, device, upgrade)) };
    await writeAndWake(server, upgrade);
    return { user_id: userId };
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    throw forbidden("The guest has already registered, or the registration token is used up");
  }
}
