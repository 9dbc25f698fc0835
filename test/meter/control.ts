// The commands that the harness sends to the meter, as POST /_meter/<name> with a JSON array.
import { addFault, clearFaults, faultHits, releaseFault } from "./faults.ts";
import { catchUpKv } from "./late-kv.ts";
import { isIdle, ledger } from "./ledger.ts";
import { instances, type ObjectControls } from "./objects.ts";
import { setRoutes } from "./outbound.ts";
import { production } from "./production.ts";
import { CONTROL_PATH, type Differences, type ObjectStatus } from "./records.ts";
import { d1Thread, latency } from "./round-trip.ts";
import { scrypt } from "./scrypt.ts";
import { restR2 } from "./stores.ts";

interface Access {
  env: object;
  exports: object;
  runScheduled: (cron: string) => Promise<void>;
}

function commands({ env, exports, runScheduled }: Access) {
  const namespace = (className: string) =>
    Reflect.get(exports, className) as DurableObjectNamespace;
  const controls = (stub: DurableObjectStub) => stub as unknown as ObjectControls;
  const object = (className: string, name: string) =>
    controls(namespace(className).getByName(name));

  return {
    addFault,
    catchUpKv,
    restR2,
    faultHits,
    releaseFault,
    runScheduled,
    delay: (ms: number) => void (latency.ms = ms),
    stallSockets: () => void (ledger.socketsAreStalled = true),
    pretend: (differences: Differences) => void (production.differences = differences),
    limitD1: (callMs: number) => void (d1Thread.callMs = callMs),
    d1Thread: () => d1Thread,
    setRoutes,
    scryptRuns: () => scrypt.runs,
    takeProblems: () => ledger.problems.splice(0),

    /** Between tests. Also forgets work that the runtime cancelled, which would never end. */
    reset() {
      clearFaults();
      catchUpKv();
      restR2();
      production.differences = {};
      latency.ms = 0;
      d1Thread.callMs = 0;
      ledger.span = undefined;
      ledger.socketsAreStalled = false;
      ledger.inFlight.clear();
      ledger.requests.clear();
      return ledger.problems.splice(0);
    },

    /** The calls of a request whose caller has died never return. */
    forgetCalls: () => ledger.inFlight.clear(),

    /** The log's SQL would otherwise be most of the heap. */
    forgetLog: () => void ledger.log.splice(0),

    markSpan(open: boolean) {
      ledger.span = open ? Symbol() : undefined;
    },
    totals: () => ({ ...ledger.totals, logged: ledger.logged }),
    logOf: (cause: number) => ledger.log.filter((call) => call.cause === cause),
    logSince: (logged: number) =>
      ledger.log.slice(Math.max(0, ledger.log.length - (ledger.logged - logged))),

    activity: () => ({
      logged: ledger.logged,
      running: [
        ...ledger.inFlight.keys().map((call) => `${call.binding}.${call.method} from ${call.from}`),
        ...instances.values().flatMap(({ open }) => open.map(({ label }) => label)),
      ],
      waitingOn: [...ledger.requests].filter(isIdle).flatMap(({ sockets }) => [...sockets]),
    }),

    async objects(): Promise<ObjectStatus[]> {
      const statuses = [...instances.values()].map(async (instance) => {
        const { className, name, starts, open, alarm, acceptedSockets } = instance;
        const pending = open.filter((invocation) => invocation !== alarm).length;
        const webSockets = acceptedSockets ? await object(className, name).meterSockets() : 0;
        return { className, name, starts, pending, alarmRunning: alarm !== undefined, webSockets };
      });
      return Promise.all(statuses);
    },

    async query(binding: string, sql: string, parameters: unknown[]) {
      const database = Reflect.get(env, binding) as D1Database;
      return (
        await database
          .prepare(sql)
          .bind(...parameters)
          .all()
      ).results;
    },

    async databaseBytes(binding: string) {
      const database = Reflect.get(env, binding) as D1Database;
      return (await database.prepare("SELECT 1").all()).meta.size_after;
    },

    /** Runs statements on the main database in one transaction, and returns each one's rows. */
    async batch(statements: string[]) {
      const database = Reflect.get(env, "DB") as D1Database;
      const results = await database.batch(statements.map((sql) => database.prepare(sql)));
      return results.map((each) => each.results);
    },

    /** An object of the bucket in base64, or null if there is none. */
    async readR2(key: string) {
      const object = await (Reflect.get(env, "MEDIA") as R2Bucket).get(key);
      return object && Buffer.from(await object.arrayBuffer()).toString("base64");
    },

    /** Calls one of an object's own methods. */
    invoke: (className: string, name: string, method: string, args: unknown[]) =>
      object(className, name).meterInvoke("", method, args),
    queryObject: (className: string, name: string, sql: string, parameters: unknown[]) =>
      object(className, name).meterQuery(sql, parameters),
    alarmTime: (className: string, name: string) => object(className, name).meterAlarmTime(),
    runAlarm: (className: string, name: string) => object(className, name).meterRunAlarm(),
    replace: (className: string, name: string) => object(className, name).meterReplace(),

    /** Has the runtime ring these objects' alarms now. Returns the objects that had one. */
    async hurry(objects: [className: string, name: string][]) {
      const armed = await Promise.all(objects.map((each) => object(...each).meterHurry()));
      return objects.filter((_, index) => armed[index]);
    },

    async abort(className: string, name: string) {
      // The call that aborts an object fails with it.
      await Promise.allSettled([object(className, name).meterAbort() as unknown]);
    },
  };
}

export type Commands = ReturnType<typeof commands>;

export async function control(request: Request, access: Access): Promise<Response> {
  const name = new URL(request.url).pathname.slice(CONTROL_PATH.length) as keyof Commands;
  const command = commands(access)[name] as (...args: unknown[]) => unknown;
  try {
    return Response.json({ result: await command(...(await request.json<unknown[]>())) });
  } catch (error) {
    return Response.json({ error: String(error) });
  }
}
