// Reads what a commit of messages and receipts has changed, once for all of the room's waiting
// members. These statements run in the commit's own batch, after its writes and before it advances
// the room and the stream. They use the syncs' own columns and counts, so that the two cannot differ.
import type { Membership } from "../../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { FULLY_READ, type Receipt } from "../../protocol/receipts.ts";
import { each, known, type Query, sql, together } from "../database/sql.ts";
import { FOREVER, HEAD } from "../database/stream.ts";
import { ANY_KIND, type Outcome, type UnreadCount } from "../push/notifications.ts";
import { countUnreadIn } from "../push/unread-counts.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { bytesOf } from "../room/event-json.ts";
import { threadOf } from "../room/event-threads.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { BUMPS } from "../room/rooms.ts";
import { membershipBefore } from "../room/state-deltas.ts";
import { type EventView, type Viewer } from "../timeline/event-views.ts";
import { stateColumns, type StateView } from "../timeline/state-views.ts";

/** A member event is left out if it is larger than this, with the one that it replaced. */
const MEMBER_EVENT_BYTES = 10_000;
/** The notifications that one commit examines. A user's counts are left out past an equal share. */
const NOTIFICATIONS_PER_COMMIT = 1500;

/** A viewer with no membership and no transactions, from whom every erased account is hidden. */
const NOBODY: Viewer = { userId: "" as UserId, userKey: 0, deviceKey: 0 };

/** An event as `NOBODY` sees it, with what is needed to work out how each member sees it. */
export interface SharedView<View extends EventView = EventView> {
  view: View;
  sender: UserId;
  transaction: { deviceKey: number; txnId: string } | undefined;
}

export interface SharedMessage extends SharedView {
  threadId: string;
  bumps: boolean;
  /** Its children arrived first, so their threads and visibility may have changed. */
  hasChildren: boolean;
  /** What the push rules decided for every user but those in `exceptions`, which is by user key. */
  outcome: Outcome;
  exceptions: Partial<Record<number, Outcome>>;
  /** Undefined if the event notifies nobody, and so has no row in `notifications`. */
  highlightsAnyone: boolean | undefined;
}

export interface SharedMember extends SharedView<StateView> {
  /** Each viewer's membership just before the member event. */
  memberships: Record<UserId, Membership | null>;
}

interface SharedRow {
  sender: UserId;
  sentWith: string | null;
}

const SHARED_COLUMNS = sql`e.sender, (
  SELECT json_object('deviceKey', device_key, 'txnId', txn_id) FROM transactions
  WHERE event_key = e.event_key) AS sentWith`;

const toShared = <View extends EventView>(
  view: View,
  { sender, sentWith }: SharedRow,
): SharedView<View> => ({
  view,
  sender,
  transaction: sentWith ? (JSON.parse(sentWith) as SharedView["transaction"]) : undefined,
});

/** The room's positions before and after a commit that takes this many. */
export const readCommitRange = (
  roomId: RoomId,
  slots: number,
): Query<{ after: number; upTo: number } | undefined> =>
  sql`SELECT changed_at AS after, ${HEAD} + ${slots} AS upTo FROM rooms WHERE room_id = ${roomId}`.first();

/** A new message or a sender's member event. Each leaves the other's columns unused. */
interface NewsRow extends StateView, SharedRow {
  threadId: string;
  bumps: number;
  hasChildren: number;
  outcome: Outcome | null;
  exceptions: string | null;
  highlights: number | null;
  /** Null for a message. */
  memberships: string | null;
}

interface NewMessages {
  messages: SharedMessage[];
  senders: SharedMember[];
}

/**
 * Reads new messages, and their senders' current member events except those that are too large. The
 * two share a statement, since the columns of a view are most of the SQL that a commit sends.
 */
export function viewNewMessages(
  roomId: RoomId,
  keys: readonly Slot[],
  { senders, viewers }: { senders: ReadonlySet<UserId>; viewers: readonly UserId[] },
): Query<NewMessages> {
  if (keys.length === 0) return known({ messages: [], senders: [] });
  const member = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`'m.room.member'`,
    stateKey: sql`sender.value`,
    at: sql`${NOW}`,
  });
  const wanted = sql`(
    SELECT ${slot(sql`value`)} AS event_key, NULL AS since, NULL AS until FROM ${each(keys)}
    UNION ALL
    SELECT event_key, since, until FROM ${each(senders)} AS sender CROSS JOIN room_state AS s ON ${member}
    CROSS JOIN events AS own USING (event_key) WHERE own.sender = sender.value
      AND ${bytesOf(sql`own.event_key`)} + coalesce(${bytesOf(sql`own.replaces`)}, 0) <= ${MEMBER_EVENT_BYTES}
    LIMIT -1)`;
  return sql`
    SELECT ${stateColumns(NOBODY)}, ${SHARED_COLUMNS}, ${BUMPS} AS bumps,
      n.outcome, n.exceptions, n.highlights_anyone AS highlights,
      coalesce(n.thread_id, ${threadOf(sql`e.event_key`)}) AS threadId,
      EXISTS (SELECT 1 FROM relations WHERE room_key = e.room_key AND parent_id = e.event_id) AS hasChildren,
      iif(e.state_key IS NULL, NULL, (
        SELECT json_group_object(viewer.value, ${membershipBefore(sql`viewer.value`)})
        FROM ${each(viewers)} AS viewer)) AS memberships
    FROM ${wanted} AS wanted CROSS JOIN events AS e ON e.event_key = wanted.event_key
    LEFT JOIN notifications AS n
      ON n.room_key = e.room_key AND ${ANY_KIND} AND n.position = e.event_key`
    .all<NewsRow>()
    .map(toNewMessages);
}

function toNewMessages(rows: readonly NewsRow[]): NewMessages {
  const found: NewMessages = { messages: [], senders: [] };
  for (const { outcome, exceptions, highlights, threadId, bumps, hasChildren, ...row } of rows) {
    const { sender, sentWith, memberships, since, until, ...view } = row;
    if (memberships === null) {
      found.messages.push({
        ...toShared(view, { sender, sentWith }),
        threadId,
        bumps: bumps === 1,
        hasChildren: hasChildren === 1,
        outcome: outcome ?? 0,
        exceptions: JSON.parse(exceptions ?? "{}") as SharedMessage["exceptions"],
        highlightsAnyone: highlights === null ? undefined : highlights === 1,
      });
    } else {
      found.senders.push({
        ...toShared({ ...view, since, until }, { sender, sentWith }),
        memberships: JSON.parse(memberships) as SharedMember["memberships"],
      });
    }
  }
  return found;
}

export type NewReceipt = Receipt & { position: number };

export const listNewReceipts = (roomId: RoomId): Query<NewReceipt[]> =>
  sql`SELECT user_id AS userId, type, event_id AS eventId, thread_id AS threadId, ts, position
      FROM receipts INDEXED BY receipts_by_position
      WHERE room_key = ${keyOfRoom(roomId)} AND position > ${HEAD} ORDER BY position`
    .all<NewReceipt>()
    .map((rows) => rows.map((row) => ({ ...row, threadId: row.threadId || undefined })));

export interface NewFullyRead {
  userKey: number;
  position: number;
  eventId: EventId;
}

export const listNewFullyRead = (
  roomId: RoomId,
  userKeys: readonly number[],
): Query<NewFullyRead[]> =>
  userKeys.length === 0
    ? known([])
    : sql`SELECT user_key AS userKey, changed_at AS position, content ->> 'event_id' AS eventId
          FROM ${each(userKeys)} CROSS JOIN account_data AS marker
            ON user_key = value AND room_id = ${roomId} AND marker.type = ${FULLY_READ}
          WHERE changed_at > ${HEAD}`.all();

/** Counts each user's unread notifications in the room, by user key. */
export function countUnreadOf(
  roomId: RoomId,
  userKeys: readonly number[],
): Query<Map<number, UnreadCount[]>> {
  const countFor = (userKey: number): Query<[number, UnreadCount[]][]> =>
    countUnreadIn(
      userKey,
      sql`(SELECT room_key, joined_since FROM memberships
           WHERE user_key = ${userKey} AND room_key = ${keyOfRoom(roomId)})`,
      { upTo: FOREVER, most: Math.floor(NOTIFICATIONS_PER_COMMIT / userKeys.length) },
    ).map(({ counts, unfinished }) =>
      unfinished === null ? [[userKey, [...counts.values()].flat()]] : [],
    );
  return together(userKeys.map(countFor)).map((found) => new Map(found.flat()));
}
