// The link that stops notifications by email. Mail filters open links too, so only a POST stops them.
import * as z from "zod";
import { UNSUBSCRIBE_PATH } from "../../../features/push/email-digest.ts";
import { findSubscribedAddress, unsubscribe } from "../../../store/push/email-pushers.ts";
import { Form } from "../../html/components.tsx";
import { type View, viewReply } from "../../html/layout.tsx";
import { page } from "../../html/page.tsx";
import { route } from "../../http/route.ts";

const linkQuery = z.object({ token: z.string().default("") });

const SETTINGS_HINT = (
  <p>You can turn these emails on and off in your app's notification settings.</p>
);

const STOPPED: View = {
  title: "Emails stopped",
  done: "This address will get no more of them.",
  content: SETTINGS_HINT,
};

const NOTHING_TO_STOP: View = {
  title: "Nothing to stop",
  content: (
    <>
      <p>The emails that had this link have been stopped already, or the link is incomplete.</p>
      {SETTINGS_HINT}
    </>
  ),
};

export const unsubscribePages = [
  page({
    method: "GET",
    path: UNSUBSCRIBE_PATH,
    access: "visitor",
    query: linkQuery,
    async handle({ server, query: { token } }) {
      const address = await server.db.run(findSubscribedAddress(token));
      if (!address) return NOTHING_TO_STOP;
      return {
        title: "Stop these emails?",
        content: (
          <Form>
            <p>
              <strong>{address}</strong> will get no more emails about missed mentions and invites.
            </p>
            <button>Stop these emails</button>
          </Form>
        ),
      };
    },
  }),

  // A mail provider posts here with no cookie (RFC 8058), so the token is the only credential.
  route({
    method: "POST",
    path: UNSUBSCRIBE_PATH,
    access: "public",
    query: linkQuery,
    async handle({ server, query: { token } }) {
      const isStopped = (await server.db.run(unsubscribe(token))) > 0;
      return viewReply(isStopped ? STOPPED : NOTHING_TO_STOP, { siteName: server.name });
    },
  }),
];
