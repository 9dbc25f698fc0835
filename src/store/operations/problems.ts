// The signs of trouble that D1 holds, and which problems admins have been told of.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { listOver } from "../database/table-scans.ts";
import { isBlocked } from "../room/blocked-rooms.ts";
import { awaitsMembers } from "../room/partial-state.ts";
import type { LocalUser } from "../room/sync-leases.ts";
import { usersTable } from "../users/user-views.ts";

/** How many servers in a long outage are examined, and how many of each one's rooms. */
const SERVERS_EXAMINED = 200;
const ROOMS_EXAMINED = 10;
/** A room that has only ever had this many servers is a conversation, and not a crowd. */
const SERVERS_OF_SMALL_ROOM = 5;

export const hasWakeDueBefore = (time: number): Query<boolean> =>
  sql`SELECT 1 FROM due_wakes WHERE due_at < ${time} LIMIT 1`.exists();

/** The servers in a long outage that are in a small room. Large rooms always have dead servers. */
export const listMissedServers = (limit: number): Query<string[]> =>
  sql`SELECT server_name AS name FROM (
        SELECT server_name FROM lapsed_servers WHERE expires_at > ${Date.now()}
        LIMIT ${SERVERS_EXAMINED}) AS lapsed
      WHERE EXISTS (
        SELECT 1 FROM (
          SELECT room_key FROM room_servers
          WHERE server_name = lapsed.server_name AND until = ${FOREVER}
          ORDER BY room_key DESC LIMIT ${ROOMS_EXAMINED}) AS shared
        WHERE NOT EXISTS (SELECT 1 FROM room_servers WHERE room_key = shared.room_key
          LIMIT 1 OFFSET ${SERVERS_OF_SMALL_ROOM}))
      LIMIT ${limit}`
    .all<{ name: string }>()
    .map((rows) => rows.map(({ name }) => name));

/** The rooms that were joined before a time and still lack members. A blocked room fetches none. */
export const listRoomsAwaitingMembers = (joinedBefore: number, limit: number): Query<RoomId[]> =>
  sql`SELECT room_id AS id
      FROM partial_joins CROSS JOIN rooms USING (room_key) CROSS JOIN events USING (event_id)
      WHERE sent_at < ${joinedBefore} AND ${awaitsMembers(sql`rooms`)}
        AND NOT ${isBlocked(sql`rooms.room_id`)}
      LIMIT ${limit}`
    .all<{ id: RoomId }>()
    .map((rows) => rows.map(({ id }) => id));

/**
 * Records that these are the present problems, and returns those that admins have yet to be told
 * of. It writes no row unless a problem has begun or ended.
 */
export function recordProblems(
  names: readonly string[],
  { now, forgetBefore }: { now: number; forgetBefore: number },
): Query<{ name: string; beganAt: number }[]> {
  const present = sql`SELECT value FROM ${each(names)}`;
  return together([
    sql`DELETE FROM problems WHERE ended_at < ${forgetBefore}`.changes(),
    sql`UPDATE problems SET ended_at = ${now}
        WHERE ended_at IS NULL AND name NOT IN (${present})`.changes(),
    sql`INSERT INTO problems (name, began_at) SELECT value, ${now} FROM (${present}) WHERE TRUE
        ON CONFLICT DO UPDATE SET ended_at = NULL WHERE ended_at IS NOT NULL`.changes(),
    sql`SELECT name, began_at AS beganAt FROM problems WHERE ended_at IS NULL AND NOT told`.all<{
      name: string;
      beganAt: number;
    }>(),
  ]).map(([, , , untold]) => untold);
}

export const markProblemTold = (name: string): Query<unknown> =>
  sql`UPDATE problems SET told = 1 WHERE name = ${name}`.changes();

export const listAdmins = (db: Database): Promise<LocalUser[]> =>
  listOver(
    db,
    usersTable(PAGE_LIMITS.rowsScanned),
    (slice) => sql`SELECT user_id AS userId, user_key AS userKey FROM ${slice}
      WHERE admin AND deactivated_at IS NULL`,
  );
