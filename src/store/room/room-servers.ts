import type { RoomId } from "../../protocol/identifiers.ts";
import { inChunks, type Query, type Sql, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";

/** A change in the number of a server's users who are in a room. */
export interface ServerChange {
  serverName: string;
  change: number;
  position: Slot;
}

/** The changes are in stream order. */
export const applyServerChanges = (
  roomId: RoomId,
  changes: readonly ServerChange[],
): Query<unknown> =>
  inChunks(
    changes,
    (rows) => sql`
      INSERT INTO room_servers (room_key, server_name, joined, since, until)
      SELECT ${keyOfRoom(roomId)}, value ->> 'serverName', value ->> 'change',
        ${slot(sql`value ->> 'position'`)}, ${FOREVER}
      FROM ${rows} WHERE TRUE
      ON CONFLICT DO UPDATE SET
        joined = joined + excluded.joined,
        since = iif(joined = 0, excluded.since, since),
        until = iif(joined + excluded.joined = 0, excluded.since, excluded.until)`,
  );

const joinedFrom = (roomKey: Sql, serverName: Sql): Sql => sql`coalesce((
  SELECT joined FROM room_servers WHERE room_key = ${roomKey} AND server_name = ${serverName}), 0)`;

/** How many local users are in a room. With none, this server no longer hears what happens there. */
export const localJoined = (roomKey: Sql): Sql =>
  joinedFrom(roomKey, sql`(SELECT name FROM server)`);

export const isServerInRoom = (roomId: RoomId, serverName: string): Query<boolean> =>
  sql`SELECT 1 WHERE ${joinedFrom(keyOfRoom(roomId), sql`${serverName}`)} > 0`.exists();

/** The stream position since which a server has been in a room, if it is there. */
export const findStayOf = (roomId: RoomId, serverName: string): Query<number | undefined> =>
  sql`SELECT since FROM room_servers
      WHERE room_key = ${keyOfRoom(roomId)} AND server_name = ${serverName} AND joined > 0`
    .first<{ since: number }>()
    .map((row) => row?.since);

/** The servers in a room as far as we know, this one included, those with most users first. */
export const listRoomServers = (roomId: RoomId, limit: number): Query<string[]> =>
  sql`SELECT server_name FROM room_servers WHERE room_key = ${keyOfRoom(roomId)} AND joined > 0
      ORDER BY joined DESC, since LIMIT ${limit}`
    .all<{ server_name: string }>()
    .map((rows) => rows.map((row) => row.server_name));
