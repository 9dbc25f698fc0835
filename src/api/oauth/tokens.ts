// The endpoints at which OAuth clients obtain, refresh and revoke tokens.
import * as z from "zod";
import { DEVICE_GRANT } from "../../features/oauth/clients.ts";
import { exchangeCode } from "../../features/oauth/code-grant.ts";
import { exchangeDeviceCode, issueDeviceCode } from "../../features/oauth/device-grant.ts";
import { oauthError } from "../../features/oauth/errors.ts";
import { refreshLogin, revokeToken } from "../../features/oauth/logins.ts";
import { OAUTH_LIMITS } from "../../platform/limits/accounts.ts";
import { invalidParam, missingParam } from "../../protocol/errors.ts";
import { parseShape, readForm } from "../http/input.ts";
import { issuerOf } from "../http/issuer.ts";
import { route } from "../http/route.ts";
import { oauthErrorReply } from "./refusals.ts";

function required(form: Record<string, string>, name: string): string {
  const value = form[name];
  if (value === undefined) throw missingParam(`${name} is required`);
  return value;
}

/** https://www.rfc-editor.org/rfc/rfc7636#section-4.1 */
const verifierShape = z
  .string()
  .regex(/^[\w.~-]{43,128}$/, "code_verifier must be 43 to 128 unreserved characters");

export const tokenRoutes = [
  // https://spec.matrix.org/v1.19/client-server-api/#grant-types
  route({
    method: "POST",
    path: "/oauth/token",
    // Apps that were running during an import have matrix-authentication-service's paths.
    aliases: ["/oauth2/token"],
    access: "public",
    rate: "oauthToken",
    async handle({ server, request, address }) {
      const form = await readForm(request);
      const caller = { clientId: required(form, "client_id"), issuer: issuerOf(request), address };
      switch (required(form, "grant_type")) {
        case "authorization_code":
          return exchangeCode(server, caller, {
            code: required(form, "code"),
            redirectUri: required(form, "redirect_uri"),
            verifier: parseShape(verifierShape, required(form, "code_verifier"), invalidParam),
          });
        case "refresh_token":
          return refreshLogin(server, caller, required(form, "refresh_token"));
        case DEVICE_GRANT:
          return exchangeDeviceCode(server, caller, required(form, "device_code"));
        default:
          throw oauthError("unsupported_grant_type", "Unknown grant type");
      }
    },
    refuse: oauthErrorReply,
  }),

  // https://spec.matrix.org/v1.19/client-server-api/#token-revocation
  route({
    method: "POST",
    path: "/oauth/revoke",
    aliases: ["/oauth2/revoke"],
    access: "public",
    rate: "oauthToken",
    async handle({ server, request }) {
      await revokeToken(server, required(await readForm(request), "token"));
      return {};
    },
    refuse: oauthErrorReply,
  }),

  // https://spec.matrix.org/v1.19/client-server-api/#device-authorisation-flow
  route({
    method: "POST",
    path: "/oauth/device",
    access: "public",
    rate: "oauthStart",
    async handle({ server, request }) {
      const form = await readForm(request);
      const codes = await issueDeviceCode(server, required(form, "client_id"), form.scope);
      const link = `${issuerOf(request)}link`;
      return {
        device_code: codes.deviceCode,
        user_code: codes.userCode,
        verification_uri: link,
        verification_uri_complete: `${link}?code=${codes.userCode}`,
        expires_in: OAUTH_LIMITS.deviceCodeMs / 1000,
        interval: OAUTH_LIMITS.devicePollMs / 1000,
      };
    },
    refuse: oauthErrorReply,
  }),
];
