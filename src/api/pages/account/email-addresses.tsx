// The page for a user's email addresses. Apps that sign in with OAuth send their users here.
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { removeAddress } from "../../../features/auth/email-addresses.ts";
import { sendLink } from "../../../features/auth/email-links.ts";
import { unbind } from "../../../features/auth/threepid-bindings.ts";
import { userSuspended } from "../../../protocol/errors.ts";
import { canSendEmail } from "../../../remote/email.ts";
import { listAddresses } from "../../../store/auth/email-addresses.ts";
import { Field, Form, Id, Notice } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { attempt, page } from "../../html/page.tsx";
import { accountView } from "./frame.tsx";

const PATH = "/account/email";

async function addressesView(server: Server, userKey: number): Promise<View> {
  const addresses = await server.db.run(listAddresses(userKey));
  return accountView(
    "Security",
    "Email addresses",
    <>
      {server.settings.PASSWORDS && (
        <p>You can sign in with any of these, and use it to reset your password.</p>
      )}
      {addresses.map(({ address }) => (
        <Form>
          <input type="hidden" name="remove" value={address} />
          <button class="quiet">
            Remove <Id of={address} />
          </button>
        </Form>
      ))}
      {canSendEmail(server) ? (
        <Form>
          <Field label="Add an address" name="email" autocomplete="email" />
          <button>Send a link to confirm it</button>
        </Form>
      ) : (
        <Notice kind="warning">This server cannot send email, so none can be added.</Notice>
      )}
    </>,
  );
}

export const addressPages = [
  page({
    method: "GET",
    path: PATH,
    access: "browser",
    recentSignIn: true,
    handle: ({ server, session }) => addressesView(server, session.userKey),
  }),

  page({
    method: "POST",
    path: PATH,
    access: "browser",
    recentSignIn: true,
    form: z.object({ email: z.string().default(""), remove: z.string().optional() }),
    async handle({ server, session, address, request: { url }, form: { email, remove } }) {
      const { userKey } = session;
      if (remove) {
        if (session.suspended) throw userSuspended();
        await removeAddress(server, session, remove);
        await unbind(server, session, { medium: "email", address: remove });
        return { redirect: PATH, done: `${remove} has been removed.` };
      }
      return attempt(await addressesView(server, userKey), async () => {
        await sendLink(server, {
          purpose: "add-by-page",
          email,
          userKey,
          caller: { address, url },
        });
        return { redirect: PATH, done: "Open the link that we have emailed you to finish." };
      });
    },
  }),
];
