import { PUSHER_LIMITS } from "../../platform/limits/delivery.ts";
import { logFailure } from "../../platform/log.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { notifyGateway } from "../../remote/push-gateway.ts";
import { deletePusher, findPusher, type Pusher } from "../../store/pushers.ts";
import { countBadge, findPushedEvent } from "../../store/pushes.ts";
import { known } from "../../store/sql.ts";
import { type Channel, isRefusal } from "../outbox/courier.ts";
import { type HandOver, takeNew } from "../outbox/hand-over.ts";
import type { Server } from "../server.ts";
import { buildPush } from "./payload.ts";

const QUEUE = "pushes";
const BADGE = "badge";
/** The badge while a push is under way, and after one that may or may not have arrived. */
const UNKNOWN = -1;

interface Entry {
  position: number;
  queuedAt: number;
  /** Absent if only the badge is to be looked at. */
  eventId?: EventId;
}

/** Delivers one pusher's notifications in order. It queues IDs, and reads the rest as it sends. */
export class PusherChannel implements Channel {
  readonly #pusherId: string;
  readonly #storage: SyncKvStorage;

  constructor(pusherId: string, storage: SyncKvStorage) {
    this.#pusherId = pusherId;
    this.#storage = storage;
  }

  get #queue(): Entry[] {
    const oldest = Date.now() - PUSHER_LIMITS.pushLifetimeMs;
    return (this.#storage.get<Entry[]>(QUEUE) ?? []).filter(({ queuedAt }) => queuedAt > oldest);
  }

  /** What the device shows. */
  get #badge(): number {
    return this.#storage.get(BADGE) ?? 0;
  }

  accept(handOver: HandOver): boolean {
    let queue = this.#queue;
    const hasAlerts = handOver.items.some(({ eventId }) => eventId);
    // The usual case for someone who is at their keyboard: there is no badge to lower.
    if (!hasAlerts && queue.length === 0 && this.#badge === 0) return false;
    for (const { position, eventId } of takeNew(this.#storage, handOver)) {
      if (!eventId) queue = queue.filter((entry) => entry.eventId);
      queue.push({ position, eventId, queuedAt: Date.now() });
    }
    this.#storage.put(QUEUE, queue.slice(-PUSHER_LIMITS.queuedPushes));
    return true;
  }

  /** More is queued during each await here. */
  async sendNext(server: Server): Promise<boolean> {
    const [next] = this.#queue;
    if (!next) return false;
    const pusher = await server.db.run(findPusher(this.#pusherId));
    if (!pusher || (await this.#push(server, pusher, next)) === "rejected") {
      for (const [key] of Array.from(this.#storage.list())) this.#storage.delete(key);
      return false;
    }
    const rest = this.#queue.filter(({ position }) => position !== next.position);
    this.#storage.put(QUEUE, rest);
    return true;
  }

  async #push(server: Server, pusher: Pusher, { eventId }: Entry): Promise<"rejected" | "done"> {
    const [event, unread] = await server.db.batch([
      eventId ? findPushedEvent(pusher.userKey, eventId) : known(undefined),
      countBadge(pusher.userKey),
    ]);
    if (!event && unread === this.#badge) return "done";

    const { url, notification } = buildPush(pusher, unread, event);
    this.#storage.put(BADGE, UNKNOWN);
    try {
      const rejected = await notifyGateway(server, url, notification);
      this.#storage.put(BADGE, unread);
      if (!rejected.includes(pusher.pushkey)) return "done";
    } catch (error) {
      if (!isRefusal(error)) throw error;
      logFailure("dropped a push that its gateway refused", error);
      return "done";
    }
    await server.db.run(deletePusher(pusher.userKey, pusher));
    return "rejected";
  }
}
