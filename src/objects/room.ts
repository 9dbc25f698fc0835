import { DurableObject } from "cloudflare:workers";
import type { Cursors } from "../core/listeners/call-planner.ts";
import type { CommitListener } from "../core/listeners/commit-listener.ts";
import { RoomNotifier } from "../core/listeners/room-notifier.ts";
import { Peekers } from "../core/notifier/peekers.ts";
import { WakeFailed } from "../core/notifier/write-and-wake.ts";
import type { CommitHook } from "../core/room/commit-hook.ts";
import { RoomWriter } from "../core/room/room-writer.ts";
import { WriteQueue } from "../core/room/write-queue.ts";
import type { RoomWrite, WriteOutcome } from "../core/room/writes.ts";
import { refusalFor } from "../core/server/failures.ts";
import { openServer, withServer } from "../core/server/server.ts";
import { reportPosition } from "../core/server/stream-head.ts";
import { appServicesListener } from "../features/appservices/plan-transactions.ts";
import { deviceListsHook } from "../features/e2ee/repeat-device-lists.ts";
import { receiptsHook } from "../features/ephemeral/record-receipts.ts";
import { RoomAlarm } from "../features/ephemeral/room-alarm.ts";
import { type TypingNotice, Typists } from "../features/ephemeral/typists.ts";
import { FederationListener } from "../features/federation/plan-transactions.ts";
import { retentionHook } from "../features/moderation/expire-messages.ts";
import { redactOnBanHook } from "../features/moderation/redact-on-ban.ts";
import { pushersListener } from "../features/push/plan-pushes.ts";
import { pushRulesHook } from "../features/push/record-notifications.ts";
import { guestAccessHook } from "../features/rooms/guest-access.ts";
import { relationsHook } from "../features/rooms/record-relations.ts";
import { stickyEventsHook } from "../features/rooms/record-sticky-events.ts";
import type { Env } from "../platform/bindings.ts";
import type { Refusal } from "../protocol/errors.ts";
import type { RoomId } from "../protocol/identifiers.ts";
import { notePosition } from "../store/database/stream.ts";

/**
 * What a commit holds besides events, state and memberships. The hooks' statements run in this order,
 * after the events are stored. Push rules come after relations, which give an event its thread, and
 * both follow the redactions that a ban adds.
 */
const COMMIT_HOOKS: readonly CommitHook[] = [
  receiptsHook,
  redactOnBanHook,
  relationsHook,
  pushRulesHook,
  guestAccessHook,
  deviceListsHook,
  stickyEventsHook,
  retentionHook,
];

/**
 * One per room, named by its ID, and the only writer of its events. The room itself is in D1. All
 * that survives eviction here is the alarm, the notifier's cursors and retry queue, and who is typing.
 */
export class RoomObject extends DurableObject<Env> {
  readonly #roomId = this.ctx.id.name as RoomId;
  readonly #alarm = new RoomAlarm(this.ctx.storage);
  readonly #federation = new FederationListener();
  /** What follows a commit, apart from the waking of syncs. */
  readonly #listeners: readonly CommitListener[] = [
    this.#federation,
    pushersListener,
    appServicesListener,
  ];
  readonly #notifier = new RoomNotifier({
    roomId: this.#roomId,
    listeners: this.#listeners,
    storage: this.ctx.storage.kv,
    alarm: this.#alarm,
    openServer: () => openServer(this.env),
  });
  readonly #writer = new RoomWriter(this.#roomId, COMMIT_HOOKS, this.#notifier);
  readonly #queue = new WriteQueue((writes, stamps) =>
    withServer(this.env, stamps, (server) => this.#writer.write(server, writes)),
  );
  readonly #peekers = new Peekers(this.ctx);
  readonly #typists = new Typists({
    roomId: this.#roomId,
    storage: this.ctx.storage.kv,
    ringWithin: (delayMs) => this.#alarm.ringForTypingWithin(delayMs),
    stateChangedAt: () => this.#notifier.stateChangedAt,
    openServer: () => openServer(this.env),
  });

  /** Opens a socket for a request that waits on this room alone. */
  override fetch(): Response {
    return this.#peekers.accept();
  }

  override webSocketClose(socket: WebSocket): void {
    socket.close();
  }

  /** `seen` is the highest stream position that the caller knows of. D1 must not be behind it. */
  async write(write: RoomWrite, stamp: string, seen = 0): Promise<WriteOutcome> {
    notePosition(seen);
    if (write.kind === "receive") this.#federation.expectOthers();
    try {
      const outcome = await this.#queue.submit(write, stamp);
      return write.awaitsWakes ? await this.#onceWoken(write, outcome) : outcome;
    } catch (error) {
      return { refusal: refusalFor(error, "room write") };
    } finally {
      this.#peekers.wake();
    }
  }

  async setTyping(...notices: TypingNotice[]): Promise<Refusal | void> {
    return this.#typists.set(notices).catch((error: unknown) => refusalFor(error, "typing"));
  }

  /** Whether others have been told of every commit, as they must be before a purge deletes any. */
  catchUp(): Promise<boolean> {
    return this.#notifier.catchUp();
  }

  /** Whether this deployment has ever written to the room. Asking stores nothing. */
  async hasBeenUsed(): Promise<boolean> {
    const { storage } = this.ctx;
    return [...storage.kv.list({ limit: 1 })].length > 0 || (await storage.getAlarm()) !== null;
  }

  async backUp(stamp: string): Promise<Cursors> {
    return this.#notifier.backUp(await openServer(this.env, stamp));
  }

  restore(cursors: Cursors): void {
    this.#notifier.restore(cursors);
  }

  /** After a restore or a rollback, tells others of the commits up to the room's position. */
  async resume(position: number, stamp: string): Promise<void> {
    await this.#notifier.resume(await openServer(this.env, stamp), position);
  }

  override async alarm(): Promise<void> {
    const dueAt = this.#alarm.rang();
    await Promise.all([
      this.#alarm.ifNotifierWaits(() => this.#notifier.onAlarm(dueAt, () => this.#queue.busy)),
      this.#typists.onAlarm(),
    ]);
    await reportPosition(this.env, this.#notifier.positionToReport);
  }

  /** Holds an outcome back until it is in force for every sync, or says that it is not yet. */
  async #onceWoken(write: RoomWrite, outcome: WriteOutcome): Promise<WriteOutcome> {
    // A kick or a leave may be refused because it repeats one whose wakes have failed.
    if (write.kind !== "membership" && !("result" in outcome)) return outcome;
    const isInForce = await this.#notifier.untilWoken();
    // An error would hold up all that another server sends us. The alarm repeats the wakes.
    return isInForce || write.kind === "receive" ? outcome : { refusal: new WakeFailed().refusal };
  }
}
