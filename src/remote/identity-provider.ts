// Requests to an OpenID Connect provider, for SSO.
// https://openid.net/specs/openid-connect-core-1_0.html#CodeFlowAuth
import {
  createLocalJWKSet,
  errors,
  type JSONWebKeySet,
  jwtVerify,
  type JWTVerifyGetKey,
} from "jose";
import * as z from "zod";
import { issuerName, type Provider, providerUrl } from "../platform/provider-settings.ts";
import type { JsonObject } from "../protocol/json.ts";
import { guardedFetch, type OutboundRequest, readJsonReply, type Sender } from "./outbound.ts";

/** The timeout for one request to a provider. */
const REQUEST_TIMEOUT_MS = 10_000;
const MAX_REPLY_BYTES = 262_144;
/** How far a provider's clock may be from ours. */
const CLOCK_SKEW_SECONDS = 120;
/** The oldest logout token that is taken, since older providers give it no expiry. */
const LOGOUT_TOKEN_SECONDS = 300;

/** What a provider says about a person. */
export type Claims = Record<string, unknown> & { sub: string; sid?: string };

const metadataShape = z.object({
  issuer: z.string(),
  authorization_endpoint: providerUrl,
  token_endpoint: providerUrl,
  jwks_uri: providerUrl,
  userinfo_endpoint: providerUrl.optional(),
  token_endpoint_auth_methods_supported: z.array(z.string()).default(["client_secret_basic"]),
});

type Metadata = z.output<typeof metadataShape>;

const tokensShape = z.object({ id_token: z.string(), access_token: z.string() });

/** OpenID Connect allows a subject 255 characters. */
const subject = z.string().min(1).max(255);
const sid = z.string().min(1).max(1024).optional();

const subjectShape = z.looseObject({ sub: subject, sid: sid.catch(undefined) });

/** The required event and the lack of a nonce keep an ID token from passing for a logout token. */
const logoutShape = z
  .object({
    sub: subject.optional(),
    sid,
    events: z.object({ "http://schemas.openid.net/event/backchannel-logout": z.object({}) }),
    nonce: z.never().optional(),
  })
  .refine((claims) => claims.sub ?? claims.sid, { path: ["sub"] });

/**
 * The name of the field or claim that an error is about. The log would strip it from the error's
 * message.
 */
export function faultyField(error: unknown): string | undefined {
  if (error instanceof z.ZodError) return error.issues[0]?.path.join(".");
  const isClaim =
    error instanceof errors.JWTClaimValidationFailed || error instanceof errors.JWTExpired;
  return isClaim ? error.claim : undefined;
}

async function fetchJson(
  sender: Sender,
  url: string,
  { headers, ...request }: OutboundRequest = {},
): Promise<JsonObject> {
  const response = await guardedFetch(sender, url, {
    ...request,
    headers: { Accept: "application/json", ...headers },
    timeoutMs: REQUEST_TIMEOUT_MS,
    maxBytes: MAX_REPLY_BYTES,
  });
  return readJsonReply(new URL(url).host, response);
}

/**
 * Fetches a provider's metadata. Neither the metadata nor the keys are cached: signing in is rare,
 * and a change takes effect at once.
 * https://openid.net/specs/openid-connect-discovery-1_0.html#ProviderConfig
 */
export async function fetchMetadata(sender: Sender, { issuer }: Provider): Promise<Metadata> {
  const document = await fetchJson(sender, `${issuer}/.well-known/openid-configuration`);
  const metadata = metadataShape.parse(document);
  if (issuerName(metadata.issuer) === issuer) return metadata;
  throw new Error(`The provider calls itself ${metadata.issuer}`);
}

interface Redemption {
  code: string;
  /** The issuer that the browser's request names, if it names one. */
  iss: string | undefined;
  redirectUri: string;
  verifier: string;
  nonce: string;
}

const formEncode = (text: string): string =>
  new URLSearchParams({ "": text }).toString().slice("=".length);

/** https://www.rfc-editor.org/rfc/rfc6749#section-2.3.1 */
function credentialsFor(
  { client_id, client_secret }: Provider,
  { token_endpoint_auth_methods_supported: methods }: Metadata,
): { headers?: Record<string, string>; fields?: Record<string, string> } {
  if (client_secret === undefined) return { fields: { client_id } };
  if (!methods.includes("client_secret_basic")) return { fields: { client_id, client_secret } };
  const pair = `${formEncode(client_id)}:${formEncode(client_secret)}`;
  return { headers: { Authorization: `Basic ${btoa(pair)}` } };
}

/** Exchanges a code for verified claims. Throws if anything is amiss. */
export async function redeemCode(
  sender: Sender,
  provider: Provider,
  { code, iss, redirectUri, verifier, nonce }: Redemption,
): Promise<Claims> {
  const metadata = await fetchMetadata(sender, provider);
  // https://www.rfc-editor.org/rfc/rfc9207#section-2.4
  if (iss !== undefined && iss !== metadata.issuer) throw new Error("Another issuer sent the code");
  const { headers, fields } = credentialsFor(provider, metadata);
  const [reply, keys] = await Promise.all([
    fetchJson(sender, metadata.token_endpoint, {
      method: "POST",
      headers: { ...headers, "Content-Type": "application/x-www-form-urlencoded" },
      body: new URLSearchParams({
        ...fields,
        grant_type: "authorization_code",
        code,
        redirect_uri: redirectUri,
        code_verifier: verifier,
      }).toString(),
    }),
    fetchJson(sender, metadata.jwks_uri),
  ]);
  const tokens = tokensShape.parse(reply);
  const expected = { issuer: metadata.issuer, audience: provider.client_id, nonce };
  const claims = await verifyIdToken(tokens.id_token, keys, expected);
  if (!metadata.userinfo_endpoint) return claims;

  // Many providers give names and groups only at the userinfo endpoint.
  const profile = await fetchJson(sender, metadata.userinfo_endpoint, {
    headers: { Authorization: `Bearer ${tokens.access_token}` },
  });
  if (profile.sub !== claims.sub) throw new Error("The user info is about somebody else");
  return { ...profile, sid: undefined, ...claims };
}

/** A key set holds only public keys, so a token that is unsigned or signed with a secret fails. */
const keySetOf = (keys: JsonObject): JWTVerifyGetKey =>
  createLocalJWKSet(keys as unknown as JSONWebKeySet);

/** https://openid.net/specs/openid-connect-core-1_0.html#IDTokenValidation */
async function verifyIdToken(
  token: string,
  keys: JsonObject,
  { issuer, audience, nonce }: Record<"issuer" | "audience" | "nonce", string>,
): Promise<Claims> {
  const { payload } = await jwtVerify(token, keySetOf(keys), {
    issuer,
    audience,
    requiredClaims: ["exp", "iat"],
    clockTolerance: CLOCK_SKEW_SECONDS,
  });
  if (payload.nonce !== nonce) throw new Error("The ID token has the wrong nonce");
  if ((payload.azp ?? audience) !== audience) throw new Error("The ID token is for another client");
  return subjectShape.parse(payload);
}

/** https://openid.net/specs/openid-connect-backchannel-1_0.html#Validation */
export async function verifyLogoutToken(
  sender: Sender,
  provider: Provider,
  token: string,
): Promise<{ sub?: string; sid?: string }> {
  const { issuer, jwks_uri } = await fetchMetadata(sender, provider);
  const { payload } = await jwtVerify(token, keySetOf(await fetchJson(sender, jwks_uri)), {
    issuer,
    audience: provider.client_id,
    maxTokenAge: LOGOUT_TOKEN_SECONDS,
    clockTolerance: CLOCK_SKEW_SECONDS,
  });
  return logoutShape.parse(payload);
}
