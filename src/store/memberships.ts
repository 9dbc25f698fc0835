import { type Membership, MEMBERSHIPS } from "../protocol/events.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom, slot } from "./commit.ts";
import type { StateChange } from "./room-state.ts";
import { each, inChunks, type Query, sql } from "./sql.ts";
import { FOREVER } from "./stream.ts";

/** Follows changes to member state, in order. Only those of local users find a row in `users`. */
export const applyMemberships = (roomId: RoomId, changes: readonly StateChange[]): Query<unknown> =>
  inChunks(
    changes
      .filter(({ membership }) => membership !== undefined)
      .map(({ stateKey, membership, eventKey, position }) => [
        stateKey,
        membership,
        eventKey,
        position,
      ]),
    (rows) => sql`
      INSERT INTO memberships
        (user_key, room_key, membership, event_key, position, joined_since, joined_until)
      SELECT user_key, ${keyOfRoom(roomId)}, value ->> 1, ${slot(sql`value ->> 2`)},
        ${slot(sql`value ->> 3`)},
        iif(value ->> 1 = 'join', ${slot(sql`value ->> 3`)}, 0),
        iif(value ->> 1 = 'join', ${FOREVER}, 0)
      FROM ${rows} CROSS JOIN users WHERE user_id = value ->> 0
      ON CONFLICT DO UPDATE SET
        membership = excluded.membership,
        event_key = excluded.event_key,
        position = excluded.position,
        joined_since =
          iif(excluded.membership = 'join' AND membership != 'join', excluded.position, joined_since),
        joined_until = CASE
          WHEN excluded.membership = 'join' THEN excluded.joined_until
          WHEN membership = 'join' THEN excluded.position
          ELSE joined_until END,
        forgotten = forgotten AND excluded.membership IN ('leave', 'ban')`,
  );

export interface MembershipRow {
  membership: Membership;
  joinedSince: number;
  joinedUntil: number;
  forgotten: number;
}

export const findMembership = (userKey: number, roomId: RoomId): Query<MembershipRow | undefined> =>
  sql`SELECT membership, joined_since AS joinedSince, joined_until AS joinedUntil, forgotten
      FROM memberships WHERE user_key = ${userKey} AND room_key = ${keyOfRoom(roomId)}`.first();

/** Does nothing unless the user has left or been banned. */
export const forgetRoom = (userKey: number, roomId: RoomId): Query<unknown> =>
  sql`UPDATE memberships SET forgotten = 1
      WHERE user_key = ${userKey} AND room_key = ${keyOfRoom(roomId)}
        AND membership IN ('leave', 'ban')`.changes();

export const listRoomsOf = (
  userKey: number,
  memberships: readonly Membership[],
  { after, limit }: { after: number; limit: number } = { after: 0, limit: -1 },
): Query<{ roomKey: number; roomId: RoomId }[]> =>
  sql`SELECT room_key AS roomKey, room_id AS roomId FROM memberships CROSS JOIN rooms USING (room_key)
      WHERE user_key = ${userKey} AND room_key > ${after}
        AND membership IN (SELECT value FROM ${each(memberships)})
      ORDER BY room_key LIMIT ${limit}`.all();

export interface Listener {
  userId: UserId;
  membership: Membership;
  position: number;
}

/** The local users who are in a room, and those whose membership changed after a position. */
export const listListeners = (roomId: RoomId, after: number): Query<Listener[]> =>
  sql`SELECT user_id AS userId, membership, position
      FROM ${each(MEMBERSHIPS)}
      CROSS JOIN memberships ON room_key = ${keyOfRoom(roomId)} AND membership = value
        AND position > iif(value = 'join', 0, ${after})
      CROSS JOIN users USING (user_key)`.all();

/** The room's joined local users among the candidates, and a few others. */
export const sampleLocalMembers = (
  roomId: RoomId,
  candidates: readonly UserId[],
): Query<UserId[]> =>
  sql`SELECT user_id FROM ${each(candidates)} CROSS JOIN users ON user_id = value
      CROSS JOIN memberships USING (user_key)
      WHERE room_key = ${keyOfRoom(roomId)} AND membership = 'join'
      UNION ALL
      SELECT * FROM (
        SELECT user_id FROM memberships CROSS JOIN users USING (user_key)
        WHERE room_key = ${keyOfRoom(roomId)} AND membership = 'join' LIMIT ${candidates.length + 1})`
    .all<{ user_id: UserId }>()
    .map((rows) => rows.map((row) => row.user_id));
