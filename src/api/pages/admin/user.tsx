import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import {
  changeFlags,
  reactivateUser,
  requireAccount,
  requireOpenAccount,
} from "../../../features/admin/users.ts";
import { type Device, listDevices } from "../../../store/devices.ts";
import type { Account } from "../../../store/user-views.ts";
import { flag, userId } from "../../schemas.ts";
import { localUrl } from "../locations.ts";
import { page } from "../page.tsx";
import { consoleView } from "./frame.tsx";
import { Action, Facts, Time, userUrl } from "./parts.tsx";
import { Table } from "./table.tsx";
import { Standing } from "./users.tsx";

export const userQuery = z.object({ user_id: userId });

const Link = (props: { account: Account; path: string; label: string }): JSX.Element => (
  <a class="button quiet" href={userUrl(props.account.userId, props.path)}>
    {props.label}
  </a>
);

const Restrictions = ({ account }: { account: Account }): JSX.Element => (
  <section>
    <h2>Restrict</h2>
    <p class="muted">
      A suspended user can read but not write. A locked user can do nothing. Neither loses their
      devices or their rooms.
    </p>
    <div class="buttons">
      <Action
        url={userUrl(account.userId)}
        label={account.suspended ? "Lift suspension" : "Suspend"}
        fields={{ suspended: String(!account.suspended) }}
      />
      <Action
        url={userUrl(account.userId)}
        label={account.locked ? "Unlock" : "Lock"}
        fields={{ locked: String(!account.locked) }}
      />
    </div>
  </section>
);

const Devices = ({ account, devices }: { account: Account; devices: Device[] }): JSX.Element => (
  <section>
    <h2>Devices</h2>
    <Table
      rows={devices.toSorted((a, b) => (b.lastSeenAt ?? 0) - (a.lastSeenAt ?? 0))}
      empty="No app is signed in to this account."
      columns={{
        Device: ({ displayName, deviceId }) => (
          <>
            <bdi>{displayName || "Unnamed device"}</bdi>
            <span class="hint">{deviceId}</span>
          </>
        ),
        "Last active": ({ lastSeenAt }) => <Time at={lastSeenAt} />,
        "IP address": ({ lastSeenAddress }) => lastSeenAddress ?? "unknown",
        "": ({ deviceId: device_id }) => (
          <a
            class="button quiet"
            href={localUrl("/admin/user/sign-out", { user_id: account.userId, device_id })}
          >
            Sign out
          </a>
        ),
      }}
    />
  </section>
);

const OpenAccount = (props: {
  account: Account;
  devices: Device[];
  isOwn: boolean;
}): JSX.Element => {
  const { account, isOwn } = props;
  return (
    <>
      <div class="buttons">
        <Link account={account} path="/admin/notices" label="Send a notice" />
        {isOwn ? (
          <a class="button quiet" href="/account/security">
            Change your password
          </a>
        ) : (
          <>
            <Link account={account} path="/admin/user/password" label="Reset password" />
            <Link
              account={account}
              path="/admin/user/rights"
              label={account.admin ? "Remove admin rights" : "Make admin"}
            />
            <Link account={account} path="/admin/user/deactivate" label="Deactivate" />
          </>
        )}
      </div>
      {!account.admin && <Restrictions account={account} />}
      <Devices account={account} devices={props.devices} />
    </>
  );
};

const ClosedAccount = ({ account }: { account: Account }): JSX.Element =>
  account.erased ? (
    <p class="muted">An erased account cannot be brought back.</p>
  ) : (
    <>
      <p class="muted">
        If you reactivate this account, it has no rooms, and needs a new password.
      </p>
      <Action url={userUrl(account.userId, "/admin/user/reactivate")} label="Reactivate" />
    </>
  );

export const userPages = [
  page({
    method: "GET",
    path: "/admin/user",
    access: "console",
    query: userQuery,
    async handle({ server, session, query }) {
      const account = await requireAccount(server, query.user_id);
      const devices = await server.db.run(listDevices(account.userKey));
      return consoleView(
        "Users",
        account.userId,
        <>
          <Facts
            of={{
              "Display name": <bdi>{account.displayName ?? "none"}</bdi>,
              Standing: <Standing account={account} />,
              "Last active": <Time at={account.lastSeenAt} />,
              Created: <Time at={account.createdAt} />,
            }}
          />
          {account.deactivated ? (
            <ClosedAccount account={account} />
          ) : (
            <OpenAccount
              account={account}
              devices={devices}
              isOwn={account.userId === session.userId}
            />
          )}
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: "/admin/user",
    access: "console",
    query: userQuery,
    form: z.object({ locked: flag.optional(), suspended: flag.optional() }),
    async handle({ server, session, query, form }) {
      await changeFlags(server, session, await requireOpenAccount(server, query.user_id), form);
      return { redirect: userUrl(query.user_id) };
    },
  }),

  page({
    method: "POST",
    path: "/admin/user/reactivate",
    access: "console",
    query: userQuery,
    async handle({ server, session, query }) {
      await reactivateUser(server, session, await requireAccount(server, query.user_id));
      return { redirect: userUrl(query.user_id) };
    },
  }),
];
