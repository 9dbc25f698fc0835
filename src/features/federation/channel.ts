// The outbox channel that sends transactions to another homeserver.
// https://spec.matrix.org/v1.19/server-server-api/#transactions
import { type HandOver, takeNew } from "../../core/outbox/hand-over.ts";
import { toOutgoingEdu } from "../../core/outbox/send-edus.ts";
import { type Channel, blamesRequest } from "../../core/outbox/sender.ts";
import { openCurrentServer, type Server } from "../../core/server/server.ts";
import { HOUR_MS } from "../../platform/durations.ts";
import { ROOM_FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import { logFailure } from "../../platform/log.ts";
import { randomLetters } from "../../platform/random.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { RemoteError } from "../../remote/errors.ts";
import { sendTransaction } from "../../remote/transactions.ts";
import { known } from "../../store/database/sql.ts";
import { findPduTexts } from "../../store/federation/outgoing.ts";
import {
  type OutgoingEdu,
  type Places,
  type QueuedPdu,
  ServerQueue,
} from "../../store/federation/server-queue.ts";
import { listUsersSharingWith } from "../../store/room/shared-servers.ts";
import { latestDeviceListEdus } from "../e2ee/device-list-edus.ts";
import { InlinePduCache } from "./inline-pdus.ts";
import { LongOutage } from "./long-outage.ts";
import { MissedStickyEvents } from "./missed-sticky-events.ts";

/** The size of a transaction stays under the megabyte that reverse proxies allow by default. */
const TRANSACTION_BYTES = 900_000;
/** How many times a PDU or EDU is sent alone and refused before it is dropped. */
const MAX_REFUSALS = 3;
/** How many users' dropped device-list updates are queued again in one pass. */
const STALE_DEVICE_LISTS_AT_ONCE = 5;
/**
 * After an outage this long, rooms stop queueing for a server, and it is caught up on its return.
 */
const LONG_OUTAGE_MS = HOUR_MS;

const { pdusPerTransaction, edusPerTransaction } = ROOM_FEDERATION_LIMITS;
const MAX_ITEMS = pdusPerTransaction + edusPerTransaction;
const TRANSACTION_KEY = "transaction";
/**
 * The storage key of a flag that a long outage sets. The flag is cleared when the queue empties, or
 * drops the item that the server was refusing.
 */
const STUCK_KEY = "stuck";

/** A stored transaction that may already have arrived, so it can be repeated but not added to. */
interface PendingTransaction extends Places {
  id: string;
  ts: number;
  refusals: number;
}

interface Sized {
  place: number;
  bytes: number;
}

/** Whether a firewall in front of the server may have blocked the request as a suspected attack. */
const isBlockedByFirewall = (error: unknown): error is RemoteError =>
  error instanceof RemoteError && [403, 406].includes(error.status ?? 0);

/** Delivers PDUs and EDUs to another homeserver, in order, one transaction at a time. */
export class ServerChannel implements Channel {
  readonly #destination: string;
  readonly #storage: SyncKvStorage;
  readonly #queue: ServerQueue;
  readonly #longOutage: LongOutage;
  readonly #missedSticky: MissedStickyEvents;
  readonly #inlinePdus = new InlinePduCache();
  /**
   * The most items in a transaction. Each refusal halves it, until the refused item is sent alone.
   */
  #maxItems = MAX_ITEMS;

  constructor(destination: string, storage: DurableObjectStorage) {
    this.#destination = destination;
    this.#storage = storage.kv;
    this.#queue = new ServerQueue(storage.sql);
    this.#longOutage = new LongOutage(destination, storage.kv);
    this.#missedSticky = new MissedStickyEvents(destination, storage.kv);
  }

  get #pending(): PendingTransaction | undefined {
    return this.#storage.get(TRANSACTION_KEY);
  }

  accept(handOver: HandOver): boolean {
    const { roomId } = handOver;
    const kept = this.#pending?.pdus ?? [];
    for (const item of takeNew(this.#storage, handOver)) {
      const { position, eventId, edu } = item;
      this.#inlinePdus.note(item);
      if (eventId) this.#addPdu(roomId, { position, eventId }, kept);
      if (item.missedSticky) this.#missedSticky.note({ roomId, after: 0, upTo: position });
      if (edu) this.#queue.addEdu(edu, { followsPdus: true });
    }
    return handOver.items.some(({ eventId, edu, missedSticky }) => eventId ?? edu ?? missedSticky);
  }

  #addPdu(roomId: RoomId, pdu: Omit<QueuedPdu, "place">, kept: number[]): void {
    const dropped = this.#queue.addPdu(roomId, pdu, kept);
    if (dropped) this.#missedSticky.note({ roomId, after: dropped - 1, upTo: dropped });
  }

  acceptEdus(edus: readonly OutgoingEdu[]): boolean {
    // A server in a long outage is unlikely to be back before a short-lived EDU expires.
    const shortest = this.#longOutage.isActive ? LONG_OUTAGE_MS : 0;
    const lasting = edus.filter(({ expiresInMs = Infinity }) => expiresInMs > shortest);
    for (const edu of lasting) this.#queue.addEdu(edu);
    return lasting.length > 0;
  }

  async sendNext(cached: Server): Promise<boolean> {
    // A retry reads the settings afresh, since the server may have been put on the deny list and no
    // caller would have told this object.
    const { server } = this.#pending
      ? await openCurrentServer(cached.env, known(undefined))
      : { server: cached };
    const sent = await this.#sendTransaction(server);
    if (!sent && this.#storage.get(STUCK_KEY)) this.#storage.delete(STUCK_KEY);
    if (this.#longOutage.isActive) {
      for (const handOver of await this.#longOutage.catchUp(server)) this.accept(handOver);
      return true;
    }
    // Missed sticky events wait until the server keeps up, or a full queue would drop them again.
    const queuedSticky =
      !this.#queue.firstPdus(pdusPerTransaction)[pdusPerTransaction - 1] &&
      (await this.#missedSticky.queueNext(server, (roomId, pdu) => this.#addPdu(roomId, pdu, [])));
    return sent || queuedSticky || this.#repeatDeviceLists(server);
  }

  async onFailure(server: Server, outageMs: number): Promise<void> {
    this.#queue.dropExpiredEdus();
    if (outageMs < LONG_OUTAGE_MS) return;
    this.#storage.put(STUCK_KEY, true);
    const [oldest] = this.#queue.firstPdus(1);
    if (oldest) await this.#longOutage.renew(server, oldest.position);
  }

  /**
   * Drops the backlog. If the server ever returns, it is still caught up on rooms and device lists.
   */
  giveUp(): void {
    this.#queue.dropBacklog();
    this.#storage.delete(TRANSACTION_KEY);
  }

  /**
   * Queues again the device-list updates that a full queue dropped. Without a user's last update,
   * the server would see no gap in `prev_id`, and so would not resync. Returns whether there were
   * any.
   */
  async #repeatDeviceLists(server: Server): Promise<boolean> {
    const users = this.#queue.staleDeviceLists(STALE_DEVICE_LISTS_AT_ONCE);
    if (users.length === 0) return false;
    const readSharing = await server.db.run(listUsersSharingWith(this.#destination, users));
    const sharing = await readSharing(server.db);
    const edus = await Promise.all(
      [...sharing].map((userId) => latestDeviceListEdus(server, userId)),
    );
    this.#queue.removeStaleDeviceLists(users);
    // The EDUs lose their queue keys, so that they cannot replace a newer update queued during the
    // awaits.
    for (const edu of edus.flat()) this.#queue.addEdu(toOutgoingEdu({ ...edu, key: undefined }));
    return true;
  }

  /**
   * A 500 is usually temporary. One that outlasts a long outage may be a bug that a queued item
   * sets off.
   */
  #mayBeCausedByItem(error: unknown): error is RemoteError {
    return error instanceof RemoteError && error.status === 500 && !!this.#storage.get(STUCK_KEY);
  }

  /**
   * Sends the pending transaction or a new one, and returns whether there was anything to send.
   * Each retry reads its events again, so an event that has been redacted meanwhile is sent
   * redacted.
   */
  async #sendTransaction(server: Server): Promise<boolean> {
    const earlier = this.#pending;
    const queued = earlier
      ? this.#queue.pdusAt(earlier.pdus)
      : this.#queue.firstPdus(Math.min(pdusPerTransaction, this.#maxItems));
    const ids = queued.map(({ eventId }) => eventId);
    const texts = this.#inlinePdus.take(ids) ?? (await server.db.run(findPduTexts(ids)));
    const textOf = ({ eventId }: QueuedPdu): string => texts.get(eventId) ?? "";
    const pending =
      earlier ??
      this.#begin(
        server,
        queued.map((pdu) => ({ place: pdu.place, bytes: Buffer.byteLength(textOf(pdu)) })),
      );
    if (!pending) {
      this.#queue.dropExpiredEdus();
      return this.#queue.firstPdus(1).length > 0;
    }

    const pdus = queued.flatMap((pdu) => (pending.pdus.includes(pdu.place) && textOf(pdu)) || []);
    const edus = this.#queue.edusAt(pending.edus).map(({ json }) => json);
    if (pdus.length + edus.length === 0) {
      this.#close(pending);
      return this.#sendTransaction(server);
    }
    const { id, ts } = pending;
    try {
      await sendTransaction(server, this.#destination, { id, ts, pdus, edus });
      this.#maxItems = Math.min(this.#maxItems * 2, MAX_ITEMS);
      this.#close(pending);
    } catch (error) {
      if (!blamesRequest(error) && !isBlockedByFirewall(error) && !this.#mayBeCausedByItem(error))
        throw error;
      await this.#onRefusal(server, pending, error);
    }
    return true;
  }

  /**
   * Chooses the next transaction's items and stores the choice. PDUs take at most half of the
   * bytes, so that a backlog of them cannot starve EDUs.
   */
  #begin(server: Server, offered: readonly Sized[]): PendingTransaction | undefined {
    const pdus = fitting(offered, TRANSACTION_BYTES / 2);
    const edus = fitting(
      this.#queue.firstEdus(
        Math.min(edusPerTransaction, this.#maxItems - pdus.places.length),
        pdus.places.at(-1) ?? 0,
      ),
      TRANSACTION_BYTES - pdus.bytes,
      { atLeastOne: pdus.places.length === 0 },
    );
    if (pdus.places.length + edus.places.length === 0) return undefined;
    const pending = {
      ...newTransaction(server),
      pdus: pdus.places,
      edus: edus.places,
      refusals: 0,
    };
    this.#queue.pinEdus(pending.edus);
    this.#storage.put(TRANSACTION_KEY, pending);
    return pending;
  }

  async #onRefusal(server: Server, pending: PendingTransaction, error: RemoteError): Promise<void> {
    const size = pending.pdus.length + pending.edus.length;
    if (size > 1) {
      this.#maxItems = Math.ceil(size / 2);
      this.#storage.delete(TRANSACTION_KEY);
      return;
    }
    if (pending.refusals + 1 < MAX_REFUSALS) {
      this.#storage.put(TRANSACTION_KEY, { ...pending, refusals: pending.refusals + 1 });
    } else {
      // If even an empty transaction fails, the item is not to blame, and the throw keeps it
      // queued.
      const empty = { ...newTransaction(server), pdus: [], edus: [] };
      await sendTransaction(server, this.#destination, empty);
      logFailure("dropped what a server keeps refusing", error, { transaction: pending.id });
      this.#storage.delete(STUCK_KEY);
      this.#close(pending);
    }
    throw error;
  }

  #close(pending: PendingTransaction): void {
    this.#queue.remove(pending);
    this.#storage.delete(TRANSACTION_KEY);
  }
}

function newTransaction({ epoch }: Server): Pick<PendingTransaction, "id" | "ts"> {
  const ts = Date.now();
  return { id: `${epoch}-${ts}-${randomLetters(8)}`, ts };
}

/** The first items that fit in a number of bytes. */
function fitting(
  items: readonly Sized[],
  most: number,
  { atLeastOne = true } = {},
): { places: number[]; bytes: number } {
  const places: number[] = [];
  let bytes = 0;
  for (const item of items) {
    if (bytes + item.bytes > most && (places.length > 0 || !atLeastOne)) break;
    places.push(item.place);
    bytes += item.bytes;
  }
  return { places, bytes };
}
