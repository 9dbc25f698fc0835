// https://spec.matrix.org/v1.19/client-server-api/#server-metadata-discovery
import type { Server } from "../../core/server/server.ts";
import { GRANT_TYPES } from "../../features/oauth/clients.ts";
import { ALGORITHM, listPublicKeys } from "../../features/oauth/keys.ts";
import { SUPPORTED_SCOPES } from "../../features/oauth/scope.ts";
import { matrixError } from "../../protocol/errors.ts";
import { ACCOUNT_ACTIONS } from "../html/account-actions.ts";
import { accountUrl, issuerOf, offersOAuth } from "../http/issuer.ts";
import { route } from "../http/route.ts";

/** Refuses the request where OAuth is not offered. Clients then log in with a password. */
function requireIssuer(request: Request): string {
  if (offersOAuth(request)) return issuerOf(request);
  throw matrixError(404, "M_UNRECOGNIZED", "OAuth is offered over HTTPS and on localhost only");
}

const metadataOf = ({ settings }: Server, issuer: string): object => ({
  issuer,
  authorization_endpoint: `${issuer}oauth/authorize`,
  token_endpoint: `${issuer}oauth/token`,
  registration_endpoint: `${issuer}oauth/register`,
  revocation_endpoint: `${issuer}oauth/revoke`,
  device_authorization_endpoint: `${issuer}oauth/device`,
  userinfo_endpoint: `${issuer}oauth/userinfo`,
  jwks_uri: `${issuer}.well-known/jwks.json`,
  account_management_uri: accountUrl({ url: issuer }),
  account_management_actions_supported: [...ACCOUNT_ACTIONS.keys()],
  scopes_supported: SUPPORTED_SCOPES,
  response_types_supported: ["code"],
  response_modes_supported: ["query", "fragment"],
  grant_types_supported: GRANT_TYPES,
  code_challenge_methods_supported: ["S256"],
  token_endpoint_auth_methods_supported: ["none"],
  revocation_endpoint_auth_methods_supported: ["none"],
  prompt_values_supported: [
    "login",
    "consent",
    ...(settings.REGISTRATION === "closed" ? [] : ["create"]),
  ],
  subject_types_supported: ["public"],
  id_token_signing_alg_values_supported: [ALGORITHM],
  claims_supported: ["iss", "sub", "aud", "iat", "exp", "auth_time", "nonce"],
  request_uri_parameter_supported: false,
  authorization_response_iss_parameter_supported: true,
});

export const oauthDiscoveryRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v1/auth_metadata",
    aliases: [
      "/_matrix/client/unstable/org.matrix.msc2965/auth_metadata",
      "/.well-known/openid-configuration",
      "/.well-known/oauth-authorization-server",
    ],
    access: "public",
    handle: ({ server, request }) => metadataOf(server, requireIssuer(request)),
  }),

  // An earlier draft of the proposal, which older releases of Element Web follow.
  route({
    method: "GET",
    path: "/_matrix/client/unstable/org.matrix.msc2965/auth_issuer",
    access: "public",
    handle: ({ request }) => ({ issuer: requireIssuer(request) }),
  }),

  route({
    method: "GET",
    path: "/.well-known/jwks.json",
    access: "public",
    handle: async ({ server }) => ({ keys: await listPublicKeys(server) }),
  }),
];
