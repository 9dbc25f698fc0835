import { localUrl } from "../pages/locations.ts";

/** `again` is for somebody who is signed in already, and is asked to prove it. */
export const providerSignInUrl = (providerId: string, next: string, again?: boolean): string =>
  localUrl(`/sign-on/start/${providerId}`, { next, again: again ? "true" : undefined });

/** What an operator registers with the provider. */
export const callbackUrl = (request: Request, providerId: string): string =>
  new URL(`/sign-on/callback/${providerId}`, request.url).href;
