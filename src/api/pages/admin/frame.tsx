import type { Child } from "hono/jsx";
import { Form } from "../components.tsx";
import type { View } from "../layout.tsx";

const SECTIONS = {
  Overview: "/admin",
  Users: "/admin/users",
  Invitations: "/admin/invitations",
  Rooms: "/admin/rooms",
  Media: "/admin/media",
  Reports: "/admin/reports",
  Federation: "/admin/federation",
  Bridges: "/admin/bridges",
  Notices: "/admin/notices",
  Settings: "/admin/settings",
  Doctor: "/admin/doctor",
  Log: "/admin/log",
};

export type Section = keyof typeof SECTIONS;

export const consoleView = (section: Section, title: string, content: Child): View => ({
  title,
  content,
  inConsole: true,
  navigation: (
    <nav aria-label="Admin console">
      {Object.entries(SECTIONS).map(([name, path]) => (
        <a href={path} aria-current={name === section ? "true" : undefined}>
          {name}
        </a>
      ))}
      <a class="aside" href="/account">
        Your account
      </a>
    </nav>
  ),
});

/** Asks before what is hard to undo. It posts to its own URL, with any fields in `content`. */
export const confirmView = (
  section: Section,
  question: { title: string; content: Child; button: string; cancelUrl: string },
): View =>
  consoleView(
    section,
    question.title,
    <Form>
      {question.content}
      <div class="buttons">
        <button class="danger">{question.button}</button>
        <a class="button quiet" href={question.cancelUrl}>
          Cancel
        </a>
      </div>
    </Form>,
  );
