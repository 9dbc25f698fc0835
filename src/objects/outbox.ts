import { DurableObject } from "cloudflare:workers";
import { Courier } from "../features/outbox/courier.ts";
import type { HandOver } from "../features/outbox/hand-over.ts";
import { ServerChannel } from "../features/outbox/server-channel.ts";
import { openServer } from "../features/server.ts";
import type { Env } from "../platform/bindings.ts";
import type { OutgoingEdu } from "../store/server-queue.ts";

/**
 * One per destination, named by its server name. Its queue, the transaction under way and its
 * back-off all survive eviction. Callers only add to the queue: the alarm does the sending.
 */
export class OutboxObject extends DurableObject<Env> {
  readonly #name = this.ctx.id.name ?? "";
  readonly #courier = new Courier(this.ctx.storage);
  /** How the server stood for the latest caller. */
  #stamp: string | undefined;
  #opened: ServerChannel | undefined;

  /** Opening it makes its tables, which a server that is only ever heard from has no need of. */
  get #channel(): ServerChannel {
    return (this.#opened ??= new ServerChannel(this.#name, this.ctx.storage));
  }

  handOver(handOver: HandOver, stamp: string): Promise<void> {
    return this.#enqueue(stamp, (channel) => channel.accept(handOver));
  }

  sendEdus(edus: OutgoingEdu[], stamp: string): Promise<void> {
    return this.#enqueue(stamp, (channel) => channel.acceptEdus(edus));
  }

  heardFrom(): Promise<void> {
    return this.#courier.resetBackOff();
  }

  override alarm(): Promise<void> {
    return this.#courier.onAlarm(this.#channel, () => openServer(this.env, this.#stamp));
  }

  #enqueue(stamp: string, add: (channel: ServerChannel) => void): Promise<void> {
    const channel = this.#channel;
    this.#stamp = stamp;
    this.ctx.storage.transactionSync(() => add(channel));
    return this.#courier.schedule();
  }
}
