// What a room passes to an outbox after a commit, and how the outbox ignores repeats.
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { RoomRange } from "../../store/federation/outgoing.ts";
import type { OutgoingEdu } from "../../store/federation/server-queue.ts";
import type { PushDetails } from "../../store/push/pushes.ts";

/** An event's JSON as its room read it, which saves the outbox a read of D1. */
export interface InlinePdu {
  json: string;
  readAt: number;
}

/** What a push needs from D1, as its room read it for several pushers at once. */
export interface InlinePush extends PushDetails {
  readAt: number;
}

/**
 * An event's ID, or an EDU that must not overtake the events before it. An item with neither tells
 * a pusher that its user's badge may have changed.
 */
export interface OutboxItem {
  position: number;
  eventId?: EventId;
  pdu?: InlinePdu;
  push?: InlinePush;
  /** For a server: an event of ours that was redacted at this position, perhaps by another server. */
  redacts?: EventId;
  edu?: OutgoingEdu;
  /** For a server: it may lack sticky events of ours from up to this position. */
  missedSticky?: true;
  /**
   * For an application service that encrypts: users who may have started or stopped sharing a room
   * with it.
   */
  movers?: UserId[];
}

/** What a room has for one outbox, in stream order. */
export interface HandOver {
  roomId: RoomId;
  epoch: string;
  items: OutboxItem[];
}

/** How far an outbox has taken one room's items. */
export interface Taken {
  epoch: string;
  position: number;
}

export const takenKey = (roomId: RoomId): string => `taken ${roomId}`;

export const itemsAfter = (taken: Taken | undefined, { epoch, items }: HandOver): OutboxItem[] =>
  items.filter(({ position }) => taken?.epoch !== epoch || position > taken.position);

/**
 * Returns the items that an outbox has not had before, and records them as taken. A room may repeat
 * items after a crash.
 */
export function takeNew(storage: SyncKvStorage, handOver: HandOver): OutboxItem[] {
  const key = takenKey(handOver.roomId);
  const fresh = itemsAfter(storage.get(key), handOver);
  const last = fresh.at(-1);
  if (last) storage.put<Taken>(key, { epoch: handOver.epoch, position: last.position });
  return fresh;
}

/**
 * One slice of a room's stream, up to a position: the items to hand over, by the name of their
 * outbox.
 */
export interface Slice {
  position: number;
  items: Map<string, OutboxItem[]>;
  /** Gives one outbox's items with what is best read just before they are handed over. */
  prepare?: (name: string) => Promise<OutboxItem[]>;
}

/**
 * The position up to which every list is complete, given that each was limited to `itemsPerSlice`
 * rows.
 */
export const sliceEnd = ({ upTo }: RoomRange, lists: { position: number }[][]): number =>
  Math.min(...lists.map((list) => list[DELIVERY_LIMITS.itemsPerSlice - 1]?.position ?? upTo));

export function toSlice(position: number, addressed: readonly [string, OutboxItem][]): Slice {
  const inOrder = addressed
    .filter(([, item]) => item.position <= position)
    .toSorted(([, one], [, other]) => one.position - other.position);
  const groups = [...Map.groupBy(inOrder, ([name]) => name)];
  return {
    position,
    items: new Map(groups.map(([name, pairs]) => [name, pairs.map(([, item]) => item)])),
  };
}
