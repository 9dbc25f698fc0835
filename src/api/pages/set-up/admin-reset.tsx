// The page on which whoever controls the deployment lets an admin back in.
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { findAdminResetProblem, resetAdmin } from "../../../features/moderation/admin-reset.ts";
import { Checkbox, Field, Form } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { NewPassword, newPasswordFields, parseNewPassword } from "../../html/new-password.tsx";
import { attempt, page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";

const TITLE = "Let an admin back in";

const closedView = (problem: string): View => ({
  title: TITLE,
  status: 403,
  content: (
    <>
      <p>This page is closed, because {problem}.</p>
      <p>
        If you run this server, give its Worker a secret of that name in Cloudflare’s dashboard,
        with a new, long, random value. Then reload this page.
      </p>
    </>
  ),
});

const formView = ({ settings }: Server): View => ({
  title: TITLE,
  content: (
    <Form>
      <Field
        label="Reset token"
        hint="The value that you gave ADMIN_RESET_TOKEN. It works once."
        name="secret"
        type="password"
        autocomplete="off"
        autofocus
      />
      <Field label="The admin’s username" name="username" autocomplete="username" />
      {settings.PASSWORDS && <NewPassword label="New password" />}
      <Checkbox
        name="keep_devices"
        label="Keep the admin’s devices signed in"
        hint="Signing them all out can lose encrypted messages, unless the admin has a recovery key."
      />
      <button>Reset and sign in</button>
    </Form>
  ),
});

const text = z.string().trim().default("");

const reset = { path: "/setup/reset", access: "visitor" } as const;

export const adminResetPages = [
  page({
    method: "GET",
    ...reset,
    async handle({ server }) {
      const problem = await findAdminResetProblem(server);
      return problem ? closedView(problem) : formView(server);
    },
  }),

  page({
    method: "POST",
    ...reset,
    rate: "signIn",
    form: z.object({
      secret: text,
      username: text,
      keep_devices: flag.default(false),
      ...newPasswordFields,
    }),
    handle: ({ server, session, address, form }) =>
      attempt(formView(server), async () => {
        const password = server.settings.PASSWORDS ? parseNewPassword(form) : undefined;
        const { secret: token, username } = form;
        const request = { token, address, username, password, logOut: !form.keep_devices };
        return {
          redirect: "/admin",
          browserToken: await resetAdmin(server, request, session),
          done: "You are signed in. ADMIN_RESET_TOKEN is spent, so delete it from the Worker.",
        };
      }),
  }),
];
