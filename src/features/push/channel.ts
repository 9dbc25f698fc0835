import type { HandOver, InlinePush } from "../../core/outbox/hand-over.ts";
import { type Channel, blamesRequest } from "../../core/outbox/sender.ts";
import { controls } from "../../core/requester/appservice-namespaces.ts";
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { notifyGateway } from "../../remote/push-gateway.ts";
import { deletePusher, findPusher, type OwnedPusher } from "../../store/push/pushers.ts";
import { countBadge, type PushDetails, readPushDetails } from "../../store/push/pushes.ts";
import { buildPush } from "./payload.ts";
import { PUSH_LIFETIME_MS, PushQueue, UNKNOWN_BADGE } from "./push-queue.ts";

/** What a room read longer ago than this is read again, since a redaction or a lock may follow. */
const INLINE_PUSH_LIFETIME_MS = 2000;

/**
 * A pusher ends when its device logs out. An application service uses devices that have no access
 * token, so its users' pushers stay.
 */
const isInUse = (server: Server, { loggedIn, isAdminLogin, userId }: OwnedPusher): boolean =>
  loggedIn === 1 ||
  (!isAdminLogin && server.appservices.some((appservice) => controls(server, appservice, userId)));

/**
 * Delivers one pusher's notifications in order. It queues event IDs, and reads each event as it
 * sends it unless the room has just done so.
 */
export class PusherChannel implements Channel {
  readonly longestRetryAfterMs = PUSH_LIFETIME_MS;
  readonly #pusherId: string;
  readonly #queue: PushQueue;
  /** What the room read for the head of the queue. It serves one attempt, and is never stored. */
  #inline: { position: number; push: InlinePush } | undefined;

  constructor(pusherId: string, storage: SyncKvStorage) {
    this.#pusherId = pusherId;
    this.#queue = new PushQueue(storage);
  }

  get isEmpty(): boolean {
    return !this.#queue.head;
  }

  /** Queues the items in memory only. `save` stores those that have not been sent by then. */
  accept(handOver: HandOver): boolean {
    const hasAlerts = handOver.items.some(({ eventId }) => eventId);
    // The usual case for a user who is reading along: nothing to push, and no badge to lower.
    if (!hasAlerts && this.isEmpty && this.#queue.badge === 0) return false;
    const [{ position, push } = { position: 0 }] = handOver.items;
    this.#inline = push && this.isEmpty ? { position, push } : undefined;
    this.#queue.add(handOver);
    return true;
  }

  save(): void {
    this.#queue.save();
  }

  /** Sends the head of the queue. More entries can be queued during each await. */
  async sendNext(server: Server): Promise<boolean> {
    const next = this.#queue.head;
    if (!next) return false;
    const details = this.#takeInline(next.position) ?? (await this.#read(server, next.eventId));
    const pusher = details?.pusher;
    if (pusher?.locked || pusher?.enabled === 0) {
      this.#queue.empty();
      return false;
    }
    if (
      !pusher ||
      !isInUse(server, pusher) ||
      (await this.#push(server, pusher, details)) === "rejected"
    ) {
      if (pusher) await server.db.run(deletePusher(pusher.userKey, pusher));
      this.#queue.destroy();
      return false;
    }
    this.#queue.remove(next);
    return true;
  }

  #takeInline(position: number): PushDetails | undefined {
    const push = this.#inline?.position === position ? this.#inline.push : undefined;
    this.#inline = undefined;
    if (!push || Date.now() - push.readAt >= INLINE_PUSH_LIFETIME_MS) return undefined;
    // Two rooms may hand over their counts out of order, and the older must not replace the newer.
    return push.head >= this.#queue.countedAt ? push : undefined;
  }

  async #read({ db }: Server, eventId: EventId | undefined): Promise<PushDetails | undefined> {
    const pusher = await db.run(findPusher(this.#pusherId));
    return pusher && (await db.run(readPushDetails([{ ...pusher, eventId }])))[0];
  }

  async #push(
    server: Server,
    pusher: OwnedPusher,
    { event, badge, head }: PushDetails,
  ): Promise<"rejected" | "done"> {
    let { count: unread, next } = badge;
    while (next !== undefined) {
      const more = await server.db.run(countBadge(pusher.userKey, { from: next }));
      unread += more.count;
      next = more.next;
    }
    this.#queue.countedAt = head;
    if (!event && unread === this.#queue.badge) return "done";

    const { url, notification } = buildPush(pusher, unread, event);
    this.#queue.badge = UNKNOWN_BADGE;
    try {
      const rejected = await notifyGateway(server, url, notification);
      this.#queue.badge = unread;
      if (!rejected.includes(pusher.pushkey)) return "done";
    } catch (error) {
      if (!blamesRequest(error)) throw error;
      logFailure("dropped a push that its gateway refused", error);
      return "done";
    }
    return "rejected";
  }
}
