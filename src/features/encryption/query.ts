// https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv3keysquery
import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { formatSignedKey, type KeyUsage } from "../../protocol/signed-keys.ts";
import { listCrossSigningKeys } from "../../store/cross-signing.ts";
import { type DeviceKeys, listDeviceKeys } from "../../store/device-keys.ts";
import { type Query, together } from "../../store/sql.ts";
import type { Server } from "../server.ts";
import { type Failures, splitByServer } from "./remote-keys.ts";

/** Device IDs by user. An empty list asks for all of that user's devices. */
type KeyQuery = ReadonlyMap<UserId, readonly string[]>;

type PublishedKeys = Record<"device_keys" | `${KeyUsage}_keys`, JsonObject>;

export async function queryKeys(
  server: Server,
  viewer: UserId,
  wanted: KeyQuery,
): Promise<PublishedKeys & { failures: Failures }> {
  const { local, failures } = splitByServer(server, wanted);
  return { ...(await server.db.run(readLocalKeys(local, viewer))), failures };
}

/** With no viewer, it gives only what anybody may see. */
function readLocalKeys(wanted: KeyQuery, viewer: UserId | undefined): Query<PublishedKeys> {
  const userIds = [...wanted.keys()];
  return together([listDeviceKeys(wanted), listCrossSigningKeys(userIds, viewer)]).map(
    ([devices, crossSigningKeys]) => {
      const byUser = Map.groupBy(devices, ({ userId }) => userId);
      const keysFor = (usage: KeyUsage): JsonObject =>
        Object.fromEntries(
          crossSigningKeys
            .filter((key) => key.usage === usage)
            .map((key) => [key.userId, formatSignedKey(key)]),
        );
      return {
        // A user with no keys is listed too, or clients would keep asking.
        device_keys: Object.fromEntries(
          userIds.map((userId) => [userId, formatDevices(byUser.get(userId) ?? [])]),
        ),
        master_keys: keysFor("master"),
        self_signing_keys: keysFor("self_signing"),
        user_signing_keys: keysFor("user_signing"),
      };
    },
  );
}

const formatDevices = (devices: readonly DeviceKeys[]): JsonObject =>
  Object.fromEntries(
    devices.map((device) => [
      device.deviceId,
      {
        ...formatSignedKey(device),
        signatures: device.signatures,
        unsigned: { device_display_name: device.displayName ?? undefined },
      },
    ]),
  );
