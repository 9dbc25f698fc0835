// The endpoints that monitoring calls.
import { readStatus, type Status } from "../../features/operations/overview.ts";
import { PROBLEM_KINDS } from "../../features/operations/problems.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { countOnline } from "../../store/operations/activity.ts";
import { type Route, route } from "../http/route.ts";

const textReply = (text: string, type: string): Response =>
  new Response(text, { headers: { "Content-Type": type, "Cache-Control": "no-store" } });

/** A gauge's samples are one number, or a number for each value of the label `kind`. */
type Gauge = [name: string, help: string, samples: number | Record<string, number>];

const gaugesOf = (
  { users, activeUsers, rooms, reports, activity, storage, backups, problems }: Status,
  online: number,
): Gauge[] => [
  ["users", "People with an account.", users],
  ["active_users", "People seen in the last 24 hours.", activeUsers],
  ["online_users", "People whose app has synced in about the last quarter of an hour.", online],
  ["rooms", "Rooms with a local member.", rooms],
  ["open_reports", "Reports that wait for an admin.", reports],
  ["messages_today", "Messages since midnight UTC.", activity.days.at(-1)?.messages ?? 0],
  ["database_bytes", "The size of the main database.", storage.bytes],
  ["database_target_bytes", "The size above which old history moves to R2.", storage.targetBytes],
  ["database_limit_bytes", "The size at which D1 refuses writes.", ADMIN_LIMITS.databaseBytes],
  [
    "database_left_seconds",
    "The time until the database is full, at its present growth.",
    ((storage.daysLeft ?? Infinity) * DAY_MS) / 1000,
  ],
  [
    "last_snapshot_timestamp_seconds",
    "When the latest snapshot was taken, or 0.",
    (backups?.latest?.takenAt ?? 0) / 1000,
  ],
  [
    "problems",
    "The problems that the overview reports.",
    Object.fromEntries(
      PROBLEM_KINDS.map((kind) => [kind, problems.filter((each) => each.kind === kind).length]),
    ),
  ],
];

/** https://prometheus.io/docs/instrumenting/exposition_formats/ */
function formatGauge([shortName, help, samples]: Gauge): string {
  const name = `myelin_${shortName}`;
  const lines =
    typeof samples === "number"
      ? [`${name} ${samples === Infinity ? "+Inf" : samples}`]
      : Object.entries(samples).map(([kind, value]) => `${name}{kind="${kind}"} ${value}`);
  return [`# HELP ${name} ${help}`, `# TYPE ${name} gauge`, ...lines, ""].join("\n");
}

export const healthRoutes: Route[] = [
  // Every public route reads the server's row first, so a reply shows that D1 answers.
  route({
    method: "GET",
    path: "/health",
    access: "public",
    handle: () => textReply("OK", "text/plain"),
  }),

  route({
    method: "GET",
    path: "/_myelin/admin/v1/metrics",
    access: "admin",
    scope: "metrics",
    async handle({ server }) {
      const [status, online] = await Promise.all([
        readStatus(server),
        server.db.run(countOnline()),
      ]);
      const text = gaugesOf(status, online).map(formatGauge).join("");
      return textReply(text, "text/plain; version=0.0.4; charset=utf-8");
    },
  }),
];
