// Finds what an admin should put right. The overview, the metrics and the notices to admins all
// report this one list. To add a problem, add a function to SOURCES.
import type { Job } from "../../core/jobs/job.ts";
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { HOUR_MS, MINUTE_MS } from "../../platform/durations.ts";
import { MEGABYTE } from "../../platform/limits/media.ts";
import { logFailure } from "../../platform/log.ts";
import { hasStalledAutoJoins } from "../../store/auth/auto-joins.ts";
import { listJobsFromBefore } from "../../store/database/object-names.ts";
import type { ActivityDay } from "../../store/operations/activity.ts";
import {
  hasWakeDueBefore,
  listMissedServers,
  listRoomsAwaitingMembers,
} from "../../store/operations/problems.ts";
import { outboxOf } from "../appservices/outbox.ts";
import { type Activity, readActivity, today } from "./activity.ts";
import { readSnapshotStatus, type SnapshotStatus } from "./backup/snapshot-status.ts";
import { describeFilling, readStorage, type Storage } from "./storage-outlook.ts";

/** A bridge's restart or a deploy is over within this time, and is nobody's problem. */
const PATIENCE_MS = 10 * MINUTE_MS;
/** A job's back-off adds up to about that time over this many failures. */
const FAILURES_OF_STUCK_JOB = 8;
const JOBS_EXAMINED = 50;
const SERVERS_NAMED = 10;
const ROOMS_NAMED = 10;

/** A jump is this many times the busiest earlier day, once that many days have been recorded. */
const JUMP_FACTOR = 3;
const DAYS_BEFORE_JUMP = 7;

export interface Problem {
  kind: ProblemKind | "unchecked";
  /** Tells the problems of one kind apart, and stays the same while this one lasts. */
  subject: string;
  text: string;
  /** The page of the console that says more, if there is one. */
  page?: { path: string; name: string };
}

/** What several sources need, and the overview shows too. */
export interface Signs {
  activity: Activity;
  storage: Storage;
  /** Undefined if R2 does not answer. */
  backups: SnapshotStatus | undefined;
}

type Found = Omit<Problem, "kind">[];

const sentence = (reason: string): string => reason.replace(/\.?$/, ".");

export async function readSigns(server: Server): Promise<Signs> {
  const [activity, backups] = await Promise.all([
    readActivity(server),
    readSnapshotStatus(server).catch((error: unknown) => {
      logFailure("listing snapshots failed", error);
      return undefined;
    }),
  ]);
  return { activity, backups, storage: await readStorage(server, activity) };
}

async function findFailingBridges(server: Server): Promise<Found> {
  const found = server.appservices
    .filter(({ isReachable }) => isReachable)
    .map(async ({ id }): Promise<Found> => {
      const { outage } = await outboxOf(server, id).appserviceStatus();
      if (!outage || outage.lastedMs < PATIENCE_MS) return [];
      const text = `The bridge ${id} is not taking events. The last error was: ${sentence(outage.lastError)}`;
      return [{ subject: id, text, page: { path: "/admin/bridges", name: "Bridges" } }];
    });
  return (await Promise.all(found)).flat();
}

async function findStuckQueues(server: Server): Promise<Found> {
  const [areWakesLate, servers, jobs, rooms] = await server.db.batch([
    hasWakeDueBefore(Date.now() - PATIENCE_MS),
    listMissedServers(SERVERS_NAMED),
    listJobsFromBefore(Date.now() - PATIENCE_MS, JOBS_EXAMINED),
    listRoomsAwaitingMembers(Date.now() - HOUR_MS, ROOMS_NAMED),
  ]);
  const failing = jobs.map(async (name) => {
    const { failures = 0 } = (await objectStub(server, "JOBS", name).status()) ?? {};
    return failures >= FAILURES_OF_STUCK_JOB ? [(JSON.parse(name) as Job).kind] : [];
  });
  const lateWakes = {
    subject: "wakes",
    text: "Changes have waited ten minutes to reach people's apps. The server's log says why.",
  };
  return [
    ...(areWakesLate ? [lateWakes] : []),
    ...Array.from(new Set((await Promise.all(failing)).flat()), (kind) => ({
      subject: `job ${kind}`,
      text: `The background job ${kind} keeps failing. The server's log says why.`,
    })),
    ...servers.map((name) => ({
      subject: `server ${name}`,
      text: `Messages for ${name} have waited for over an hour.`,
      page: { path: "/admin/federation", name: "Federation" },
    })),
    ...rooms.map((roomId) => ({
      subject: `room ${roomId}`,
      text: `The members of ${roomId} have not come in over an hour, so nobody here can list them or encrypt for them. The server's log says why.`,
    })),
  ];
}

function findFailedBackups(_: Server, { backups }: Signs): Found {
  if (!backups) throw new Error("The snapshots could not be listed");
  const { failure, isOverdue, damage } = backups;
  const texts = {
    failed: failure && `The last snapshot failed: ${sentence(failure.reason)}`,
    overdue: isOverdue && !failure && "No snapshot has been taken for two days.",
    damaged: damage && `A snapshot is damaged: ${sentence(damage.reason)}`,
  };
  const page = { path: "/admin/backups", name: "Backups" };
  return Object.entries(texts).flatMap(([subject, text]) =>
    text ? [{ subject, text, page }] : [],
  );
}

async function findFailedAutoJoins({ db }: Server): Promise<Found> {
  if (!(await db.run(hasStalledAutoJoins()))) return [];
  const text = "Some new members could not be put into their rooms.";
  return [{ subject: "", text, page: { path: "/admin/auto-join", name: "Auto-join" } }];
}

function findFillingDatabase(_: Server, { storage }: Signs): Found {
  const text = describeFilling(storage);
  return text ? [{ subject: "", text, page: { path: "/admin", name: "Overview" } }] : [];
}

interface Measure {
  of: (day: ActivityDay, dayBefore: ActivityDay | undefined) => number;
  /** A day with less than this is never a jump, since it costs next to nothing. */
  least: number;
  unit: string;
}

const MEASURES: Record<string, Measure> = {
  messages: { of: ({ messages }) => messages, least: 1000, unit: "messages" },
  online: {
    of: ({ online, looks }) => online / Math.max(1, looks),
    least: 50,
    unit: "people online",
  },
  growth: {
    of: (day, before = day) =>
      (day.databaseBytes - before.databaseBytes) / Math.max(1, day.day - before.day) / MEGABYTE,
    least: 100,
    unit: "MB added to the database",
  },
};

/** Yesterday counts too, so that a jump just before midnight is seen. */
function findJumps(_: Server, { activity: { recorded } }: Signs): Found {
  const earlierDays = recorded.filter(({ day }) => day < today() - 1).length;
  if (earlierDays < DAYS_BEFORE_JUMP) return [];
  const format = (amount: number): string => Math.round(amount).toLocaleString("en-GB");
  return Object.entries(MEASURES).flatMap(([subject, { of, least, unit }]) => {
    const amounts = recorded.map((day, index) => of(day, recorded[index - 1]));
    const usual = Math.max(0, ...amounts.slice(0, earlierDays));
    const latest = Math.max(...amounts.slice(earlierDays));
    if (latest < Math.max(least, JUMP_FACTOR * usual)) return [];
    const text = `Usage has jumped to ${format(latest)} ${unit} in a day. The busiest earlier day had ${format(usual)}.`;
    return [{ subject, text, page: { path: "/admin/storage", name: "Storage" } }];
  });
}

/** Each kind of problem, under the name that the admin API and the metrics give it. */
const SOURCES = {
  filling_database: findFillingDatabase,
  failed_backup: findFailedBackups,
  failing_bridge: findFailingBridges,
  stuck_queue: findStuckQueues,
  failed_auto_join: findFailedAutoJoins,
  usage_jump: findJumps,
} satisfies Record<string, (server: Server, signs: Signs) => Promise<Found> | Found>;

type ProblemKind = keyof typeof SOURCES;

const KINDS = Object.keys(SOURCES) as ProblemKind[];

export const PROBLEM_KINDS: readonly Problem["kind"][] = [...KINDS, "unchecked"];

/** A source that fails is reported as `unchecked`, so that the rest can still be shown. */
export async function findProblems(server: Server, signs: Signs): Promise<Problem[]> {
  const found = KINDS.map(async (kind): Promise<Problem[]> => {
    try {
      return (await SOURCES[kind](server, signs)).map((problem) => ({ kind, ...problem }));
    } catch (error) {
      logFailure("looking for problems failed", error, { kind });
      const text = `The check for a ${kind.replaceAll("_", " ")} did not finish. The server's log says why.`;
      return [{ kind: "unchecked", subject: kind, text }];
    }
  });
  return (await Promise.all(found)).flat();
}
