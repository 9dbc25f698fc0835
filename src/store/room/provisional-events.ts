// The events that were authorised while their room's state was partial, and what a recheck changes.
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { each, inChunks, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import type { Outcome, StateBefore } from "./events.ts";
import { deleteFileEvents } from "./file-events.ts";
import { deleteRelations } from "./relations.ts";
import { forgetInSearch } from "./search-removals.ts";

export interface ProvisionalEvent {
  id: EventId;
  arrival: Slot;
}

/** `soft-failed` events have been rechecked, and wait for the current state to be mended. */
export type Queue = "unchecked" | "soft-failed";

const inQueue = (roomId: RoomId, queue: Queue): Sql =>
  sql`room_key = ${keyOfRoom(roomId)} AND is_rechecked = ${queue === "soft-failed"}`;

export const insertProvisional = (
  roomId: RoomId,
  queue: Queue,
  events: readonly ProvisionalEvent[],
): Query<unknown> =>
  inChunks(
    events.map(({ id, arrival }) => ({ id, arrival })),
    (rows) => sql`
      INSERT INTO provisional_events (room_key, is_rechecked, arrival, event_id)
      SELECT ${keyOfRoom(roomId)}, ${queue === "soft-failed"},
        ${slot(sql`value ->> 'arrival'`)}, value ->> 'id'
      FROM ${rows}`,
  );

/** The first events of a queue that arrived after a position. */
export const listProvisional = (
  roomId: RoomId,
  queue: Queue,
  { after, limit }: { after: number; limit: number },
): Query<ProvisionalEvent[]> =>
  sql`SELECT event_id AS id, arrival FROM provisional_events
      WHERE ${inQueue(roomId, queue)} AND arrival > ${after} ORDER BY arrival LIMIT ${limit}`.all();

/** More than a recheck takes at once, so that it also clears what an abandoned join left. */
const DELETED_AT_ONCE = 2000;

export const deleteProvisional = (roomId: RoomId, queue: Queue, upTo: number): Query<unknown> =>
  sql`DELETE FROM provisional_events WHERE ${inQueue(roomId, queue)} AND arrival <= ${upTo}
      ORDER BY arrival DESC LIMIT ${DELETED_AT_ONCE}`.changes();

export const reviseEvent = (key: number, outcome: Outcome, before: StateBefore): Query<unknown> =>
  sql`UPDATE events SET outcome = ${outcome}, state_base = ${before.base},
        state_deltas = nullif((
          SELECT json_group_array(${slot(sql`value`)}) FROM ${each(before.deltas)}), '[]'),
        visibility = ${before.visibility}, sender_member = ${before.senderMember},
        replaces = ${before.replaces}
      WHERE event_key = ${key}`.changes();

export function removeFromTimeline(keys: readonly number[]): Query<unknown> {
  if (keys.length === 0) return known(undefined);
  const chosen = sql`SELECT value FROM ${each(keys)}`;
  return together([
    deleteRelations(keys),
    deleteFileEvents(chosen),
    forgetInSearch(chosen),
    sql`UPDATE events SET position = NULL, backfill_offset = NULL, relay = 0
        WHERE event_key IN (${chosen})`.changes(),
  ]);
}
