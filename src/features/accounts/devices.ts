import { randomLetters } from "../../platform/random.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { replaceDeviceTokens } from "../../store/access-tokens.ts";
import { deleteDevices, type DeviceSelection, upsertDevice } from "../../store/devices.ts";
import { known, type Query } from "../../store/sql.ts";
import type { Server } from "../server.ts";
import { wakeUser } from "../sync/wake.ts";
import { mintTokens, type Tokens } from "./tokens.ts";

export interface DeviceRequest {
  deviceId?: string;
  displayName?: string;
  /** The client supports refresh tokens. */
  refreshable?: boolean;
  address: string;
}

export interface Credentials extends Tokens {
  device_id: string;
}

/**
 * The one way that a device comes to be. A known device is kept, and loses its earlier tokens.
 * `first` runs ahead in the same transaction, to create the user or to guard what was checked.
 * https://spec.matrix.org/v1.19/client-server-api/#relationship-between-access-tokens-and-devices
 */
export async function signInDevice(
  server: Server,
  userId: UserId,
  { displayName, refreshable, address, ...request }: DeviceRequest,
  first: Query<unknown>,
): Promise<Credentials> {
  const deviceId = request.deviceId ?? randomLetters(10).toUpperCase();
  const { tokens, stored } = mintTokens(refreshable ? "expiring" : "lasting");
  const [, , revoked] = await server.db.batch([
    first,
    upsertDevice(userId, { deviceId, displayName, address }),
    replaceDeviceTokens(userId, deviceId, stored),
  ]);
  if (revoked) await wakeUser(server, userId);
  return { device_id: deviceId, ...tokens };
}

/**
 * The one way that devices end. It revokes their tokens and ends their waiting syncs. `first` runs
 * ahead in the same transaction.
 */
export async function removeDevices(
  server: Server,
  { userId, userKey }: { userId: UserId; userKey: number },
  selection: DeviceSelection,
  first: Query<unknown> = known(undefined),
): Promise<void> {
  const [, removed] = await server.db.batch([first, deleteDevices(userKey, selection)]);
  if (removed > 0) await wakeUser(server, userId);
}
