// The object's side of the meter. stubs.ts is the caller's.
import { type DurableObject, withEnv } from "cloudflare:workers";
import { meterEnv } from "./bindings.ts";
import { type Host, type Invocation, ledger, newInvocation, within } from "./ledger.ts";
import { intercept, meterOwnStorage } from "./own-storage.ts";
import { TICKET_HEADER, tickets } from "./stubs.ts";

interface Instance extends Host {
  className: string;
  name: string;
  starts: number;
  alarm?: Invocation;
  acceptedSockets: boolean;
  /** The measured span in which its alarm was last set. */
  armedIn?: symbol;
}

const LONGEST_HOLD_MS = 10_000;

/** An alarm left from earlier work waits for a measured span to end, so as not to count towards it. */
async function outsideOtherSpans(instance: Instance): Promise<void> {
  const deadline = Date.now() + LONGEST_HOLD_MS;
  while (ledger.span && ledger.span !== instance.armedIn && Date.now() < deadline) {
    await scheduler.wait(5);
  }
}

/** What the control commands may ask of an object. None of it is counted. */
export interface ObjectControls {
  meterInvoke(ticket: string, method: string, args: unknown[]): Promise<unknown>;
  meterQuery(sql: string, parameters: unknown[]): Record<string, SqlStorageValue>[];
  meterSockets(): number | Promise<number>;
  meterAlarmTime(): Promise<number | null>;
  meterRunAlarm(): Promise<boolean>;
  meterHurry(): Promise<boolean>;
  meterAbort(): void;
  meterReplace(): void;
}

type Handler = (...args: unknown[]) => unknown;
type ObjectClass = new (ctx: DurableObjectState, env: never) => DurableObject<unknown>;

/** The newest instance of every object that has run, by ID. */
export const instances = new Map<string, Instance>();

/** An instance that is gone will never finish what it was doing. */
function retire(instance: Instance): void {
  for (const [call, caller] of ledger.inFlight) {
    if (caller.host === instance) ledger.inFlight.delete(call);
  }
  instance.open = [];
  instance.alarm = undefined;
}

function register(className: string, ctx: DurableObjectState): Instance {
  const id = ctx.id.toString();
  const previous = instances.get(id);
  if (previous) retire(previous);
  const instance: Instance = {
    className,
    name: ctx.id.name ?? previous?.name ?? id,
    starts: (previous?.starts ?? 0) + 1,
    acceptedSockets: ctx.getWebSockets().length > 0,
    open: [],
  };
  instances.set(id, instance);
  intercept(ctx, "acceptWebSocket", (accept, args) => {
    instance.acceptedSockets = true;
    return accept(...args);
  });
  intercept(ctx.storage, "setAlarm", (setAlarm, args) => {
    instance.armedIn = ledger.span;
    return setAlarm(...args);
  });
  return instance;
}

export function meterObject(className: string, Product: ObjectClass): ObjectClass {
  const handlerOf = (method: string): Handler | undefined =>
    Reflect.get(Product.prototype, method) as Handler | undefined;

  class Metered extends Product implements ObjectControls {
    #instance: Instance;
    #env: object;
    #unmetered: Pick<SqlStorage, "exec"> & Pick<DurableObjectStorage, "deleteAlarm" | "setAlarm">;
    #tenure: { object: object; replaced: boolean } = { object: this, replaced: false };

    constructor(ctx: DurableObjectState, realEnv: never) {
      const { storage } = ctx;
      const unmetered = {
        exec: storage.sql.exec.bind(storage.sql),
        deleteAlarm: storage.deleteAlarm.bind(storage),
        setAlarm: storage.setAlarm.bind(storage),
      };
      const instance = register(className, ctx);
      const env = meterEnv(realEnv);
      meterOwnStorage(storage, className, instance.name);
      super(ctx, env);
      this.#instance = instance;
      this.#env = env;
      this.#unmetered = unmetered;
    }

    async #handle(method: string, args: unknown[], ticket?: string | null): Promise<unknown> {
      const instance = this.#instance;
      const invocation = tickets.get(ticket ?? "") ?? newInvocation(`${className}.${method}`);
      const tenure = this.#tenure;
      invocation.host = instance;
      invocation.tenure = tenure;
      instance.newest = invocation;
      instance.open.push(invocation);
      if (method === "alarm") instance.alarm = invocation;
      try {
        return await within(invocation, () =>
          withEnv(this.#env, () => handlerOf(method)!.apply(tenure.object, args)),
        );
      } finally {
        invocation.clockAtReply = invocation.clock;
        instance.open = instance.open.filter((other) => other !== invocation);
        if (instance.alarm === invocation) instance.alarm = undefined;
      }
    }

    static {
      // The runtime behaves differently when a handler exists, so wrap only those that do.
      for (const method of [
        "fetch",
        "alarm",
        "webSocketMessage",
        "webSocketClose",
        "webSocketError",
      ]) {
        if (!handlerOf(method)) continue;
        Reflect.set(this.prototype, method, async function (this: Metered, ...args: unknown[]) {
          if (method === "alarm" && ledger.span) await outsideOtherSpans(this.#instance);
          const ticket = args[0] instanceof Request ? args[0].headers.get(TICKET_HEADER) : null;
          return this.#handle(method, args, ticket);
        });
      }
    }

    meterInvoke(ticket: string, method: string, args: unknown[]): Promise<unknown> {
      if (typeof handlerOf(method) !== "function") {
        throw new TypeError(`The RPC receiver does not implement the method "${method}".`);
      }
      return this.#handle(method, args, ticket);
    }

    meterQuery(sql: string, parameters: unknown[]): Record<string, SqlStorageValue>[] {
      return this.#unmetered.exec(sql, ...parameters).toArray();
    }

    meterSockets(): number {
      return this.ctx.getWebSockets().filter(({ readyState }) => readyState === WebSocket.OPEN)
        .length;
    }

    meterAlarmTime(): Promise<number | null> {
      return this.ctx.storage.getAlarm();
    }

    async meterRunAlarm(): Promise<boolean> {
      // The runtime never runs two alarms of one object at once.
      while (this.#instance.alarm) await scheduler.wait(5);
      const scheduledTime = await this.ctx.storage.getAlarm();
      if (scheduledTime === null) return false;
      await this.#unmetered.deleteAlarm();
      await this.#handle("alarm", [{ isRetry: false, retryCount: 0, scheduledTime }]);
      return true;
    }

    async meterHurry(): Promise<boolean> {
      if (this.#instance.alarm) return true;
      if ((await this.ctx.storage.getAlarm()) === null) return false;
      await this.#unmetered.setAlarm(Date.now());
      return true;
    }

    /** Local workerd never runs two instances, so the second is built here, on the same storage. */
    meterReplace(): void {
      this.#tenure.replaced = true;
      this.#tenure = { object: new Product(this.ctx, this.#env as never), replaced: false };
      this.#instance.starts++;
    }

    meterAbort(): void {
      retire(this.#instance);
      this.ctx.abort("Durable Object reset because its code was updated.");
    }
  }
  return Metered;
}
