// https://spec.matrix.org/v1.19/client-server-api/#scope
import { LIMITS } from "../../platform/limits/requests.ts";
import { oauthError } from "./errors.ts";

/** The stable spelling, and the proposal's, which deployed clients still send. */
const PREFIXES = ["urn:matrix:client:", "urn:matrix:org.matrix.msc2967.client:"];

const API_TOKENS = PREFIXES.map((prefix) => `${prefix}api:*`);
const DEVICE_PREFIXES = PREFIXES.map((prefix) => `${prefix}device:`);

export const SUPPORTED_SCOPES = ["openid", ...API_TOKENS];

export interface Scope {
  /** What is granted: the tokens that the server knows, as the client spelt them. */
  text: string;
  deviceId: string;
  openId: boolean;
}

function deviceIdIn(token: string): string | undefined {
  const prefix = DEVICE_PREFIXES.find((candidate) => token.startsWith(candidate));
  return prefix && token.slice(prefix.length);
}

export function parseScope(requested = ""): Scope {
  const tokens = [...new Set(requested.split(" "))].filter(
    (token) => SUPPORTED_SCOPES.includes(token) || deviceIdIn(token) !== undefined,
  );
  if (!tokens.some((token) => API_TOKENS.includes(token))) {
    throw oauthError("invalid_scope", "The scope must include urn:matrix:client:api:*");
  }
  const [deviceId, ...others] = new Set(tokens.flatMap((token) => deviceIdIn(token) ?? []));
  if (deviceId === undefined || others.length > 0) {
    throw oauthError("invalid_scope", "The scope must name exactly one device");
  }
  if (!/^[!#-[\]-~]+$/.test(deviceId) || deviceId.length > LIMITS.deviceIdLength) {
    throw oauthError("invalid_scope", "The device ID is too long, or not printable ASCII");
  }
  return { text: tokens.join(" "), deviceId, openId: tokens.includes("openid") };
}
