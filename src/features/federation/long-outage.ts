import type { HandOver, OutboxItem } from "../../core/outbox/hand-over.ts";
import type { Server } from "../../core/server/server.ts";
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import { aclAllows } from "../../protocol/server-acl.ts";
import { deleteLongOutage, recordLongOutage } from "../../store/federation/long-outages.ts";
import { listMissedReceipts, listMissedRooms } from "../../store/federation/outgoing.ts";
import { receiptItem } from "./outgoing-receipts.ts";

/** How many rooms one step of a catch-up reads. */
const ROOMS_PER_PAGE = 50;
const PROGRESS_KEY = "lapse";

interface Progress {
  /** The stream position from which the server may have missed events. */
  since: number;
  /** The key of the last room that has been caught up. */
  afterRoom: number;
}

/**
 * Tracks a server's long outage, during which rooms queue nothing for it. On its return the server
 * is sent each room's newest event, and the receipts and sticky events that it missed. It fetches the
 * rest itself.
 */
export class LongOutage {
  readonly #destination: string;
  readonly #storage: SyncKvStorage;

  constructor(destination: string, storage: SyncKvStorage) {
    this.#destination = destination;
    this.#storage = storage;
  }

  get isActive(): boolean {
    return this.#progress !== undefined;
  }

  get #progress(): Progress | undefined {
    return this.#storage.get(PROGRESS_KEY);
  }

  async renew({ db }: Server, oldestUndelivered: number): Promise<void> {
    const since = Math.min(this.#progress?.since ?? Infinity, oldestUndelivered);
    this.#storage.put(PROGRESS_KEY, { since, afterRoom: 0 });
    const expiresAt = Date.now() + 2 * DELIVERY_LIMITS.longestBackOffMs;
    await db.run(recordLongOutage(this.#destination, expiresAt));
  }

  /** Reads the next page of what the server has missed. The last page ends the outage. */
  async catchUp({ db, epoch }: Server): Promise<HandOver[]> {
    const progress = this.#progress;
    if (!progress) return [];
    // The delete and the reads share a batch, so that every event is either read here or handed
    // over by its room.
    const page = { ...progress, limit: ROOMS_PER_PAGE };
    const [, rooms, receipts] = await db.batch([
      deleteLongOutage(this.#destination),
      listMissedRooms(this.#destination, page),
      listMissedReceipts(this.#destination, page),
    ]);
    const last = rooms[ROOMS_PER_PAGE - 1];
    if (last) this.#storage.put(PROGRESS_KEY, { ...progress, afterRoom: last.roomKey });
    else this.#storage.delete(PROGRESS_KEY);
    const receiptsIn = Map.groupBy(receipts, ({ roomKey }) => roomKey);
    return rooms
      .filter(({ acl }) => aclAllows(acl, this.#destination))
      .map(({ roomId, roomKey, newest, joinedAt, hasSticky }) => {
        // A receipt may be for an event in the gap, so all of them follow the newest event.
        const following = (receiptsIn.get(roomKey) ?? []).map((each) =>
          receiptItem(roomId, {
            ...each,
            position: Math.max(each.position, newest?.position ?? 0),
          }),
        );
        const sticky: OutboxItem[] = hasSticky
          ? [{ position: newest?.position ?? joinedAt, missedSticky: true }]
          : [];
        return { roomId, epoch, items: [...(newest ? [newest] : []), ...sticky, ...following] };
      });
  }
}
