import type { Membership } from "../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../protocol/identifiers.ts";
import type { HistoryVisibility } from "../protocol/visibility.ts";
import { keyOfRoom } from "./commit.ts";
import { DELAY_DEVICE_KEY } from "./delayed-events.ts";
import { jsonOf } from "./event-json.ts";
import { each, known, type Query, type Sql, sql } from "./sql.ts";
import { membershipBefore } from "./state-deltas.ts";

export interface Viewer {
  userId: UserId;
  userKey: number;
  deviceKey: number;
}

/** An event with all that it takes to decide whether one viewer sees it, and in what form. */
export interface EventView {
  id: EventId;
  roomId: RoomId;
  version: string;
  json: string;
  position: number;
  offset: number;
  followsGap: number;
  senderMember: number | null;
  /** The history visibility and the viewer's membership just before the event. */
  visibility: HistoryVisibility;
  membership: Membership | null;
  /** When the viewer's latest stay in the room ended: 0 with no stay, -1 if they forgot the room. */
  joinedUntil: number;
  senderErased: number | null;
  txnId: string | null;
  delayId: string | null;
  replacedId: EventId | null;
  replacedSender: UserId | null;
  replacedContent: string | null;
  replacedErased: number | null;
  redactionErased: number | null;
  redactionId: EventId | null;
  redactionJson: string | null;
}

const idOf = (key: Sql): Sql => sql`(SELECT event_id FROM events WHERE event_key = ${key})`;

/**
 * The columns of an `EventView`, for a row `e` of the events table. Every read of events for a
 * client selects these.
 */
export function viewColumns({ userId, userKey, deviceKey }: Viewer): Sql {
  /** Whether a sender was erased before the viewer's latest stay in the room began. */
  const isErased = (sender: Sql): Sql => sql`(
    SELECT 1 FROM users WHERE user_id = ${sender} AND erased_position IS NOT NULL AND NOT EXISTS (
      SELECT 1 FROM memberships WHERE user_key = ${userKey} AND room_key = e.room_key
        AND joined_since BETWEEN 1 AND erased_position))`;
  const bySomeoneErased = (key: Sql): Sql =>
    sql`(SELECT ${isErased(sql`other.sender`)} FROM events AS other WHERE other.event_key = ${key})`;
  return sql`
    e.event_id AS id, coalesce(e.position, e.event_key) AS position,
    coalesce(e.backfill_offset, 0) AS offset, e.follows_gap AS followsGap,
    e.sender_member AS senderMember, coalesce(e.visibility, 'joined') AS visibility,
    ${jsonOf(sql`e.event_key`)} AS json,
    (SELECT room_id FROM rooms WHERE room_key = e.room_key) AS roomId,
    (SELECT version FROM rooms WHERE room_key = e.room_key) AS version,
    ${membershipBefore(sql`${userId}`)} AS membership,
    coalesce((SELECT iif(forgotten, -1, joined_until) FROM memberships
      WHERE user_key = ${userKey} AND room_key = e.room_key), 0) AS joinedUntil,
    ${isErased(sql`e.sender`)} AS senderErased,
    (SELECT txn_id FROM transactions
      WHERE event_key = e.event_key AND device_key = ${deviceKey}) AS txnId,
    iif(e.sender = ${userId}, (SELECT txn_id FROM transactions
      WHERE event_key = e.event_key AND device_key = ${DELAY_DEVICE_KEY}), NULL) AS delayId,
    ${idOf(sql`e.replaces`)} AS replacedId,
    (SELECT sender FROM events WHERE event_key = e.replaces) AS replacedSender,
    ${jsonOf(sql`e.replaces`)} -> '$.content' AS replacedContent,
    ${bySomeoneErased(sql`e.replaces`)} AS replacedErased,
    ${bySomeoneErased(sql`e.redacted_by`)} AS redactionErased,
    ${idOf(sql`e.redacted_by`)} AS redactionId,
    ${jsonOf(sql`e.redacted_by`)} AS redactionJson`;
}

/** An event of a room's timeline. */
export const viewEvent = (
  viewer: Viewer,
  roomId: RoomId,
  id: EventId,
): Query<EventView | undefined> =>
  sql`SELECT ${viewColumns(viewer)} FROM events AS e
      WHERE event_id = ${id} AND room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL`.first();

export const viewEventsByKey = (viewer: Viewer, keys: ReadonlySet<number>): Query<EventView[]> =>
  keys.size === 0
    ? known([])
    : sql`SELECT ${viewColumns(viewer)}
          FROM ${each(keys)} CROSS JOIN events AS e ON event_key = value`.all();
