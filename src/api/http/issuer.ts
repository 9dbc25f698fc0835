import { isLoopback } from "../../features/oauth/redirect-uris.ts";

/** A request, or another of the server's addresses. */
export type Site = Pick<Request, "url">;

/** OAuth is offered only over HTTPS or on loopback, since clients refuse any other issuer. */
export function offersOAuth(site: Site): boolean {
  const url = new URL(site.url);
  return url.protocol === "https:" || isLoopback(url);
}

/**
 * The issuer is the origin that a request came to, so it needs no setting. Tokens name it but are
 * not tied to it: a login outlives a move from workers.dev to a custom domain.
 */
export const issuerOf = (site: Site): string => new URL("/", site.url).href;

export const accountUrl = (site: Site): string => `${issuerOf(site)}account`;

export const resetApprovalUrl = (request: Request): string =>
  `${accountUrl(request)}?action=org.matrix.cross_signing_reset`;
