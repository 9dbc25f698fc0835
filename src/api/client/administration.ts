// https://spec.matrix.org/v1.19/client-server-api/#server-administration
import * as z from "zod";
import {
  changeFlags,
  requireAccount,
  requireOpenAccount,
} from "../../features/moderation/users.ts";
import { forbidden } from "../../protocol/errors.ts";
import { type Device, listDevices } from "../../store/users/devices.ts";
import type { Account } from "../../store/users/user-views.ts";
import { type Call, route } from "../http/route.ts";

/** The account to lock or suspend. The spec forbids doing either to another admin. */
async function requireTarget({
  server,
  requester,
  params: { userId },
}: Call<"/:userId", "admin">): Promise<Account> {
  const account = await requireOpenAccount(server, userId);
  if (account.admin && userId !== requester.userId) throw forbidden("That user is another admin");
  return account;
}

const sessionsOf = (devices: readonly Device[]): object => {
  const connections = devices
    .filter(({ lastSeenAt }) => lastSeenAt !== null)
    .map((device) => ({ ip: device.lastSeenAddress ?? undefined, last_seen: device.lastSeenAt }));
  return { sessions: [{ connections }] };
};

export const administrationRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/admin/whois/:userId",
    aliases: ["/_synapse/admin/v1/whois/:userId"],
    access: "user",
    async handle({ server, requester, request, params: { userId } }) {
      const isAdmin = requester.admin && !requester.suspended;
      if (userId !== requester.userId && !isAdmin) throw forbidden("You are not a server admin");
      const { userKey } = await requireAccount(server, userId);
      const devices = await server.db.run(listDevices(userKey));
      // Synapse lists every connection under one empty name, and its tools look only there.
      if (new URL(request.url).pathname.startsWith("/_synapse/"))
        return { user_id: userId, devices: { "": sessionsOf(devices) } };
      const byId = devices.map((device) => [device.deviceId, sessionsOf([device])] as const);
      return { user_id: userId, devices: Object.fromEntries(byId) };
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v1/admin/lock/:userId",
    access: "admin",
    handle: async (call) => ({ locked: (await requireTarget(call)).locked }),
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/v1/admin/lock/:userId",
    access: "admin",
    body: z.object({ locked: z.boolean() }),
    async handle(call) {
      await changeFlags(call.server, call.requester, await requireTarget(call), call.body);
      return call.body;
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v1/admin/suspend/:userId",
    access: "admin",
    handle: async (call) => ({ suspended: (await requireTarget(call)).suspended }),
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/v1/admin/suspend/:userId",
    access: "admin",
    body: z.object({ suspended: z.boolean() }),
    async handle(call) {
      await changeFlags(call.server, call.requester, await requireTarget(call), call.body);
      return call.body;
    },
  }),
];
