// https://spec.matrix.org/v1.19/client-server-api/#oauth-20-account-management
import * as z from "zod";
import { changeProfile, requireLocalProfile } from "../../../features/user-data/profiles.ts";
import type { UserId } from "../../../protocol/identifiers.ts";
import { Field, Form, Identity, Notice } from "../components.tsx";
import type { View } from "../layout.tsx";
import { localUrl } from "../locations.ts";
import { attempt, page } from "../page.tsx";
import { pathOfAction } from "./actions.ts";
import { accountView } from "./frame.tsx";

const text = z.string().optional();

const profileView = (userId: UserId, { name, saved }: { name: string; saved?: boolean }): View =>
  accountView(
    "Profile",
    "Your profile",
    <>
      {saved && <Notice kind="success">Your name has been saved.</Notice>}
      <Identity userId={userId}>
        <span class="hint">Your Matrix address</span>
      </Identity>
      <Form action="/account">
        <Field
          label="Display name"
          hint="People see this in your rooms. You can change your picture in your chat app."
          name="displayname"
          value={name}
          required={false}
          autocomplete="nickname"
          autocapitalize="words"
          dir="auto"
        />
        <button>Save</button>
      </Form>
      <section>
        <Form action="/account/sign-out">
          <button class="quiet">Sign out of this browser</button>
        </Form>
      </section>
    </>,
  );

export const profilePages = [
  page({
    method: "GET",
    path: "/account",
    access: "browser",
    query: z.object({ action: z.string().default(""), device_id: text, saved: text }),
    async handle({ server, session: { userId }, query: { action, device_id, saved } }) {
      const path = pathOfAction(action);
      if (path && path !== "/account") return { redirect: localUrl(path, { device_id }) };
      const { displayname } = await requireLocalProfile(server, userId);
      const name = typeof displayname === "string" ? displayname : "";
      return profileView(userId, { name, saved: saved !== undefined });
    },
  }),

  page({
    method: "POST",
    path: "/account",
    access: "browser",
    form: z.object({ displayname: z.string().trim().default("") }),
    handle: ({ server, session, form }) =>
      attempt(profileView(session.userId, { name: form.displayname }), async () => {
        await changeProfile(server, session, "displayname", form.displayname);
        return { redirect: "/account?saved=1" };
      }),
  }),
];
