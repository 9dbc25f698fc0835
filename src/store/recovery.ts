// The start of an epoch, and what the recovery that follows it reads.
import { BACKUP_LIMITS } from "../platform/limits/backup.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { type Query, type Sql, sql } from "./sql.ts";
import { HEAD } from "./stream.ts";

/**
 * A server runs on between a rollback and its recovery, and announces nothing at positions that it
 * has used before. D1 does not say where that began, so recent events are announced again.
 */
const beforeRecentEvents = (): Sql => sql`(
  SELECT coalesce(min(event_key) - 1, ${HEAD}) FROM (
    SELECT event_key, sent_at FROM events ORDER BY event_key DESC LIMIT ${BACKUP_LIMITS.eventsSinceRollback}
  ) WHERE sent_at > ${Date.now() - BACKUP_LIMITS.sinceRollbackMs})`;

export const beginEpoch = (epoch: string, after: "restore" | "rollback"): Query<unknown> =>
  sql`UPDATE server SET epoch = ${epoch}, recovering = 1,
        epoch_position = ${after === "restore" ? HEAD : beforeRecentEvents()}`.changes();

export const isRecovering = (): Query<boolean> =>
  sql`SELECT 1 FROM server WHERE recovering`.exists();

export const endRecovery = (epoch: string): Query<unknown> =>
  sql`UPDATE server SET recovering = 0 WHERE epoch = ${epoch}`.changes();

export const listRoomPositions = (
  after: string,
  limit: number,
): Query<{ roomId: RoomId; position: number }[]> =>
  sql`SELECT room_id AS roomId, position FROM rooms
      WHERE room_id > ${after} ORDER BY room_id LIMIT ${limit}`.all();

export interface SharedRoom {
  roomId: RoomId;
  version: string;
  /** A local member. */
  userId: UserId;
}

/** A page of the rooms that this server is in with others. */
export const listFederatedRooms = (after: string, limit: number): Query<SharedRoom[]> =>
  sql`SELECT room_id AS roomId, version, (
        SELECT user_id FROM memberships JOIN users USING (user_key)
        WHERE room_key = rooms.room_key AND membership = 'join') AS userId
      FROM rooms WHERE room_id > ${after} AND userId IS NOT NULL AND EXISTS (
        SELECT 1 FROM room_servers WHERE room_key = rooms.room_key AND joined > 0
          AND server_name != (SELECT name FROM server))
      ORDER BY room_id LIMIT ${limit}`.all();
