import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { listOver, scan, type Table } from "../database/table-scans.ts";

const ROOM_SERVERS: Table = {
  from: sql`room_servers`,
  key: ["room_key", "server_name"],
  rows: PAGE_LIMITS.rowsScanned,
};

interface SharedServer {
  serverName: string;
  rooms: number;
}

/** The servers that are, or have been, in a room here. Those in most rooms come first. */
export async function listSharedServers(
  db: Database,
  search: string,
  { from, limit }: { from: number; limit: number },
): Promise<{ servers: SharedServer[]; total: number }> {
  const countRooms = (slice: Sql): Query<SharedServer[]> =>
    sql`SELECT server_name AS serverName, sum(until = ${FOREVER}) AS rooms FROM ${slice}
        WHERE server_name != (SELECT name FROM server) AND instr(lower(server_name), lower(${search.trim()}))
        GROUP BY server_name`.all();
  const counts = new Map<string, number>();
  for await (const found of scan(db, ROOM_SERVERS, countRooms)) {
    for (const { serverName, rooms } of found)
      counts.set(serverName, (counts.get(serverName) ?? 0) + rooms);
  }
  const servers = Array.from(counts, ([serverName, rooms]) => ({ serverName, rooms })).sort(
    (a, b) => b.rooms - a.rooms || (a.serverName < b.serverName ? -1 : 1),
  );
  return { servers: servers.slice(from, from + limit), total: servers.length };
}

/** The rooms that a server is in, the oldest first. */
export async function listRoomsOfServer(db: Database, serverName: string): Promise<RoomId[]> {
  const stays: Table = {
    from: sql`room_servers INDEXED BY room_servers_by_server`,
    where: sql`server_name = ${serverName} AND until = ${FOREVER}`,
    key: ["room_key"],
    rows: PAGE_LIMITS.rowsScanned,
  };
  const rooms = await listOver<{ roomId: RoomId }>(
    db,
    stays,
    (slice) => sql`SELECT room_id AS roomId FROM ${slice} CROSS JOIN rooms USING (room_key)`,
  );
  return rooms.map(({ roomId }) => roomId);
}
