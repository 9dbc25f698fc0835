// The news of plain commits: how it is read with a commit, and made into each member's `RoomNews`.
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { FULLY_READ, type ReadMarker } from "../../protocol/receipts.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { PUSH_ONLY, type UnreadCount } from "../../store/push/notifications.ts";
import { DELAY_DEVICE_KEY } from "../../store/room/delayed-events.ts";
import type { Leaseholder, LocalUser } from "../../store/room/sync-leases.ts";
import {
  countUnreadOf,
  listNewFullyRead,
  listNewReceipts,
  type NewFullyRead,
  type NewReceipt,
  readCommitRange,
  type SharedMember,
  type SharedMessage,
  type SharedView,
  viewNewMessages,
} from "../../store/sync/commit-news.ts";
import { type EventView, redactionIn, replacedIn } from "../../store/timeline/event-views.ts";
import type { EventNews, RoomNews, ViewNews } from "../notifier/room-news.ts";
import type { PlainCommit } from "./commit-kind.ts";

/** The most that one `RoomNews` holds. The length is that of the events' JSON, in UTF-16 units. */
export const NEWS_LIMITS = { events: 20, eventsLength: 100_000, receipts: 500 };

/** The most that a commit reads for its news: senders times viewers, and users' unread counts. */
const MEMBERSHIPS_READ = 5000;
const READERS_COUNTED = 50;

/**
 * In a room with more than two online, a receipt reaches the others when it is this old, or with
 * anything that they are sent before. It is just over the shortest window, so that one reply brings
 * the receipts from both ends of that. The rest of two seconds is for the clients' networks.
 */
const RECEIPT_AGE_MS = 1700;

/** What a plain commit changed, for all of the viewers that it was read for. */
export interface CommitNews {
  stamp: string;
  after: number;
  upTo: number;
  messages: SharedMessage[];
  senders: SharedMember[];
  receipts: NewReceipt[];
  /** When the room made the commit. No receipt is newer, whatever another server's clock says. */
  madeAt?: number;
  fullyRead: NewFullyRead[];
  /** The counts of the viewers who sent a receipt, by user key. */
  unread: Map<number, UnreadCount[]>;
  /** The keys of the users that the news was read for. */
  viewers: ReadonlySet<number>;
}

/** Reads a commit's news in its own batch. There is none if it is too large, or cannot be exact. */
export function readCommitNews(
  { roomId, stamp }: Pick<RoomNews, "roomId" | "stamp">,
  { slots, rows, markers }: PlainCommit,
  viewers: readonly Leaseholder[],
): Query<CommitNews | undefined> {
  const senders = new Set(rows.map(({ pdu }) => pdu.sender));
  const length = rows.reduce((sum, { json = "" }) => sum + json.length, 0);
  const fits = isWithinLimits({ events: rows.length, length, receipts: markers.length });
  if (!fits || senders.size * viewers.length > MEMBERSHIPS_READ) return known(undefined);

  const viewersWith = (some: readonly ReadMarker[]): number[] => {
    const userIds = new Set(some.map(({ userId }) => userId));
    return viewers.filter(({ userId }) => userIds.has(userId)).map(({ userKey }) => userKey);
  };
  const receipts = markers.filter(({ type }) => type !== FULLY_READ);
  const fullyRead = markers.filter(({ type }) => type === FULLY_READ);
  const madeAt = Date.now();
  return together({
    range: readCommitRange(roomId, slots),
    sent: viewNewMessages(
      roomId,
      rows.map(({ key }) => key),
      { senders, viewers: viewers.map(({ userId }) => userId) },
    ),
    receipts: receipts.length > 0 ? listNewReceipts(roomId) : known([]),
    fullyRead: listNewFullyRead(roomId, viewersWith(fullyRead)),
    unread: countUnreadOf(roomId, viewersWith(receipts).slice(0, READERS_COUNTED)),
  }).map(({ range, sent, ...others }) => {
    const news = { ...sent, ...others, madeAt };
    const isExact =
      news.senders.length === senders.size &&
      news.messages.every(({ hasChildren, view }) => !hasChildren && !view.originalDeleted) &&
      !news.senders.some(({ view }) => involvesErasure(view));
    const keys = new Set(viewers.map(({ userKey }) => userKey));
    return range && isExact ? { stamp, viewers: keys, ...range, ...news } : undefined;
  });
}

/** What an erased account leaves visible depends on when each viewer joined, so D1 must say. */
const involvesErasure = (view: EventView): boolean =>
  [view, replacedIn(view), redactionIn(view)].some((event) => event?.senderErased);

const isWithinLimits = (size: { events: number; length: number; receipts: number }): boolean =>
  size.events <= NEWS_LIMITS.events &&
  size.length <= NEWS_LIMITS.eventsLength &&
  size.receipts <= NEWS_LIMITS.receipts;

/** Whether the news of these commits is small enough to send as one. */
export function fitInOneNews(commits: readonly CommitNews[]): boolean {
  const messages = commits.flatMap((commit) => commit.messages);
  return isWithinLimits({
    events: messages.length,
    length: messages.reduce((sum, { view }) => sum + view.json.length, 0),
    receipts: commits.reduce(
      (sum, { receipts, fullyRead }) => sum + receipts.length + fullyRead.length,
      0,
    ),
  });
}

const lastReadBy = (userId: UserId, commits: readonly CommitNews[]): CommitNews | undefined =>
  commits.findLast(({ receipts }) => receipts.some((one) => one.userId === userId));

/** Whether the news of consecutive commits was read with all that concerns a user. */
export function holdNewsFor(viewer: Leaseholder, commits: readonly CommitNews[]): boolean {
  const { userId, userKey, membership, position } = viewer;
  return (
    membership === "join" &&
    position <= (commits[0]?.after ?? -1) &&
    commits.every(({ viewers }) => viewers.has(userKey)) &&
    (lastReadBy(userId, commits)?.unread.has(userKey) ?? true)
  );
}

/** One user's news, out of consecutive commits that hold it. */
export function newsFor(
  viewer: LocalUser,
  roomId: RoomId,
  commits: readonly CommitNews[],
): RoomNews {
  const { userId, userKey } = viewer;
  const [first, last] = [commits[0], commits.at(-1)] as [CommitNews, CommitNews];
  const ownRead = lastReadBy(userId, commits);
  const counts = ownRead?.unread.get(userKey);
  const receipts = commits
    .flatMap((commit) => commit.receipts)
    .filter((receipt) => receipt.type === "m.read" || receipt.userId === userId);
  const senders = commits.flatMap((commit) => commit.senders);
  const marker = commits
    .flatMap(({ fullyRead }) => fullyRead)
    .findLast((one) => one.userKey === userKey);
  const events = commits.flatMap(({ messages }) => messages.map((one) => messageFor(viewer, one)));
  const canWait = events.length === 0 && !marker && !ownRead && last.viewers.size > 2;
  const sentAt = Math.min(Date.now(), first.madeAt ?? 0, ...receipts.map(({ ts }) => ts));
  return {
    stamp: last.stamp,
    roomId,
    after: first.after,
    upTo: last.upTo,
    events,
    senders: latestBy(senders, ({ sender }) => sender).map((member) =>
      viewOf(userId, member, member.memberships[userId] ?? null),
    ),
    receipts: latestBy(receipts, (one) => `${one.type} ${one.threadId} ${one.userId}`),
    fullyRead: marker && { position: marker.position, eventId: marker.eventId },
    unread: ownRead && counts && { position: ownRead.upTo, counts },
    canWaitMs: canWait ? sentAt + RECEIPT_AGE_MS - Date.now() : undefined,
  };
}

function latestBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Item[] {
  const latest = new Set(new Map(items.map((item) => [keyOf(item), item])).values());
  return items.filter((item) => latest.has(item));
}

function messageFor({ userId, userKey }: LocalUser, message: SharedMessage): EventNews {
  const { sender, threadId, bumps, outcome, exceptions, highlightsAnyone } = message;
  const own = exceptions[userKey] ?? outcome;
  const notifies =
    own < 0 ? "highlight" : own > 0 && own !== PUSH_ONLY ? "notification" : undefined;
  const unread = sender === userId ? "read" : notifies;
  return { ...viewOf(userId, message, "join"), sender, threadId, bumps, unread, highlightsAnyone };
}

/** Fills in the fields of a view that depend on its viewer, who is joined. */
function viewOf<View extends EventView>(
  userId: UserId,
  { view, sender, transaction }: SharedView<View>,
  membership: EventView["membership"],
): ViewNews<View> {
  const own = sender === userId ? transaction : undefined;
  const delayId = own?.deviceKey === DELAY_DEVICE_KEY ? own.txnId : null;
  return {
    view: { ...view, membership, joinedUntil: FOREVER, txnId: null, delayId },
    transaction: delayId === null ? own : undefined,
  };
}
