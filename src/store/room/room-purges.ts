import type { RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "./commit.ts";

/** How many members and aliases a purge's report names. */
const REPORTED_NAMES = 2000;

export interface Purge {
  purgeId: string;
  roomId: RoomId;
  keepsData: number;
  successor: RoomId | null;
  members: UserId[];
  aliases: RoomAlias[];
  startedAt: number;
  finishedAt: number | null;
}

const purges = (condition: Sql): Query<Purge[]> =>
  sql`SELECT purge_id AS purgeId, room_id AS roomId, keeps_data AS keepsData, successor, members,
        aliases, started_at AS startedAt, finished_at AS finishedAt
      FROM room_purges WHERE ${condition}`
    .all<Omit<Purge, "members" | "aliases"> & { members: string; aliases: string }>()
    .map((rows) =>
      rows.map((row) => ({
        ...row,
        members: JSON.parse(row.members) as UserId[],
        aliases: JSON.parse(row.aliases) as RoomAlias[],
      })),
    );

export const findPurge = (purgeId: string): Query<Purge | undefined> =>
  purges(sql`purge_id = ${purgeId}`).map(([purge]) => purge);

/** The newest first. */
export const listPurgesOf = (roomId: RoomId): Query<Purge[]> =>
  purges(sql`room_id = ${roomId} ORDER BY started_at DESC LIMIT 100`);

export const listUnfinishedPurges = (): Query<Purge[]> => purges(sql`finished_at IS NULL LIMIT 20`);

export const listPurgesFinishedBefore = (time: number): Query<Purge[]> =>
  purges(sql`finished_at < ${time} LIMIT 5`);

export const isBeingPurged = (roomId: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM room_purges AS purge WHERE purge.room_id = ${roomId} AND finished_at IS NULL)`;

/** Fails the batch if the room has a purge under way. */
export function insertPurge(purge: {
  purgeId: string;
  roomId: RoomId;
  keepsData: boolean;
  successor: RoomId | undefined;
}): Query<unknown> {
  const { purgeId, roomId, keepsData, successor } = purge;
  const names = (rows: Sql): Sql =>
    sql`(SELECT json_group_array(name ORDER BY name) FROM (${rows} LIMIT ${REPORTED_NAMES}))`;
  const members = sql`SELECT user_id AS name FROM memberships CROSS JOIN users USING (user_key)
    WHERE room_key = ${keyOfRoom(roomId)} AND membership IN ('join', 'invite', 'knock')`;
  const aliases = sql`SELECT alias AS name FROM aliases WHERE room_key = ${keyOfRoom(roomId)}`;
  return together([
    guard(sql`NOT ${isBeingPurged(sql`${roomId}`)}`),
    sql`INSERT INTO room_purges (purge_id, room_id, keeps_data, successor, members, aliases, started_at)
        VALUES (${purgeId}, ${roomId}, ${keepsData}, ${successor}, ${names(members)},
          ${names(aliases)}, ${Date.now()})`.changes(),
  ]);
}

/** Fails the batch if the purge is over, since the room may then be in use again. */
export const guardPurge = (purgeId: string): Query<unknown> =>
  guard(
    sql`EXISTS (SELECT 1 FROM room_purges WHERE purge_id = ${purgeId} AND finished_at IS NULL)`,
  );

export const finishPurge = (purgeId: string): Query<unknown> =>
  sql`UPDATE room_purges SET finished_at = ${Date.now()},
        position = (SELECT changed_at FROM rooms WHERE room_id = room_purges.room_id)
      WHERE purge_id = ${purgeId}`.changes();

/** The key of the room that a purge emptied, or NULL if the room has been used since. */
export const keyOfEmptiedRoom = (purgeId: string): Sql => sql`(
  SELECT room_key FROM room_purges CROSS JOIN rooms USING (room_id)
  WHERE purge_id = ${purgeId} AND NOT keeps_data AND changed_at = room_purges.position)`;

export const deletePurge = (purgeId: string): Query<unknown> =>
  sql`DELETE FROM room_purges WHERE purge_id = ${purgeId}`.changes();
