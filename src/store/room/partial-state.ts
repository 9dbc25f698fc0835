// A room that was joined with `omit_members` has partial state until a job has fetched its members.
// docs/contributing/joining.md explains it.
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { localJoined } from "./room-servers.ts";
import { inForce, NOW } from "./room-state.ts";

/**
 * Holds for a row of `rooms`, given by its name in the query, whose members are still to come. A
 * room that every local user has left may never get them, so it is not worth waiting for.
 */
export const awaitsMembers = (room: Sql): Sql =>
  sql`iif(${room}.partial_since IS NULL, FALSE, ${localJoined(sql`${room}.room_key`)} > 0)`;

export const isAwaitingMembers = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND ${awaitsMembers(sql`rooms`)}`.exists();

export const hasPartialState = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND partial_since IS NOT NULL`.exists();

const currentMember = (roomKey: Sql, userId: Sql): Sql =>
  sql`room_state AS s WHERE ${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: userId, at: sql`${NOW}` })}`;

/** Whether a room's members are still to come, and this user may be among them. */
export const isAwaitingMember = (roomId: RoomId, userId: UserId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND ${awaitsMembers(sql`rooms`)}
        AND NOT EXISTS (SELECT 1 FROM ${currentMember(sql`rooms.room_key`, sql`${userId}`)})`.exists();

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

export interface PartialJoin {
  /** The stream position at which the partial state was adopted. The join follows it. */
  since: Slot;
  eventId: EventId;
  /** The other servers in the room at the join, starting with the one that let us in. */
  servers: string[];
}

export const findPartialJoin = (roomId: RoomId): Query<PartialJoin | undefined> =>
  sql`SELECT partial_since AS since, event_id AS eventId, servers
      FROM rooms CROSS JOIN partial_joins USING (room_key)
      WHERE room_id = ${roomId} AND partial_since IS NOT NULL`
    .first<Omit<PartialJoin, "servers"> & { servers: string }>()
    .map((row) => row && { ...row, servers: JSON.parse(row.servers) as string[] });

export const putPartialJoin = (
  roomId: RoomId,
  { since, eventId, servers }: PartialJoin,
): Query<unknown> =>
  together([
    sql`UPDATE rooms SET partial_since = ${slot(sql`${since}`)} WHERE room_id = ${roomId}`.changes(),
    sql`INSERT INTO partial_joins (room_key, event_id, servers)
        VALUES (${keyOfRoom(roomId)}, ${eventId}, ${JSON.stringify(servers)})`.changes(),
  ]);

export const deletePartialJoin = (roomId: RoomId, wholeAt: Slot): Query<unknown> =>
  together([
    sql`UPDATE rooms SET partial_since = NULL, whole_at = ${slot(sql`${wholeAt}`)}
        WHERE room_id = ${roomId}`.changes(),
    sql`DELETE FROM partial_joins WHERE room_key = ${keyOfRoom(roomId)}`.changes(),
  ]);
