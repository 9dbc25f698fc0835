// A test's handle on the meter, which runs inside workerd.
import { setTimeout as sleep } from "node:timers/promises";
import { vi } from "vitest";
import type { Commands } from "../meter/control.ts";
import {
  type Call,
  CONTROL_PATH,
  type FaultRule,
  type ObjectStatus,
  type Totals,
} from "../meter/records.ts";
import type { Json } from "./client.ts";

interface Fault {
  /** How many calls it has affected. */
  hits(): Promise<number>;
  untilHit(times?: number): Promise<void>;
  /** Ends it. Held calls go on and late ones land; returns the errors of those that could not. */
  release(): Promise<string[]>;
}

const until = (assertion: () => Promise<void>): Promise<void> =>
  vi.waitFor(assertion, { timeout: 25_000, interval: 5 });

export class Meter {
  readonly #origin: () => string;

  constructor(origin: () => string) {
    this.#origin = origin;
  }

  async command<Name extends keyof Commands>(
    name: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<Awaited<ReturnType<Commands[Name]>>> {
    const url = this.#origin() + CONTROL_PATH + name;
    // The gateway would otherwise read each reply to see whether it is worth compressing.
    const headers = { "accept-encoding": "identity" };
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(args) });
    const { result, error }: Json = await response.json();
    if (error !== undefined) throw new Error(error);
    return result;
  }

  /** Everything that `action` causes, including what goes on after its replies. */
  async measure<T>(action: () => Promise<T>): Promise<Totals & { log: Call[]; result: T }> {
    await this.command("markSpan", true);
    await this.settle();
    const before = await this.command("totals");
    const result = await action();
    await this.settle();
    const after = await this.command("totals");
    const log = await this.command("logSince", before.logged);
    await this.command("markSpan", false);
    return {
      result,
      calls: after.calls - before.calls,
      parameterBytes: after.parameterBytes - before.parameterBytes,
      rowsRead: after.rowsRead - before.rowsRead,
      rowsWritten: after.rowsWritten - before.rowsWritten,
      log,
    };
  }

  /** Waits until no call is in flight and no object is at work. It ignores alarms yet to fire. */
  settle(): Promise<void> {
    return until(async () => {
      const first = await this.command("activity");
      await sleep(5);
      const second = await this.command("activity");
      const running = [...first.running, ...second.running];
      if (running.length > 0 || first.logged !== second.logged) {
        throw new Error(`The server is still at work: ${[...new Set(running)].join(", ")}`);
      }
    });
  }

  /** Waits until `count` requests are doing nothing but listen on a socket to the named object. */
  untilWaiting(objectName: string, count = 1): Promise<void> {
    return until(async () => {
      const first = await this.command("activity");
      const second = await this.command("activity");
      for (const { waitingOn } of [first, second]) {
        const waiting = waitingOn.filter((name) => name === objectName).length;
        if (waiting < count) throw new Error(`${waiting} of ${count} wait on ${objectName}`);
      }
    });
  }

  /** Every object that has run since the server started. */
  objects(): Promise<ObjectStatus[]> {
    return this.command("objects");
  }

  /** Adds `ms` to each call to D1, KV, R2 or an object, until the test ends. */
  delay(ms: number): Promise<void> {
    return this.command("delay", ms);
  }

  /** Injects a fault into the next call that matches. It lasts no longer than the test. */
  async fault({ sql, ...rule }: Omit<FaultRule, "sql"> & { sql?: RegExp }): Promise<Fault> {
    const id = await this.command("addFault", { ...rule, sql: sql?.source });
    const hits = () => this.command("faultHits", id);
    return {
      hits,
      release: () => this.command("releaseFault", id),
      untilHit: (times = 1) =>
        until(async () => {
          if ((await hits()) < times) throw new Error(`The fault has not struck ${times} times`);
        }),
    };
  }
}

/** The users whom the calls in a log told their notifiers about, with one method or with any. */
export const notified = (log: readonly Call[], method?: string): string[] =>
  log.flatMap((call) => (method === undefined || call.method === method ? (call.users ?? []) : []));
