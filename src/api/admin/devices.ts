// https://element-hq.github.io/synapse/latest/admin_api/user_admin_api.html#user-devices
import * as z from "zod";
import { requireDevice } from "../../features/auth/devices.ts";
import {
  createDeviceFor,
  renameDeviceFor,
  requireAccount,
  requireOpenAccount,
  signOutDevices,
} from "../../features/moderation/users.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type Device, listDevices } from "../../store/users/devices.ts";
import { deviceId, deviceName } from "../http/account-fields.ts";
import { jsonReply } from "../http/replies.ts";
import { route } from "../http/route.ts";
import { optional } from "../http/schemas.ts";

const present = (userId: UserId, device: Device): object => ({
  user_id: userId,
  device_id: device.deviceId,
  display_name: device.displayName,
  last_seen_ts: device.lastSeenAt,
  last_seen_ip: device.lastSeenAddress,
});

export const userDeviceRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v2/users/:userId/devices",
    access: "admin",
    async handle({ server, params }) {
      const { userId, userKey } = await requireAccount(server, params.userId);
      const devices = await server.db.run(listDevices(userKey));
      return { devices: devices.map((device) => present(userId, device)), total: devices.length };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v2/users/:userId/devices",
    access: "admin",
    body: z.object({ device_id: deviceId.min(1) }),
    async handle({ server, requester, params, body }) {
      const account = await requireOpenAccount(server, params.userId);
      await createDeviceFor(server, requester, account, body.device_id);
      return jsonReply({}, 201);
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v2/users/:userId/devices/:deviceId",
    access: "admin",
    async handle({ server, params }) {
      const account = await requireAccount(server, params.userId);
      return present(account.userId, await requireDevice(server, account, params.deviceId));
    },
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v2/users/:userId/devices/:deviceId",
    access: "admin",
    body: z.object({ display_name: optional(deviceName) }),
    emptyBody: true,
    async handle({ server, requester, params, body }) {
      const change = { deviceId: params.deviceId, displayName: body.display_name };
      await renameDeviceFor(server, requester, await requireAccount(server, params.userId), change);
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v2/users/:userId/delete_devices",
    access: "admin",
    body: z.object({ devices: z.array(z.string()) }),
    async handle({ server, requester, params, body }) {
      const account = await requireAccount(server, params.userId);
      await signOutDevices(server, requester, account, body.devices);
      return {};
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v2/users/:userId/devices/:deviceId",
    access: "admin",
    async handle({ server, requester, params }) {
      const account = await requireAccount(server, params.userId);
      await signOutDevices(server, requester, account, [params.deviceId]);
      return {};
    },
  }),
];
