// The Worker's side of the timed meter: it counts requests, and says when time may pass.
import type { Env } from "../../../src/platform/bindings.ts";
import { type Invocation, ledger } from "../ledger.ts";
import { instances, type ObjectControls } from "../objects.ts";
import { CONTROL_PATH } from "../records.ts";
import { fireDueTimers, setClock, timers } from "./clock.ts";
import { alarms, countWaits, storedBytes } from "./objects.ts";
import { NOW_HEADER, type Standstill, type Stocktaking, TIMED_PATH } from "./records.ts";
import { count, countLoggedCalls, takeTally } from "./tally.ts";

/** Nothing shows that a WebSocket message is on its way, so stillness has to last a little. */
const STILL_TURNS = 2;
const LONGEST_WAIT_MS = 600_000;

let requests = 0;
let replies = 0;

const isLongPolling = (request: Invocation): boolean =>
  request.sockets.size > 0 && timers.values().some(({ owner }) => owner === request);

const listBusy = (): string[] =>
  [
    ...ledger.inFlight.values(),
    ...instances.values().flatMap(({ open }) => open),
    ...ledger.requests.values().filter((request) => !isLongPolling(request)),
  ].map(({ label }) => label);

/** Runs all that is due, until the requests sent so far have been answered or are long-polling. */
async function settle(exports: object, sent: number): Promise<Standstill> {
  const ringing = new Set<string>();
  const deadline = performance.now() + LONGEST_WAIT_MS;
  for (let still = 0; still < STILL_TURNS;) {
    const { logged } = ledger;
    fireDueTimers();
    for (const [id, { className, name, dueAt }] of alarms) {
      if (dueAt > Date.now() || ringing.has(id)) continue;
      alarms.delete(id);
      ringing.add(id);
      const stub = (Reflect.get(exports, className) as DurableObjectNamespace).getByName(name);
      void (stub as unknown as ObjectControls)
        .meterRunAlarm()
        .catch((error: unknown) => ledger.problems.push(`${className}.alarm: ${String(error)}`))
        .finally(() => ringing.delete(id));
    }
    await scheduler.wait(1);
    const isStill =
      requests >= sent && ringing.size + listBusy().length === 0 && ledger.logged === logged;
    still = isStill ? still + 1 : 0;
    if (performance.now() > deadline) throw new Error(`Never ended: ${listBusy().join(", ")}`);
  }
  countLoggedCalls();
  countWaits();
  const times = [...timers.values(), ...alarms.values()].map(({ dueAt }) => dueAt);
  return {
    replies,
    dueAt: times.length > 0 ? Math.min(...times) : null,
    objectTimers: [...timers.values()].filter(({ owner }) => owner.host).length,
  };
}

const sum = (numbers: number[]): number => numbers.reduce((one, other) => one + other, 0);

async function takeStock({ DB, SEARCH }: Env): Promise<Stocktaking> {
  const results = await Promise.all([DB, SEARCH].map((db) => db.prepare("SELECT 1").run()));
  return {
    tally: takeTally(),
    d1Bytes: sum(results.map(({ meta }) => meta.size_after)),
    objectBytes: sum([...storedBytes.values()]),
    problems: ledger.problems.splice(0),
  };
}

export const timeWorker = (metered: ExportedHandler<Env>): ExportedHandler<Env> => ({
  async fetch(request, env, ctx) {
    setClock(Number(request.headers.get(NOW_HEADER)));
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === `${TIMED_PATH}stock`) return Response.json(await takeStock(env));
    if (pathname === `${TIMED_PATH}settle`)
      return Response.json(await settle(ctx.exports, Number(searchParams.get("sent"))));

    // The cron comes as a command to the meter, and is billed as a request.
    const isCron = pathname === `${CONTROL_PATH}runScheduled`;
    count("Worker requests", isCron ? "scheduled" : `${request.method} ${pathname}`);
    requests++;
    try {
      return await metered.fetch!(request, env, ctx);
    } finally {
      replies++;
    }
  },
});
