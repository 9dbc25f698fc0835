// https://spec.matrix.org/v1.19/client-server-api/#redirect-uri-validation
import type { ClientMetadata } from "../../store/oauth-clients.ts";

export const isLoopback = ({ hostname }: URL): boolean =>
  ["localhost", "127.0.0.1", "[::1]"].includes(hostname);

/** The URL parser forgives spaces, controls and backslashes, which other parsers read otherwise. */
function parseUri(text: string): URL | undefined {
  const url = /[\s\p{Cc}\\]/u.test(text) ? null : URL.parse(text);
  return url && !url.username && !url.password ? url : undefined;
}

/** Whether a URI is HTTPS, on the host of the client's own URI or below it. */
export function isOnClientSite(uri: string, clientUri: string): boolean {
  const [url, site] = [parseUri(uri), parseUri(clientUri)];
  if (!site || !url || !/^https:\/\//i.test(uri)) return false;
  return `.${url.hostname}`.endsWith(`.${site.hostname}`);
}

/** A scheme with no dot, such as `javascript` or `file`, is nobody's private one. */
function isPrivateUse({ protocol, href }: URL, clientUri: string): boolean {
  const scheme = protocol.slice(0, -1);
  const reversed = new URL(clientUri).hostname.split(".").reverse().join(".");
  const isOwn = scheme.includes(".") && `${scheme}.`.startsWith(`${reversed}.`);
  return isOwn && !href.startsWith(`${protocol}//`);
}

const withoutLoopbackPort = (uri: string): string =>
  uri.replace(/^(http:\/\/(?:localhost|127\.0\.0\.1|\[::1\])):\d+(?=[/?]|$)/, "$1");

export function mayRegisterRedirect(uri: string, client: ClientMetadata): boolean {
  const url = parseUri(uri);
  if (!url || uri.includes("#")) return false;
  if (url.protocol === "https:") return isOnClientSite(uri, client.client_uri);
  if (client.application_type !== "native") return false;
  if (url.protocol !== "http:") return isPrivateUse(url, client.client_uri);
  return isLoopback(url) && url.port === "";
}

/** An exact match, except that an app on the loopback interface listens on any port. */
export function isRegisteredRedirect(uri: string, { redirect_uris }: ClientMetadata): boolean {
  if (!parseUri(uri)) return false;
  return redirect_uris.includes(uri) || redirect_uris.includes(withoutLoopbackPort(uri));
}
