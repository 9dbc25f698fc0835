import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { Field, Notice } from "./components.tsx";

/** The minimum length of a password that is chosen on one of these pages. */
const SHORTEST_PASSWORD = 8;

export const newPasswordFields = {
  password: z.string().default(""),
  confirmation: z.string().default(""),
};

export const NewPassword = ({ label }: { label: string }): JSX.Element => (
  <>
    <Field
      label={label}
      hint={`At least ${SHORTEST_PASSWORD} characters.`}
      name="password"
      type="password"
      autocomplete="new-password"
      minlength={SHORTEST_PASSWORD}
    />
    <Field label="Repeat it" name="confirmation" type="password" autocomplete="new-password" />
  </>
);

export function parseNewPassword(form: { password: string; confirmation: string }): string {
  const { password, confirmation } = form;
  if (password.length < SHORTEST_PASSWORD || password.length > LIMITS.passwordLength) {
    throw invalidParam(
      `A password needs ${SHORTEST_PASSWORD} to ${LIMITS.passwordLength} characters`,
    );
  }
  if (password !== confirmation) throw invalidParam("The two passwords are not the same");
  return password;
}

export const passwordChanged = ({ logOutOthers }: { logOutOthers: boolean }): string =>
  logOutOthers
    ? "Your password has been changed. All your devices have been signed out."
    : "Your password has been changed. Your devices are still signed in.";

/** For an admin who sets somebody's password, which they may do ahead of turning passwords on. */
export const PasswordsOff = ({ server }: { server: Server }): JSX.Element => (
  <>
    {!server.settings.PASSWORDS && (
      <Notice kind="warning">
        Passwords are off, so this one will not work until they are on.
      </Notice>
    )}
  </>
);
