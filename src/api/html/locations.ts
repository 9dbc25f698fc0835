import * as z from "zod";

export function localUrl(path: string, query: Record<string, string | undefined>): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) search.set(name, value);
  return search.size > 0 ? `${path}?${search.toString()}` : path;
}

export function pathOf(request: Request): string {
  const { pathname, search } = new URL(request.url);
  return pathname + search;
}

/** The sign-in page's URL. `unsent` says that a filled-in form is waiting at `next`. */
export const signInUrl = (next: string, user?: string, reason?: { unsent: "true" }): string =>
  localUrl("/account/sign-in", { next, user, ...reason });

export const signUpUrl = (next: string): string => localUrl("/account/sign-up", { next });

export const invitationUrl = (token: string): string => localUrl("/account/sign-up", { token });

/** Somebody who signs up with nowhere else to go has no app yet, and is shown how to get one. */
export const afterSignUp = (next: string): string =>
  next === "/account" ? "/account/welcome" : next;

/**
 * Where to go after signing in. It must be a local path, and browsers read `//` and `/\` as another
 * host.
 */
export const nextPath = z
  .string()
  .regex(/^\/(?![/\\])[!-~]*$/)
  .catch("/account");
