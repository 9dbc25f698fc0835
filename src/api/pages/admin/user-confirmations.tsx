// The confirmation pages for actions on a user that are hard to undo.
import type { Child } from "hono/jsx";
import * as z from "zod";
import { removeSpammer } from "../../../features/moderation/remove-spammer.ts";
import {
  changeFlags,
  deactivateUser,
  requireAccount,
  requireOpenAccount,
  resetPassword,
  signOutDevices,
} from "../../../features/moderation/users.ts";
import { notFound } from "../../../protocol/errors.ts";
import { type Device, listDevices } from "../../../store/users/devices.ts";
import type { Account } from "../../../store/users/user-views.ts";
import { Checkbox, Id, Identity, Notice } from "../../html/components.tsx";
import {
  NewPassword,
  newPasswordFields,
  parseNewPassword,
  PasswordsOff,
} from "../../html/new-password.tsx";
import { page } from "../../html/page.tsx";
import type { Call, Route } from "../../http/route.ts";
import { flag } from "../../http/schemas.ts";
import { WARNINGS } from "./bulk-actions.tsx";
import { confirmView, inConsole } from "./frame.tsx";
import { parseUserId } from "./typed-ids.ts";
import { returnUrl, userQuery } from "./user.tsx";

const query = userQuery.extend({ device_id: z.string().default("") });

type Visit = Call<string, "console", undefined, z.output<typeof query>>;

interface Words {
  title: string;
  content: Child;
  button: string;
}

interface Question<Fields> {
  path: string;
  /** By default, only an account that is not deactivated is found. */
  find?: typeof requireAccount;
  ask: (account: Account, visit: Visit) => Promise<Words> | Words;
  form: z.ZodType<Fields>;
  /** Returns the sentence that says what was done. */
  act: (account: Account, visit: Visit & { form: Fields }) => Promise<string>;
}

function question<Fields>({
  path,
  find = requireOpenAccount,
  ask,
  form,
  act,
}: Question<Fields>): Route[] {
  const accountOf = ({ server, query: { user_id } }: Visit): Promise<Account> =>
    find(server, parseUserId(server, user_id));
  const declared = { path, ...inConsole("Users"), recentSignIn: true, query } as const;
  return [
    page({
      ...declared,
      method: "GET",
      async handle(visit) {
        const account = await accountOf(visit);
        const { content, ...words } = await ask(account, visit);
        return confirmView("Users", {
          ...words,
          content: [<Identity userId={account.userId} />, content],
          cancelUrl: returnUrl(account, visit.query),
        });
      },
    }),
    page({
      ...declared,
      method: "POST",
      form,
      async handle(visit) {
        const account = await accountOf(visit);
        return { redirect: returnUrl(account, visit.query), done: await act(account, visit) };
      },
    }),
  ];
}

async function requireDevice({ userKey }: Account, visit: Visit): Promise<Device> {
  const devices = await visit.server.db.run(listDevices(userKey));
  const device = devices.find(({ deviceId }) => deviceId === visit.query.device_id);
  if (!device) throw notFound("That device is not signed in to this account");
  return device;
}

export const userConfirmationPages = [
  ...question({
    path: "/admin/user/password",
    ask: (_, { server }) => ({
      title: "Reset this password?",
      button: "Reset password",
      content: (
        <>
          <NewPassword label="New password" />
          <PasswordsOff server={server} />
          <Checkbox
            name="sign_out"
            label="Sign out all their devices"
            hint="Do this if somebody else may have got in. With no recovery key, they lose their encrypted messages."
          />
        </>
      ),
    }),
    form: z.object({ ...newPasswordFields, sign_out: flag.default(false) }),
    async act(account, { server, session, form }) {
      const logOut = form.sign_out;
      await resetPassword(server, session, account, { password: parseNewPassword(form), logOut });
      return `The password has been reset. Their devices ${logOut ? "have been signed out" : "are still signed in"}.`;
    },
  }),

  ...question({
    path: "/admin/user/rights",
    ask: ({ admin }) => ({
      title: admin ? "Remove their admin rights?" : "Make them an admin?",
      button: admin ? "Remove admin rights" : "Make admin",
      content: (
        <>
          <input type="hidden" name="admin" value={String(!admin)} />
          <p>
            An admin can change every setting, take over any account, and remove the rights of other
            admins.
          </p>
        </>
      ),
    }),
    form: z.object({ admin: flag }),
    async act(account, { server, session, form }) {
      await changeFlags(server, session, account, form);
      return form.admin ? "They are now an admin." : "They are no longer an admin.";
    },
  }),

  ...question({
    path: "/admin/user/sign-out",
    async ask(account, visit) {
      const { displayName, deviceId } = await requireDevice(account, visit);
      return {
        title: "Sign out this device?",
        button: "Sign out device",
        content: (
          <Notice kind="warning">
            If {displayName ? <bdi>{displayName}</bdi> : <Id of={deviceId} />} is their only device
            and they have no recovery key, they will lose their encrypted messages.
          </Notice>
        ),
      };
    },
    form: z.object({}),
    async act(account, visit) {
      const { deviceId } = await requireDevice(account, visit);
      await signOutDevices(visit.server, visit.session, account, [deviceId]);
      return "The device has been signed out.";
    },
  }),

  ...question({
    path: "/admin/user/deactivate",
    ask: () => ({
      title: "Deactivate this account?",
      button: "Deactivate account",
      content: (
        <>
          <Notice kind="warning">{WARNINGS.deactivate}</Notice>
          <Checkbox
            name="erase"
            label="Erase them too"
            hint="Deletes their profile, avatar and settings, and hides their messages from anyone who joins a room later. An erased account cannot be reactivated."
          />
        </>
      ),
    }),
    form: z.object({ erase: flag.default(false) }),
    async act(account, { server, session, form }) {
      await deactivateUser(server, session, account, form);
      return `The account has been deactivated${form.erase ? " and erased" : ", and not erased"}.`;
    },
  }),

  ...question({
    path: "/admin/user/remove-spammer",
    find: requireAccount,
    ask: () => ({
      title: "Remove this spammer?",
      button: "Remove spammer",
      content: <Notice kind="warning">{WARNINGS.removeSpammer}</Notice>,
    }),
    form: z.object({}),
    async act({ userId }, { server, session }) {
      await removeSpammer(server, session, userId);
      return "The spammer has been removed. Their messages are being redacted, and their page shows how that ends.";
    },
  }),
];
