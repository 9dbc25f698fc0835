// https://spec.matrix.org/v1.19/client-server-api/#legacy-login
import * as z from "zod";
import { removeDevices } from "../../../features/accounts/devices.ts";
import { logIn } from "../../../features/accounts/login.ts";
import { refreshTokens } from "../../../features/accounts/tokens.ts";
import { forbidden, matrixError, missingParam } from "../../../protocol/errors.ts";
import { deleteBrowserSessions } from "../../../store/browser-sessions.ts";
import { route } from "../../route.ts";
import { optional } from "../../schemas.ts";
import { deviceFields, identifier } from "./fields.ts";

const loginBody = z.object({
  type: z.string(),
  identifier,
  user: optional(z.string()),
  medium: optional(z.string()),
  password: optional(z.string()),
  ...deviceFields,
});

function parseLogin(body: z.output<typeof loginBody>): { name: string; password: string } {
  if (body.type !== "m.login.password") throw matrixError(400, "M_UNKNOWN", "Unknown login type");
  const kind = body.identifier?.type ?? (body.medium ? "m.id.thirdparty" : "m.id.user");
  if (kind === "m.id.thirdparty" || kind === "m.id.phone") {
    throw forbidden("No account has that email address or phone number");
  }
  if (kind !== "m.id.user") throw matrixError(400, "M_UNKNOWN", "Unknown identifier type");
  const name = body.identifier?.user ?? body.user;
  if (name === undefined) throw missingParam("identifier.user is required");
  if (body.password === undefined) throw missingParam("password is required");
  return { name, password: body.password };
}

export const loginRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/login",
    access: "public",
    handle: () => ({ flows: [{ type: "m.login.password" }] }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/login",
    access: "public",
    rate: "signIn",
    body: loginBody,
    async handle({ server, body, address }) {
      const credentials = await logIn(server, parseLogin(body), {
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
    path: "/_matrix/client/v3/refresh",
    access: "public",
    body: z.object({ refresh_token: z.string() }),
    handle: ({ server, body }) => refreshTokens(server, body.refresh_token),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/logout",
    access: "user",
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
