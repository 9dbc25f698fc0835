// A server and its clients on one simulated clock, which jumps ahead whenever all are waiting.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import {
  NOW_HEADER,
  type Standstill,
  type Stocktaking,
  type Tally,
  TIMED_PATH,
} from "../../test/meter/timed/records.ts";
import { gainsOf, readTables, type Tables } from "./tables.ts";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
/** Clients act only at multiples of this, so that many share one jump of the clock. */
const TICK_MS = 100;
/** An alarm that is set this far ahead is never fired by the runtime itself. */
const AHEAD_MS = 6 * HOUR;

/** What the server did in a span of simulated time. */
export interface Sample {
  tally: Tally;
  /** By table of D1. */
  gains: Tables;
  /** The size of D1 at the end of the span. */
  d1Bytes: number;
  objectBytes: number;
  /** For how long objects kept themselves awake between requests. */
  heldMs: number;
  /** The CORS preflights that browsers would have added to the requests. */
  preflights: number;
}

interface Call {
  method: string;
  path: string;
  authorization?: string;
  body?: unknown;
  /** Set if a browser would send a CORS preflight before this request. */
  needsPreflight?: boolean;
}

export class World {
  now = Math.ceil((Date.now() + AHEAD_MS) / HOUR) * HOUR;
  readonly #url: string;
  readonly #dataDir: string;
  readonly #agent = new Agent({ keepAlive: true });
  readonly #events = new EventEmitter();
  #sleepers: { dueAt: number; wake: () => void }[] = [];
  #sent = 0;
  #answered = 0;
  #heldMs = 0;
  #preflights = 0;
  #failure: { error: unknown } | undefined;
  #seed = 1;

  constructor(url: string, dataDir: string) {
    this.#url = url;
    this.#dataDir = dataDir;
  }

  /** A number from 0 up to the bound. The sequence is the same on every run. */
  random(bound: number): number {
    this.#seed = (this.#seed * 48_271) % 2_147_483_647;
    return this.#seed % Math.ceil(bound);
  }

  sleep(ms: number): Promise<void> {
    const dueAt = Math.ceil((this.now + ms) / TICK_MS) * TICK_MS;
    return new Promise((wake) => this.#sleepers.push({ dueAt, wake }));
  }

  /** Lets an activity go on by itself. If it fails, so does the run. */
  spawn(activity: Promise<unknown>): void {
    activity.catch((error: unknown) => (this.#failure ??= { error }));
  }

  /** Any reply but a 200 is an error. */
  async call<Reply>(call: Call): Promise<Reply> {
    this.#sent++;
    if (call.needsPreflight) this.#preflights++;
    try {
      return await this.#send<Reply>(call);
    } finally {
      this.#answered++;
      this.#events.emit("answer");
    }
  }

  /** Moves the clock until the activity ends. */
  async run<Result>(activity: () => Promise<Result>): Promise<Result> {
    const over = new AbortController();
    const result = activity().finally(() => over.abort());
    this.spawn(result);
    for (;;) {
      const { dueAt, objectTimers } = await this.#settle();
      if (this.#failure) throw this.#failure.error;
      if (over.signal.aborted) return result;
      const next = Math.min(dueAt ?? Infinity, ...this.#sleepers.map((each) => each.dueAt));
      assert.ok(next < Infinity, "The activity waits for something that will never happen");
      this.#heldMs += objectTimers * (next - this.now);
      this.now = Math.max(this.now, next);
      const due = this.#sleepers.filter((each) => each.dueAt <= this.now);
      this.#sleepers = this.#sleepers.filter((each) => each.dueAt > this.now);
      for (const { wake } of due) wake();
    }
  }

  async sample(activity: () => Promise<unknown>): Promise<Sample> {
    await this.#takeStock();
    const before = readTables(this.#dataDir);
    this.#heldMs = 0;
    this.#preflights = 0;
    await this.run(activity);
    const { tally, d1Bytes, objectBytes } = await this.#takeStock();
    return {
      tally,
      gains: gainsOf(before, readTables(this.#dataDir)),
      d1Bytes,
      objectBytes,
      heldMs: this.#heldMs,
      preflights: this.#preflights,
    };
  }

  close(): void {
    this.#agent.destroy();
  }

  /** A reply may make a client send another request at the same instant. */
  async #settle(): Promise<Standstill> {
    await nextTurn();
    for (;;) {
      const sent = this.#sent;
      const standstill = await this.#ask<Standstill>(`settle?sent=${sent}`);
      while (this.#answered < standstill.replies) await once(this.#events, "answer");
      await nextTurn();
      if (this.#sent === sent) return standstill;
    }
  }

  async #takeStock(): Promise<Stocktaking> {
    const stock = await this.#ask<Stocktaking>("stock");
    assert.deepEqual(stock.problems, []);
    return stock;
  }

  #ask<Reply>(command: string): Promise<Reply> {
    return this.#send({ method: "GET", path: TIMED_PATH + command });
  }

  async #send<Reply>({ method, path, authorization, body }: Call): Promise<Reply> {
    const headers = {
      [NOW_HEADER]: this.now,
      "Content-Type": "application/json",
      ...(authorization && { Authorization: authorization }),
    };
    const outgoing = request(this.#url + path, { method, headers, agent: this.#agent });
    outgoing.end(JSON.stringify(body));
    const [response] = (await once(outgoing, "response")) as [IncomingMessage];
    const reply = await text(response);
    assert.equal(response.statusCode, 200, `${method} ${path}: ${reply}`);
    return JSON.parse(reply) as Reply;
  }
}
