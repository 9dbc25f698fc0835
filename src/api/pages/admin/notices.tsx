import * as z from "zod";
import { parseLoginName } from "../../../features/accounts/usernames.ts";
import { broadcastNotice } from "../../../features/notices/broadcast.ts";
import { sendNotice, textNotice } from "../../../features/notices/send.ts";
import { ADMIN_LIMITS } from "../../../platform/limits/admin.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { flag } from "../../schemas.ts";
import { Checkbox, Field, Form, Notice, TextArea } from "../components.tsx";
import type { View } from "../layout.tsx";
import { attempt, page } from "../page.tsx";
import { consoleView } from "./frame.tsx";

const { noticeLength } = ADMIN_LIMITS;

const text = z.string().trim().default("");

const draft = z.object({
  user_id: text,
  everybody: flag.default(false),
  // A browser sends each line break as two characters, and counts it as one.
  message: text.transform((message) => message.replaceAll("\r\n", "\n")),
});

const CONFIRMATIONS = {
  one: "The notice has been sent.",
  all: "The notice is on its way to everybody.",
};

const noticesView = (typed: Partial<z.output<typeof draft>>, sent?: "one" | "all"): View =>
  consoleView(
    "Notices",
    "Send a notice",
    <>
      {sent && <Notice kind="success">{CONFIRMATIONS[sent]}</Notice>}
      <p class="muted">
        A notice arrives in a room of its own, called Server notices. It is not encrypted, and users
        cannot reply.
      </p>
      <Form action="/admin/notices">
        <Field
          label="To"
          hint="A username or a Matrix address."
          name="user_id"
          value={typed.user_id}
          required={false}
          autocomplete="off"
        />
        <Checkbox name="everybody" label="Send to everybody instead" checked={typed.everybody} />
        <TextArea
          label="Message"
          name="message"
          value={typed.message}
          maxlength={noticeLength}
          dir="auto"
        />
        <button>Send notice</button>
      </Form>
    </>,
  );

export const noticePages = [
  page({
    method: "GET",
    path: "/admin/notices",
    access: "console",
    query: z.object({ user_id: text, sent: z.enum(["one", "all"]).optional() }),
    handle: ({ query }) => noticesView(query, query.sent),
  }),

  page({
    method: "POST",
    path: "/admin/notices",
    access: "console",
    form: draft,
    handle: ({ server, session, form }) =>
      attempt(noticesView(form), async () => {
        const { user_id: name, everybody, message } = form;
        if (!message || message.length > noticeLength) {
          throw invalidParam(`A notice needs 1 to ${noticeLength} characters`);
        }
        if (everybody === (name !== "")) throw invalidParam("Choose either one user or everybody");
        if (everybody) {
          await broadcastNotice(server, session, message);
          return { redirect: "/admin/notices?sent=all" };
        }
        const userId = parseLoginName(server, name);
        if (!userId) throw invalidParam("Notices can go only to users of this server");
        await sendNotice(server, session, userId, textNotice(message));
        return { redirect: "/admin/notices?sent=one" };
      }),
  }),
];
