// https://spec.matrix.org/v1.19/client-server-api/#device-management
import * as z from "zod";
import {
  ensureDevice,
  removeDevices,
  renameDevice,
  requireDevice,
} from "../../../features/auth/devices.ts";
import { type AuthData, confirmIdentity } from "../../../features/auth/interactive-auth.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { type Device, listDevices } from "../../../store/users/devices.ts";
import { auth, deviceId, deviceName } from "../../http/account-fields.ts";
import { parseShape } from "../../http/input.ts";
import { jsonReply } from "../../http/replies.ts";
import { type Call, route } from "../../http/route.ts";
import { optional } from "../../http/schemas.ts";

const present = (device: Device): object => ({
  device_id: device.deviceId,
  display_name: device.displayName ?? undefined,
  last_seen_ts: device.lastSeenAt ?? undefined,
  last_seen_ip: device.lastSeenAddress ?? undefined,
});

async function confirmAndRemove(
  { server, requester, body }: Call<string, "user", { auth?: AuthData }>,
  deviceIds: readonly string[],
): Promise<object> {
  const operation = ["delete-devices", deviceIds.toSorted()];
  // https://spec.matrix.org/v1.19/application-service-api/#deleting-devices
  if (!server.caller) await confirmIdentity(server, requester, body.auth, operation);
  await removeDevices(server, requester, { only: deviceIds });
  return {};
}

export const deviceRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/devices",
    access: "user",
    guests: true,
    async handle({ server, requester }) {
      const devices = await server.db.run(listDevices(requester.userKey));
      return { devices: devices.map(present) };
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v3/devices/:deviceId",
    access: "user",
    guests: true,
    async handle({ server, requester, params }) {
      return present(await requireDevice(server, requester, params.deviceId));
    },
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/v3/devices/:deviceId",
    access: "user",
    stores: true,
    guests: true,
    whileSuspended: true,
    body: z.object({ display_name: optional(deviceName) }),
    async handle({ server, requester, params, body, address }) {
      if (server.caller) {
        const id = parseShape(deviceId, params.deviceId, invalidParam);
        const device = { deviceId: id, displayName: body.display_name, address };
        if (await ensureDevice(server, requester, device)) return jsonReply({}, 201);
      }
      await renameDevice(server, requester, { ...params, displayName: body.display_name });
      return {};
    },
  }),

  route({
    method: "DELETE",
    path: "/_matrix/client/v3/devices/:deviceId",
    access: "user",
    whileSuspended: true,
    body: z.object({ auth }),
    emptyBody: true,
    handle: (call) => confirmAndRemove(call, [call.params.deviceId]),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/delete_devices",
    access: "user",
    whileSuspended: true,
    body: z.object({ auth, devices: z.array(z.string()) }),
    handle: (call) => confirmAndRemove(call, call.body.devices),
  }),
];
