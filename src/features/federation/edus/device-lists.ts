// https://spec.matrix.org/v1.19/server-server-api/#device-management
import { KEY_LIMITS } from "../../../platform/limits/keys.ts";
import type { UserId } from "../../../protocol/identifiers.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import { replaceSigningKeys } from "../../../store/cross-signing.ts";
import { recordRemoteChange } from "../../../store/device-list-changes.ts";
import { applyDeviceUpdate, forgetDeviceList } from "../../../store/remote-device-lists.ts";
import { listFollowedUsers } from "../../../store/shared-servers.ts";
import { type Query, together } from "../../../store/sql.ts";
import { changeDeviceLists } from "../../encryption/device-lists.ts";
import { parseRemoteDevice, parseRemoteSigningKey } from "../../encryption/remote-keys.ts";
import type { Server } from "../../server.ts";
import { isInteger, isUserOf } from "./edu.ts";

interface Update {
  userId: UserId;
  write: Query<unknown>;
}

export const receiveDeviceUpdates = (
  server: Server,
  origin: string,
  contents: readonly JsonObject[],
): Promise<void> =>
  applyUpdates(
    server,
    contents.flatMap((content) => {
      const { user_id: userId } = content;
      if (!isUserOf(origin, userId) || isEmptyList(content)) return [];
      return { userId, write: deviceWrite(userId, content) };
    }),
  );

/** How a user who has never changed a device or published a key is introduced. */
const isEmptyList = ({ stream_id, keys, deleted }: JsonObject): boolean =>
  stream_id === 0 && !keys && !deleted;

/** An update that cannot be read still means that the list has changed, as a gap does. */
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

export const receiveSigningKeys = (
  server: Server,
  origin: string,
  contents: readonly JsonObject[],
): Promise<void> =>
  applyUpdates(
    server,
    contents.flatMap(({ user_id: userId, master_key, self_signing_key }) => {
      if (!isUserOf(origin, userId)) return [];
      const master = parseRemoteSigningKey(master_key, userId, "master");
      const selfSigning = parseRemoteSigningKey(self_signing_key, userId, "self_signing");
      // With only one of the keys, we cannot tell whether the other still stands.
      const write =
        master && selfSigning
          ? replaceSigningKeys(userId, [master, selfSigning])
          : forgetDeviceList(userId);
      return { userId, write };
    }),
  );

/** Nothing is kept about a user whom nobody here follows. */
async function applyUpdates(server: Server, updates: readonly Update[]): Promise<void> {
  if (updates.length === 0) return;
  const followed = await server.db.run(listFollowedUsers(updates.map(({ userId }) => userId)));
  await changeDeviceLists(
    server,
    [...followed],
    together([
      ...updates.filter(({ userId }) => followed.has(userId)).map(({ write }) => write),
      ...[...followed].map(recordRemoteChange),
    ]),
  );
}
