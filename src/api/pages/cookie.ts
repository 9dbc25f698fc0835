// A browser has one cookie, holding a random token. Signing in swaps it for one that D1 knows.
import { parse, serialize } from "hono/utils/cookie";
import { digest, isSameSecret } from "../../features/accounts/secrets.ts";
import { OAUTH_LIMITS } from "../../platform/limits/oauth.ts";
import { forbidden } from "../../protocol/errors.ts";

/** The prefix keeps other subdomains from setting it. On localhost, all ports share cookies. */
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
  // Strict would hide the session from every app that sends the browser here to sign in.
  return serialize(name, token, { path: "/", httpOnly: true, sameSite: "Lax", secure, maxAge });
}

export const csrfTokenFor = (browserToken: string): string => digest(`csrf ${browserToken}`);

/** A form must come from a page that this server gave to this browser. */
export function verifyFormOrigin(request: Request, csrfToken = ""): void {
  const token = readBrowserToken(request);
  const site = request.headers.get("Sec-Fetch-Site");
  const isForeign = site === "cross-site" || site === "same-site";
  if (!isForeign && token && isSameSecret(csrfToken, csrfTokenFor(token))) return;
  throw forbidden("This form has expired, or cookies are off. Go back, reload it and try again");
}
