// https://spec.matrix.org/v1.19/client-server-api/#oauth-20-account-management
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { changeProfile, requireLocalProfile } from "../../../features/users/profiles.ts";
import { userSuspended } from "../../../protocol/errors.ts";
import { type JsonObject, textOrNothing } from "../../../protocol/json.ts";
import type { BrowserSession } from "../../../store/auth/browser-sessions.ts";
import { pathOfAction } from "../../html/account-actions.ts";
import { Field, Form, Identity } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { AvatarForms, avatarUrl } from "./avatar.tsx";
import { accountView } from "./frame.tsx";

const text = z.string().optional();

function profileView(server: Server, { userId, admin }: BrowserSession, profile: JsonObject): View {
  const picture = avatarUrl(profile);
  const content = (
    <>
      <Identity userId={userId} picture={picture}>
        <span class="hint">Your Matrix address</span>
        {admin && <a href="/admin">Open the admin console</a>}
      </Identity>
      <Form action="/account">
        <Field
          label="Display name"
          hint="People see this in your rooms."
          name="displayname"
          value={textOrNothing(profile.displayname)}
          required={false}
          autocomplete="nickname"
          autocapitalize="words"
          dir="auto"
        />
        <button>Save</button>
      </Form>
      <AvatarForms server={server} profile={profile} />
      <section>
        <a class="button quiet" href="/account/export">
          Download your data
        </a>
        <Form action="/account/sign-out">
          <button class="quiet">Sign out of this browser</button>
        </Form>
      </section>
    </>
  );
  return { ...accountView("Profile", "Your profile", content), showsImage: picture !== undefined };
}

export const profilePages = [
  page({
    method: "GET",
    path: "/account",
    access: "browser",
    query: z.object({ action: z.string().default(""), device_id: text }),
    async handle({ server, session, query: { action, device_id } }) {
      const path = pathOfAction(action);
      if (path && path !== "/account") return { redirect: localUrl(path, { device_id }) };
      return profileView(server, session, await requireLocalProfile(server, session.userId));
    },
  }),

  page({
    method: "POST",
    path: "/account",
    access: "browser",
    stores: true,
    form: z.object({ displayname: z.string().trim().default("") }),
    async handle({ server, session, form }) {
      if (session.suspended) throw userSuspended();
      await changeProfile(server, session, "displayname", form.displayname);
      return { redirect: "/account", done: "Your name has been saved." };
    },
  }),
];
