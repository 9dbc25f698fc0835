// What is hard to undo for a user, each on a page of its own that asks first.
import type { Child } from "hono/jsx";
import * as z from "zod";
import {
  changeFlags,
  deactivateUser,
  requireOpenAccount,
  resetPassword,
  signOutDevices,
} from "../../../features/admin/users.ts";
import type { Account } from "../../../store/user-views.ts";
import type { Call, Route } from "../../route.ts";
import { flag } from "../../schemas.ts";
import { Checkbox, Identity, Notice } from "../components.tsx";
import type { View } from "../layout.tsx";
import { NewPassword, newPasswordFields, parseNewPassword } from "../new-password.tsx";
import { attempt, page } from "../page.tsx";
import { confirmView } from "./frame.tsx";
import { userUrl } from "./parts.tsx";
import { userQuery } from "./user.tsx";

const query = userQuery.extend({ device_id: z.string().default("") });

type Visit = Call<string, "console", undefined, z.output<typeof query>>;

interface Question<Fields> {
  path: string;
  ask: (account: Account, visit: Visit) => { title: string; content: Child; button: string };
  form: z.ZodType<Fields>;
  act: (account: Account, visit: Visit & { form: Fields }) => Promise<unknown>;
}

function question<Fields>({ path, ask, form, act }: Question<Fields>): Route[] {
  const declared = { path, access: "console", recentSignIn: true, query } as const;
  const viewOf = (account: Account, visit: Visit): View => {
    const { content, ...words } = ask(account, visit);
    return confirmView("Users", {
      ...words,
      content: [<Identity userId={account.userId} />, content],
      cancelUrl: userUrl(account.userId),
    });
  };
  return [
    page({
      ...declared,
      method: "GET",
      handle: async (visit) =>
        viewOf(await requireOpenAccount(visit.server, visit.query.user_id), visit),
    }),
    page({
      ...declared,
      method: "POST",
      form,
      async handle(visit) {
        const account = await requireOpenAccount(visit.server, visit.query.user_id);
        return attempt(viewOf(account, visit), async () => {
          await act(account, visit);
          return { redirect: userUrl(account.userId) };
        });
      },
    }),
  ];
}

export const userQuestionPages = [
  ...question({
    path: "/admin/user/password",
    ask: () => ({
      title: "Reset this password?",
      button: "Reset password",
      content: (
        <>
          <NewPassword label="New password" />
          <Checkbox
            name="sign_out"
            label="Sign out all their devices"
            hint="Do this if somebody else may have got in. With no recovery key, they lose their encrypted messages."
          />
        </>
      ),
    }),
    form: z.object({ ...newPasswordFields, sign_out: flag.default(false) }),
    act: (account, { server, session, form }) =>
      resetPassword(server, session, account, {
        password: parseNewPassword(form),
        logOut: form.sign_out,
      }),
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
    act: (account, { server, session, form }) => changeFlags(server, session, account, form),
  }),

  ...question({
    path: "/admin/user/sign-out",
    ask: (_, visit) => ({
      title: "Sign out this device?",
      button: "Sign out device",
      content: (
        <Notice kind="warning">
          If <bdi>{visit.query.device_id}</bdi> is their only device and they have no recovery key,
          they will lose their encrypted messages.
        </Notice>
      ),
    }),
    form: z.object({}),
    act: (account, visit) =>
      signOutDevices(visit.server, visit.session, account, [visit.query.device_id]),
  }),

  ...question({
    path: "/admin/user/deactivate",
    ask: () => ({
      title: "Deactivate this account?",
      button: "Deactivate account",
      content: (
        <>
          <Notice kind="warning">
            They leave all their rooms, and lose their devices and their key backup. Nobody else can
            take their address.
          </Notice>
          <Checkbox
            name="erase"
            label="Erase them too"
            hint="Deletes their profile, and hides their messages from anyone who joins a room later."
          />
        </>
      ),
    }),
    form: z.object({ erase: flag.default(false) }),
    act: (account, { server, session, form }) => deactivateUser(server, session, account, form),
  }),
];
