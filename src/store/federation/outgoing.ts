// Reads what this server has to send to others.
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { bytesOf, jsonOf } from "../room/event-json.ts";
import { parsePdu } from "../room/events.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { stickyNow } from "../room/sticky-events.ts";
import { ignoreUnreadable, readEachLocated } from "../segments/read.ts";
import { locateIds } from "../segments/segments.ts";
import { isInLongOutage } from "./long-outages.ts";

/** The stream positions of one room after `after` and up to `upTo`. */
export interface RoomRange {
  roomId: RoomId;
  after: number;
  upTo: number;
}

export interface OutgoingEvent {
  position: number;
  eventId: EventId;
  type: string;
  sender: UserId;
  /** The user whose invite or knock the event ends with a leave or a ban. */
  turnedAway: UserId | null;
  /** If 0, the event is another server's to send, and is here only for what it redacts. */
  relay: number;
  /** The event that this one redacted, if that event was ours to send. */
  redacts: EventId | null;
  /** Null once the JSON of the slice's events has passed `inlinePduBytes`. */
  json: string | null;
}

export interface OutgoingReceipt {
  position: number;
  userId: UserId;
  eventId: EventId;
  threadId: string;
  ts: number;
}

/**
 * A ban made here that the banned user's server was never sent. `position` is where that user's
 * soft-failed member event reached us.
 */
export interface UnsentBan {
  position: number;
  eventId: EventId;
  userId: UserId;
}

export interface ServerJoinedRange {
  serverName: string;
  since: number;
  until: number;
  /** 1 if the server joined in the range, and events of ours are sticky. */
  missedSticky: number;
}

export interface Outgoing {
  events: OutgoingEvent[];
  receipts: OutgoingReceipt[];
  bans: UnsentBan[];
  /** `joinedRanges` and `acl` are left empty if there is nothing to send. */
  joinedRanges: ServerJoinedRange[];
  acl: JsonObject | undefined;
}

const OUR_NAME = sql`(SELECT name FROM server)`;

const serverOf = (userId: Sql): Sql => sql`substr(${userId}, instr(${userId}, ':') + 1)`;

const aclOf = (roomKey: Sql): Sql => sql`(
  SELECT ${jsonOf(sql`s.event_key`)} FROM room_state AS s WHERE ${inForce({
    roomKey,
    type: sql`'m.room.server_acl'`,
    stateKey: sql`''`,
    at: sql`${NOW}`,
  })})`;

const ownStickyEvents = (roomKey: Sql): Sql =>
  sql`${stickyNow(roomKey)} AND e.relay AND ${serverOf(sql`s.sender`)} = ${OUR_NAME}`;

const contentOf = (json: string | null | undefined): JsonObject | undefined =>
  json ? parsePdu(json).content : undefined;

/** Whether another server has had a user in the room, invited or knocking, since a position. */
export const involvesOthers = (roomId: RoomId, after: number): Query<boolean> =>
  sql`SELECT 1 WHERE EXISTS (
        SELECT 1 FROM room_servers
        WHERE room_key = ${keyOfRoom(roomId)} AND server_name != ${OUR_NAME} AND until > ${after})
      OR EXISTS (
        SELECT 1 FROM room_state INDEXED BY room_state_in_force
        WHERE room_key = ${keyOfRoom(roomId)} AND membership IN ('invite', 'knock')
          AND until > ${after} AND ${serverOf(sql`state_key`)} != ${OUR_NAME})`.exists();

/** The position just before the room's latest `itemsPerSlice` events. */
export const findRecentStart = (roomId: RoomId, upTo: number): Query<number> =>
  sql`SELECT position FROM events WHERE room_key = ${keyOfRoom(roomId)} AND position <= ${upTo}
      ORDER BY position DESC LIMIT 1 OFFSET ${DELIVERY_LIMITS.itemsPerSlice}`
    .first<{ position: number }>()
    .map((row) => row?.position ?? 0);

/** Reads the first slice of a range's events and public receipts, and the servers in the room. */
export function readOutgoing({ roomId, after, upTo }: RoomRange): Query<Outgoing> {
  const roomKey = keyOfRoom(roomId);
  const within = sql`room_key = ${roomKey} AND position > ${after} AND position <= ${upTo}`;
  const json = jsonOf(sql`e.event_key`);
  const redacts = sql`CASE e.type WHEN 'm.room.redaction' THEN (
    SELECT target.event_id FROM events AS target
    WHERE target.event_id IN (${json} ->> '$.redacts', ${json} ->> '$.content.redacts')
      AND target.relay AND target.redacted_by = e.event_key) END`;
  const events = sql`events AS e INDEXED BY events_in_history
    WHERE ${within} AND (relay OR ${redacts} IS NOT NULL)`;
  const bytesSoFar = sql`sum(${bytesOf(sql`e.event_key`)}) OVER (ORDER BY position)`;
  const receipts = sql`receipts INDEXED BY receipts_by_position
    WHERE ${within} AND type = 'm.read' AND ${serverOf(sql`user_id`)} = ${OUR_NAME}`;
  const currentMember = inForce({
    roomKey: sql`e.room_key`,
    type: sql`e.type`,
    stateKey: sql`e.state_key`,
    at: sql`${NOW}`,
  });
  const bans = sql`events AS e INDEXED BY events_outside_history
    CROSS JOIN room_state AS s ON ${currentMember}
    CROSS JOIN events AS ban ON ban.event_key = s.event_key
    WHERE e.room_key = ${roomKey} AND e.position IS NULL
      AND e.event_key > ${after} AND e.event_key <= ${upTo}
      AND e.outcome = 'soft-failed' AND e.sender = e.state_key AND s.membership = 'ban' AND ban.relay
      AND NOT EXISTS (SELECT 1 FROM room_servers WHERE room_key = e.room_key
        AND server_name = ${serverOf(sql`e.sender`)} AND until >= ban.position)`;
  const any = sql`(EXISTS (SELECT 1 FROM ${events}) OR EXISTS (SELECT 1 FROM ${receipts}))`;
  const hasSticky = sql`(SELECT sticky_until > ${Date.now()} FROM rooms WHERE room_id = ${roomId})`;
  const slice = sql`ORDER BY position LIMIT ${DELIVERY_LIMITS.itemsPerSlice}`;
  const membershipAt = (at: Sql): Sql => sql`(SELECT membership FROM room_state AS s
    WHERE ${inForce({ roomKey: sql`e.room_key`, type: sql`e.type`, stateKey: sql`e.state_key`, at })})`;
  return together({
    events: sql`
      SELECT position, event_id AS eventId, type, sender, iif(type = 'm.room.member'
          AND ${membershipAt(sql`e.position - 1`)} IN ('invite', 'knock')
          AND ${membershipAt(sql`e.position`)} IN ('leave', 'ban'), state_key, NULL) AS turnedAway,
        relay, ${redacts} AS redacts,
        iif(${bytesSoFar} <= ${DELIVERY_LIMITS.inlinePduBytes}, ${json}, NULL) AS json
      FROM (SELECT * FROM ${events} ${slice}) AS e ORDER BY position`.all<OutgoingEvent>(),
    receipts: sql`
      SELECT position, user_id AS userId, event_id AS eventId, thread_id AS threadId, ts
      FROM ${receipts} ${slice}`.all<OutgoingReceipt>(),
    bans: sql`
      SELECT e.event_key AS position, ban.event_id AS eventId, e.sender AS userId
      FROM ${bans} ORDER BY e.event_key LIMIT ${DELIVERY_LIMITS.itemsPerSlice}`.all<UnsentBan>(),
    joinedRanges: sql`
      SELECT server_name AS serverName, since, until,
        iif(since > ${after}, EXISTS (SELECT 1 FROM ${ownStickyEvents(roomKey)}), 0) AS missedSticky
      FROM room_servers AS rs
      WHERE room_key = iif(${any} OR ${hasSticky}, ${roomKey}, NULL)
        AND until > ${after} AND since <= ${upTo} AND NOT ${isInLongOutage(sql`rs.server_name`)}`.all<ServerJoinedRange>(),
    acl: sql`SELECT ${aclOf(roomKey)} AS json WHERE ${any} OR EXISTS (SELECT 1 FROM ${bans})`
      .first<{ json: string | null }>()
      .map((row) => contentOf(row?.json)),
  });
}

/** Our first sticky events in a range, if a server is in the room, and the room's ACL. */
export function readOwnStickyEvents(
  serverName: string,
  { roomId, after, upTo }: RoomRange,
  limit: number,
): Query<{ events: { position: number; eventId: EventId }[]; acl: JsonObject | undefined }> {
  const roomKey = sql`(SELECT room_key FROM room_servers
    WHERE room_key = ${keyOfRoom(roomId)} AND server_name = ${serverName} AND joined > 0)`;
  return together({
    events: sql`SELECT s.position, e.event_id AS eventId FROM ${ownStickyEvents(roomKey)}
                  AND s.position > ${after} AND s.position <= ${upTo}
                ORDER BY s.position LIMIT ${limit}`.all<{ position: number; eventId: EventId }>(),
    acl: sql`SELECT ${aclOf(roomKey)} AS json`
      .first<{ json: string | null }>()
      .map((row) => contentOf(row?.json)),
  });
}

export interface MissedRoom {
  roomKey: number;
  roomId: RoomId;
  /** The newest event that was the server's to receive, if there is one. */
  newest: { position: number; eventId: EventId } | undefined;
  joinedAt: number;
  hasSticky: number;
  acl: JsonObject | undefined;
}

/** A page of the rooms that a server has been in since a position. */
export const listMissedRooms = (
  serverName: string,
  { since, afterRoom, limit }: { since: number; afterRoom: number; limit: number },
): Query<MissedRoom[]> =>
  sql`SELECT room_key AS roomKey, room_id AS roomId, ${aclOf(sql`rs.room_key`)} AS acl,
        rs.since AS joinedAt, sticky_until > ${Date.now()} AS hasSticky, (
        SELECT json_object('position', e.position, 'eventId', event_id)
        FROM events AS e INDEXED BY events_in_history
        WHERE e.room_key = rs.room_key AND e.position >= max(rs.since, ${since})
          AND e.position <= rs.until AND relay AND ${serverOf(sql`sender`)} != ${serverName}
        ORDER BY e.position DESC LIMIT 1) AS newest
      FROM (SELECT * FROM room_servers INDEXED BY room_servers_by_server
            WHERE server_name = ${serverName} AND until >= ${since} AND room_key > ${afterRoom}
            ORDER BY room_key LIMIT ${limit}) AS rs
      CROSS JOIN rooms USING (room_key) ORDER BY room_key`
    .all<Omit<MissedRoom, "acl" | "newest"> & { acl: string | null; newest: string | null }>()
    .map((rows) =>
      rows.map(({ acl, newest, ...room }) => ({
        ...room,
        acl: contentOf(acl),
        newest: newest ? (JSON.parse(newest) as MissedRoom["newest"]) : undefined,
      })),
    );

/**
 * The JSON of those of these events that are stored, as it is now. One in a missing or damaged
 * segment is left out, so that it does not hold up the events behind it for ever.
 */
export function findPduTexts(ids: readonly EventId[]): Query<Map<EventId, string>> {
  if (ids.length === 0) return known(new Map());
  return together([
    sql`SELECT event_id AS id, ${jsonOf(sql`events.event_key`)} AS json
        FROM ${each(ids)} CROSS JOIN events ON event_id = value`.all<{
      id: EventId;
      json: string | null;
    }>(),
    locateIds(ids),
  ]).andThen(async ([rows, located], db) => {
    const texts = new Map(rows.flatMap(({ id, json }) => (json === null ? [] : [[id, json]])));
    for (const [id, result] of await readEachLocated(db.bucket, located)) {
      if ("failure" in result) ignoreUnreadable(result.failure);
      else texts.set(id, result.event.json);
    }
    return texts;
  });
}

/** How many of a room's latest receipts a server is sent when its long outage ends. */
const MISSED_RECEIPTS_PER_ROOM = 250;

/** Local users' latest public receipts since a position, in a page of `listMissedRooms`. */
export const listMissedReceipts = (
  serverName: string,
  { since, afterRoom, limit }: { since: number; afterRoom: number; limit: number },
): Query<(OutgoingReceipt & { roomKey: number })[]> =>
  sql`SELECT * FROM (
        SELECT r.room_key AS roomKey, r.position, r.user_id AS userId, event_id AS eventId,
          thread_id AS threadId, ts,
          row_number() OVER (PARTITION BY r.room_key ORDER BY r.position DESC) AS nth
        FROM (SELECT * FROM room_servers INDEXED BY room_servers_by_server
              WHERE server_name = ${serverName} AND until >= ${since} AND room_key > ${afterRoom}
              ORDER BY room_key LIMIT ${limit}) AS rs
        CROSS JOIN receipts AS r INDEXED BY receipts_by_position
          ON r.room_key = rs.room_key AND r.position >= max(rs.since, ${since})
        CROSS JOIN users ON users.user_id = r.user_id
        WHERE r.type = 'm.read' AND rs.joined > 0)
      WHERE nth <= ${MISSED_RECEIPTS_PER_ROOM} ORDER BY position`.all();
