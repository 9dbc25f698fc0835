import type { Pdu, RoomEvent } from "../protocol/events.ts";
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { parseJsonObject } from "../protocol/json.ts";
import type { HistoryVisibility } from "../protocol/visibility.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { jsonOf, putEventJson } from "./event-json.ts";
import { each, inChunks, known, type Query, sql, together } from "./sql.ts";

/** An event as the room's writer knows it. */
export interface StoredEvent extends RoomEvent {
  key: Slot;
}

/** An event on its way to the end of the timeline, where its stream position is its key. */
export interface NewEvent extends StoredEvent {
  json: string;
  visibility: HistoryVisibility;
  senderMember: Slot | undefined;
  replaces: Slot | undefined;
}

export interface Redaction {
  key: Slot;
  /** What is left of the event. */
  json: string;
  by: Slot;
}

export const parsePdu = (json: string): Pdu => parseJsonObject(json) as Pdu;

export function insertEvents(roomId: RoomId, events: readonly NewEvent[]): Query<unknown> {
  const rows = events.map(({ key, id, pdu, visibility, senderMember, replaces }) => [
    key,
    id,
    pdu.type,
    pdu.state_key,
    pdu.sender,
    pdu.content.url !== undefined,
    visibility,
    senderMember,
    replaces,
  ]);
  const key = slot(sql`value ->> 0`);
  return together([
    inChunks(
      rows,
      (chunk) => sql`
        INSERT INTO events (event_key, event_id, room_key, type, state_key, sender, contains_url,
          outcome, position, backfill_offset, state_base, visibility, sender_member, replaces)
        SELECT ${key}, value ->> 1, ${keyOfRoom(roomId)}, value ->> 2, value ->> 3, value ->> 4,
          value ->> 5, 'accepted', ${key}, 0, ${key} - 1, value ->> 6,
          ${slot(sql`value ->> 7`)}, ${slot(sql`value ->> 8`)}
        FROM ${chunk}`,
    ),
    putEventJson(events),
  ]);
}

/** An event that is redacted twice keeps pointing at the first redaction. */
export const applyRedactions = (redactions: readonly Redaction[]): Query<unknown> =>
  together([
    inChunks(
      redactions.map(({ key, by }) => [key, by]).toReversed(),
      (rows) => sql`
        UPDATE events SET contains_url = 0, redacted_by = coalesce(redacted_by, ${slot(sql`value ->> 1`)})
        FROM ${rows} WHERE event_key = ${slot(sql`value ->> 0`)}`,
    ),
    putEventJson(redactions),
  ]);

export function findEvents(roomId: RoomId, ids: readonly EventId[]): Query<StoredEvent[]> {
  if (ids.length === 0) return known([]);
  return sql`SELECT event_key AS key, event_id AS id, ${jsonOf(sql`events.event_key`)} AS json
             FROM ${each(ids)} CROSS JOIN events ON event_id = value
             WHERE room_key = ${keyOfRoom(roomId)}`
    .all<{ key: number; id: EventId; json: string }>()
    .map((rows) => rows.map(({ key, id, json }) => ({ key, id, roomId, pdu: parsePdu(json) })));
}
