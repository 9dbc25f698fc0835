// A room that was joined with `omit_members` has partial state until a job has fetched its members.
// docs/contributing/joining.md explains it.
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { localJoined } from "./room-servers.ts";

/**
 * Holds for a row of `rooms`, given by its name in the query, whose members are still to come. A
 * room that every local user has left may never get them, so it is not worth waiting for.
 */
export const awaitsMembers = (room: Sql): Sql =>
  sql`iif(${room}.partial_since IS NULL, FALSE, ${localJoined(sql`${room}.room_key`)} > 0)`;

export const isAwaitingMembers = (roomId: RoomId): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND ${awaitsMembers(sql`rooms`)}`.exists();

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
