// Dehydrated devices, which have no access token and receive messages while their user is logged
// out everywhere.
// https://github.com/matrix-org/matrix-spec-proposals/pull/3814
import { type Requester, unknownToken } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import {
  badJson,
  forbidden,
  invalidParam,
  matrixError,
  notFound,
  tooLarge,
} from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { isJsonObject, type Json, type JsonObject, parseJson } from "../../protocol/json.ts";
import { parseDeviceKeys } from "../../protocol/signed-keys.ts";
import { guardToken } from "../../store/auth/access-tokens.ts";
import { violates } from "../../store/database/database.ts";
import { together } from "../../store/database/sql.ts";
import { isCrossSigningKey } from "../../store/e2ee/cross-signing.ts";
import {
  type DehydratedDevice,
  findDehydratedDevice,
  saveDehydratedDevice,
} from "../../store/e2ee/dehydrated-devices.ts";
import { listDeviceKeys, saveDeviceKeys } from "../../store/e2ee/device-keys.ts";
import { recordChanges, recordDeletions } from "../../store/e2ee/device-list-changes.ts";
import { deleteDevices, findDevice, upsertDevice } from "../../store/users/devices.ts";
import { changeDeviceList } from "./device-lists.ts";
import { storeOneTimeKeys } from "./one-time-keys.ts";
import { parseKeyUpload } from "./parse-key-upload.ts";
import { checkKeySize } from "./upload-keys.ts";

/** The largest `device_data`, as JSON. */
const DEHYDRATED_DEVICE_BYTES = 500_000;
const DEHYDRATED_EVENTS_PER_PAGE = 100;

export async function requireDehydratedDevice(
  { db }: Server,
  userId: UserId,
): Promise<DehydratedDevice> {
  const device = await db.run(findDehydratedDevice(userId));
  if (!device) throw notFound("You have no dehydrated device");
  return device;
}

/** Replaces the user's dehydrated device. A repeated request keeps the device and its messages. */
export async function dehydrateDevice(
  server: Server,
  requester: Requester,
  { deviceId, displayName }: { deviceId: string; displayName: string | undefined },
  body: JsonObject,
): Promise<void> {
  const { userId, userKey } = requester;
  const deviceData = parseDeviceData(body.device_data);
  const upload = parseKeyUpload(body);
  const keys = parseDeviceKeys(body.device_keys, { userId, deviceId });
  checkKeySize(keys);

  const [old, [oldKeys], namesake, isKey] = await server.db.batch([
    findDehydratedDevice(userId),
    listDeviceKeys([[userId, [deviceId]]]),
    findDevice(userKey, deviceId),
    isCrossSigningKey(userId, deviceId),
  ]);
  if (isKey || (namesake && old?.deviceId !== deviceId)) {
    throw invalidParam("That device ID is in use");
  }
  const replaced = { only: old && oldKeys?.content !== keys.content ? [old.deviceId] : [] };
  const write = together({
    // Without the guard, a device could outlive the deactivation of its account.
    guarded: guardToken(requester.tokenHash),
    replaced: together([recordDeletions(requester, replaced), deleteDevices(userKey, replaced)]),
    added: together([
      upsertDevice(userId, { deviceId, displayName, address: "" }),
      saveDeviceKeys(userId, deviceId, keys),
      saveDehydratedDevice(userId, deviceId, deviceData),
      recordChanges(userId, [{ kind: "device", subject: deviceId }]),
    ]),
    device: findDehydratedDevice(userId),
  });
  const { device } = await changeDeviceList(server, userId, write).catch((error: unknown) => {
    if (violates(error, "stale")) throw unknownToken();
    if (!violates(error, "dehydrated_devices.user_key")) throw error;
    throw matrixError(409, "M_UNKNOWN", "Another device was dehydrated at the same moment");
  });
  if (device) await storeOneTimeKeys(server, { userId, deviceKey: device.deviceKey }, upload);
}

function parseDeviceData(data: Json | undefined): JsonObject {
  if (!isJsonObject(data)) throw badJson("device_data must be an object");
  if (Buffer.byteLength(JSON.stringify(data)) > DEHYDRATED_DEVICE_BYTES) {
    throw tooLarge(`device_data may take ${DEHYDRATED_DEVICE_BYTES} bytes`);
  }
  return data;
}

/** A page of the device's messages. Reading deletes none, so a rehydration can start again. */
export async function readDehydratedEvents(
  server: Server,
  userId: UserId,
  { deviceId, after }: { deviceId: string; after: number },
): Promise<{ events: Json[]; position: number; hasMore: boolean }> {
  const device = await requireDehydratedDevice(server, userId);
  if (device.deviceId !== deviceId) throw forbidden("That is not your dehydrated device");
  const queue = objectStub(server, "USER_SYNCS", userId);
  const limit = DEHYDRATED_EVENTS_PER_PAGE;
  const { events, position } = await queue.readToDevice(device.deviceKey, { after, limit });
  // A page of large messages may be short without being the last.
  const next = await queue.readToDevice(device.deviceKey, { after: position, limit: 1 });
  return { events: events.map(parseJson), position, hasMore: next.events.length > 0 };
}
