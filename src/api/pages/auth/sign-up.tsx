import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { signUpBrowser } from "../../../features/auth/register.ts";
import { findTokenProblem } from "../../../features/auth/registration-tokens.ts";
import { ClientLinks } from "../../html/client-links.tsx";
import { Field, Form, Identity, UsernameHint } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { afterSignUp, nextPath, signInUrl } from "../../html/locations.ts";
import { NewPassword, newPasswordFields, parseNewPassword } from "../../html/new-password.tsx";
import { attempt, page } from "../../html/page.tsx";
import { ProviderButtons } from "../../html/provider-buttons.tsx";

const text = z.string().trim().default("");

/** An invitation is a link that carries a registration token. */
const query = z.object({ next: nextPath, token: text });

function signUpView({ name, settings }: Server, { next, token }: z.output<typeof query>): View {
  const signIn = (
    <p class="links">
      <a href={signInUrl(next)}>I already have an account</a>
    </p>
  );
  if (settings.REGISTRATION === "closed") {
    const content = [<p>Ask whoever runs this server to make an account for you.</p>, signIn];
    return { title: "Registration is closed", status: 403, content };
  }
  return {
    title: "Create an account",
    content: (
      <>
        <ProviderButtons providers={settings.OIDC_PROVIDERS} next={next} token={token} />
        {settings.PASSWORDS && (
          <Form>
            <Field
              label="Username"
              hint={<UsernameHint serverName={name} />}
              name="username"
              autocomplete="username"
              autofocus
            />
            <NewPassword label="Password" />
            {settings.REGISTRATION === "token" && (
              <Field
                label="Registration token"
                hint="This server is by invitation. Its link fills this in, or you can ask whoever runs the server for a token."
                name="token"
                value={token}
                autocomplete="off"
              />
            )}
            <button>Create account</button>
          </Form>
        )}
        {signIn}
      </>
    ),
  };
}

export const signUpPages = [
  page({
    method: "GET",
    path: "/account/sign-up",
    access: "visitor",
    rate: "signUp",
    query,
    async handle({ server, address, query: { next, token } }) {
      const { REGISTRATION } = server.settings;
      const counts = token !== "" && REGISTRATION !== "closed";
      const reason = counts && (await findTokenProblem(server, { token, address }));
      if (!reason) return signUpView(server, { next, token });
      const advice =
        REGISTRATION === "open"
          ? "You can make an account here without one."
          : "Ask whoever invited you for another.";
      return { ...signUpView(server, { next, token: "" }), problem: `${reason}. ${advice}` };
    },
  }),

  page({
    method: "POST",
    path: "/account/sign-up",
    access: "visitor",
    rate: "signUp",
    query,
    form: z.object({ username: text, token: text, ...newPasswordFields }),
    handle: ({ server, session, address, form, query: { next, token: invitation } }) =>
      attempt(signUpView(server, { next, token: invitation }), async () => {
        // While registration is open the form has no field for the token, but its use still counts.
        const token = form.token || invitation;
        const registration = { ...form, token, password: parseNewPassword(form), address };
        const browserToken = await signUpBrowser(server, registration, session);
        return { redirect: afterSignUp(next), browserToken };
      }),
  }),

  page({
    method: "GET",
    path: "/account/welcome",
    access: "browser",
    handle: ({ server, request, session }) => ({
      title: "Your account is ready",
      content: (
        <>
          <Identity userId={session.userId}>
            <span class="hint">Your Matrix address</span>
          </Identity>
          <p>To start chatting, sign in to an app with this account.</p>
          <ClientLinks server={server} request={request} userId={session.userId} />
          <p class="links">
            <a href="/account">Manage your account</a>
          </p>
        </>
      ),
    }),
  }),
];
