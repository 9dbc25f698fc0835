import type { Server } from "../../core/server/server.ts";
import { ROOM_FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { aclAllows } from "../../protocol/server-acl.ts";
import { readOwnStickyEvents, type RoomRange } from "../../store/federation/outgoing.ts";
import type { QueuedPdu } from "../../store/federation/server-queue.ts";

const PREFIX = "missed sticky ";

/**
 * The ranges of rooms in which a server was not sent our events: before it joined, during its long
 * outage, or when its queue was full. It can fetch the others, but sticky events must be pushed.
 */
export class MissedStickyEvents {
  readonly #destination: string;
  readonly #storage: SyncKvStorage;

  constructor(destination: string, storage: SyncKvStorage) {
    this.#destination = destination;
    this.#storage = storage;
  }

  note({ roomId, after, upTo }: RoomRange): void {
    const earlier = this.#storage.get<RoomRange>(PREFIX + roomId);
    this.#storage.put<RoomRange>(PREFIX + roomId, {
      roomId,
      after: Math.min(after, earlier?.after ?? after),
      upTo: Math.max(upTo, earlier?.upTo ?? upTo),
    });
  }

  /** Passes the next page of the events to `queue`, and returns whether any range was left. */
  async queueNext(
    { db }: Server,
    queue: (roomId: RoomId, pdu: Omit<QueuedPdu, "place">) => void,
  ): Promise<boolean> {
    const [[key, range] = []] = [...this.#storage.list<RoomRange>({ prefix: PREFIX, limit: 1 })];
    if (!key || !range) return false;
    const limit = ROOM_FEDERATION_LIMITS.pdusPerTransaction;
    const { events, acl } = await db.run(readOwnStickyEvents(this.#destination, range, limit));
    // A range that grew during the read is read again.
    const now = this.#storage.get<RoomRange>(key);
    if (now?.after !== range.after || now.upTo !== range.upTo) return true;
    const allowed = aclAllows(acl, this.#destination) ? events : [];
    const last = allowed[limit - 1];
    if (last) this.#storage.put<RoomRange>(key, { ...range, after: last.position });
    else this.#storage.delete(key);
    for (const event of allowed) queue(range.roomId, event);
    return true;
  }
}
