import type { RoomSummary } from "../protocol/room-summary.ts";
import { localJoined } from "./room-servers.ts";
import { SUMMARY_COLUMNS, summaryOf, type SummaryRow } from "./room-summaries.ts";
import { type Query, type Sql, sql } from "./sql.ts";

/** The server's own list, with or without those of all bridges, or the list of one network. */
export type RoomList = { allNetworks: boolean } | { instanceId: string };

/** A room's place in the directory, which has the largest rooms first and then the oldest. */
export interface Place {
  joinedCount: number;
  roomKey: number;
}

export interface PublishedRoom extends Place {
  summary: RoomSummary;
}

function keysIn(list: RoomList): Sql {
  if ("instanceId" in list)
    return sql`SELECT room_key FROM network_rooms WHERE instance_id = ${list.instanceId}`;
  const own = sql`SELECT room_key FROM rooms WHERE published`;
  return list.allNetworks ? sql`${own} UNION SELECT room_key FROM network_rooms` : own;
}

/** A room that every local user has left is out of date, and cannot be joined through us. */
const roomsIn = (list: RoomList): Sql => sql`
  rooms AS listed
  WHERE listed.room_key IN (${keysIn(list)}) AND ${localJoined(sql`listed.room_key`)} > 0`;

/** The rooms that come next after a place, or next before it with the nearest first. */
export function listPublishedRooms(
  list: RoomList,
  { from, backwards, limit }: { from: Place | undefined; backwards: boolean; limit: number },
): Query<PublishedRoom[]> {
  const order = backwards
    ? sql`joined_count ASC, room_key DESC`
    : sql`joined_count DESC, room_key ASC`;
  const isBeyond = from
    ? sql`(-joined_count, room_key) ${backwards ? sql`<` : sql`>`} (${-from.joinedCount}, ${from.roomKey})`
    : sql`TRUE`;
  return sql`SELECT ${SUMMARY_COLUMNS}
             FROM (SELECT * FROM ${roomsIn(list)} AND ${isBeyond} ORDER BY ${order} LIMIT ${limit}) AS r
             ORDER BY ${order}`
    .all<SummaryRow>()
    .map((rows) =>
      rows.map((row) => ({
        joinedCount: row.joinedCount,
        roomKey: row.roomKey,
        summary: summaryOf(row),
      })),
    );
}

export const countPublishedRooms = (list: RoomList): Query<number> =>
  sql`SELECT count(*) AS count FROM ${roomsIn(list)}`
    .first<{ count: number }>()
    .map((row) => row?.count ?? 0);
