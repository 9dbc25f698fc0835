// Looks at events in D1 and R2 directly, without the server's readers.
import { expect } from "vitest";
import { decodeSegment, locatorsOf } from "../../../src/store/segments/format.ts";
import type { Json, Server } from "../../support/index.ts";

export async function readObject(server: Server, folder: string): Promise<Json[]> {
  const object = await (await server.r2()).get(`${folder}/original`);
  if (!object) throw new Error(`R2 lacks ${folder}`);
  return decodeSegment(folder, new Uint8Array(await object.arrayBuffer()));
}

export const listFolders = async (server: Server): Promise<string[]> =>
  (await (await server.r2()).list({ prefix: "history/" })).objects.map(({ key }) =>
    key.replace("/original", ""),
  );

export const listSegments = (server: Server): Promise<Json[]> =>
  server.query("SELECT * FROM segments ORDER BY room_key, last_position, last_offset");

/** Every event's row and JSON, wherever it is. It also checks the segments' ranges and locators. */
export async function readAllEvents(server: Server): Promise<Json[]> {
  const events = new Map<number, Json>();
  const locators: string[] = [];
  for (const segment of await listSegments(server)) {
    const held = await readObject(server, segment.folder);
    expect(held).toHaveLength(segment.events);
    for (const event of held) {
      expect(events.has(event.event_key), "An event is in two segments").toBe(false);
      events.set(event.event_key, event);
      locators.push(...locatorsOf(event).map((locator) => `${locator} ${segment.segment_key}`));
    }
  }
  const stored = await server.query(
    "SELECT locator || ' ' || segment_key AS name FROM segment_locators",
  );
  expect(stored.map(({ name }) => name).sort()).toEqual(locators.sort());
  const overlaps = await server.query(
    `SELECT a.folder FROM segments AS a JOIN segments AS b
       ON a.room_key = b.room_key AND a.segment_key != b.segment_key
     WHERE (a.first_position, a.first_offset)
       BETWEEN (b.first_position, b.first_offset) AND (b.last_position, b.last_offset)`,
  );
  expect(overlaps).toEqual([]);
  for (const row of await server.query(
    "SELECT * FROM events LEFT JOIN event_json USING (event_key)",
  ))
    events.set(row.event_key, { ...row, json: row.json ?? events.get(row.event_key)?.json });
  return [...events.values()].sort((a, b) => a.event_key - b.event_key);
}

/** Adds copies of these messages to their rooms in turn, each with an ID of its own. */
export async function copyMessages(server: Server, models: string[], count: number): Promise<void> {
  const [{ position: head }] = await server.query("SELECT position FROM stream");
  const last = head + count;
  const keys = `WITH RECURSIVE copies (key) AS (
    SELECT ${head + 1} UNION ALL SELECT key + 1 FROM copies WHERE key < ${last})`;
  const copies = `copies CROSS JOIN events ON event_id = ? ->> (key % ${models.length})`;
  await server.query(
    `${keys} INSERT INTO event_json SELECT key, json FROM ${copies} CROSS JOIN event_json USING (event_key)`,
    JSON.stringify(models),
  );
  await server.query(
    `${keys} INSERT INTO events (event_key, event_id, room_key, type, sender, contains_url, sent_at,
       untimely, outcome, relay, position, backfill_offset, state_base, visibility, sender_member)
     SELECT key, '$' || hex(randomblob(21)), room_key, type, sender, 0, sent_at,
       0, outcome, 0, key, 0, state_base, visibility, sender_member FROM ${copies}`,
    JSON.stringify(models),
  );
  await server.query("UPDATE stream SET position = ?", last);
}
