// The start of an epoch, and what the recovery that follows it reads.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { guard, type Query, sql } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { readSlice } from "../database/table-scans.ts";

/** Fails the batch if the epoch has ended. */
export const guardEpoch = (epoch: string): Query<unknown> =>
  guard(sql`(SELECT epoch FROM server) = ${epoch}`);

/**
 * Starts an epoch. If this deployment took the database over from another, its objects never
 * followed the previous epoch, so none of the positions that they hold is valid.
 */
export const beginEpoch = (epoch: string): Query<unknown> =>
  sql`UPDATE server SET epoch = ${epoch}, recovering = 1,
        epoch_position = iif((SELECT took_over FROM deployment), NULL, ${HEAD})`.changes();

/**
 * Whether a room is behind a position that it once reached. A purged room does not count as behind.
 */
export const isRoomBehind = (roomId: RoomId, position: number): Query<boolean> =>
  sql`SELECT 1 FROM rooms WHERE room_id = ${roomId} AND changed_at < ${position}`.exists();

export const isRecovering = (): Query<boolean> =>
  sql`SELECT 1 FROM server WHERE recovering`.exists();

export const endRecovery = (epoch: string): Query<unknown> =>
  sql`UPDATE server SET recovering = 0 WHERE epoch = ${epoch}`.changes();

export const listRoomPositions = (
  after: string,
  limit: number,
): Query<{ roomId: RoomId; position: number }[]> =>
  sql`SELECT room_id AS roomId, changed_at AS position FROM rooms
      WHERE room_id > ${after} ORDER BY room_id LIMIT ${limit}`.all();

export interface SharedRoom {
  roomId: RoomId;
  version: string;
  /** A local member. */
  userId: UserId;
}

/** Some of the rooms that this server is in with others, and where to go on from if there may be more. */
export const listFederatedRooms = (
  after: string,
  limit: number,
): Query<{ rooms: SharedRoom[]; next: string | undefined }> =>
  readSlice(
    { from: sql`rooms`, key: ["room_id"], rows: PAGE_LIMITS.rowsScanned },
    [after],
    (slice) =>
      sql`SELECT room_id AS roomId, version, (
          SELECT user_id FROM memberships JOIN users USING (user_key)
          WHERE room_key = rooms.room_key AND membership = 'join') AS userId
        FROM ${slice} AS rooms WHERE EXISTS (
          SELECT 1 FROM room_servers WHERE room_key = rooms.room_key AND joined > 0
            AND server_name != (SELECT name FROM server)) AND userId IS NOT NULL
        ORDER BY room_id LIMIT ${limit}`.all<SharedRoom>(),
  ).map(({ next, result: rooms }) => ({
    rooms,
    next: rooms[limit - 1]?.roomId ?? next?.[0]?.toString(),
  }));
