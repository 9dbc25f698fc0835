import { Alarm } from "../../platform/alarm.ts";
import { DELIVERY_LIMITS } from "../../platform/limits-delivery.ts";
import { logFailure } from "../../platform/log.ts";
import { RemoteError } from "../../remote/errors.ts";
import type { Server } from "../server.ts";

/** Well inside one invocation's limits. */
const SENDS_PER_ALARM = 50;
const KEY = "outage";

/** A queue, and the way to deliver it to one kind of destination. */
export interface Channel {
  /** Delivers the head of the queue, and says whether there was one. A throw means: try later. */
  sendNext(server: Server): Promise<boolean>;
  /** Called after each failure, with how long the destination has been failing. */
  onFailure(server: Server, outageMs: number): Promise<void>;
}

interface Outage {
  since: number;
  /** The back-off grows with the time since this. */
  silentSince: number;
  retryAt: number;
}

/** Empties a channel from the object's alarm, one request at a time, and backs off when it fails. */
export class Courier {
  readonly #storage: SyncKvStorage;
  readonly #alarm: Alarm;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage.kv;
    this.#alarm = new Alarm(storage);
  }

  get #outage(): Outage | undefined {
    return this.#storage.get(KEY);
  }

  /** There is something to send. Once this returns, it will be tried whatever befalls the object. */
  schedule(): Promise<void> {
    return this.#alarm.ringWithin(Math.max((this.#outage?.retryAt ?? 0) - Date.now(), 0));
  }

  /** The destination has shown a sign of life. */
  async resetBackOff(): Promise<void> {
    const outage = this.#outage;
    if (!outage) return;
    // One that can reach us but cannot be reached must not earn the quickest retries each time.
    const silentSince = Math.max(outage.silentSince, Date.now() - DELIVERY_LIMITS.heardFromEveryMs);
    this.#storage.put(KEY, { ...outage, silentSince, retryAt: 0 });
    await this.schedule();
  }

  /** More is queued during each await here. */
  async onAlarm(channel: Channel, openServer: () => Promise<Server>): Promise<void> {
    this.#alarm.rang();
    let server: Server | undefined;
    try {
      server = await openServer();
      for (let sends = 0; sends < SENDS_PER_ALARM; sends++) {
        if (!(await channel.sendNext(server))) return;
        if (this.#outage) this.#storage.delete(KEY);
      }
      await this.schedule();
    } catch (error) {
      if (!(error instanceof RemoteError)) logFailure("delivery failed", error);
      const { since, retryAt } = this.#backOff();
      await this.#alarm.ringAt(retryAt);
      if (!server) return;
      await channel
        .onFailure(server, Date.now() - since)
        .catch((cause: unknown) => logFailure("tidying an outbox failed", cause));
    }
  }

  #backOff(): Outage {
    const { backOffShare, shortestBackOffMs, longestBackOffMs } = DELIVERY_LIMITS;
    const now = Date.now();
    const last = this.#outage;
    // If the queue ran dry and nothing was tried for a long time, the old outage says little.
    const isOngoing = last && (last.retryAt === 0 || now - last.retryAt < longestBackOffMs);
    const { since, silentSince } = isOngoing ? last : { since: now, silentSince: now };
    const wait = Math.max(Math.ceil((now - silentSince) * backOffShare), shortestBackOffMs);
    const outage = { since, silentSince, retryAt: now + Math.min(wait, longestBackOffMs) };
    this.#storage.put(KEY, outage);
    return outage;
  }
}
