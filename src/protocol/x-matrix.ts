// https://spec.matrix.org/v1.19/server-server-api/#request-authentication
import { isServerName } from "./identifiers.ts";
import type { Json } from "./json.ts";
import { signBytes, signedBytes, type SigningKey } from "./signing.ts";

/** What the signature on a request covers. `uri` is the path and query exactly as they are sent. */
export type SignedRequest = {
  method: string;
  uri: string;
  origin: string;
  destination: string;
  content?: Json;
};

export interface Credentials {
  origin: string;
  /** Servers older than v1.3 leave it out. */
  destination: string | undefined;
  keyId: string;
  signature: string;
}

/** The value of the Authorization header, in the plain form that every server reads. */
export function signRequest(request: SignedRequest, key: SigningKey): string {
  const signature = signBytes(signedBytes(request), key);
  return formatXMatrix({ ...request, keyId: key.keyId, signature });
}

export const formatXMatrix = (credentials: Credentials & { destination: string }): string =>
  `X-Matrix origin="${credentials.origin}",destination="${credentials.destination}",key="${credentials.keyId}",sig="${credentials.signature}"`;

/**
 * One parameter, after the scheme if it is the first of its header. A bare value cannot be empty,
 * or the blanks on either side of it would take quadratic time to match.
 */
const PARAMETER =
  /(X-Matrix +)?([\w!#$%&'*+.^`|~-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|([^\s",]+))[ \t]*(?:,[ \t,]*|$)/giy;

/**
 * Empty unless all of the value is well formed. A server with several keys may send a header for
 * each, and those arrive joined by commas.
 */
export function parseXMatrix(authorization: string): Credentials[] {
  const headers: Map<string, string>[] = [];
  let length = 0;
  for (const [whole, scheme, name = "", quoted, bare = ""] of authorization.matchAll(PARAMETER)) {
    if (scheme) headers.push(new Map());
    const parameters = headers.at(-1);
    if (!parameters || parameters.has(name.toLowerCase())) return [];
    parameters.set(name.toLowerCase(), quoted?.replaceAll(/\\(.)/g, "$1") ?? bare);
    length += whole.length;
  }
  const parsed = headers.map(toCredentials);
  return length === authorization.length && parsed.every((each) => each !== undefined)
    ? parsed
    : [];
}

function toCredentials(parameters: Map<string, string>): Credentials | undefined {
  const origin = parameters.get("origin");
  const keyId = parameters.get("key");
  // The spec's example says `sig`, as every server does, and its list says `signature`.
  const signature = parameters.get("sig") ?? parameters.get("signature");
  if (!isServerName(origin) || !keyId || !signature) return undefined;
  return { origin, destination: parameters.get("destination"), keyId, signature };
}
