// The link that stops notifications by email. Mail filters open links too, so only a POST stops them.
import * as z from "zod";
import { UNSUBSCRIBE_PATH } from "../../../features/push/email-digest.ts";
import { unsubscribe } from "../../../store/push/email-pushers.ts";
import { viewReply } from "../../html/layout.tsx";
import { page } from "../../html/page.tsx";
import { route } from "../../http/route.ts";

export const unsubscribePages = [
  page({
    method: "GET",
    path: UNSUBSCRIBE_PATH,
    access: "visitor",
    handle: () => ({
      title: "Stop these emails",
      content: (
        <>
          <p>This address will get no more emails about missed mentions and invites.</p>
          <form method="post">
            <button>Stop these emails</button>
          </form>
        </>
      ),
    }),
  }),

  // A mail provider posts here with no cookie (RFC 8058), so the token is the only credential.
  route({
    method: "POST",
    path: UNSUBSCRIBE_PATH,
    access: "public",
    query: z.object({ token: z.string().default("") }),
    async handle({ server, query: { token } }) {
      const content = (
        <p>You can turn these emails on and off in your app's notification settings.</p>
      );
      const view =
        (await server.db.run(unsubscribe(token))) > 0
          ? { title: "Emails stopped", done: "This address will get no more of them." }
          : {
              title: "Nothing to stop",
              problem: "This link has been used already, or is incomplete.",
            };
      return viewReply({ ...view, content }, { siteName: server.name });
    },
  }),
];
