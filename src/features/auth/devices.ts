import { chargeRequest } from "../../core/quotas/allowances.ts";
import { mintTokens, type Tokens } from "../../core/requester/access-tokens.ts";
import { isLocked, userLocked } from "../../core/requester/restrictions.ts";
import { rememberAccess, rememberReplacedLogin } from "../../core/server/lasting-changes.ts";
import { actingFor, hasQuotas, type Server } from "../../core/server/server.ts";
import { randomLetters } from "../../platform/random.ts";
import { invalidParam, matrixError, notFound } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { replaceDeviceTokens, type StoredTokens } from "../../store/auth/access-tokens.ts";
import { recordSsoDevice } from "../../store/auth/sso-sessions.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { isCrossSigningKey } from "../../store/e2ee/cross-signing.ts";
import { findDehydratedDevice } from "../../store/e2ee/dehydrated-devices.ts";
import { recordChanges, recordDeletions } from "../../store/e2ee/device-list-changes.ts";
import { deleteOAuthLogin } from "../../store/oauth/oauth-logins.ts";
import { deleteDevicePushers } from "../../store/push/pushers.ts";
import {
  listEndedAdminLogins,
  type LoginSource,
  recordLoginSource,
  revokeLoginsMadeBy,
} from "../../store/users/admin-logins.ts";
import {
  countDevicesUnlessKnown,
  deleteDevices,
  type Device,
  type DeviceSelection,
  findDevice,
  keyOfDevice,
  setDeviceName,
  upsertDevice,
} from "../../store/users/devices.ts";
import { keepLastActive } from "../../store/users/last-active.ts";
import { changeDeviceList } from "../e2ee/device-lists.ts";

const DEVICES_PER_USER = 500;

/**
 * Removing each login takes a call to D1, and one run of the cron has a limited number of calls.
 */
const ENDED_LOGINS_PER_PASS = 5;

export interface DeviceRequest {
  deviceId?: string;
  displayName?: string;
  /** The client supports refresh tokens. */
  refreshable?: boolean;
  /** Tokens that OAuth has minted, and the write that records their grant. */
  granted?: { tokens: Tokens; stored: StoredTokens; record: Query<unknown> };
  /**
   * Set when a browser or another login asked for this one, as with OAuth, a login token or an
   * admin's login as a user.
   */
  source?: LoginSource;
  address: string;
}

export interface Credentials extends Tokens {
  device_id: string;
}

interface Owner {
  userId: UserId;
  userKey: number;
}

/**
 * Returns a device's credentials and the write that stores them. The write's result says whether it
 * revoked earlier tokens. Only registration runs the write directly, since nobody tracks a new
 * account's device list yet. Other callers use `signInDevice`.
 */
export function prepareDevice(
  userId: UserId,
  { displayName, refreshable, granted, source, address, ...request }: DeviceRequest,
): { credentials: Credentials; write: Query<boolean> } {
  const deviceId = request.deviceId ?? randomLetters(10).toUpperCase();
  const { tokens, stored } = granted ?? mintTokens(refreshable ? "expiring" : "lasting");
  const write = together([
    upsertDevice(userId, { deviceId, displayName, address }),
    replaceDeviceTokens(userId, deviceId, stored),
    deleteOAuthLogin(userId, deviceId),
    deleteDevicePushers(keyOfDevice(userId, deviceId)),
    recordLoginSource(keyOfDevice(userId, deviceId), source),
    recordSsoDevice(keyOfDevice(userId, deviceId), source),
    granted?.record ?? known(undefined),
  ]).map(([, revoked]) => revoked);
  return { credentials: { device_id: deviceId, ...tokens }, write };
}

/**
 * Logs a device in to an existing account. Every login type ends here. A known device is kept, and
 * loses its earlier tokens and pushers. `first` runs earlier in the same transaction, so that it
 * can fail the login if what the caller checked has changed.
 * https://spec.matrix.org/v1.19/client-server-api/#relationship-between-access-tokens-and-devices
 */
export async function signInDevice(
  server: Server,
  userId: UserId,
  request: DeviceRequest,
  first: Query<unknown>,
): Promise<Credentials> {
  if (await isLocked(server, userId)) throw userLocked();
  if (request.deviceId !== undefined) await refuseReservedId(server, userId, request.deviceId);
  const { credentials, write } = prepareDevice(userId, request);
  await checkDeviceQuota(server, userId, credentials.device_id);
  const change = recordChanges(userId, [{ kind: "device", subject: credentials.device_id }]);
  await changeDeviceList(server, userId, together([first, write, change]), async ([, revoked]) => {
    if (revoked) await rememberReplacedLogin(server, userId, credentials.device_id);
  });
  return credentials;
}

/** No device is dropped to make room, since it may hold the only copy of some keys. */
async function checkDeviceQuota(server: Server, userId: UserId, deviceId: string): Promise<void> {
  const acting = actingFor(server, userId, server.actor);
  if (!hasQuotas(acting)) return;
  // Each login leaves a change to the device list, even if its device is soon gone.
  await chargeRequest(acting);
  const most = DEVICES_PER_USER;
  if ((await server.db.run(countDevicesUnlessKnown(userId, deviceId, most))) < most) return;
  throw matrixError(
    403,
    "M_USER_LIMIT_EXCEEDED",
    `An account may have at most ${most} devices. Sign some out, in an app or on this server's /account page`,
    { info_uri: "/account" },
  );
}

/** https://spec.matrix.org/v1.19/client-server-api/#key-and-signature-security */
async function refuseReservedId({ db }: Server, userId: UserId, deviceId: string): Promise<void> {
  const [isKey, dehydrated] = await db.batch([
    isCrossSigningKey(userId, deviceId),
    findDehydratedDevice(userId),
  ]);
  if (isKey || dehydrated?.deviceId === deviceId) {
    throw invalidParam("That device ID belongs to a cross-signing key or a dehydrated device");
  }
}

export async function requireDevice(
  { db }: Server,
  { userKey }: Owner,
  deviceId: string,
): Promise<Device> {
  const device = await db.run(findDevice(userKey, deviceId));
  if (!device) throw notFound("No such device");
  return device;
}

/**
 * Creates a device with no access token, for an application service or an admin. Returns whether the
 * device is new.
 * https://spec.matrix.org/v1.19/application-service-api/#creating-devices
 */
export async function ensureDevice(
  server: Server,
  { userId, userKey }: Owner,
  device: { deviceId: string; displayName: string | undefined; address: string },
  first: Query<unknown> = known(undefined),
): Promise<boolean> {
  if (await server.db.run(findDevice(userKey, device.deviceId))) return false;
  await refuseReservedId(server, userId, device.deviceId);
  await checkDeviceQuota(server, userId, device.deviceId);
  const change = recordChanges(userId, [{ kind: "device", subject: device.deviceId }]);
  await changeDeviceList(server, userId, together([first, upsertDevice(userId, device), change]));
  return true;
}

/** Given no name, the device keeps the one that it has. */
export async function renameDevice(
  server: Server,
  owner: Owner,
  { deviceId, displayName }: { deviceId: string; displayName: string | undefined },
  first: Query<unknown> = known(undefined),
): Promise<void> {
  const device = await requireDevice(server, owner, deviceId);
  if (displayName === undefined || displayName === device.displayName) return;
  const write = together([
    first,
    setDeviceName(owner.userKey, deviceId, displayName),
    recordChanges(owner.userId, [{ kind: "device", subject: deviceId }]),
  ]);
  await changeDeviceList(server, owner.userId, write);
}

/**
 * Deletes devices with their tokens and identity keys, and ends their waiting syncs. The job that
 * sends the device list update also deletes their one-time keys and to-device queues. `first` runs
 * earlier in the same transaction.
 */
export async function removeDevices(
  server: Server,
  owner: Owner,
  selection: DeviceSelection,
  first: Query<unknown> = known(undefined),
): Promise<void> {
  const { userId, userKey } = owner;
  const write = together([
    first,
    keepLastActive(userId),
    recordDeletions(owner, selection),
    deleteDevices(userKey, selection),
    // Signing out everywhere is the answer to a stolen token, which may have logged in as others.
    "except" in selection ? revokeLoginsMadeBy(userKey) : known(undefined),
  ]);
  await changeDeviceList(server, userId, write, () => rememberAccess(server, userId));
}

/**
 * Deletes the devices left by admins' revoked logins as other users. Returns whether there may be
 * more.
 */
export async function removeEndedAdminLogins(server: Server): Promise<boolean> {
  const ended = await server.db.run(listEndedAdminLogins(ENDED_LOGINS_PER_PASS));
  for (const { deviceId, ...owner } of ended)
    await removeDevices(server, owner, { only: [deviceId] });
  return ended.length === ENDED_LOGINS_PER_PASS;
}
