import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import {
  changeFlags,
  reactivateUser,
  requireAccount,
  requireOpenAccount,
} from "../../../features/moderation/users.ts";
import {
  findLatestRedactionOf,
  type UserRedaction,
} from "../../../store/moderation/user-redactions.ts";
import { findUsage } from "../../../store/server/allowances.ts";
import { type Device, listDevices } from "../../../store/users/devices.ts";
import type { Account } from "../../../store/users/user-views.ts";
import { Id, Notice } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Facts, plural, reportUrl, Time, userUrl } from "./parts.tsx";
import { UserLimits } from "./storage.tsx";
import { PAGE_ROWS, Table } from "./table.tsx";
import { parseUserId, reportId, typedText } from "./typed-ids.ts";
import { AccountStatus } from "./users.tsx";

export const userQuery = z.object({ user_id: typedText, report: reportId.optional() });

/** Where an action on a user leads back to: the report that it was taken from, or else their page. */
export const returnUrl = ({ userId }: Account, { report }: z.output<typeof userQuery>): string =>
  report ? reportUrl(report) : userUrl(userId);

const Link = (props: { account: Account; path: string; label: string }): JSX.Element => (
  <a class="button quiet" href={userUrl(props.account.userId, props.path)}>
    {props.label}
  </a>
);

const RemoveSpammer = ({ account }: { account: Account }): JSX.Element => (
  <Link account={account} path="/admin/user/remove-spammer" label="Remove spammer" />
);

const Restrictions = ({ account }: { account: Account }): JSX.Element => (
  <section>
    <h2>Restrict</h2>
    <p class="muted">
      A suspended user can read but not write. A locked user can do nothing. What a shadow-banned
      user sends reaches nobody, and they are not told. None loses their devices or their rooms.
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
      <Action
        url={userUrl(account.userId)}
        label={account.shadowBanned ? "Lift shadow ban" : "Shadow-ban"}
        fields={{ shadowBanned: String(!account.shadowBanned) }}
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
            <span class="hint">
              <Id of={deviceId} />
            </span>
          </>
        ),
        "Last active": ({ lastSeenAt }) => <Time at={lastSeenAt} />,
        "IP address": ({ lastSeenAddress }) => <Id of={lastSeenAddress ?? "unknown"} />,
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
            {!account.admin && <RemoveSpammer account={account} />}
          </>
        )}
      </div>
      {!account.admin && <Restrictions account={account} />}
      <Devices account={account} devices={props.devices} />
    </>
  );
};

const ClosedAccount = ({ account }: { account: Account }): JSX.Element => (
  <>
    <p class="muted">
      {account.erased
        ? "An erased account cannot be brought back."
        : "If you reactivate this account, it has no rooms, and needs a new password."}
    </p>
    <div class="buttons">
      {!account.erased && (
        <Action url={userUrl(account.userId, "/admin/user/reactivate")} label="Reactivate" />
      )}
      <RemoveSpammer account={account} />
    </div>
  </>
);

function Redaction({ finished, failures }: UserRedaction): JSX.Element {
  const left = Object.entries(failures);
  return (
    <section>
      <h2>Redacting their messages</h2>
      <p>{finished ? "It has finished." : "It is under way. Reload the page to see it end."}</p>
      {left.length > 0 && (
        <>
          <Notice kind="warning">{plural(left.length, "item")} could not be removed.</Notice>
          <Table
            rows={left.slice(0, PAGE_ROWS)}
            empty=""
            columns={{ Item: ([what]) => <Id of={what} />, Reason: ([, why]) => why }}
          />
        </>
      )}
    </section>
  );
}

export const userPages = [
  page({
    method: "GET",
    path: "/admin/user",
    ...inConsole("Users"),
    query: userQuery,
    async handle({ server, session, query }) {
      const account = await requireAccount(server, parseUserId(server, query.user_id));
      const [devices, usage, redaction] = await server.db.batch([
        listDevices(account.userKey),
        findUsage(account.userId),
        findLatestRedactionOf(account.userId),
      ]);
      const view = consoleView(
        "Users",
        account.userId,
        <>
          <Facts
            of={{
              "Display name": <bdi>{account.displayName ?? "none"}</bdi>,
              Standing: <AccountStatus account={account} />,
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
          {redaction && <Redaction {...redaction} />}
          {!account.deactivated && <UserLimits server={server} account={account} usage={usage} />}
        </>,
      );
      return { ...view, heading: <Id of={account.userId} /> };
    },
  }),

  page({
    method: "POST",
    path: "/admin/user",
    ...inConsole("Users"),
    query: userQuery,
    form: z.object({
      locked: flag.optional(),
      suspended: flag.optional(),
      shadowBanned: flag.optional(),
    }),
    async handle({ server, session, query, form }) {
      const account = await requireOpenAccount(server, parseUserId(server, query.user_id));
      await changeFlags(server, session, account, form);
      const states = Object.entries(form).map(
        ([name, isOn]) => (isOn ? "" : "not ") + (name === "shadowBanned" ? "shadow-banned" : name),
      );
      return {
        redirect: returnUrl(account, query),
        done: `The account is now ${states.join(" and ")}.`,
      };
    },
  }),

  page({
    method: "POST",
    path: "/admin/user/reactivate",
    ...inConsole("Users"),
    query: userQuery,
    async handle({ server, session, query }) {
      const account = await requireAccount(server, parseUserId(server, query.user_id));
      const redirect = userUrl(account.userId);
      if (!account.deactivated) return { redirect, done: "The account was already active." };
      await reactivateUser(server, session, account);
      return { redirect, done: "The account has been reactivated. It has no password yet." };
    },
  }),
];
