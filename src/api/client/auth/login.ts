// https://spec.matrix.org/v1.19/client-server-api/#legacy-login
import * as z from "zod";
import { removeDevices } from "../../../features/auth/devices.ts";
import { confirmIdentity } from "../../../features/auth/interactive-auth.ts";
import { issueLoginToken } from "../../../features/auth/login-tokens.ts";
import { refreshTokens } from "../../../features/auth/refresh.ts";
import { SSO_LIMITS } from "../../../platform/limits/accounts.ts";
import { matrixError } from "../../../protocol/errors.ts";
import { deleteBrowserSessions } from "../../../store/auth/browser-sessions.ts";
import { auth } from "../../http/account-fields.ts";
import { route } from "../../http/route.ts";
import { ssoFlows } from "../../pages/auth/sso-login.tsx";
import { LOGIN_TYPES, loginBody } from "./login-types.ts";

export const loginRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/login",
    access: "public",
    handle: ({ server, request }) => ({
      flows: [
        ...LOGIN_TYPES.filter(({ isOffered }) => isOffered?.(server) ?? true).map(
          ({ type, details }) => ({ type, ...details }),
        ),
        ...ssoFlows(server, request),
      ],
    }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/login",
    access: "public",
    rate: "signIn",
    body: loginBody,
    async handle(call) {
      const { server, body, address } = call;
      const chosen = LOGIN_TYPES.find(({ type }) => type === body.type);
      if (!chosen) throw matrixError(400, "M_UNKNOWN", "Unknown login type");
      const credentials = await chosen.logIn(call, {
        deviceId: body.device_id,
        displayName: body.initial_device_display_name,
        refreshable: body.refresh_token,
        address,
      });
      return { ...credentials, home_server: server.name };
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v1/login/get_token",
    access: "user",
    whileSuspended: true,
    rate: "loginToken",
    body: z.object({ auth }),
    async handle({ server, requester, body }) {
      await confirmIdentity(server, requester, body.auth, ["get-login-token"]);
      // An application service that acts for a user may have no device.
      const deviceKey = requester.deviceId === "" ? undefined : requester.deviceKey;
      return {
        login_token: await issueLoginToken(server, { userKey: requester.userKey, deviceKey }),
        expires_in_ms: SSO_LIMITS.loginTokenMs,
      };
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/refresh",
    access: "public",
    body: z.object({ refresh_token: z.string() }),
    handle: ({ server, body }) => refreshTokens(server, body.refresh_token),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/logout",
    access: "user",
    endsLogin: true,
    guests: true,
    whileLocked: true,
    whileSuspended: true,
    async handle({ server, requester }) {
      await removeDevices(server, requester, { only: [requester.deviceId] });
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/logout/all",
    access: "user",
    endsLogin: true,
    guests: true,
    whileLocked: true,
    whileSuspended: true,
    async handle({ server, requester }) {
      await removeDevices(
        server,
        requester,
        { except: [] },
        deleteBrowserSessions(requester.userKey),
      );
      return {};
    },
  }),
];
