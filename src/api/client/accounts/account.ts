// https://spec.matrix.org/v1.19/client-server-api/#legacy-account-management
import * as z from "zod";
import { changePassword } from "../../../features/accounts/change-password.ts";
import { deactivate } from "../../../features/accounts/deactivate.ts";
import { confirmIdentity } from "../../../features/accounts/interactive-auth.ts";
import { route } from "../../route.ts";
import { optional } from "../../schemas.ts";
import { auth, newPassword } from "./fields.ts";

export const ownAccountRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/account/whoami",
    access: "user",
    guests: true,
    handle: ({ requester }) => ({
      user_id: requester.userId,
      device_id: requester.deviceId || undefined,
      is_guest: false,
    }),
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v3/account/3pid",
    access: "user",
    // The server has no way to add an email address or a phone number to an account.
    handle: () => ({ threepids: [] }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/account/password",
    access: "user",
    whileSuspended: true,
    body: z.object({ auth, new_password: newPassword, logout_devices: optional(z.boolean()) }),
    async handle({ server, requester, body }) {
      await confirmIdentity(server, requester, body.auth, ["change-password"]);
      await changePassword(server, requester, {
        password: body.new_password,
        logOutOthers: body.logout_devices ?? true,
      });
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/account/deactivate",
    access: "user",
    whileSuspended: true,
    body: z.object({ auth, erase: optional(z.boolean()) }),
    async handle({ server, requester, body }) {
      // `erase` is no part of the operation: Element opens the session before it asks about that.
      await confirmIdentity(server, requester, body.auth, ["deactivate"]);
      await deactivate(server, requester, { erase: body.erase ?? false });
      return { id_server_unbind_result: "success" };
    },
  }),
];
