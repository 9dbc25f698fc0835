import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { sendLink } from "../../../features/auth/email-links.ts";
import { canSendEmail } from "../../../remote/email.ts";
import { Field, Form, Id } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { nextPath, signInUrl } from "../../html/locations.ts";
import { attempt, page } from "../../html/page.tsx";

function WhomToAsk({ server: { settings } }: { server: Server }): JSX.Element {
  const { SUPPORT_CONTACTS, SUPPORT_PAGE } = settings;
  return (
    <>
      Ask whoever runs this server to set a new password for you
      {SUPPORT_CONTACTS.map((contact, index) => [
        index > 0 ? " or " : ": ",
        <Id of={contact} />,
      ])}.{" "}
      {SUPPORT_PAGE && <a href={SUPPORT_PAGE}>Get help</a>}
    </>
  );
}

const formView = (server: Server, next: string): View => ({
  title: "Forgot your password?",
  content: (
    <>
      {canSendEmail(server) ? (
        <>
          <p>
            If your account has an email address, we can send you a link to choose a new password.
          </p>
          <Form>
            <Field label="Email address" name="email" autocomplete="email" autofocus />
            <button>Send the link</button>
          </Form>
          <p class="hint">
            No address on your account? <WhomToAsk server={server} />
          </p>
        </>
      ) : (
        <p>
          This server sends no email. <WhomToAsk server={server} />
        </p>
      )}
      <p class="links">
        <a href={signInUrl(next)}>Back to signing in</a>
      </p>
    </>
  ),
});

const forgotten = {
  path: "/account/forgot-password",
  access: "visitor",
  // `next` is where signing in would have led, such as to an app. The emailed link leads there too.
  query: z.object({ next: nextPath }),
} as const;

export const forgottenPasswordPages = [
  page({
    method: "GET",
    ...forgotten,
    handle: ({ server, query: { next } }) =>
      server.settings.PASSWORDS ? formView(server, next) : { redirect: signInUrl(next) },
  }),

  page({
    method: "POST",
    ...forgotten,
    form: z.object({ email: z.string().trim().default("") }),
    handle: ({ server, address, request: { url }, query: { next }, form: { email } }) =>
      attempt(formView(server, next), async () => {
        const caller = { address, url };
        await sendLink(server, { purpose: "reset-by-page", email, caller, nextLink: next });
        return {
          title: "Check your email",
          content: (
            <p>
              An email is on its way to{" "}
              <strong>
                <Id of={email} />
              </strong>
              . If an account has that address, the email holds a link that works for an hour.
            </p>
          ),
        };
      }),
  }),
];
