// Makes objects hibernate, and their alarms ring, by the benchmark's clock.
import { DurableObject } from "cloudflare:workers";
import { currentInvocation, type Invocation } from "../ledger.ts";
import { intercept } from "../own-storage.ts";
import type { Count } from "./records.ts";
import { count } from "./tally.ts";

export type ObjectClass = new (ctx: DurableObjectState, env: never) => DurableObject<unknown>;

const HIBERNATE_AFTER_MS = 10_000;

/** By object ID. The clock runs hours ahead of the real one, so the runtime rings none itself. */
export const alarms = new Map<string, { className: string; name: string; dueAt: number }>();
export const storedBytes = new Map<string, number>();

/** Handlers that have run, and how long each one's chain of calls was when it began. */
const chains = new Map<Invocation, number>();

/** A handler's work may outlast its reply, so this waits until all is still. */
export function countWaits(): void {
  for (const [{ label, clock }, start] of chains) count("object waits", label, clock - start);
  chains.clear();
}

function billedAs(method: string): Count {
  if (method === "alarm") return "object alarms";
  return method.startsWith("webSocket") ? "socket events" : "object requests";
}

export function timeObject(className: string, Product: ObjectClass): ObjectClass {
  class Timed extends DurableObject<unknown> {
    readonly #id = this.ctx.id.toString();
    #product: object | undefined;
    #activeAt = 0;

    constructor(ctx: DurableObjectState, env: never) {
      super(ctx, env);
      intercept(ctx.storage, "setAlarm", (setAlarm, [time]) => {
        alarms.set(this.#id, { className, name: ctx.id.name!, dueAt: Number(time) });
        return setAlarm(time);
      });
    }

    async #handle(method: string, args: unknown[]): Promise<unknown> {
      const invocation = currentInvocation();
      chains.set(invocation, invocation.clock);
      count(billedAs(method), `${className}.${method}`);
      if (!this.#product || Date.now() - this.#activeAt >= HIBERNATE_AFTER_MS) {
        this.#product = new Product(this.ctx, this.env as never);
        count("object starts", className);
      }
      this.#activeAt = Date.now();
      try {
        return await Reflect.apply(Reflect.get(this.#product, method), this.#product, args);
      } finally {
        storedBytes.set(this.#id, this.ctx.storage.sql.databaseSize);
      }
    }

    static {
      for (const method of Object.getOwnPropertyNames(Product.prototype)) {
        if (method === "constructor") continue;
        Reflect.set(this.prototype, method, function (this: Timed, ...args: unknown[]) {
          return this.#handle(method, args);
        });
      }
    }
  }
  return Timed;
}
