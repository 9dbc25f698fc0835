// A local user's device list, as other servers are given it: whole, or as updates.
// https://spec.matrix.org/v1.19/server-server-api/#device-management
import type { Edu } from "../../core/outbox/send-edus.ts";
import type { Server } from "../../core/server/server.ts";
import { notFound } from "../../protocol/errors.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { type JsonStream, streamArray, streamObject } from "../../protocol/json-stream.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { formatSignedKey } from "../../protocol/signed-keys.ts";
import { known } from "../../store/database/sql.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { listCrossSigningKeys, type OwnedKey } from "../../store/e2ee/cross-signing.ts";
import {
  type DeviceKeys,
  findFirstDeviceId,
  listDeviceKeys,
  listDeviceNames,
} from "../../store/e2ee/device-keys.ts";
import {
  type DeviceListChange,
  findLastDeviceChange,
} from "../../store/e2ee/device-list-changes.ts";
import { readDevicePage, scanDevices } from "../../store/e2ee/device-pages.ts";
import { listUsersSharingWith } from "../../store/room/shared-servers.ts";

const formatKeys = (device: DeviceKeys): JsonObject => ({
  ...formatSignedKey(device),
  signatures: device.signatures,
});

const formatSigningKeys = (keys: readonly OwnedKey[]): JsonObject =>
  Object.fromEntries(keys.map((key) => [`${key.usage}_key`, formatSignedKey(key)]));

/** The users, among `userIds`, whose device names a server may see. */
export async function listUsersShowingNames(
  { settings, db }: Server,
  origin: string,
  userIds: Iterable<UserId>,
): Promise<Set<UserId>> {
  if (!settings.FEDERATE_DEVICE_NAMES) return new Set();
  const readSharing = await db.run(listUsersSharingWith(origin, userIds));
  return readSharing(db);
}

/** Answers /user/devices. A user who does not exist looks like one with no keys. */
export async function readDeviceList(
  server: Server,
  origin: string,
  userId: UserId,
): Promise<JsonStream> {
  if (serverNameOf(userId) !== server.name) throw notFound("That user is not of this server");
  const [last, first, keys] = await server.db.batch([
    findLastDeviceChange(userId, FOREVER),
    readDevicePage(userId),
    listCrossSigningKeys([userId], undefined),
  ]);
  const named = await listUsersShowingNames(server, origin, [userId]);
  // A change during a later page comes after `stream_id`, so its update still follows.
  async function* devices(): AsyncGenerator<JsonObject> {
    for await (const device of scanDevices(server.db, userId, first)) {
      yield {
        device_id: device.deviceId,
        device_display_name: named.has(userId) ? (device.displayName ?? undefined) : undefined,
        keys: formatKeys(device),
      };
    }
  }
  return streamObject({
    user_id: userId,
    stream_id: last?.streamId ?? 0,
    devices: streamArray(devices()),
    ...formatSigningKeys(keys),
  });
}

/**
 * The EDUs for a run of a user's changes. Each device is described once, as it is now, and
 * `prev_id` skips the changes that this leaves out. If an update replaces another in the queue of a
 * server that is down, that server sees a gap and resyncs.
 */
export async function deviceListEdus(
  { db, settings }: Server,
  userId: UserId,
  changes: readonly (DeviceListChange & { streamId: number })[],
): Promise<Edu[]> {
  const latest = new Map(
    changes.flatMap((each) => (each.kind === "device" ? [[each.subject, each.streamId]] : [])),
  );
  const deviceIds = [...latest.keys()];
  const signingChanged = changes.some(({ kind }) => kind === "cross-signing");
  const [before, names, devices, keys] = await db.batch([
    findLastDeviceChange(userId, changes[0]?.streamId ?? 0),
    listDeviceNames(userId, deviceIds),
    latest.size > 0 ? listDeviceKeys([[userId, deviceIds]]) : known<DeviceKeys[]>([]),
    signingChanged ? listCrossSigningKeys([userId], undefined) : known<OwnedKey[]>([]),
  ]);
  const ordered = [...latest].toSorted(([, a], [, b]) => a - b);
  const updates = ordered.map(([deviceId, streamId], index): Edu => {
    const previous = ordered[index - 1]?.[1] ?? before?.streamId;
    const device = devices.find((each) => each.deviceId === deviceId);
    const name = settings.FEDERATE_DEVICE_NAMES ? names.get(deviceId) : undefined;
    return {
      type: "m.device_list_update",
      key: JSON.stringify([userId, deviceId]),
      content: {
        user_id: userId,
        device_id: deviceId,
        stream_id: streamId,
        prev_id: previous === undefined ? [] : [previous],
        deleted: !names.has(deviceId),
        device_display_name: name ?? undefined,
        keys: device && formatKeys(device),
      },
    };
  });
  if (keys.length === 0) return updates;
  const content = { user_id: userId, ...formatSigningKeys(keys) };
  return [{ type: "m.signing_key_update", key: userId, content }, ...updates];
}

/** Repeats a user's last update, from which a server can tell whether it has missed any. */
export async function latestDeviceListEdus(server: Server, userId: UserId): Promise<Edu[]> {
  const [last, firstDevice] = await server.db.batch([
    findLastDeviceChange(userId, FOREVER),
    findFirstDeviceId(userId),
  ]);
  const { streamId, subject } = last ?? { streamId: 0, subject: firstDevice };
  if (subject === undefined) return [];
  return deviceListEdus(server, userId, [
    { kind: "device", subject, streamId },
    { kind: "cross-signing", streamId },
  ]);
}
