import { type Membership, type StateKey, stateKeyId } from "../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../protocol/identifiers.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { jsonOf } from "./event-json.ts";
import { parsePdu, type StoredEvent } from "./events.ts";
import { each, inChunks, known, type Query, type Sql, sql, together } from "./sql.ts";
import { FOREVER } from "./stream.ts";

/** A change to a room's current state. */
export interface StateChange extends StateKey {
  position: Slot;
  eventKey: Slot;
  /** Only for a member event. */
  membership: Membership | undefined;
}

/** Names one piece of state in a query, at one stream position. */
interface StatePoint {
  roomKey: Sql;
  type: Sql;
  stateKey: Sql;
  at: Sql;
}

/** The `since` of the last row for a piece of state that began by a position. It costs one seek. */
const latestSince = ({ roomKey, type, stateKey, at }: StatePoint): Sql => sql`(
  SELECT max(since) FROM room_state AS latest
  WHERE latest.room_key = ${roomKey} AND latest.type = ${type} AND latest.state_key = ${stateKey}
    AND latest.since <= ${at})`;

/** Holds for the row `s` of room_state that was in force at a point. */
export const inForce = (point: StatePoint): Sql => sql`
  s.room_key = ${point.roomKey} AND s.type = ${point.type} AND s.state_key = ${point.stateKey}
  AND s.since = ${latestSince(point)} AND s.until > ${point.at}`;

/** A position at which `inForce` finds the current state. */
export const NOW = FOREVER - 1;

/** Ends the rows that these changes replace and adds theirs. The changes are in stream order. */
export function applyStateChanges(roomId: RoomId, changes: readonly StateChange[]): Query<unknown> {
  const byKey = [
    ...Map.groupBy(changes, ({ type, stateKey }) => stateKeyId(type, stateKey)).values(),
  ];
  const rows = byKey.map((versions) =>
    versions.map(({ type, stateKey, position, eventKey, membership }, index) => [
      type,
      stateKey,
      position,
      versions[index + 1]?.position ?? FOREVER,
      eventKey,
      membership,
    ]),
  );
  const current = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`change.value ->> 0`,
    stateKey: sql`change.value ->> 1`,
    at: sql`${NOW}`,
  });
  return together([
    inChunks(
      rows.map(([first]) => first),
      (chunk) => sql`
        UPDATE room_state SET until = ended.position
        FROM (
          SELECT s.room_key, s.type, s.state_key, s.since, ${slot(sql`change.value ->> 2`)} AS position
          FROM ${chunk} AS change CROSS JOIN room_state AS s ON ${current}
        ) AS ended
        WHERE (room_state.room_key, room_state.type, room_state.state_key, room_state.since)
          = (ended.room_key, ended.type, ended.state_key, ended.since)`,
    ),
    inChunks(
      rows.flat(),
      (chunk) => sql`
        INSERT INTO room_state (room_key, type, state_key, since, until, event_key, membership)
        SELECT ${keyOfRoom(roomId)}, value ->> 0, value ->> 1, ${slot(sql`value ->> 2`)},
          ${slot(sql`value ->> 3`)}, ${slot(sql`value ->> 4`)}, value ->> 5
        FROM ${chunk}`,
    ),
  ]);
}

/** Those of these pieces of state that the room has now. */
export function findCurrentState(roomId: RoomId, keys: readonly StateKey[]): Query<StoredEvent[]> {
  if (keys.length === 0) return known([]);
  const current = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`wanted.value ->> 0`,
    stateKey: sql`wanted.value ->> 1`,
    at: sql`${NOW}`,
  });
  return sql`
    SELECT event_key AS key, event_id AS id, ${jsonOf(sql`s.event_key`)} AS json
    FROM ${each(keys.map(({ type, stateKey }) => [type, stateKey]))} AS wanted
    CROSS JOIN room_state AS s ON ${current} CROSS JOIN events USING (event_key)`
    .all<{ key: number; id: EventId; json: string }>()
    .map((rows) => rows.map(({ key, id, json }) => ({ key, id, roomId, pdu: parsePdu(json) })));
}

export function isJoinedToAny(userId: UserId, roomIds: readonly RoomId[]): Query<boolean> {
  const member = inForce({
    roomKey: sql`rooms.room_key`,
    type: sql`'m.room.member'`,
    stateKey: sql`${userId}`,
    at: sql`${NOW}`,
  });
  return sql`SELECT 1 FROM ${each(roomIds)} CROSS JOIN rooms ON room_id = value
             CROSS JOIN room_state AS s ON ${member} WHERE s.membership = 'join' LIMIT 1`.exists();
}
