import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { actingFor, hasQuotas, type Server } from "../../../core/server/server.ts";
import { overrideRate } from "../../../features/moderation/rate-overrides.ts";
import {
  listLargestHoldings,
  listLargestUsage,
} from "../../../features/operations/storage-usage.ts";
import { isUserId } from "../../../protocol/identifiers.ts";
import type { Ranking } from "../../../store/operations/largest-holders.ts";
import type { Usage } from "../../../store/server/allowances.ts";
import type { Account } from "../../../store/users/user-views.ts";
import { Id } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { count, flag } from "../../http/schemas.ts";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, Facts, formatBytes, Time, UserLink, userUrl } from "./parts.tsx";
import { Table } from "./table.tsx";
import { parseUserId, typedText } from "./typed-ids.ts";

const LIMITS_PATH = "/admin/user/limits";

function Spent({ server, usage }: { server: Server; usage: Usage }): JSX.Element {
  if (!hasQuotas(actingFor(server, usage.holder))) return <Badge>Lifted</Badge>;
  if (usage.spent >= 1) return <Badge kind="warning">Spent</Badge>;
  return <>{Math.floor(usage.spent * 100)}% used</>;
}

const UsageTable = (props: { server: Server; of: string; rows?: Usage[] }): JSX.Element => (
  <Table
    rows={props.rows ?? []}
    empty="Nothing has been counted yet."
    columns={{
      [props.of]: ({ holder }) =>
        isUserId(holder) ? <UserLink userId={holder} /> : <Id of={holder} />,
      Total: ({ bytes }) => formatBytes(bytes),
      "Counted from": ({ since }) => <Time at={since} />,
      Allowance: (usage) => <Spent server={props.server} usage={usage} />,
    }}
  />
);

const HoldingTable = ({ largest, nextUser }: Ranking): JSX.Element => (
  <>
    <Table
      rows={largest}
      empty="Nobody has stored any."
      columns={{
        User: ({ userId }) => <UserLink userId={userId} />,
        "Stored now": ({ bytes }) => formatBytes(bytes),
      }}
    />
    {nextUser !== undefined && (
      <p class="muted">
        There is too much to rank at once. See{" "}
        <a href={`/admin/storage?from=${nextUser}`}>the users who registered later</a>.
      </p>
    )}
  </>
);

/** The part of a user's page that shows what they have stored, and lifts or restores their limits. */
export function UserLimits(props: {
  server: Server;
  account: Account;
  usage: Usage[];
}): JSX.Element {
  const { server, account, usage } = props;
  const override = server.rateOverrides.get(account.userId);
  const url = userUrl(account.userId, LIMITS_PATH);
  const totalOf = (kind: Usage["kind"]): string =>
    formatBytes(usage.find((each) => each.kind === kind)?.bytes ?? 0);
  return (
    <section>
      <h2>Limits</h2>
      <Facts of={{ Stored: totalOf("user"), "With other servers": totalOf("federation") }} />
      <p class="muted">{describeLimits(server, account)}</p>
      <div class="buttons">
        {override?.perSecond !== 0 && (
          <Action url={url} label="Lift limits" fields={{ lifted: "true" }} />
        )}
        {override && <Action url={url} label="Restore limits" fields={{ lifted: "false" }} />}
      </div>
    </section>
  );
}

function describeLimits({ settings, rateOverrides }: Server, { userId, admin }: Account): string {
  const override = rateOverrides.get(userId);
  if (settings.RATE_LIMITS === "off")
    return "RATE_LIMITS is off, so limits are lifted for everybody.";
  if (override?.perSecond === 0) return "This user’s limits are lifted.";
  if (override) return `This user may send ${override.perSecond} events a second to a room.`;
  if (admin) return "An admin has no quotas, but their rate of requests is limited.";
  return "This user has the usual limits on requests, invites and storage. A busy bot may need them lifted.";
}

export const storagePages = [
  page({
    method: "GET",
    path: "/admin/storage",
    ...inConsole("Storage"),
    query: z.object({ from: count(Number.MAX_SAFE_INTEGER).default(0) }),
    async handle({ server, query }) {
      const heaviest = await listLargestUsage(server);
      const { accountData, keyBackups } = await listLargestHoldings(server, query.from);
      const [shared] = heaviest.get("servers") ?? [];
      return consoleView(
        "Storage",
        "Storage",
        <>
          <p class="muted">
            Who has added the most. A total does not fall when something is deleted. Whoever has
            spent their allowance waits until some of it comes back. Account data and key backups
            are counted apart, below, and uploads on the <a href="/admin/media">Media</a> page.
          </p>
          <section>
            <h2>Stored by users</h2>
            <UsageTable server={server} of="User" rows={heaviest.get("user")} />
          </section>
          <section>
            <h2>Fetched or queued for users</h2>
            <p class="muted">
              The rooms and history of other servers, and messages to their devices.
            </p>
            <UsageTable server={server} of="User" rows={heaviest.get("federation")} />
          </section>
          <section>
            <h2>Files fetched for users</h2>
            <UsageTable server={server} of="User" rows={heaviest.get("media")} />
          </section>
          <section>
            <h2>Sent by other servers</h2>
            {shared && (
              <p class="muted">
                The allowance that they all share: <Spent server={server} usage={shared} />
              </p>
            )}
            <UsageTable server={server} of="Server" rows={heaviest.get("server")} />
          </section>
          {query.from > 0 && (
            <p class="muted">
              The lists below leave out <a href="/admin/storage">the users who registered first</a>.
            </p>
          )}
          <section>
            <h2>Account data</h2>
            <HoldingTable {...accountData} />
          </section>
          <section>
            <h2>Key backups</h2>
            <HoldingTable {...keyBackups} />
          </section>
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: LIMITS_PATH,
    ...inConsole("Users"),
    query: z.object({ user_id: typedText }),
    form: z.object({ lifted: flag }),
    async handle({ server, session, query, form: { lifted } }) {
      const userId = parseUserId(server, query.user_id);
      await overrideRate(server, session, userId, lifted ? { perSecond: 0, burst: 0 } : undefined);
      return {
        redirect: userUrl(userId),
        done: lifted ? "The limits have been lifted." : "The usual limits apply again.",
      };
    },
  }),
];
