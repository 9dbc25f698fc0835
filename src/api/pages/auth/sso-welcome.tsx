// The page on which a new user who came through single sign-on chooses a username.
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import {
  completeSsoRegistration,
  requireSsoRegistration,
  type SsoRegistration,
} from "../../../features/auth/sso-new-users.ts";
import { Field, Form, UsernameHint } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { afterSignUp, signInUrl } from "../../html/locations.ts";
import { attempt, page } from "../../html/page.tsx";
import { readBrowserToken } from "../../http/cookie.ts";
import type { Call } from "../../http/route.ts";

const text = z.string().trim().default("");

const query = z.object({ step: text });

const welcomeFor = (
  call: Call<string, "visitor", undefined, z.output<typeof query>>,
): Promise<SsoRegistration> =>
  requireSsoRegistration(call.server, {
    id: call.query.step,
    browserToken: readBrowserToken(call.request) ?? "",
  });

const welcomeView = (
  { name }: Server,
  { needsToken, suggestedUsername, token }: SsoRegistration,
): View => ({
  title: "Choose your username",
  content: (
    <>
      <Form>
        <Field
          label="Username"
          hint={<UsernameHint serverName={name} />}
          name="username"
          value={suggestedUsername}
          autocomplete="username"
          autofocus
        />
        {needsToken && (
          <Field
            label="Registration token"
            hint="This server is by invitation. Ask whoever runs it for a token."
            name="token"
            value={token}
            autocomplete="off"
          />
        )}
        <button>Create account</button>
      </Form>
      <p class="links">
        <a href={signInUrl("/account/providers")}>I already have an account, and want to link it</a>
      </p>
    </>
  ),
});

export const ssoWelcomePages = [
  page({
    method: "GET",
    path: "/sign-on/welcome",
    access: "visitor",
    query,
    handle: async (call) => welcomeView(call.server, await welcomeFor(call)),
  }),

  page({
    method: "POST",
    path: "/sign-on/welcome",
    access: "visitor",
    rate: "signUp",
    query,
    form: z.object({ username: text, token: text }),
    async handle(call) {
      const { server, session, form, address } = call;
      const welcome = await welcomeFor(call);
      return attempt(welcomeView(server, welcome), async () => ({
        redirect: afterSignUp(welcome.next),
        browserToken: await completeSsoRegistration(server, welcome, { ...form, address }, session),
      }));
    },
  }),
];
