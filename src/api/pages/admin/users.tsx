import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { createUser } from "../../../features/moderation/users.ts";
import { type Account, listAccounts } from "../../../store/users/user-views.ts";
import { Checkbox, Field, Form, Id } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { localUrl } from "../../html/locations.ts";
import {
  NewPassword,
  newPasswordFields,
  parseNewPassword,
  PasswordsOff,
} from "../../html/new-password.tsx";
import { page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";
import { BulkForm } from "./bulk-actions.tsx";
import { consoleView, inConsole, SearchOf } from "./frame.tsx";
import { Badge, Time, UserLink, userUrl } from "./parts.tsx";
import { listQuery, PAGE_ROWS, pageAt, PagedTable } from "./table.tsx";

export function AccountStatus({ account }: { account: Account }): JSX.Element {
  const { admin, guest, locked, suspended, shadowBanned, deactivated, erased } = account;
  if (deactivated) return <Badge>{erased ? "Erased" : "Deactivated"}</Badge>;
  return (
    <>
      {admin ? <Badge kind="success">Admin</Badge> : <Badge>{guest ? "Guest" : "Member"}</Badge>}
      {locked && <Badge kind="error">Locked</Badge>}
      {suspended && <Badge kind="warning">Suspended</Badge>}
      {shadowBanned && <Badge kind="warning">Shadow-banned</Badge>}
    </>
  );
}

const newUserView = (server: Server): View =>
  consoleView(
    "Users",
    "Create a user",
    <Form>
      <p class="muted">
        To let people choose their own name and password,{" "}
        <a href="/admin/invitations">invite them</a>.
      </p>
      <Field
        label="Username"
        hint={
          <>
            Their address will be <Id of={`@username:${server.name}`} />. It cannot be changed.
          </>
        }
        name="username"
        autocomplete="off"
        autofocus
      />
      <NewPassword label="Password" />
      <PasswordsOff server={server} />
      <Checkbox
        name="admin"
        label="Make them an admin"
        hint="They will be able to do all that you can."
      />
      <button>Create user</button>
    </Form>,
  );

export const usersPages = [
  page({
    method: "GET",
    path: "/admin/users",
    ...inConsole("Users"),
    query: listQuery.extend({ newest: flag.catch(false) }),
    async handle({ server, request, query: { from, search, newest } }) {
      const { accounts } = await listAccounts(server.db, {
        name: search,
        ...pageAt(from),
        order: newest ? "creation_ts" : "name",
        backwards: newest,
      });
      return consoleView(
        "Users",
        "Users",
        <>
          <SearchOf section="Users" value={search}>
            <div class="buttons">
              <a
                class="button quiet"
                href={localUrl("/admin/users", { search, newest: newest ? undefined : "true" })}
              >
                {newest ? "Sort by name" : "Newest first"}
              </a>
              <a class="button" href="/admin/users/new">
                Create a user
              </a>
            </div>
          </SearchOf>
          <BulkForm
            request={request}
            listed={accounts.slice(0, PAGE_ROWS).map(({ userId }) => userId)}
          >
            <PagedTable
              request={request}
              from={from}
              rows={accounts}
              empty="No user matches."
              columns={{
                User: ({ userId, displayName }) => (
                  <Checkbox
                    name={userId}
                    label={<UserLink userId={userId} />}
                    hint={<bdi>{displayName}</bdi>}
                  />
                ),
                Standing: (account) => <AccountStatus account={account} />,
                "Last active": ({ lastSeenAt }) => <Time at={lastSeenAt} />,
                Created: ({ createdAt }) => <Time at={createdAt} />,
              }}
            />
          </BulkForm>
        </>,
      );
    },
  }),

  page({
    method: "GET",
    path: "/admin/users/new",
    ...inConsole("Users"),
    recentSignIn: true,
    handle: ({ server }) => newUserView(server),
  }),

  page({
    method: "POST",
    path: "/admin/users/new",
    ...inConsole("Users"),
    recentSignIn: true,
    form: z.object({
      username: z.string().trim().default(""),
      admin: flag.default(false),
      ...newPasswordFields,
    }),
    async handle({ server, session, form }) {
      const wanted = { ...form, password: parseNewPassword(form) };
      const userId = await createUser(server, session, wanted);
      const done = `The account has been created${form.admin ? ", with admin rights" : ""}.`;
      return { redirect: userUrl(userId), done };
    },
  }),
];
