// A room that was joined with `omit_members` has partial state until a job has fetched its members.
// docs/contributing/joining.md explains it.
import type { Membership } from "../../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import {
  inChunks,
  known,
  type Query,
  readInChunks,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { findGraphEvents, type StateRef, type StoredState } from "./event-graph.ts";
import { localJoined } from "./room-servers.ts";
import { inForce, NOW } from "./room-state.ts";
import type { RoomHead } from "./rooms.ts";

const MEMBER = sql`'m.room.member'`;

/**
 * Holds for a row of `rooms`, given by its name in the query, whose members are still to come. A
 * room that every local user has left may never get them, so it is not worth waiting for.
 */
export const awaitsMembers = (room: Sql): Sql =>
  sql`iif(${room}.partial_since IS NULL, FALSE, ${localJoined(sql`${room}.room_key`)} > 0)`;

export const isAwaitingMembers = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND ${awaitsMembers(sql`rooms`)}`.exists();

export const isPartial = (roomId: RoomId): Sql =>
  sql`(SELECT partial_since FROM rooms WHERE room_id = ${roomId}) IS NOT NULL`;

export const hasPartialState = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 WHERE ${isPartial(roomId)}`.exists();

const currentMember = (roomKey: Sql, userId: Sql): Sql =>
  sql`room_state AS s WHERE ${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: userId, at: sql`${NOW}` })}`;

/** Whether a room's members are still to come, and may show that this user's membership differs. */
export const isAwaitingMember = (roomId: RoomId, userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND ${awaitsMembers(sql`rooms`)}
        AND NOT EXISTS (SELECT 1 FROM ${currentMember(sql`rooms.room_key`, sql`${userId}`)}
          AND (membership = 'join' OR event_key > partial_since))`.exists();

/**
 * Holds if a user may type or send receipts in a room: they are joined, or they are a remote user
 * of whom a partial state says nothing. The caller must know that their server is in the room.
 */
export const countsAsJoined = (roomKey: Sql, userId: Sql): Sql => sql`coalesce(
  (SELECT membership = 'join' FROM ${currentMember(roomKey, userId)}),
  (SELECT substr(${userId}, instr(${userId}, ':') + 1) != name FROM rooms AS partial, server
   WHERE partial.room_key = ${roomKey} AND partial_since IS NOT NULL), FALSE)`;

/** Whether a server is in a room whose members are still to come, so any of its users may be. */
export const mayHaveOmittedMembers = (serverName: string): Query<boolean> =>
  sql`SELECT 1 FROM partial_joins CROSS JOIN room_servers USING (room_key) CROSS JOIN rooms USING (room_key)
      WHERE server_name = ${serverName} AND joined > 0 AND ${awaitsMembers(sql`rooms`)} LIMIT 1`.exists();

/** The position at which a room's current `m.room.encryption` event came into force, or NULL. */
export const encryptedSince = (roomKey: Sql): Sql => sql`(
  SELECT s.since FROM room_state AS s
  WHERE ${inForce({ roomKey, type: sql`'m.room.encryption'`, stateKey: sql`''`, at: sql`${NOW}` })})`;

export const findWholeAt = (roomId: RoomId): Query<number> =>
  sql`SELECT whole_at FROM rooms WHERE room_id = ${roomId}`
    .first<{ whole_at: number }>()
    .map((row) => row?.whole_at ?? 0);

/** Whether a state that rests on a stream position may lack members, for now or for good. */
export const mayLackMembers = (
  { partialSince, partialBefore }: Pick<RoomHead, "partialSince" | "partialBefore">,
  { base }: Pick<StoredState, "base">,
): boolean => base >= (partialSince ?? Infinity) || (base > 0 && base < partialBefore);

/** Of these events, the ones whose state may lack members. */
export const listEventsWithPartialState = (
  head: RoomHead | undefined,
  ids: readonly EventId[],
): Query<EventId[]> =>
  head && (head.partialSince !== null || head.partialBefore > 0)
    ? findGraphEvents(ids).map((events) =>
        events.flatMap((each) =>
          "state" in each && each.state && mayLackMembers(head, each.state) ? each.id : [],
        ),
      )
    : known([]);

export const markAbandoned = (roomId: RoomId, at: Slot): Query<unknown> =>
  sql`UPDATE rooms SET partial_before = ${slot(sql`${at}`)} WHERE room_id = ${roomId}`.changes();

export interface PartialJoin {
  /** The stream position at which the partial state was adopted. The join follows it. */
  since: Slot;
  eventId: EventId;
  /** The other servers in the room at the join, starting with the one that let us in. */
  servers: string[];
  /** Whether fetching the members is exempt from the joiner's allowance. */
  isExempt: boolean;
}

export const findPartialJoin = (roomId: RoomId): Query<PartialJoin | undefined> =>
  sql`SELECT partial_since AS since, event_id AS eventId, servers, is_exempt AS isExempt
      FROM rooms CROSS JOIN partial_joins USING (room_key)
      WHERE room_id = ${roomId} AND partial_since IS NOT NULL`
    .first<Omit<PartialJoin, "servers" | "isExempt"> & { servers: string; isExempt: number }>()
    .map(
      (row) =>
        row && {
          ...row,
          servers: JSON.parse(row.servers) as string[],
          isExempt: row.isExempt === 1,
        },
    );

export const putPartialJoin = (
  roomId: RoomId,
  { since, eventId, servers, isExempt }: PartialJoin,
): Query<unknown> =>
  together([
    sql`UPDATE rooms SET partial_since = ${slot(sql`${since}`)} WHERE room_id = ${roomId}`.changes(),
    sql`INSERT INTO partial_joins (room_key, event_id, servers, is_exempt)
        VALUES (${keyOfRoom(roomId)}, ${eventId}, ${JSON.stringify(servers)}, ${isExempt})`.changes(),
  ]);

export const deletePartialJoin = (roomId: RoomId, wholeAt: Slot): Query<unknown> =>
  together([
    sql`UPDATE rooms SET partial_since = NULL, whole_at = ${slot(sql`${wholeAt}`)}
        WHERE room_id = ${roomId}`.changes(),
    sql`DELETE FROM partial_joins WHERE room_key = ${keyOfRoom(roomId)}`.changes(),
  ]);

/**
 * Some of the other servers' member events in a room's current state. One joined member is never
 * among them, since a room with none would pass for one that we were the last to leave.
 */
export function listRemoteMembers(roomId: RoomId, limit: number): Query<EventId[]> {
  const some = (membership: Sql, offset: number): Sql => sql`
    SELECT * FROM (
      SELECT event_key FROM room_state INDEXED BY room_state_in_force
      WHERE room_key = ${keyOfRoom(roomId)} AND ${membership} AND until = ${FOREVER}
        AND substr(state_key, instr(state_key, ':') + 1) != (SELECT name FROM server)
      LIMIT ${limit} OFFSET ${offset})`;
  return sql`SELECT event_id AS id
             FROM (${some(sql`membership = 'join'`, 1)} UNION ALL
               ${some(sql`membership IN ('invite', 'knock', 'leave', 'ban')`, 0)})
             CROSS JOIN events USING (event_key) LIMIT ${limit}`
    .all<{ id: EventId }>()
    .map((rows) => rows.map(({ id }) => id));
}

/** What `room_state` holds for a member at a position. */
export interface MemberSpan {
  userId: string;
  /** The row in force there, if any. */
  since: number | null;
  key: Slot | null;
  membership: Membership | null;
  /** When that row, or the lack of one, ended. */
  until: Slot;
}

export function findMemberSpans(
  roomId: RoomId,
  userIds: readonly string[],
  at: number,
): Query<MemberSpan[]> {
  const roomKey = keyOfRoom(roomId);
  const held = inForce({ roomKey, type: MEMBER, stateKey: sql`value`, at: sql`${at}` });
  return readInChunks(
    userIds,
    (list) => sql`
      SELECT value AS userId, s.since, s.event_key AS key, s.membership, coalesce(s.until, (
        SELECT min(since) FROM room_state
        WHERE room_key = ${roomKey} AND type = ${MEMBER} AND state_key = value AND since > ${at}),
        ${FOREVER}) AS until
      FROM ${list} LEFT JOIN room_state AS s ON ${held}`,
  );
}

export interface BackDated {
  member: StateRef;
  /** The span that the member's event takes over. */
  span: MemberSpan;
}

/** Puts members into the state from a past position on, until whatever replaced them. */
export function backDateMembers(
  roomId: RoomId,
  members: readonly BackDated[],
  at: number,
): Query<unknown> {
  const room = keyOfRoom(roomId);
  return together([
    inChunks(
      members.flatMap(({ span: { userId, since } }) => (since === null ? [] : { userId, since })),
      (rows) => sql`
        UPDATE room_state SET until = ${at}
        WHERE room_key = ${room} AND type = ${MEMBER}
          AND (state_key, since) IN (SELECT value ->> 'userId', value ->> 'since' FROM ${rows})`,
    ),
    inChunks(
      members.map(({ member: { key, membership }, span: { userId, until } }) => ({
        userId,
        until,
        key,
        membership,
      })),
      (rows) => sql`
        INSERT INTO room_state (room_key, type, state_key, since, until, event_key, membership)
        SELECT ${room}, ${MEMBER}, value ->> 'userId', ${at}, ${slot(sql`value ->> 'until'`)},
          ${slot(sql`value ->> 'key'`)}, value ->> 'membership'
        FROM ${rows}`,
    ),
    sql`DELETE FROM packed_state_ids WHERE room_key = ${room}`.changes(),
  ]);
}
