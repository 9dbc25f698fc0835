// Prices a day's counts for a month of the Workers Paid plan. docs/measurements/cost.md explains the assumptions.
import type { Count, Tally } from "../../test/meter/timed/records.ts";
import type { Part } from "./day.ts";
import { type Growth, historyIn } from "./history.ts";

export const PLAN_DOLLARS = 5;
const DAYS = 30;
const OBJECT_GB = 0.128;
const M = 1e6;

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

export interface Line {
  name: string;
  amount: number;
  included: number;
  /** In dollars, as if the plan included nothing. */
  listPrice: number;
  /** In dollars, for what the plan does not include. */
  charge: number;
}

/** The parts' counts for a month, by handler. */
export function tallyMonth(parts: readonly Part[]): Tally {
  const month: Tally = {};
  for (const { sample, timesADay } of parts) {
    for (const [count, byHandler] of Object.entries(sample.tally)) {
      const totals = (month[count as Count] ??= {});
      for (const [handler, amount] of Object.entries(byHandler))
        totals[handler] = (totals[handler] ?? 0) + amount * timesADay * DAYS;
    }
  }
  return month;
}

const sum = (numbers: number[]): number => numbers.reduce((one, other) => one + other, 0);

const monthly = (parts: readonly Part[], field: "heldMs" | "d1BytesAdded" | "preflights"): number =>
  DAYS * sum(parts.map(({ sample, timesADay }) => sample[field] * timesADay));

export const growthOf = (parts: readonly Part[]): Growth => ({
  events: DAYS * sum(parts.map(({ events = 0, timesADay }) => events * timesADay)),
  bytes: monthly(parts, "d1BytesAdded"),
});

/** What an object uses beyond the plan is rounded up to a whole `unit`. */
type Row = [name: string, amount: number, included: number, dollarsEach: number, unit?: number];

/**
 * https://developers.cloudflare.com/workers/platform/pricing/
 * https://developers.cloudflare.com/durable-objects/platform/pricing/
 */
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

  const rows: Row[] = [
    ["Worker requests", total("Worker requests") + preflights, 10 * M, 0.3 / M],
    ["Worker CPU, ms", cpuMs, 30 * M, 0.02 / M],
    ["Object requests", objectRequests, M, 0.15 / M, M],
    ["Object duration, GB-s", (awakeMs / 1000) * OBJECT_GB, 400_000, 12.5 / M, M],
    ["D1 rows read", total("D1 rows read"), 25_000 * M, 0.001 / M],
    ["D1 rows written", total("D1 rows written") + history.rowsWritten, 50 * M, 1 / M],
    ["Object rows read", total("object rows read"), 25_000 * M, 0.001 / M, M],
    ["Object rows written", total("object rows written"), 50 * M, 1 / M, M],
    ["D1 storage, GB", heldGb("d1Bytes") + history.d1Gb, 5, 0.75],
    ["Object storage, GB", heldGb("objectBytes"), 5, 0.2, 1],
    ["KV reads", total("KV reads"), 10 * M, 0.5 / M],
    ["KV writes", total("KV writes"), M, 5 / M],
    ["R2 storage, GB", history.r2Gb, 10, 0.015],
    ["R2 reads", total("R2 reads") + history.segments, 10 * M, 0.36 / M],
    ["R2 writes", total("R2 writes") + history.segments, M, 4.5 / M],
    ["Log lines", total("log lines"), 20 * M, 0.6 / M],
  ];
  return rows.map(([name, amount, included, each, unit]) => {
    const excess = Math.max(amount - included, 0);
    const charged = unit ? Math.ceil(excess / unit) * unit : excess;
    return { name, amount, included, listPrice: amount * each, charge: charged * each };
  });
}

export const listPriceOf = (lines: readonly Line[]): number =>
  sum(lines.map(({ listPrice }) => listPrice));

export const chargeOf = (lines: readonly Line[]): number =>
  PLAN_DOLLARS + sum(lines.map(({ charge }) => charge));
