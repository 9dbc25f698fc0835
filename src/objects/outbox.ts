import { DurableObject } from "cloudflare:workers";
import { type DelegatedReply, makeDelegatedRequest } from "../core/outbox/delegate.ts";
import type { HandOver } from "../core/outbox/hand-over.ts";
import { findPusherOfOutbox } from "../core/outbox/pusher-outbox-name.ts";
import { type Channel, OutboxSender, type Outage } from "../core/outbox/sender.ts";
import { openCurrentServer, openServer, type Server, stampOf } from "../core/server/server.ts";
import { AppserviceChannel } from "../features/appservices/channel.ts";
import { type AppserviceStatus, type PingFailure } from "../features/appservices/outbox.ts";
import { ServerChannel } from "../features/federation/channel.ts";
import { registerOutbox } from "../features/operations/register-outbox.ts";
import { PusherChannel } from "../features/push/channel.ts";
import type { Env } from "../platform/bindings.ts";
import type { FederationRequest } from "../remote/federation.ts";
import { type AppserviceItem, findAppserviceOfOutbox } from "../store/appservices/queue.ts";
import {
  loadStorage,
  readStorage,
  type StoragePage,
  type StoragePlace,
} from "../store/database/object-storage.ts";
import { known } from "../store/database/sql.ts";
import { type OutgoingEdu, ServerQueue } from "../store/federation/server-queue.ts";

/**
 * One object per destination, which is another server, an application service or a pusher. Its
 * queue, the request under way and its back-off all survive eviction. Callers add to the queue and
 * the alarm does the sending, except that a push is first tried while its room waits.
 */
export class OutboxObject extends DurableObject<Env> {
  readonly #sender = new OutboxSender(this.ctx.storage);
  /**
   * The latest caller's stamp, by which `openServer` tells whether its cached settings are out of
   * date.
   */
  #stamp: string | undefined;
  #opened: Channel | undefined;

  /**
   * The channel is opened lazily, because that creates tables, which a server that we never send to
   * does not need.
   */
  get #channel(): Channel {
    return (this.#opened ??= openChannel(this.ctx.id.name ?? "", this.ctx.storage));
  }

  get #appserviceChannel(): AppserviceChannel {
    if (this.#channel instanceof AppserviceChannel) return this.#channel;
    throw new TypeError("This is not a bridge's outbox");
  }

  async handOver(handOver: HandOver, stamp: string): Promise<void> {
    const channel = this.#channel;
    if (channel instanceof PusherChannel) await this.#push(channel, handOver, stamp);
    else await this.#enqueue(stamp, () => channel.accept(handOver));
  }

  async sendEdus(edus: OutgoingEdu[], stamp: string): Promise<void> {
    const channel = this.#channel;
    if (!(channel instanceof ServerChannel)) throw new TypeError("Only servers take EDUs");
    await this.#enqueue(stamp, () => channel.acceptEdus(edus));
  }

  /**
   * Makes a request to this outbox's server for a caller that has too many to make. See
   * core/outbox/delegate.ts.
   */
  async request(request: FederationRequest, stamp: string): Promise<DelegatedReply> {
    return makeDelegatedRequest(await openServer(this.env, stamp), request);
  }

  /** For a server's outbox: how much is waiting, and how delivery is failing if it is. */
  status(): { pdus: number; edus: number; outage: Outage | undefined } {
    return { ...new ServerQueue(this.ctx.storage.sql).count(), outage: this.#sender.outage };
  }

  async tellAppservice(items: AppserviceItem[], stamp: string): Promise<void> {
    const channel = this.#appserviceChannel;
    await this.#enqueue(stamp, () => channel.acceptItems(items));
  }

  appserviceStatus(): AppserviceStatus {
    return { ...this.#appserviceChannel.status, outage: this.#sender.outage };
  }

  /** An appservice that answered is sent its backlog at once. */
  async recordPing(failure: PingFailure | undefined): Promise<void> {
    this.#appserviceChannel.recordPing(failure);
    if (failure) return;
    await this.#sender.resetBackOff();
    await this.#sender.schedule();
  }

  forgetAppservice(): void {
    this.#appserviceChannel.clear();
  }

  resetBackOff(): Promise<void> {
    return this.#sender.resetBackOff();
  }

  retrySooner(): Promise<void> {
    return this.#sender.retrySooner();
  }

  /** A page of the object's storage as JSON, for a backup. */
  backUp(from: StoragePlace | undefined): string {
    return JSON.stringify(readStorage(this.ctx.storage, from));
  }

  restore(page: StoragePage): void {
    loadStorage(this.ctx.storage, page);
    this.#opened = undefined;
  }

  /** After a restore or a rollback, tries at once to send whatever is queued. */
  async resume(stamp: string): Promise<void> {
    await this.#sender.resetBackOff();
    await this.#enqueue(stamp, () => true);
  }

  override alarm(): Promise<void> {
    return this.#sender.onAlarm(this.#channel, () => this.#openServer());
  }

  /** A retry has no caller to bring a stamp, and may have failed for a key that has been replaced. */
  async #openServer(): Promise<Server> {
    if (!this.#sender.outage) return openServer(this.env, this.#stamp);
    const { server } = await openCurrentServer(this.env, known(undefined));
    this.#stamp = stampOf(server);
    return server;
  }

  /**
   * Most pushes succeed at once, and so need no stored queue and no alarm. Until this returns, the
   * room's cursor is what guarantees them.
   */
  async #push(channel: PusherChannel, handOver: HandOver, stamp: string): Promise<void> {
    this.#stamp = stamp;
    if (!channel.accept(handOver)) return;
    await registerOutbox(this.ctx, this.env, stamp);
    await this.#sender.sendNow(channel, () => openServer(this.env, stamp));
    channel.save();
    if (!channel.isEmpty) await this.#sender.schedule();
  }

  async #enqueue(stamp: string, add: () => boolean): Promise<void> {
    this.#stamp = stamp;
    if (!this.ctx.storage.transactionSync(add)) return;
    await this.#sender.schedule();
    await registerOutbox(this.ctx, this.env, stamp);
  }
}

function openChannel(name: string, storage: DurableObjectStorage): Channel {
  const appserviceId = findAppserviceOfOutbox(name);
  if (appserviceId) return new AppserviceChannel(appserviceId, storage);
  const pusherId = findPusherOfOutbox(name);
  return pusherId ? new PusherChannel(pusherId, storage.kv) : new ServerChannel(name, storage);
}
