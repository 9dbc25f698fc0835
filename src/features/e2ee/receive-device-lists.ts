// Applies other servers' device-list and signing-key updates to the cache of remote users' keys.
// https://spec.matrix.org/v1.19/server-server-api/#device-management
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { spendBytes } from "../../core/quotas/allowances.ts";
import type { Server } from "../../core/server/server.ts";
import { KEY_LIMITS } from "../../platform/limits/e2ee.ts";
import { ROW_BYTES } from "../../platform/limits/storage.ts";
import { isInteger, isUserOf } from "../../protocol/edus.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { replaceSigningKeys } from "../../store/e2ee/cross-signing.ts";
import { recordRemoteChanges } from "../../store/e2ee/device-list-changes.ts";
import { applyDeviceUpdate, forgetDeviceList } from "../../store/e2ee/remote-device-lists.ts";
import { mayHaveOmittedMembers } from "../../store/room/partial-state.ts";
import { listFollowedUsers } from "../../store/room/shared-servers.ts";
import { sendDeviceListsToAppservices } from "../appservices/device-lists.ts";
import { parseRemoteDevice, parseRemoteSigningKey } from "./remote-keys.ts";

/**
 * The largest cross-signing keys that an EDU may store. Larger ones are fetched when a client asks.
 */
const PUSHED_SIGNING_KEYS_BYTES = 4000;

interface Update {
  userId: UserId;
  write: Query<unknown>;
  lastingBytes?: number;
}

function parseDeviceUpdate(origin: string, content: JsonObject): Update | undefined {
  const { user_id: userId } = content;
  if (!isUserOf(origin, userId) || isEmptyList(content)) return undefined;
  return { userId, write: deviceWrite(userId, content) };
}

/** Whether an update only introduces a user who has never changed a device or published a key. */
export const isEmptyList = ({ stream_id, keys, deleted }: JsonObject): boolean =>
  stream_id === 0 && !keys && !deleted;

/**
 * The write for a device-list update. A malformed update still means that the list has changed, so
 * it drops the cached list.
 */
function deviceWrite(userId: UserId, content: JsonObject): Query<unknown> {
  const { device_id: deviceId, stream_id: streamId, device_display_name: name } = content;
  const previousIds = content.prev_id ?? [];
  if (typeof deviceId !== "string" || !isInteger(streamId)) return forgetDeviceList(userId);
  if (!Array.isArray(previousIds) || !previousIds.every(isInteger)) return forgetDeviceList(userId);
  if (Buffer.byteLength(deviceId) > KEY_LIMITS.signedKeyBytes) return forgetDeviceList(userId);
  const update = { userId, deviceId, streamId, previousIds };
  if (content.deleted === true) return applyDeviceUpdate({ ...update, keys: undefined });
  // Some servers leave the keys out of every update, so their absence does not mean there are none.
  const keys = parseRemoteDevice(content.keys, { userId, deviceId }, name);
  return keys ? applyDeviceUpdate({ ...update, keys }) : forgetDeviceList(userId);
}

function parseSigningKeyUpdate(origin: string, content: JsonObject): Update | undefined {
  const { user_id: userId } = content;
  if (!isUserOf(origin, userId)) return undefined;
  const master = parseRemoteSigningKey(content.master_key, userId, "master");
  const selfSigning = parseRemoteSigningKey(content.self_signing_key, userId, "self_signing");
  // With only one of the keys, we cannot tell whether the other is still valid.
  const keys = master && selfSigning && [master, selfSigning];
  const lastingBytes = keys ? Buffer.byteLength(JSON.stringify(keys)) : 0;
  return keys && lastingBytes <= PUSHED_SIGNING_KEYS_BYTES
    ? { userId, write: replaceSigningKeys(userId, keys), lastingBytes }
    : { userId, write: forgetDeviceList(userId) };
}

/**
 * Applies all of a transaction's updates in one write. Nothing is kept about a user whose devices
 * nobody here tracks, unless a partial state may have omitted them. If application services cannot
 * be told, the transaction fails and its sender repeats it.
 */
export async function receiveKeyUpdates(
  server: Server,
  origin: string,
  contents: { devices: readonly JsonObject[]; signingKeys: readonly JsonObject[] },
): Promise<void> {
  const updates = [
    ...contents.devices.flatMap((content) => parseDeviceUpdate(origin, content) ?? []),
    ...contents.signingKeys.flatMap((content) => parseSigningKeyUpdate(origin, content) ?? []),
  ];
  if (updates.length === 0) return;
  const named = new Set(updates.map(({ userId }) => userId));
  const [readFollowed, mayBeOmitted] = await server.db.batch([
    listFollowedUsers(server.name, [...named]),
    mayHaveOmittedMembers(origin),
  ]);
  const members = await readFollowed(server.db);
  const followed = mayBeOmitted ? named : members;
  if (followed.size === 0) return;
  const userIds = [...followed];
  // Signing keys count against the quota, since they are kept for good while a cached device list
  // expires. So do the rows of users who may turn out to be in no room.
  const lastingBytes = updates
    .filter(({ userId }) => followed.has(userId))
    .reduce(
      (sum, update) => sum + (update.lastingBytes ?? 0),
      (followed.size - members.size) * ROW_BYTES.small,
    );
  if (lastingBytes > 0)
    await spendBytes(server, { kind: "server", limit: "allowance" }, lastingBytes);
  const writes = updates.filter(({ userId }) => followed.has(userId)).map(({ write }) => write);
  await writeAndWake(server, together([...writes, recordRemoteChanges(userIds)]));
  await sendDeviceListsToAppservices(server, userIds);
}
