// Reads the isolate's heap through the inspector, and its calls and rows from the tests' meter.
import assert from "node:assert/strict";
import { on, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Runtime } from "../../cli/runtime.ts";
import { CONTROL_PATH, type Totals } from "../../test/meter/records.ts";

const SAMPLE_EVERY_MS = 10;
/** For this long without a call, the work that a step set off is taken to be over. */
const QUIET_MS = 1000;

interface HeapUsage {
  usedSize: number;
  embedderHeapUsedSize: number;
  backingStorageSize: number;
}

export interface Reading {
  seconds: number;
  calls: number;
  "rows read": number;
  "rows written": number;
  "peak heap, MB": number;
}

export class Gauges {
  readonly #url: string;
  readonly #inspector: WebSocket;

  private constructor(url: string, inspector: WebSocket) {
    this.#url = url;
    this.#inspector = inspector;
  }

  static async attach({ miniflare, url }: Runtime, worker: string): Promise<Gauges> {
    const address = new URL(`/${worker}`, await miniflare.getInspectorURL());
    const inspector = new WebSocket(address, { headers: { Origin: "http://localhost" } });
    await once(inspector, "open");
    return new Gauges(url, inspector);
  }

  /** The time is that of `step`. The rest includes what it sets off. Throws if a limit is passed. */
  async measure(step: () => Promise<unknown>): Promise<Reading> {
    const before = await this.#ask<Totals>("totals");
    const over = new AbortController();
    const peak = this.#watchHeap(over.signal);
    const start = performance.now();
    await step();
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

  /** In bytes, once garbage has been collected. */
  async liveHeap(): Promise<number> {
    await this.#inspect("HeapProfiler.collectGarbage");
    return this.#sampleHeap();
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

  async #watchHeap(over: AbortSignal): Promise<number> {
    let peak = 0;
    for (; !over.aborted; await sleep(SAMPLE_EVERY_MS))
      peak = Math.max(peak, await this.#sampleHeap());
    return peak;
  }

  async #sampleHeap(): Promise<number> {
    const usage = await this.#inspect<HeapUsage>("Runtime.getHeapUsage");
    return usage.usedSize + usage.embedderHeapUsedSize + usage.backingStorageSize;
  }

  async #inspect<Result>(method: string): Promise<Result> {
    const messages = on(this.#inspector, "message", { close: ["close"] });
    this.#inspector.send(JSON.stringify({ id: 1, method }));
    for await (const [{ data }] of messages as AsyncIterable<[{ data: string }]>) {
      const { id, result } = JSON.parse(data) as { id?: number; result: Result };
      if (id === 1) return result;
    }
    throw new Error("The inspector closed");
  }

  async #ask<Result>(command: string): Promise<Result> {
    const response = await fetch(this.#url + CONTROL_PATH + command, {
      method: "POST",
      body: "[]",
    });
    return ((await response.json()) as { result: Result }).result;
  }
}
