// Finds the messages that expire sooner in their room than on the whole server.
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { positionAt } from "../database/stream-marks.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { inForce, NOW } from "../room/room-state.ts";
import type { HistoryPoint } from "../timeline/timelines.ts";
import { type OldEvent, oldEventColumns, segmentsDueBy } from "./retention.ts";

export interface RoomPolicies {
  roomKey: number;
  /** The content of its `m.room.retention`, now and at an earlier time. It is empty if there is none. */
  policies: JsonObject[];
  /** Whether the room had yet another policy between those two. */
  hadOthers: boolean;
}

/** Only the lifetimes leave D1, and only as numbers, since a policy can be large. */
function policyAt(at: Sql): Sql {
  const point = { roomKey: sql`r.room_key`, type: sql`'m.room.retention'`, stateKey: sql`''`, at };
  return sql`(
    SELECT json_group_object(key, value)
    FROM room_state AS s CROSS JOIN json_each(${jsonOf(sql`s.event_key`)}, '$.content') AS field
    WHERE ${inForce(point)} AND key IN ('max_lifetime', 'min_lifetime') AND field.type = 'integer')`;
}

const changedTwiceAfter = (position: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM room_state WHERE room_key = r.room_key AND type = 'm.room.retention' AND state_key = ''
    AND since > ${position} LIMIT 1 OFFSET 1)`;

export const listRoomPolicies = (
  { fromKey, limit }: { fromKey: number; limit: number },
  earlier: number,
): Query<RoomPolicies[]> =>
  sql`SELECT room_key AS roomKey, ${policyAt(sql`${NOW}`)} AS now, ${policyAt(positionAt(earlier))} AS before,
        ${changedTwiceAfter(positionAt(earlier))} AS hadOthers
      FROM rooms AS r WHERE room_key >= ${fromKey} ORDER BY room_key LIMIT ${limit}`
    .all<{ roomKey: number; now: string; before: string; hadOthers: number }>()
    .map((rows) =>
      rows.map(({ roomKey, now, before, hadOthers }) => ({
        roomKey,
        policies: [parseJsonObject(now), parseJsonObject(before)],
        hadOthers: hadOthers === 1,
      })),
    );

/** A room's messages have expired if they had arrived by this time. */
export interface RoomCutOff {
  roomKey: number;
  time: number;
}

/** These join a row `r` of rooms to its events `old` that are due. */
const outsideDueBy = (
  time: number | Sql,
): Sql => sql`events AS old INDEXED BY events_outside_history
  WHERE old.room_key = r.room_key AND old.position IS NULL
    AND old.event_key > r.expiry_key AND old.event_key <= ${positionAt(time)}`;

const historyDueBy = (time: number | Sql): Sql => sql`events AS old INDEXED BY events_in_history
  WHERE old.room_key = r.room_key AND old.position IS NOT NULL AND old.position <= ${positionAt(time)}
    AND (old.position, old.backfill_offset) > (r.expiry_position, r.expiry_offset)`;

/** The first of these rooms that has events which retention has yet to deal with. */
export function findRoomToExpire(rooms: readonly RoomCutOff[]): Query<RoomCutOff | undefined> {
  if (rooms.length === 0) return known(undefined);
  const time = sql`due.value ->> 'time'`;
  return sql`
    SELECT r.room_key AS roomKey, ${time} AS time
    FROM ${each(rooms)} AS due CROSS JOIN rooms AS r ON r.room_key = due.value ->> 'roomKey'
    WHERE EXISTS (SELECT 1 FROM ${outsideDueBy(time)}) OR EXISTS (SELECT 1 FROM ${historyDueBy(time)})
      OR EXISTS (SELECT 1 FROM ${segmentsDueBy(time, sql`r.room_key`)})
    ORDER BY due.key LIMIT 1`.first();
}

type OldInHistory = OldEvent & HistoryPoint & { revision: string };

/** The next events in D1 that are due, outside a room's timeline and in it. */
export function listOldEventsIn({
  roomKey,
  time,
}: RoomCutOff): Query<{ outside: OldEvent[]; history: OldInHistory[] }> {
  const inRoom = sql`r.room_key = ${roomKey}`;
  const limit = sql`LIMIT ${UPKEEP_LIMITS.eventsExpiredPerStep}`;
  return together({
    outside: sql`SELECT ${oldEventColumns()} FROM rooms AS r CROSS JOIN ${outsideDueBy(time)}
                   AND ${inRoom} ORDER BY old.event_key ${limit}`.all<OldEvent>(),
    history: sql`SELECT ${oldEventColumns()}, old.position, old.backfill_offset AS offset, revision
                 FROM rooms AS r CROSS JOIN ${historyDueBy(time)} AND ${inRoom}
                   AND NOT EXISTS (SELECT 1 FROM ${outsideDueBy(time)})
                 ORDER BY old.position, old.backfill_offset ${limit}`.all<OldInHistory>(),
  });
}

export const markOutsideExpiredTo = (roomKey: number, key: number | Sql): Query<unknown> =>
  sql`UPDATE rooms SET expiry_key = max(expiry_key, ${key}) WHERE room_key = ${roomKey}`.changes();

/** Does nothing if the room has had a commit since the read, which may have backfilled before this event. */
export const markHistoryExpiredTo = (
  roomKey: number,
  { position, offset, revision }: OldInHistory,
): Query<unknown> =>
  sql`UPDATE rooms SET expiry_position = ${position}, expiry_offset = ${offset}
      WHERE room_key = ${roomKey} AND revision = ${revision}`.changes();

/** Has retention look again at the events that are backfilled before a position. */
export const rewindExpiry = (roomId: RoomId, position: number): Query<unknown> =>
  sql`UPDATE rooms SET expiry_position = ${position - 1}, expiry_offset = 0
      WHERE room_key = ${keyOfRoom(roomId)} AND expiry_position >= ${position}`.changes();
