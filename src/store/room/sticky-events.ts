// The table of sticky events (MSC4354), as commits write it and syncs read it.
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";

/** How many events may be sticky at once in a room. */
export const STICKY_LIMITS = { perSender: 100, perRoom: 1000 };

export interface StickyRow {
  key: Slot;
  /** Undefined for an event that is held back from clients. */
  position: Slot | undefined;
  sender: UserId;
  expiresAt: number;
}

/**
 * Stores rows, and brings the room back within its limits. The senders with the most sticky events
 * lose their oldest, so that one who floods the room does not push out another's only one.
 */
export function putStickyEvents(roomId: RoomId, rows: readonly StickyRow[]): Query<unknown> {
  const inRoom = sql`room_key = ${keyOfRoom(roomId)}`;
  return together([
    sql`INSERT INTO sticky_events (event_key, room_key, position, sender, expires_at)
        SELECT ${slot(sql`value ->> 'key'`)}, ${keyOfRoom(roomId)}, ${slot(sql`value ->> 'position'`)},
          value ->> 'sender', value ->> 'expiresAt'
        FROM ${each(rows)} WHERE TRUE
        ON CONFLICT DO UPDATE SET position = coalesce(position, excluded.position)`.changes(),
    sql`DELETE FROM sticky_events WHERE ${inRoom} AND event_key NOT IN (
          SELECT event_key FROM (
            SELECT event_key, position,
              row_number() OVER (PARTITION BY sender ORDER BY event_key DESC) AS nth
            FROM sticky_events INDEXED BY sticky_events_by_room
            WHERE ${inRoom} AND expires_at > ${Date.now()})
          WHERE nth <= ${STICKY_LIMITS.perSender}
          ORDER BY position IS NULL, nth, event_key DESC LIMIT ${STICKY_LIMITS.perRoom})`.changes(),
    sql`UPDATE rooms SET (sticky_position, sticky_until) = (
          SELECT coalesce(max(position), 0), coalesce(max(expires_at), 0)
          FROM sticky_events WHERE ${inRoom} AND position IS NOT NULL)
        WHERE room_id = ${roomId}`.changes(),
  ]);
}

/**
 * The rows `s` that are sticky now, each with its event `e`. That leaves out an event which has since
 * been redacted, rejected or taken out of the timeline. A condition may follow, after AND.
 */
export const stickyNow = (roomKey: Sql): Sql => sql`
  sticky_events AS s INDEXED BY sticky_events_by_room CROSS JOIN events AS e ON e.event_key = s.event_key
  WHERE s.room_key = ${roomKey} AND s.expires_at > ${Date.now()} AND e.redacted_by IS NULL
    AND e.outcome != 'rejected' AND (e.position IS NOT NULL OR s.position IS NOT e.event_key)`;

/** The newest sticky events that are held back from clients, of some senders or of all. */
export const listHeldStickyEvents = (
  roomId: RoomId,
  senders: readonly string[] | undefined,
): Query<EventId[]> =>
  sql`SELECT e.event_id AS id FROM ${stickyNow(keyOfRoom(roomId))}
        AND s.position IS NULL AND ${senders ? sql`s.sender IN (SELECT value FROM ${each(senders)})` : sql`TRUE`}
      ORDER BY s.event_key DESC LIMIT ${STICKY_LIMITS.perSender}`
    .all<{ id: EventId }>()
    .map((rows) => rows.map(({ id }) => id));

/** The most rooms whose sticky events one call lists. */
export const STICKY_ROOMS_PER_CALL = 10;

/** A room, and the position up to which a client has its sticky events. */
export interface StickyCursor {
  roomKey: number;
  after: number;
}

export interface DueStickyEvent {
  roomKey: number;
  key: number;
  position: number;
  sender: UserId;
}

/** Lists the sticky events after each cursor, oldest first, in the rooms that a user is joined to. */
export const listStickyEvents = (
  userKey: number,
  cursors: readonly StickyCursor[],
  upTo: number,
): Query<DueStickyEvent[]> =>
  cursors.length === 0
    ? known([])
    : sql`SELECT s.room_key AS roomKey, s.event_key AS key, s.position, s.sender
          FROM ${each(cursors)} AS due CROSS JOIN memberships AS m CROSS JOIN ${stickyNow(sql`m.room_key`)}
            AND m.user_key = ${userKey} AND m.room_key = due.value ->> 'roomKey' AND m.membership = 'join'
            AND s.position > due.value ->> 'after' AND s.position <= ${upTo}
          ORDER BY s.position`.all();

/** The rooms with sticky events that a user had joined by a position, each with a cursor at its start. */
export const listStickyRooms = (userKey: number, upTo: number): Query<StickyCursor[]> =>
  sql`SELECT r.room_key AS roomKey, 0 AS after FROM rooms AS r INDEXED BY rooms_with_sticky_events
      CROSS JOIN memberships AS m ON m.user_key = ${userKey} AND m.room_key = r.room_key
      WHERE r.sticky_until > 0 AND r.sticky_until > ${Date.now()}
        AND m.membership = 'join' AND m.joined_since <= ${upTo}`.all();

/** Holds while the event with this key is sticky. */
export const isSticky = (key: Sql): Sql =>
  sql`EXISTS (SELECT 1 FROM sticky_events WHERE event_key = ${key} AND expires_at > ${Date.now()})`;
