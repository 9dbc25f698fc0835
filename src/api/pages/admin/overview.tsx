import type { JSX } from "hono/jsx/jsx-runtime";
import type { Activity } from "../../../features/operations/activity.ts";
import type { Estimate } from "../../../features/operations/bill-estimate.ts";
import { type Overview, readOverview } from "../../../features/operations/overview.ts";
import {
  describeFilling,
  monthsLeft,
  type Storage,
} from "../../../features/operations/storage-outlook.ts";
import { runUpkeepNow, type UpkeepReport } from "../../../features/operations/upkeep.ts";
import { ADMIN_LIMITS } from "../../../platform/limits/operations.ts";
import { PLAN_DOLLARS } from "../../../platform/prices.ts";
import { Notice } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Facts, formatBytes, formatCount, plural, Prose, Stats, Time } from "./parts.tsx";

const UPKEEP_PATH = "/admin/upkeep";
const TARGET_URL = "/admin/setting?name=DATABASE_TARGET_MB";
/** A forecast of more than a century says no more than this one. */
const MOST_MONTHS = 1200;

const { databaseBytes } = ADMIN_LIMITS;

const formatDay = (start: number): string =>
  new Date(start).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });

/** The top of a chart's axis: the next round number whose half is a whole number too. */
function axisTop(highest: number): number {
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(highest / 2)));
  return Math.max(1, Math.ceil(highest / step)) * step;
}

/** The chart's SVG stretches to fill its box, so the labels are kept outside it. */
function ActivityChart({ days }: Pick<Activity, "days">): JSX.Element {
  const top = axisTop(Math.max(...days.map(({ messages }) => messages)));
  const total = days.reduce((sum, { messages }) => sum + messages, 0);
  const marked = [days[0], days[Math.floor(days.length / 2)]].filter((day) => day !== undefined);
  return (
    <div class="chart">
      <div class="scale" aria-hidden="true">
        {[top, top / 2, 0].map((value) => (
          <span>{formatCount(value)}</span>
        ))}
      </div>
      <svg
        viewBox={`0 0 ${days.length} ${top}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`Messages in the last ${days.length} days: ${formatCount(total)}`}
      >
        <path d={[0, top / 2, top].map((y) => `M0 ${y}H${days.length}`).join("")} />
        {days.map(({ start, messages }, index) => (
          <rect x={index + 0.15} y={top - messages} width="0.7" height={messages}>
            <title>{`${formatDay(start)}: ${formatCount(messages)}`}</title>
          </rect>
        ))}
      </svg>
      <div class="dates" aria-hidden="true">
        {marked.map(({ start }) => (
          <span>{formatDay(start)}</span>
        ))}
        <span>Today</span>
      </div>
    </div>
  );
}

function Remedy({ bytes, targetBytes, warnings }: Storage): JSX.Element {
  if (warnings.includes("nothing_movable")) {
    return (
      <>
        It is above its <a href={TARGET_URL}>target</a> of {formatBytes(targetBytes)}, and no more
        history can move to R2. See <a href="/admin/storage">who stores the most</a>, or{" "}
        <a href="/admin/rooms">purge large rooms</a>.
      </>
    );
  }
  return bytes > targetBytes ? (
    <>
      Old history is moving to R2. If the database does not shrink, run upkeep below to see whether
      that fails.
    </>
  ) : (
    <>
      <a href={TARGET_URL}>Lower its target</a>, so that old history moves to R2 sooner.
    </>
  );
}

function StorageWarning(storage: Storage): JSX.Element {
  const filling = describeFilling(storage);
  return (
    <Notice kind={filling ? "error" : "warning"}>
      {filling ?? `The database takes ${formatBytes(storage.bytes)}.`} <Remedy {...storage} />
    </Notice>
  );
}

function describeRoom(storage: Storage): string {
  const months = monthsLeft(storage);
  if (months === undefined) return "No end in sight: the database is not growing";
  if (months === 0) return "Less than a month, at the present rate";
  const amount =
    months > MOST_MONTHS
      ? `Over ${plural(MOST_MONTHS, "month")}`
      : `About ${plural(months, "month")}`;
  return `${amount}, at the present rate`;
}

function describeSearch({ search }: Overview): string {
  if (!search) return "The search index does not answer";
  const size = formatBytes(search.bytes);
  if (search.reach === undefined) return `${size}. Search reaches back to the first message`;
  const date = new Date(search.reach).toLocaleDateString("en-GB", {
    dateStyle: "long",
    timeZone: "UTC",
  });
  return search.isRebuilding
    ? `${size}, and being rebuilt. So far search reaches back to ${date}`
    : `${size}. Search reaches back to ${date}`;
}

function Stores(overview: Overview): JSX.Element {
  const { storage, moved, movedKeys, backups } = overview;
  const { bytes, targetBytes } = storage;
  return (
    <section>
      <h2>Storage</h2>
      <progress value={bytes} max={databaseBytes} aria-label="Database in use" />
      <Facts
        of={{
          Database: `${formatBytes(bytes)} of the ${formatBytes(databaseBytes)} that D1 allows`,
          "History in R2":
            moved.events === 0
              ? "None yet"
              : `${formatBytes(moved.bytes)}, for ${plural(moved.events, "event")}`,
          ...(movedKeys.segments > 0 && {
            "Key backups in R2": `${formatBytes(movedKeys.bytes)}, for ${plural(movedKeys.keys, "key")}`,
          }),
          "Room left": describeRoom(storage),
          "Search index": describeSearch(overview),
          ...(backups && {
            "Last snapshot": (
              <a href="/admin/backups">
                {backups.latest ? <Time at={backups.latest.takenAt} /> : "None"}
              </a>
            ),
          }),
        }}
      />
      <p class="muted">
        Above a <a href={TARGET_URL}>target</a> of {formatBytes(targetBytes)}, the hourly upkeep
        moves backed-up keys and the oldest history to R2, where they stay readable. See{" "}
        <a href="/admin/storage">who stores the most</a>. <a href="/admin/media">Media</a> is
        counted apart.
      </p>
      <div class="buttons">
        <Action url={UPKEEP_PATH} label="Run upkeep now" />
      </div>
    </section>
  );
}

const roughly = (amount: number): string =>
  amount.toLocaleString("en-GB", { maximumSignificantDigits: 2 });

const Bill = ({ dollars, messagesPerDay, readers, online }: Estimate): JSX.Element => (
  <section>
    <h2>This month’s bill</h2>
    <Facts
      of={{
        Estimate: `About $${roughly(Math.round(dollars))}, with the $${PLAN_DOLLARS} plan`,
        "Messages a day": roughly(Math.round(messagesPerDay)),
        "Readers of each": roughly(readers),
        "People online": `${roughly(online)} on average`,
      }}
    />
    <p class="muted">
      This is an estimate, for a month like the last week. It is worked out from these figures and
      what is stored, and can be far out. Cloudflare’s dashboard has the real bill.
    </p>
  </section>
);

function describeUpkeep({ unfinished, databaseBytes: { before, after } }: UpkeepReport): string {
  const freed = after < before ? `, and freed ${formatBytes(before - after)}` : "";
  const left = unfinished.length > 0 ? ` There is more to do for: ${unfinished.join(", ")}.` : "";
  return `Upkeep has run${freed}.${left}`;
}

function Warnings({ storage, problems, reports }: Overview): JSX.Element {
  return (
    <>
      {storage.warnings.length > 0 && <StorageWarning {...storage} />}
      {problems
        .filter(({ kind }) => kind !== "filling_database")
        .map(({ kind, text, page: more }) => (
          <Notice kind={kind === "usage_jump" ? "warning" : "error"}>
            <Prose of={text} /> {more && <a href={more.path}>See {more.name}</a>}
          </Notice>
        ))}
      {reports > 0 && (
        <Notice kind="warning">
          <a href="/admin/reports">
            {reports === 1 ? "A report is" : `${formatCount(reports)} reports are`} waiting
          </a>{" "}
          for an admin.
        </Notice>
      )}
    </>
  );
}

export const overviewPages = [
  page({
    method: "GET",
    path: "/admin",
    ...inConsole("Overview"),
    async handle({ server }) {
      const overview = await readOverview(server);
      const { users, activeUsers, rooms } = overview;
      const { days } = overview.activity;
      return consoleView(
        "Overview",
        "Overview",
        <>
          <Warnings {...overview} />
          <Stats
            of={{
              Users: formatCount(users),
              "Active in 24 hours": formatCount(activeUsers),
              Rooms: formatCount(rooms),
              "Messages today": formatCount(days.at(-1)?.messages ?? 0),
            }}
          />
          <section>
            <h2>Messages per day</h2>
            <ActivityChart days={days} />
          </section>
          <Stores {...overview} />
          <Bill {...overview.bill} />
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: UPKEEP_PATH,
    ...inConsole("Overview"),
    async handle({ server, session }) {
      const report = await runUpkeepNow(server, session);
      if (report.failed.length === 0) return { redirect: "/admin", done: describeUpkeep(report) };
      return consoleView(
        "Overview",
        "Upkeep",
        <>
          <Notice kind="error">
            These tasks failed, and the server’s logs say why: {report.failed.join(", ")}. The
            others have run.
          </Notice>
          <div class="buttons">
            <a class="button quiet" href="/admin">
              Back to Overview
            </a>
          </div>
        </>,
      );
    },
  }),
];
