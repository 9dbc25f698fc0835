import * as z from "zod";
import { signInBrowser, signOutBrowser } from "../../../features/auth/browser-sessions.ts";
import { isNameOf, parseLoginName } from "../../../features/auth/usernames.ts";
import { localpartOf } from "../../../protocol/identifiers.ts";
import { Field, Form } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { localUrl, nextPath, signUpUrl } from "../../html/locations.ts";
import { attempt, page } from "../../html/page.tsx";
import { NoWayIn, ProviderButtons } from "../../html/provider-buttons.tsx";
import type { Call } from "../../http/route.ts";

const query = z.object({
  next: nextPath,
  user: z.string().default(""),
  unsent: z.string().optional(),
});

type Visit = Call<string, "visitor", undefined, z.output<typeof query>>;

function signInView(
  { server, session, query: { next, user, unsent } }: Visit,
  typed?: string,
): View {
  const isAgain = session !== undefined && isNameOf(server, user, session.userId);
  const expected = isAgain ? session.userId : parseLoginName(server, user);
  const username = typed ?? (user && expected ? localpartOf(expected) : "");
  return {
    title: isAgain ? "Confirm that it’s you" : "Sign in",
    content: (
      <>
        {unsent ? (
          <p>Your form has not been sent yet. Sign in, and you will come back to it.</p>
        ) : (
          isAgain && <p>Sign in again to continue.</p>
        )}
        <ProviderButtons providers={server.settings.OIDC_PROVIDERS} next={next} again={isAgain} />
        {server.settings.PASSWORDS ? (
          <>
            <Form>
              <Field
                label="Username"
                name="username"
                value={username}
                autocomplete="username"
                autofocus={!username}
              />
              <Field
                label="Password"
                name="password"
                type="password"
                autocomplete="current-password"
                autofocus={Boolean(username)}
              />
              <button>{isAgain ? "Continue" : "Sign in"}</button>
            </Form>
            <p class="links">
              <a href={localUrl("/account/forgot-password", { next })}>Forgot your password?</a>
            </p>
          </>
        ) : (
          <NoWayIn server={server} />
        )}
        {!isAgain && server.settings.REGISTRATION !== "closed" && (
          <p class="links">
            <a href={signUpUrl(next)}>Create an account</a>
          </p>
        )}
      </>
    ),
  };
}

export const signInPages = [
  page({
    method: "GET",
    path: "/account/sign-in",
    access: "visitor",
    query,
    handle: (call) => signInView(call),
  }),

  page({
    method: "POST",
    path: "/account/sign-in",
    access: "visitor",
    rate: "signIn",
    query,
    // A phone's keyboard adds a space after a word that it has completed.
    form: z.object({ username: z.string().trim().default(""), password: z.string().default("") }),
    handle: ({ form: { username, password }, ...call }) =>
      attempt(signInView(call, username), async () => ({
        redirect: call.query.next,
        browserToken: await signInBrowser(
          call.server,
          { name: username, password, address: call.address },
          call.session,
        ),
      })),
  }),

  page({
    method: "POST",
    path: "/account/sign-out",
    access: "visitor",
    async handle({ server, session }) {
      if (session) await signOutBrowser(server, session);
      return { redirect: "/account/sign-in" };
    },
  }),
];
