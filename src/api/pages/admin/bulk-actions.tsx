// One action on several of the users in the list.
import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import pMap from "p-map";
import * as z from "zod";
import { refusalFor } from "../../../core/server/failures.ts";
import type { Server } from "../../../core/server/server.ts";
import { removeSpammer } from "../../../features/moderation/remove-spammer.ts";
import {
  changeFlags,
  deactivateUser,
  requireOpenAccount,
} from "../../../features/moderation/users.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { isUserId, type UserId } from "../../../protocol/identifiers.ts";
import type { Admin } from "../../../store/server/admin-log.ts";
import type { Flags } from "../../../store/users/users.ts";
import { Form, Id, Notice, Select } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";
import { confirmView, consoleView, inConsole } from "./frame.tsx";
import { plural, UserLink } from "./parts.tsx";
import { PAGE_ROWS, Table } from "./table.tsx";
import { typedText } from "./typed-ids.ts";

const PATH = "/admin/users/bulk";
const USERS_AT_ONCE = 5;

export const WARNINGS = {
  deactivate:
    "They leave all their rooms, and lose their devices and their key backup. Nobody else can take their address.",
  removeSpammer:
    "They are deactivated and erased, their messages and names are redacted in every room, their invites are withdrawn and their uploads are quarantined. This cannot be undone.",
};

interface BulkAction {
  label: string;
  /** Set if the action is hard to undo, and so must be confirmed. */
  warning?: string;
  act: (server: Server, admin: Admin, userId: UserId) => Promise<unknown>;
}

const setting = (label: string, flags: Partial<Flags>): BulkAction => ({
  label,
  act: async (server, admin, userId) =>
    changeFlags(server, admin, await requireOpenAccount(server, userId), flags),
});

const ACTIONS = {
  suspend: setting("Suspend", { suspended: true }),
  unsuspend: setting("Lift suspension", { suspended: false }),
  lock: setting("Lock", { locked: true }),
  unlock: setting("Unlock", { locked: false }),
  deactivate: {
    label: "Deactivate",
    warning: WARNINGS.deactivate,
    async act(server, admin, userId) {
      const account = await requireOpenAccount(server, userId);
      // One tick too many must not close a colleague's account.
      if (account.admin) throw invalidParam("Deactivate an admin from their own page");
      return deactivateUser(server, admin, account, { erase: false });
    },
  },
  remove: { label: "Remove as spammers", warning: WARNINGS.removeSpammer, act: removeSpammer },
} satisfies Record<string, BulkAction>;

type ActionName = keyof typeof ACTIONS;

/** Wraps the list, in which each user has a `Checkbox` that is named by their ID. */
export const BulkForm = (props: {
  request: Request;
  listed: readonly UserId[];
  children: Child;
}): JSX.Element => (
  <Form action={PATH + new URL(props.request.url).search}>
    {props.children}
    {props.listed.length > 0 && (
      <section>
        <input type="hidden" name="listed" value={props.listed.join(" ")} />
        <div class="pair">
          <Select
            name="action"
            label="Action"
            options={Object.entries(ACTIONS).map(([name, { label }]) => [name, label])}
          />
          <Select
            name="whom"
            label="For"
            options={[
              ["ticked", "The ticked users"],
              ["listed", "Everybody on this page"],
            ]}
          />
        </div>
        <div class="buttons">
          <button class="quiet">Apply</button>
        </div>
      </section>
    )}
  </Form>
);

function question(name: ActionName, users: readonly UserId[], cancelUrl: string): View {
  const { label, warning }: BulkAction = ACTIONS[name];
  const fields = [["action", name], ["confirmed", "true"], ...users.map((id) => [id, "true"])];
  return confirmView("Users", {
    title: `${label}: ${plural(users.length, "user")}?`,
    button: label,
    cancelUrl,
    content: (
      <>
        {warning && <Notice kind="warning">{warning}</Notice>}
        <ul class="points">
          {users.map((userId) => (
            <li>
              <Id of={userId} />
            </li>
          ))}
        </ul>
        {fields.map(([field, value]) => (
          <input type="hidden" name={field} value={value} />
        ))}
      </>
    ),
  });
}

export const bulkActionPage = page({
  method: "POST",
  path: PATH,
  ...inConsole("Users"),
  recentSignIn: true,
  form: z.looseObject({
    action: z.enum(Object.keys(ACTIONS) as ActionName[]),
    whom: z.enum(["ticked", "listed"]).default("ticked"),
    listed: typedText,
    confirmed: flag.default(false),
  }),
  async handle({ server, session, request, form }) {
    const named = form.whom === "listed" ? form.listed.split(" ") : Object.keys(form);
    const users = [...new Set(named)].filter(isUserId);
    if (users.length === 0) throw invalidParam("Tick at least one user");
    if (users.length > PAGE_ROWS) throw invalidParam(`Choose at most ${PAGE_ROWS} users`);
    const { label, warning, act }: BulkAction = ACTIONS[form.action];
    const list = `/admin/users${new URL(request.url).search}`;
    if ((warning || form.whom === "listed") && !form.confirmed)
      return question(form.action, users, list);

    const attempt = (userId: UserId): Promise<{ userId: UserId; reason?: string }[]> =>
      act(server, session, userId).then(
        () => [],
        (error: unknown) => [{ userId, reason: refusalFor(error, "a bulk action").body.error }],
      );
    const failures = (await pMap(users, attempt, { concurrency: USERS_AT_ONCE })).flat();
    const done = `${label}: done for ${plural(users.length - failures.length, "user")}`;
    if (failures.length === 0) return { redirect: list, done: `${done}.` };
    return consoleView(
      "Users",
      "Some users were left out",
      <>
        <Notice kind="warning">{done}, but not for these.</Notice>
        <Table
          rows={failures}
          empty=""
          columns={{
            User: ({ userId }) => <UserLink userId={userId} />,
            Reason: ({ reason }) => reason,
          }}
        />
        <div class="buttons">
          <a class="button quiet" href={list}>
            Back to Users
          </a>
        </div>
      </>,
    );
  },
});
