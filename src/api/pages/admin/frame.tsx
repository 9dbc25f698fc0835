// The admin console's sections, and the layout that all its pages share.
import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Refusal } from "../../../protocol/errors.ts";
import { Form } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { plainRefusalView } from "../../html/refusals.tsx";
import { Search } from "./table.tsx";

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
  Storage: "/admin/storage",
  Backups: "/admin/backups",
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

const SEARCHES = {
  Users: "Name or address",
  Rooms: "Name, address or room ID",
  Media: "File name or mxc address",
  Federation: "Server name",
};

const hasSearch = (section: Section): section is keyof typeof SEARCHES => section in SEARCHES;

/** The search box for a section's list, on any of its pages. Its children are shown beside it. */
export const SearchOf = (props: {
  section: keyof typeof SEARCHES;
  value?: string;
  children?: Child;
}): JSX.Element => (
  <Search url={SECTIONS[props.section]} label={SEARCHES[props.section]} value={props.value}>
    {props.children}
  </Search>
);

/**
 * Puts a page in a section of the console. Errors with no form to return to are shown there too.
 */
export const inConsole = (
  section: Section,
): { access: "console"; refusalView: (refusal: Refusal) => View } => ({
  access: "console",
  refusalView({ status }) {
    // Somebody who is no admin has no use for the console's links.
    if (status === 403) return plainRefusalView();
    const back = (
      <a class="button quiet" href={SECTIONS[section]}>
        Back to {section}
      </a>
    );
    return consoleView(
      section,
      section,
      hasSearch(section) ? (
        <SearchOf section={section}>{back}</SearchOf>
      ) : (
        <div class="buttons">{back}</div>
      ),
    );
  },
});

/**
 * A confirmation page for an action that is hard to undo. It posts to its own URL, with any fields
 * in `content`.
 */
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
