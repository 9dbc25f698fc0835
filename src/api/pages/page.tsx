import type * as z from "zod";
import { isRecent, newBrowserToken } from "../../features/accounts/browser-sessions.ts";
import { invalidParam, MatrixError, type Refusal } from "../../protocol/errors.ts";
import { parseShape, readForm } from "../input.ts";
import {
  type Call,
  type Definition,
  type PageAccess,
  type Route,
  route,
  type SignedIn,
} from "../route.ts";
import { csrfTokenFor, formatCookie, readBrowserToken, verifyFormOrigin } from "./cookie.ts";
import { redirectReply, type View, viewReply } from "./layout.tsx";
import { pathOf, signInUrl } from "./locations.ts";

/** A page to show, or a place to go. `browserToken` replaces the one in the cookie. */
export type Outcome = View | { redirect: string; status?: 302; browserToken?: string };

interface Page<Who, Fields, Query> extends Pick<
  Definition<string, Who, undefined, Query>,
  "path" | "whileUnnamed" | "access" | "rate" | "query"
> {
  method: "GET" | "POST";
  /** For what grants access or is hard to undo: a browser that signed in a while ago must do so again. */
  recentSignIn?: Who extends SignedIn ? true : never;
  /** The fields of a POST. An empty one is absent. */
  form?: z.ZodType<Fields>;
  handle: (
    call: Call<string, Who, undefined, Query> & { form: Fields },
  ) => Promise<Outcome> | Outcome;
}

/** Declares a page, or the target of its form. Every POST is checked for forgery. */
export const page = <Who extends PageAccess, Fields = undefined, Query = undefined>({
  form: shape,
  recentSignIn,
  handle,
  ...declared
}: Page<Who, Fields, Query>): Route =>
  route<string, Who, undefined, Query>({
    ...declared,
    async handle(call) {
      const { request, session } = call;
      const fields = declared.method === "POST" ? await readOwnForm(request) : {};
      if (recentSignIn && session && !isRecent(session)) {
        return redirectReply(signInUrl(pathOf(request), session.userId));
      }
      const form = (shape && parseShape(shape, fields, invalidParam)) as Fields;
      return replyWith(await handle({ ...call, form }), call);
    },
    refuse,
  });

async function readOwnForm(request: Request): Promise<Record<string, string>> {
  const { csrf, ...fields } = await readForm(request);
  verifyFormOrigin(request, csrf);
  return fields;
}

async function replyWith(
  outcome: Outcome,
  { server, request }: Pick<Call, "server" | "request">,
): Promise<Response> {
  const held = readBrowserToken(request);
  const isRedirect = "redirect" in outcome;
  const token = (isRedirect ? outcome.browserToken : undefined) ?? held ?? newBrowserToken();
  const reply = isRedirect
    ? redirectReply(outcome.redirect, outcome.status)
    : await viewReply(outcome, { siteName: server.name, csrfToken: csrfTokenFor(token) });
  if (token !== held) reply.headers.set("Set-Cookie", formatCookie(request, token));
  return reply;
}

export function explain({ body }: Refusal): string {
  if (typeof body.retry_after_ms === "number") {
    const seconds = Math.max(2, Math.ceil(body.retry_after_ms / 1000));
    return `Too many attempts. Try again in ${seconds} seconds.`;
  }
  return `${typeof body.error_description === "string" ? body.error_description : body.error}.`;
}

/** Does what a form asks. If that is refused, the form is shown again with the reason. */
export async function attempt(form: View, work: () => Promise<Outcome>): Promise<Outcome> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof MatrixError) || error.refusal.status === 401) throw error;
    return { ...form, status: error.refusal.status, problem: explain(error.refusal) };
  }
}

function refuse(refusal: Refusal, request: Request): Promise<Response> | Response {
  if (refusal.status === 401) return redirectReply(signInUrl(pathOf(request)));
  const view = {
    title: "That didn’t work",
    status: refusal.status,
    problem: explain(refusal),
    content: (
      <p class="links">
        <a href="/account">Go to your account</a>
      </p>
    ),
  };
  return viewReply(view, { siteName: new URL(request.url).hostname, csrfToken: "" });
}
