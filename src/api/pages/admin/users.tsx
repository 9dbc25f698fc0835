import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { createUser } from "../../../features/admin/users.ts";
import type { Server } from "../../../features/server.ts";
import { type Account, listAccounts } from "../../../store/user-views.ts";
import { flag } from "../../schemas.ts";
import { Checkbox, Field, Form } from "../components.tsx";
import type { View } from "../layout.tsx";
import { NewPassword, newPasswordFields, parseNewPassword } from "../new-password.tsx";
import { attempt, page } from "../page.tsx";
import { consoleView } from "./frame.tsx";
import { Badge, Time, UserLink, userUrl } from "./parts.tsx";
import { listQuery, pageAt, PagedTable, Search } from "./table.tsx";

export function Standing({ account }: { account: Account }): JSX.Element {
  const { admin, guest, locked, suspended, deactivated, erased } = account;
  if (deactivated) return <Badge>{erased ? "Erased" : "Deactivated"}</Badge>;
  return (
    <>
      {admin ? <Badge kind="success">Admin</Badge> : <Badge>{guest ? "Guest" : "Member"}</Badge>}
      {locked && <Badge kind="error">Locked</Badge>}
      {suspended && <Badge kind="warning">Suspended</Badge>}
    </>
  );
}

const newUserView = ({ name }: Server, typed?: { username: string; admin: boolean }): View =>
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
        hint={`Their address will be @username:${name}. It cannot be changed.`}
        name="username"
        value={typed?.username}
        autocomplete="off"
        autofocus
      />
      <NewPassword label="Password" />
      <Checkbox
        name="admin"
        label="Make them an admin"
        hint="They will be able to do all that you can."
        checked={typed?.admin}
      />
      <button>Create user</button>
    </Form>,
  );

export const usersPages = [
  page({
    method: "GET",
    path: "/admin/users",
    access: "console",
    query: listQuery,
    async handle({ server, request, query: { from, search } }) {
      const wanted = search.includes(":") ? { id: search } : { name: search };
      const { accounts } = await server.db.run(
        listAccounts({ ...wanted, ...pageAt(from), order: "name" }),
      );
      return consoleView(
        "Users",
        "Users",
        <>
          <Search label="Name or address" value={search}>
            <a class="button" href="/admin/users/new">
              Create a user
            </a>
          </Search>
          <PagedTable
            request={request}
            from={from}
            rows={accounts}
            empty="No user matches."
            columns={{
              User: ({ userId, displayName }) => (
                <>
                  <UserLink userId={userId} />
                  <bdi class="hint">{displayName}</bdi>
                </>
              ),
              Standing: (account) => <Standing account={account} />,
              "Last active": ({ lastSeenAt }) => <Time at={lastSeenAt} />,
              Created: ({ createdAt }) => <Time at={createdAt} />,
            }}
          />
        </>,
      );
    },
  }),

  page({
    method: "GET",
    path: "/admin/users/new",
    access: "console",
    recentSignIn: true,
    handle: ({ server }) => newUserView(server),
  }),

  page({
    method: "POST",
    path: "/admin/users/new",
    access: "console",
    recentSignIn: true,
    form: z.object({
      username: z.string().trim().default(""),
      admin: flag.default(false),
      ...newPasswordFields,
    }),
    handle: ({ server, session, form }) =>
      attempt(newUserView(server, form), async () => {
        const wanted = { ...form, password: parseNewPassword(form) };
        return { redirect: userUrl(await createUser(server, session, wanted)) };
      }),
  }),
];
