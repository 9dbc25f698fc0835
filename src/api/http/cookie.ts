// A browser has one cookie, which holds a random token. Signing in replaces the token with one that
// has a session in D1.
import { parse, serialize } from "hono/utils/cookie";
import { OAUTH_LIMITS } from "../../platform/limits/accounts.ts";
import { digest, isSameSecret } from "../../platform/secrets.ts";

/**
 * The `__Host-` prefix keeps other subdomains from setting the cookie. Over plain HTTP the name
 * includes the port, because all ports of localhost share their cookies.
 */
function cookieFor(request: Request): { name: string; secure: boolean } {
  const { protocol, port } = new URL(request.url);
  const secure = protocol === "https:";
  return { name: secure ? "__Host-myelin" : `myelin${port}`, secure };
}

export function readBrowserToken(request: Request): string | undefined {
  const { name } = cookieFor(request);
  return parse(request.headers.get("Cookie") ?? "", name)[name] || undefined;
}

export function formatCookie(request: Request, token: string): string {
  const { name, secure } = cookieFor(request);
  const maxAge = OAUTH_LIMITS.browserSessionMs / 1000;
  // `SameSite=Strict` would hide the session whenever an app sends the browser here to sign in.
  return serialize(name, token, { path: "/", httpOnly: true, sameSite: "Lax", secure, maxAge });
}

export const csrfTokenFor = (browserToken: string): string => digest(`csrf ${browserToken}`);

/** Whether the browser says that another site's page made the request. */
export const isFromOtherSite = ({ headers }: Request): boolean =>
  ["cross-site", "same-site"].includes(headers.get("Sec-Fetch-Site") ?? "");

/** The CSRF check: whether a form came from a page that this server gave to this browser. */
export function isOwnForm(request: Request, csrfToken = ""): boolean {
  const token = readBrowserToken(request);
  return (
    !isFromOtherSite(request) && token !== undefined && isSameSecret(csrfToken, csrfTokenFor(token))
  );
}

/** Whether the browser itself says that one of this server's pages made the request. */
export const isFromOwnPage = ({ headers }: Request): boolean =>
  headers.get("Sec-Fetch-Site") === "same-origin";
