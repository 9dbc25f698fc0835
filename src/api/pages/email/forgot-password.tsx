import * as z from "zod";
import { requireEmail, sendLink } from "../../../features/email/links.ts";
import { Field, Form } from "../components.tsx";
import type { View } from "../layout.tsx";
import { attempt, page } from "../page.tsx";

const formView = (email = ""): View => ({
  title: "Forgot your password?",
  content: (
    <>
      <p>If your account has an email address, we can send you a link to choose a new password.</p>
      <Form>
        <Field label="Email address" name="email" value={email} autocomplete="email" autofocus />
        <button>Send the link</button>
      </Form>
      <p class="links">
        <a href="/account/sign-in">Back to signing in</a>
      </p>
    </>
  ),
});

export const forgottenPasswordPages = [
  page({
    method: "GET",
    path: "/account/forgot-password",
    access: "visitor",
    handle({ server }) {
      requireEmail(server);
      return formView();
    },
  }),

  page({
    method: "POST",
    path: "/account/forgot-password",
    access: "visitor",
    form: z.object({ email: z.string().trim().default("") }),
    handle: ({ server, address, request: { url }, form: { email } }) =>
      attempt(formView(email), async () => {
        await sendLink(server, { purpose: "reset-by-page", email, caller: { address, url } });
        return {
          title: "Check your email",
          content: (
            <p>
              A link is on its way to <strong>{email}</strong>. It works for an hour.
            </p>
          ),
        };
      }),
  }),
];
