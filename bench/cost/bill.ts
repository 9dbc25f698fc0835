// Prices a day's counts for a month of the Workers Paid plan. docs/measurements/cost.md explains the assumptions.
import { DAYS_BILLED, type Line, priceMonth } from "../../src/platform/prices.ts";
import type { Count, Tally } from "../../test/meter/timed/records.ts";
import type { Part } from "./day.ts";
import { historyIn } from "./history.ts";
import { snapshotsOf } from "./snapshots.ts";
import { addSize, type Tables } from "./tables.ts";

const OBJECT_GB = 0.128;

/** What local workerd cannot count. */
export interface Assumptions {
  /** The CPU time of the Worker itself, for each request. */
  cpuMs: number;
  /** How long an object is awake for each request, alarm or socket event, apart from its calls. */
  handlerMs: number;
  /** A call from an object to D1 or to another object. */
  callMs: number;
  /** A request from an object to a push gateway or another server. */
  fetchMs: number;
  socketEventsPerRequest: number;
  /** Whether desktops are browsers on another origin, whose CORS preflights reach the Worker. */
  preflights: boolean;
  /** A preflight is answered before any routing or storage. */
  preflightCpuMs: number;
  /** Which month of the server's life is billed. That decides how much it stores and moves. */
  month: number;
}

export const ASSUMED: Assumptions = {
  cpuMs: 5,
  handlerMs: 5,
  callMs: 20,
  fetchMs: 250,
  socketEventsPerRequest: 20,
  preflights: false,
  preflightCpuMs: 1,
  month: 12,
};

/** The parts' counts for a month, by handler. */
export function tallyMonth(parts: readonly Part[]): Tally {
  const month: Tally = {};
  for (const { sample, timesADay } of parts) {
    for (const [count, byHandler] of Object.entries(sample.tally)) {
      const totals = (month[count as Count] ??= {});
      for (const [handler, amount] of Object.entries(byHandler))
        totals[handler] = (totals[handler] ?? 0) + amount * timesADay * DAYS_BILLED;
    }
  }
  return month;
}

const sum = (numbers: number[]): number => numbers.reduce((one, other) => one + other, 0);

const monthly = (parts: readonly Part[], field: "heldMs" | "preflights"): number =>
  DAYS_BILLED * sum(parts.map(({ sample, timesADay }) => sample[field] * timesADay));

/** What a month adds to each table. */
export function growthOf(parts: readonly Part[]): Tables {
  const growth: Tables = {};
  for (const { sample, timesADay } of parts) {
    for (const [name, size] of Object.entries(sample.gains))
      addSize(growth, name, size, timesADay * DAYS_BILLED);
  }
  return growth;
}

export function bill(parts: readonly Part[], assumed: Assumptions): Line[] {
  const month = tallyMonth(parts);
  const total = (count: Count): number => sum(Object.values(month[count] ?? {}));
  const heldGb = (field: "d1Bytes" | "objectBytes"): number =>
    Math.max(...parts.map(({ sample }) => sample[field])) / 1e9;

  const preflights = assumed.preflights ? monthly(parts, "preflights") : 0;
  const cpuMs = total("Worker requests") * assumed.cpuMs + preflights * assumed.preflightCpuMs;
  const calls = total("object requests") + total("object alarms");
  const objectRequests = calls + total("socket events") / assumed.socketEventsPerRequest;
  const awakeMs =
    (calls + total("socket events")) * assumed.handlerMs +
    total("object waits") * assumed.callMs +
    total("object fetches") * assumed.fetchMs +
    monthly(parts, "heldMs");
  const history = historyIn(assumed.month, growthOf(parts));
  const snapshots = snapshotsOf(history, growthOf(parts));

  return priceMonth({
    "Worker requests": total("Worker requests") + preflights,
    "Worker CPU, ms": cpuMs,
    "Object requests": objectRequests,
    "Object duration, GB-s": ((awakeMs + snapshots.awakeMs) / 1000) * OBJECT_GB,
    "D1 rows read": total("D1 rows read") + snapshots.rowsRead,
    "D1 rows written": total("D1 rows written") + history.rowsWritten + snapshots.rowsWritten,
    "Object rows read": total("object rows read"),
    "Object rows written": total("object rows written"),
    "D1 storage, GB": heldGb("d1Bytes") + history.d1Gb + history.searchGb,
    "Object storage, GB": heldGb("objectBytes"),
    "KV reads": total("KV reads"),
    "KV writes": total("KV writes"),
    "R2 storage, GB": history.r2Gb + snapshots.r2Gb,
    "R2 reads": total("R2 reads") + history.segments + snapshots.r2Reads,
    "R2 writes": total("R2 writes") + history.segments + snapshots.r2Writes,
    "Log lines": total("log lines"),
  });
}

export const listPriceOf = (lines: readonly Line[]): number =>
  sum(lines.map(({ listPrice }) => listPrice));
