// https://spec.matrix.org/v1.19/client-server-api/#legacy-account-management
import * as z from "zod";
import { notForGuests } from "../../../core/requester/restrictions.ts";
import type { Server } from "../../../core/server/server.ts";
import {
  changePassword,
  requireMaySetPassword,
  resetPassword,
} from "../../../features/auth/change-password.ts";
import { deactivate } from "../../../features/auth/deactivate.ts";
import { emailStage, requireConfirmed } from "../../../features/auth/email-stage.ts";
import {
  confirmIdentity,
  requireInteractiveAuth,
} from "../../../features/auth/interactive-auth.ts";
import { requirePasswords } from "../../../features/auth/passwords.ts";
import type { UserId } from "../../../protocol/identifiers.ts";
import { canSendEmail } from "../../../remote/email.ts";
import { listPeopleAmong } from "../../../store/appservices/users.ts";
import { auth, newPassword } from "../../http/account-fields.ts";
import { missingToken } from "../../http/credentials.ts";
import { route } from "../../http/route.ts";
import { optional } from "../../http/schemas.ts";

/**
 * Whether a user belongs to the calling application service, and so has no password to give. A
 * person who merely falls within its namespace does not.
 */
const isCallersOwnUser = async ({ db, caller }: Server, userId: UserId): Promise<boolean> =>
  caller !== undefined &&
  userId !== caller.appservice.sender &&
  (await db.run(listPeopleAmong([userId]))).length === 0;

export const ownAccountRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/account/whoami",
    access: "user",
    guests: true,
    handle: ({ requester }) => ({
      user_id: requester.userId,
      device_id: requester.deviceId || undefined,
      is_guest: requester.guest,
    }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/account/password",
    access: "optional",
    whileSuspended: true,
    body: z.object({ auth, new_password: newPassword, logout_devices: optional(z.boolean()) }),
    async handle({ server, requester, body }) {
      const change = { password: body.new_password, logOutOthers: body.logout_devices ?? true };
      if (requester) {
        if (requester.guest) throw notForGuests();
        // This is checked before interactive auth too, so that nobody completes that for nothing.
        await requireMaySetPassword(server, requester.userKey);
        await confirmIdentity(server, requester, body.auth, ["change-password"]);
        await changePassword(server, requester, change);
        return {};
      }
      if (!canSendEmail(server)) throw missingToken();
      requirePasswords(server);
      const { passedWith } = await requireInteractiveAuth(server, body.auth, {
        operation: ["reset-password"],
        stages: [emailStage(server, "reset")],
        remember: {},
      });
      const link = await requireConfirmed(server, "reset", passedWith.threepid_creds);
      await resetPassword(server, link, change);
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/account/deactivate",
    access: "user",
    endsLogin: true,
    whileSuspended: true,
    body: z.object({ auth, erase: optional(z.boolean()) }),
    async handle({ server, requester, body }) {
      // The auth session is not bound to `erase`, since Element opens it before asking about that.
      if (!(await isCallersOwnUser(server, requester.userId)))
        await confirmIdentity(server, requester, body.auth, ["deactivate"]);
      const result = await deactivate(server, requester, { erase: body.erase ?? false });
      return { id_server_unbind_result: result };
    },
  }),
];
