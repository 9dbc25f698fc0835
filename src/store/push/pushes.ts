// Reads what pushers are sent: a room's new notifications, a pushed event and the badge count.
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { FOREVER, readHead } from "../database/stream.ts";
import type { RoomRange } from "../federation/outgoing.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { inForce } from "../room/room-state.ts";
import { fillInReadable, jsonOrFolder } from "../timeline/moved-json.ts";
import { ANY_KIND, isShownTo, type Outcome, outcomeFor, pushOutcomeFor } from "./notifications.ts";
import { findPusher, type OwnedPusher } from "./pushers.ts";
import { readPosition } from "./read-positions.ts";
import { countUnreadIn } from "./unread-counts.ts";

/** The notifications that one call examines to count a badge. One room alone never needs so many. */
const BADGE_PER_CALL = { rooms: 500, notifications: 4000 };

export interface NotifyingEvent {
  position: number;
  eventId: EventId;
  senderKey: number | null;
  outcome: Outcome;
  /** The outcomes that differ from `outcome`, by user key. */
  exceptions: Record<number, Outcome>;
}

/** A receipt or an event, either of which may mark notifications as read. */
export interface Activity {
  position: number;
  userId: UserId;
}

/**
 * Reads the first slice of each kind of change, in a range of a room's stream, that concerns
 * pushers.
 */
export function readPushable({ roomId, after, upTo }: RoomRange): Query<{
  notifying: NotifyingEvent[];
  events: Activity[];
  receipts: Activity[];
  /** The position at which deleting events may have lowered every member's count, if there is one. */
  recounts: number[];
}> {
  const slice = sql`room_key = ${keyOfRoom(roomId)} AND position > ${after} AND position <= ${upTo}
    ORDER BY position LIMIT ${DELIVERY_LIMITS.itemsPerSlice}`;
  return together({
    notifying: sql`
      SELECT position, sender_key AS senderKey, outcome, exceptions,
        (SELECT event_id FROM events WHERE event_key = n.position) AS eventId
      FROM notifications AS n WHERE ${ANY_KIND} AND ${slice}`
      .all<Omit<NotifyingEvent, "exceptions"> & { exceptions: string | null }>()
      .map((rows) =>
        rows.map((row) => ({
          ...row,
          exceptions: JSON.parse(row.exceptions ?? "{}") as NotifyingEvent["exceptions"],
        })),
      ),
    events: sql`SELECT position, sender AS userId FROM events INDEXED BY events_in_history
                WHERE backfill_offset = 0 AND ${slice}`.all<Activity>(),
    receipts: sql`SELECT position, user_id AS userId FROM receipts INDEXED BY receipts_by_position
                  WHERE ${slice}`.all<Activity>(),
    recounts: sql`SELECT position FROM (SELECT room_key, recount_position AS position FROM rooms)
                  WHERE ${slice}`
      .all<{ position: number }>()
      .map((rows) => rows.map(({ position }) => position)),
  });
}

/** An event as a push describes it. Every field but the IDs is JSON text. */
export interface PushedEvent {
  eventId: EventId;
  roomId: RoomId;
  userId: UserId;
  json: string;
  actions: string;
  /** The room's name, its alias and the sender's member event, or an invite's stripped state. */
  state: string;
}

/**
 * Finds the event, if it was for the user's pushers and they have not since read it, lost sight of
 * it or left the room.
 */
export function findPushedEvent(
  userKey: number,
  which: { eventId: EventId } | { position: number },
): Query<PushedEvent | undefined> {
  const isIt =
    "eventId" in which ? sql`e.event_id = ${which.eventId}` : sql`e.event_key = ${which.position}`;
  const readIn = (threadId: Sql): Sql => readPosition(userKey, sql`e.room_key`, threadId);
  const stateEvent = (type: string, stateKey: Sql): Sql => sql`json((
    SELECT ${jsonOf(sql`s.event_key`)} FROM room_state AS s
    WHERE ${inForce({ roomKey: sql`e.room_key`, type: sql`${type}`, stateKey, at: sql`n.position` })}))`;
  const senderErased = sql`EXISTS (
    SELECT 1 FROM users WHERE user_id = e.sender AND erased_position IS NOT NULL)`;
  return sql`
    SELECT e.event_id AS id, ${jsonOrFolder(jsonOf(sql`e.event_key`))} AS json,
      (SELECT room_id FROM rooms WHERE room_key = e.room_key) AS roomId,
      (SELECT user_id FROM users WHERE user_key = m.user_key) AS userId,
      coalesce(n.actions -> (abs(${pushOutcomeFor(userKey, sql`n`)}) - 1), '[]') AS actions,
      coalesce(m.stripped_state, json_array(
        ${stateEvent("m.room.name", sql`''`)},
        ${stateEvent("m.room.canonical_alias", sql`''`)},
        iif(m.membership = 'invite' AND ${senderErased}, NULL,
          ${stateEvent("m.room.member", sql`e.sender`)}))) AS state
    FROM events AS e
    CROSS JOIN memberships AS m ON m.user_key = ${userKey} AND m.room_key = e.room_key
    CROSS JOIN notifications AS n
      ON n.room_key = e.room_key AND ${ANY_KIND} AND n.position = e.event_key
    WHERE ${isIt} AND ${pushOutcomeFor(userKey, sql`n`)} != 0
      AND iif(m.membership = 'join',
        n.position > max(m.joined_since, ${readIn(sql`''`)}, ${readIn(sql`n.thread_id`)}),
        m.membership = 'invite' AND m.event_key = e.event_key)
      AND ${isShownTo(userKey, sql`m.membership = 'invite'`)}`
    .all<Omit<PushedEvent, "eventId"> & { id: EventId }>()
    .andThen(async (found, db) => {
      const [event] = await fillInReadable(db, found);
      return event && { ...event, eventId: event.id };
    });
}

export interface BadgeCount {
  count: number;
  /** If there was too much for one call, the key of the first room that was not counted. */
  next: number | undefined;
}

/**
 * Counts a user's unread notifications and pending invites, in the rooms from a room key on.
 * `sharedBy` is how many such counts the call makes.
 */
export function countBadge(userKey: number, { from = 0, sharedBy = 1 }): Query<BadgeCount> {
  const rooms = Math.floor(BADGE_PER_CALL.rooms / sharedBy);
  const most = Math.floor(BADGE_PER_CALL.notifications / sharedBy);
  const remaining = sql`SELECT room_key, membership, joined_since, event_key FROM memberships
    WHERE user_key = ${userKey} AND room_key >= ${from} ORDER BY room_key`;
  const page = sql`(${remaining} LIMIT ${rooms})`;
  const joined = sql`(SELECT * FROM ${page} WHERE membership = 'join')`;
  return together([
    countUnreadIn(userKey, joined, { upTo: FOREVER, most }),
    sql`SELECT DISTINCT m.room_key FROM ${page} AS m
        CROSS JOIN notifications AS n
          ON n.room_key = m.room_key AND ${ANY_KIND} AND n.position = m.event_key
        WHERE m.membership = 'invite' AND ${outcomeFor(userKey, sql`n`)} != 0
          AND ${isShownTo(userKey, sql`TRUE`)}`.all<{ room_key: number }>(),
    sql`${remaining} LIMIT 1 OFFSET ${rooms}`.first<{ room_key: number }>(),
  ]).map(([{ counts, unfinished }, invites, beyond]) => {
    const next = unfinished ?? beyond?.room_key;
    const isCounted = (roomKey: number): boolean => roomKey < (next ?? Infinity);
    const invited = invites.filter((invite) => isCounted(invite.room_key)).length;
    const count = [...counts]
      .flatMap(([roomKey, threads]) => (isCounted(roomKey) ? threads : []))
      .reduce((sum, { notifications }) => sum + notifications, invited);
    return { count, next };
  });
}

/** One push that is due. With no event, it only sets the badge. */
export interface DuePush {
  pusherId: string;
  userKey: number;
  eventId: EventId | undefined;
}

/** Everything that D1 has to say about a push. */
export interface PushDetails {
  pusher: OwnedPusher | undefined;
  event: PushedEvent | undefined;
  badge: BadgeCount;
  /** The stream position at which the badge was counted. */
  head: number;
}

export const readPushDetails = (pushes: readonly DuePush[]): Query<PushDetails[]> =>
  together([
    readHead(),
    together(
      pushes.map(({ pusherId, userKey, eventId }) =>
        together({
          pusher: findPusher(pusherId),
          event: eventId ? findPushedEvent(userKey, { eventId }) : known(undefined),
          badge: countBadge(userKey, { sharedBy: pushes.length }),
        }),
      ),
    ),
  ]).map(([head, details]) => details.map((each) => ({ ...each, head })));
