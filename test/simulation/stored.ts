// Reads what a server holds of some rooms, in D1 and in segments, without the product's readers.
import {
  decodeContents,
  EVENT_COLUMNS,
  locatorsOf,
  type MovedEvent,
} from "../../src/store/segments/format.ts";
import { objectKeyOf } from "../../src/store/segments/objects.ts";
import type { Json, Server } from "../support/index.ts";

const rowsOf = (columns: readonly string[], source: string): string => `(
  SELECT json_group_array(json_object(${columns.map((name) => `'${name}', ${name}`).join()}))
  FROM ${source} WHERE room_key IN (SELECT room_key FROM wanted))`;

/** One statement, so that no move falls between its parts. A segment's object outlives its row. */
const SNAPSHOT = `
  WITH wanted AS (SELECT room_key FROM rooms WHERE room_id IN (SELECT value FROM json_each(?)))
  SELECT ${rowsOf([...EVENT_COLUMNS, "json"], "events LEFT JOIN event_json USING (event_key)")} AS rows,
    ${rowsOf(["segment_key", "folder", "events"], "segments")} AS segments,
    ${rowsOf(["segment_key", "locator"], "segment_locators JOIN segments USING (segment_key)")} AS locators,
    ${rowsOf(["segment_key", "event_key"], "recalled_events")} AS recalled`;

/**
 * Gives the rooms' rows of `events` in the order of their keys, each with its `json`, and with
 * `hasMoved` if that came from a segment. Throws if D1 and the segments do not fit together.
 */
export async function readStoredEvents(
  server: Server,
  roomIds: readonly string[],
): Promise<Json[]> {
  const [snapshot] = await server.query(SNAPSHOT, JSON.stringify(roomIds));
  const [rows, segments, locators, recalled] = Object.values<string>(snapshot).map((list): Json[] =>
    JSON.parse(list),
  );
  const broken = (problem: string) => new Error(`Segments: on ${server.name}, ${problem}`);
  const located = new Set(locators.map(({ segment_key, locator }) => `${segment_key} ${locator}`));
  const events = new Map<number, Json>();
  for (const { segment_key, folder, events: count } of segments) {
    const object = await server.meter.command("readR2", objectKeyOf(folder));
    if (object === null) throw broken(`a row points at the missing ${folder}`);
    const held = decodeContents<{ events: MovedEvent[] }>(
      folder,
      Buffer.from(object, "base64"),
    ).events;
    if (held.length !== count) throw broken(`${folder} has ${held.length} of ${count} events`);
    for (const event of held) {
      if (events.has(event.event_key)) throw broken(`${event.event_id} is in two segments`);
      if (!locatorsOf(event).every((locator) => located.has(`${segment_key} ${locator}`)))
        throw broken(`${event.event_id} lacks a locator`);
      events.set(event.event_key, { ...event, segment_key, hasMoved: true });
    }
  }
  for (const { segment_key, event_key } of recalled) {
    if (events.get(event_key)?.segment_key !== segment_key)
      throw broken(`event ${event_key} is recalled from segment ${segment_key}, which lacks it`);
  }
  for (const row of rows) {
    const json = row.json ?? events.get(row.event_key)?.json;
    if (!json) throw broken(`${row.event_id} has its JSON nowhere`);
    events.set(row.event_key, { ...row, json, hasMoved: !row.json });
  }
  return [...events.values()].sort((a, b) => a.event_key - b.event_key);
}
