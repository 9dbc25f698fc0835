import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { jsonOf } from "./event-json.ts";
import { inForce, NOW } from "./room-state.ts";
import { type Query, type Sql, sql } from "./sql.ts";

const current = (roomKey: Sql, type: string): Sql => sql`(
  SELECT ${jsonOf(sql`s.event_key`)} FROM room_state AS s
  WHERE ${inForce({ roomKey, type: sql`${type}`, stateKey: sql`''`, at: sql`${NOW}` })})`;

/**
 * The room that this one replaces, if the user was ever in it. Anyone can name a predecessor, so
 * it counts only if that room's tombstone agrees or the user named it.
 */
export const findTruePredecessor = (
  roomId: RoomId,
  userId: UserId,
): Query<{ roomId: RoomId; userKey: number } | undefined> =>
  sql`SELECT old.room_id AS roomId, user_key AS userKey
      FROM (SELECT ${current(keyOfRoom(roomId), "m.room.create")} AS json) AS created
      CROSS JOIN rooms AS old ON old.room_id = created.json ->> '$.content.predecessor.room_id'
      CROSS JOIN users ON user_id = ${userId}
      CROSS JOIN memberships USING (user_key, room_key)
      WHERE created.json ->> '$.sender' = ${userId}
        OR ${current(sql`old.room_key`, "m.room.tombstone")} ->> '$.content.replacement_room' = ${roomId}`.first();
