// https://spec.matrix.org/v1.19/client-server-api/#legacy-login
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { logInForAppservice } from "../../../features/auth/appservice-accounts.ts";
import type { DeviceRequest } from "../../../features/auth/devices.ts";
import { logInWithToken } from "../../../features/auth/login-tokens.ts";
import { type Login, logIn } from "../../../features/auth/login.ts";
import { forbidden, matrixError, missingParam } from "../../../protocol/errors.ts";
import { isEmailAddress } from "../../../protocol/third-party.ts";
import { deviceFields, identifier } from "../../http/account-fields.ts";
import { APPSERVICE_LOGIN, requireAppserviceToken } from "../../http/credentials.ts";
import type { Call } from "../../http/route.ts";
import { optional } from "../../http/schemas.ts";

export const loginBody = z.object({
  type: z.string(),
  identifier,
  user: optional(z.string()),
  medium: optional(z.string()),
  address: optional(z.string()),
  password: optional(z.string()),
  token: optional(z.string()),
  ...deviceFields,
});

type LoginCall = Call<string, "public", z.output<typeof loginBody>>;

interface LoginType {
  type: string;
  /** Further fields for this type's entry in the list of login flows. */
  details?: object;
  /** Whether it is in that list. By default it is. */
  isOffered?: (server: Server) => boolean;
  logIn: (call: LoginCall, device: DeviceRequest) => Promise<Login>;
}

/** The localpart, user ID or email address of whoever is logging in. */
function nameIn({ body }: LoginCall): string {
  const kind = body.identifier?.type ?? (body.medium ? "m.id.thirdparty" : "m.id.user");
  if (kind === "m.id.thirdparty" || kind === "m.id.phone") {
    const address = body.identifier?.address ?? body.address;
    if (address !== undefined && isEmailAddress(address)) return address;
    throw forbidden("No account has that email address or phone number");
  }
  if (kind !== "m.id.user") throw matrixError(400, "M_UNKNOWN", "Unknown identifier type");
  const name = body.identifier?.user ?? body.user;
  if (name === undefined) throw missingParam("identifier.user is required");
  return name;
}

/** Every `type` that POST /login takes. */
export const LOGIN_TYPES: readonly LoginType[] = [
  {
    type: "m.login.password",
    isOffered: ({ settings }) => settings.PASSWORDS,
    async logIn(call, device) {
      const name = nameIn(call);
      const { password } = call.body;
      if (password === undefined) throw missingParam("password is required");
      return logIn(call.server, { name, password, address: call.address }, device);
    },
  },
  {
    type: APPSERVICE_LOGIN,
    async logIn(call, device) {
      requireAppserviceToken(call.server, call.request);
      return logInForAppservice(call.server, nameIn(call), device);
    },
  },
  {
    type: "m.login.token",
    details: { get_login_token: true },
    async logIn({ server, body: { token } }, device) {
      if (token === undefined) throw missingParam("token is required");
      return logInWithToken(server, token, device);
    },
  },
];
