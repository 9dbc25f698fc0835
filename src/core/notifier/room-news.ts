// What a member's syncs are sent in place of a plain wake, so that they can
// reply without reading D1.
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Receipt } from "../../protocol/receipts.ts";
import type { UnreadCount } from "../../store/push/notifications.ts";
import type { EventView } from "../../store/timeline/event-views.ts";
import type { StateView } from "../../store/timeline/state-views.ts";

/**
 * Everything that changed in a room for one joined user, between two stream positions. The range
 * holds no state event, redaction or gap. Each list is in order of position, and all may be empty.
 */
export interface RoomNews {
  /** The server's sync stamp when the commits were made. */
  stamp: string;
  roomId: RoomId;
  /** The room's position before the range. The news is of no use to a sync that is behind it. */
  after: number;
  /** The room's position at the end of the range. */
  upTo: number;
  events: EventNews[];
  /** The current member event of each event's sender, for lazy loading. */
  senders: ViewNews<StateView>[];
  /** The latest receipt for each user, type and thread. Those of ignored users are included. */
  receipts: ReceiptNews[];
  /** The user's own `m.fully_read` marker, if it moved. */
  fullyRead?: { position: number; eventId: EventId };
  /** The user's unread counts at a position, if a receipt of their own may have changed them. */
  unread?: { position: number; counts: UnreadCount[] };
  /** If it is only other people's receipts, how long a waiting sync may keep it for a later reply. */
  canWaitMs?: number;
}

/** An event as D1 would show it, just after its commit, to a viewer who wants no whole PDUs. */
export interface ViewNews<View extends EventView = EventView> {
  /** Its `txnId` is null. `viewFor` fills that in. */
  view: View;
  /** Only the event's sender is given this. */
  transaction?: { deviceKey: number; txnId: string };
}

export interface EventNews extends ViewNews {
  sender: UserId;
  /** The thread in which the event is counted. */
  threadId: string;
  /** The event adds a notification or a highlight, or is the user's own and clears its thread. */
  unread?: "notification" | "highlight" | "read";
  /** Undefined if the event notifies nobody. Otherwise it counts towards the cap on its kind. */
  highlightsAnyone?: boolean;
  /** Whether the event moves the room's `bump_stamp` in sliding sync. */
  bumps: boolean;
}

export type ReceiptNews = Receipt & { position: number };

/** The view for one of the user's devices. Only the sending device sees the transaction ID. */
export const viewFor = <View extends EventView>(
  deviceKey: number,
  { view, transaction }: ViewNews<View>,
): View => (transaction?.deviceKey === deviceKey ? { ...view, txnId: transaction.txnId } : view);

/** Brings unread counts that were true at a position, `news.after` or later, up to `news.upTo`. */
export function unreadAfter(
  news: RoomNews,
  known: { position: number; counts: readonly UnreadCount[] },
  ignored: ReadonlySet<string>,
): UnreadCount[] {
  const start = news.unread && news.unread.position > known.position ? news.unread : known;
  const threads = new Map(start.counts.map((count) => [count.threadId, count]));
  for (const { view, sender, threadId, unread } of news.events) {
    if (view.position <= start.position || !unread) continue;
    const { notifications = 0, highlights = 0 } = threads.get(threadId) ?? {};
    if (unread === "read") threads.delete(threadId);
    else if (!ignored.has(sender))
      threads.set(threadId, {
        threadId,
        notifications: notifications + 1,
        highlights: highlights + Number(unread === "highlight"),
      });
  }
  return [...threads.values()];
}
