import type { Child } from "hono/jsx";
import * as z from "zod";
import {
  changePassword,
  maySetPassword,
  requireMaySetPassword,
} from "../../../features/auth/change-password.ts";
import { deactivate } from "../../../features/auth/deactivate.ts";
import { isNameOf } from "../../../features/auth/usernames.ts";
import { approveReset } from "../../../features/oauth/reset-approval.ts";
import { OAUTH_LIMITS } from "../../../platform/limits/accounts.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { localpartOf } from "../../../protocol/identifiers.ts";
import type { BrowserSession } from "../../../store/auth/browser-sessions.ts";
import { Checkbox, Field, Form, Identity, Notice } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import {
  NewPassword,
  newPasswordFields,
  parseNewPassword,
  passwordChanged,
} from "../../html/new-password.tsx";
import { attempt, page } from "../../html/page.tsx";
import { AUTH_DONE_SCRIPT } from "../../html/scripts.ts";
import { flag } from "../../http/schemas.ts";
import { accountView, Confirm, Row } from "./frame.tsx";

const OVERVIEW = "/account/security";

const securityView = (title: string, content: Child): View =>
  accountView("Security", title, content);

const passwordView = ({ userId }: BrowserSession): View =>
  securityView(
    "Change your password",
    <Form>
      <Identity userId={userId} />
      {/* Tells a password manager which entry to update. */}
      <input type="text" autocomplete="username" value={localpartOf(userId)} hidden />
      <NewPassword label="New password" />
      <Checkbox
        name="sign_out"
        label="Sign out all my devices"
        hint="Do this if somebody else may know your password. You will need your recovery key to read encrypted messages again."
      />
      <button>Change password</button>
    </Form>,
  );

const resetView = ({ userId }: BrowserSession): View =>
  securityView(
    "Reset your encryption identity?",
    <Form>
      <Identity userId={userId} />
      <p>
        This lets your app replace the keys that prove who you are. Your contacts will see that your
        identity has changed, and you will have to verify your devices again.
      </p>
      <Notice kind="warning">Allow this only if you have just started a reset in your app.</Notice>
      <Confirm label="Allow the reset" cancelUrl={OVERVIEW} />
    </Form>,
  );

const deactivationView = ({ userId }: BrowserSession): View =>
  securityView(
    "Deactivate your account?",
    <Form>
      <Identity userId={userId} />
      <Notice kind="warning">
        This cannot be undone. You will leave every room and be signed out everywhere, and nobody
        can use this address again.
      </Notice>
      <Checkbox
        name="erase"
        label="Erase my profile and hide my messages"
        hint="People who have already received your messages keep them."
      />
      <Field label={`Type “${localpartOf(userId)}” to confirm`} name="confirm" autocomplete="off" />
      <Confirm label="Deactivate account" cancelUrl={OVERVIEW} />
    </Form>,
  );

const sensitive = { access: "browser", recentSignIn: true } as const;

export const securityPages = [
  page({
    method: "GET",
    path: OVERVIEW,
    access: "browser",
    handle: async ({ server, session }) =>
      securityView(
        "Security",
        <ul class="rows">
          {!(await maySetPassword(server, session.userKey)) ? (
            <Row href="/account/email" label="Email addresses" hint="Add or remove one" />
          ) : (
            <>
              <Row
                href="/account/password"
                label="Change password"
                hint="For every app and browser"
              />
              <Row href="/account/email" label="Email addresses" hint="To reset your password" />
            </>
          )}
          {server.settings.OIDC_PROVIDERS.length > 0 && (
            <Row
              href="/account/providers"
              label="Single sign-on"
              hint="The providers that you sign in with"
            />
          )}
          <Row href="/link" label="Link a device" hint="Enter a code that another device shows" />
          <Row href="/account/deactivate" label="Deactivate account" hint="Close it for good" />
        </ul>,
      ),
  }),

  // https://w3c.github.io/webappsec-change-password-url/
  page({
    method: "GET",
    path: "/.well-known/change-password",
    access: "visitor",
    handle: () => ({ redirect: "/account/password" }),
  }),

  page({
    method: "GET",
    path: "/account/password",
    ...sensitive,
    async handle({ server, session }) {
      await requireMaySetPassword(server, session.userKey);
      return passwordView(session);
    },
  }),

  page({
    method: "POST",
    path: "/account/password",
    ...sensitive,
    rate: "signIn",
    form: z.object({ ...newPasswordFields, sign_out: flag.default(false) }),
    handle: ({ server, session, form }) =>
      attempt(passwordView(session), async () => {
        const change = { password: parseNewPassword(form), logOutOthers: form.sign_out };
        await changePassword(server, session, change);
        return {
          ...securityView("Password changed", <p>Use the new one when you next sign in.</p>),
          done: passwordChanged(change),
        };
      }),
  }),

  page({
    method: "GET",
    path: "/account/reset-identity",
    ...sensitive,
    handle: ({ session }) => resetView(session),
  }),

  page({
    method: "POST",
    path: "/account/reset-identity",
    ...sensitive,
    async handle({ server, session }) {
      await approveReset(server, session);
      const minutes = OAUTH_LIMITS.resetApprovalMs / 60_000;
      const next = <p>Go back to your app within {minutes} minutes to finish.</p>;
      return { ...securityView("Reset allowed", next), script: AUTH_DONE_SCRIPT };
    },
  }),

  page({
    method: "GET",
    path: "/account/deactivate",
    ...sensitive,
    handle: ({ session }) => deactivationView(session),
  }),

  page({
    method: "POST",
    path: "/account/deactivate",
    ...sensitive,
    form: z.object({ confirm: z.string().trim().default(""), erase: flag.default(false) }),
    handle: ({ server, session, form }) =>
      attempt(deactivationView(session), async () => {
        if (!isNameOf(server, form.confirm, session.userId)) {
          throw invalidParam("That is not your username");
        }
        await deactivate(server, session, { erase: form.erase });
        return {
          title: "Account deactivated",
          done: form.erase
            ? "Your profile has been erased, and your messages are hidden from newcomers."
            : "Your profile and your messages have not been erased.",
          content: <p>You can close this page.</p>,
        };
      }),
  }),
];
