// Reads the isolate's heap through the inspector, and its calls and rows from the tests' meter.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Runtime } from "../../cli/launcher/runtime.ts";
import { CONTROL_PATH, type Totals } from "../../test/meter/records.ts";
import { Inspector } from "../../test/support/inspector.ts";

/** For this long without a call, the work that a step set off is taken to be over. */
const QUIET_MS = 1000;

export interface Reading {
  seconds: number;
  calls: number;
  "rows read": number;
  "rows written": number;
  "peak heap, MB": number;
}

export class Gauges {
  readonly #url: string;
  readonly #inspector: Inspector;

  private constructor(url: string, inspector: Inspector) {
    this.#url = url;
    this.#inspector = inspector;
  }

  static async attach(runtime: Runtime, worker: string): Promise<Gauges> {
    return new Gauges(runtime.url, await Inspector.attach(runtime, worker));
  }

  /** Times `step`, and counts its calls and rows with those of the work that it sets off. Throws if a limit is passed. */
  async measure(step: () => Promise<unknown>): Promise<Reading> {
    const before = await this.#ask<Totals>("totals");
    const over = new AbortController();
    const peak = this.#inspector.peak("used", over.signal);
    const start = performance.now();
    await step().catch(async (error: unknown) => {
      over.abort();
      await Promise.allSettled([peak]);
      throw error;
    });
    const seconds = Math.round(performance.now() - start) / 1000;
    const after = await this.#totalsOnceQuiet();
    over.abort();
    assert.deepEqual(await this.#ask("takeProblems"), []);
    return {
      seconds,
      calls: after.calls - before.calls,
      "rows read": after.rowsRead - before.rowsRead,
      "rows written": after.rowsWritten - before.rowsWritten,
      "peak heap, MB": Math.ceil((await peak) / 1e6),
    };
  }

  query(sql: string): Promise<unknown[]> {
    return this.#ask("query", "DB", sql, []);
  }

  /** In bytes, once garbage has been collected. */
  liveHeap(): Promise<number> {
    return this.#inspector.live();
  }

  close(): void {
    this.#inspector.close();
  }

  async #totalsOnceQuiet(): Promise<Totals> {
    for (let earlier: Totals | undefined; ; await sleep(QUIET_MS)) {
      const totals = await this.#ask<Totals>("totals");
      if (totals.calls === earlier?.calls) return totals;
      earlier = totals;
    }
  }

  async #ask<Result>(command: string, ...parameters: unknown[]): Promise<Result> {
    const response = await fetch(this.#url + CONTROL_PATH + command, {
      method: "POST",
      body: JSON.stringify(parameters),
    });
    return ((await response.json()) as { result: Result }).result;
  }
}
