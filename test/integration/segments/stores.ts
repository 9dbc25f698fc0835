// Looks at events in D1 and R2 directly, without the server's readers.
import { expect } from "vitest";
import { decodeContents, locatorsOf, type MovedEvent } from "../../../src/store/segments/format.ts";
import type { Json, Server, User } from "../../support/index.ts";

export async function readObject(server: Server, folder: string): Promise<Json[]> {
  const object = await (await server.r2()).get(`${folder}/original`);
  if (!object) throw new Error(`R2 lacks ${folder}`);
  return decodeContents<{ events: MovedEvent[] }>(
    folder,
    new Uint8Array(await object.arrayBuffer()),
  ).events;
}

export const listFolders = async (server: Server): Promise<string[]> =>
  (await (await server.r2()).list({ prefix: "history/" })).objects.map(({ key }) =>
    key.replace("/original", ""),
  );

export const listSegments = (server: Server): Promise<Json[]> =>
  server.query("SELECT * FROM segments ORDER BY room_key, last_position, last_offset");

/** Every event's row and JSON, wherever it is. It also checks the segments' ranges and locators. */
export async function readAllEvents(server: Server): Promise<Json[]> {
  // One batch, since the mover may be at work.
  const db = await server.miniflare.getD1Database("DB");
  const results = await db.batch(
    [
      "SELECT * FROM segments",
      "SELECT locator || ' ' || segment_key AS name FROM segment_locators",
      "SELECT * FROM events LEFT JOIN event_json USING (event_key)",
      `SELECT a.folder FROM segments AS a JOIN segments AS b
         ON a.room_key = b.room_key AND a.segment_key != b.segment_key
       WHERE (a.first_position, a.first_offset)
         BETWEEN (b.first_position, b.first_offset) AND (b.last_position, b.last_offset)`,
    ].map((statement) => db.prepare(statement)),
  );
  const [segments, stored, rows, overlaps]: Json[][] = results.map((each: Json) => each.results);
  const events = new Map<number, Json>();
  const locators: string[] = [];
  for (const segment of segments) {
    const held = await readObject(server, segment.folder);
    expect(held).toHaveLength(segment.events);
    for (const event of held) {
      expect(events.has(event.event_key), "An event is in two segments").toBe(false);
      events.set(event.event_key, event);
      locators.push(...locatorsOf(event).map((locator) => `${locator} ${segment.segment_key}`));
    }
  }
  expect(stored.map(({ name }): string => name).sort()).toEqual(locators.sort());
  expect(overlaps).toEqual([]);
  for (const row of rows)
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

/** A room whose first messages can move. Its latest, which cannot, is not among `ids`. */
export async function roomWithMessages(user: User, texts = ["One", "Two", "Three"]) {
  const roomId = await user.createRoom();
  const ids: string[] = [];
  for (const text of texts) ids.push(await user.send(roomId, text));
  await user.send(roomId, "Latest");
  return { roomId, ids };
}

export const segmentsOf = (server: Server, roomId: string): Promise<Json[]> =>
  server.query(
    `SELECT segments.* FROM segments JOIN rooms USING (room_key) WHERE room_id = ?
     ORDER BY last_position, last_offset`,
    roomId,
  );

/** Whether any object in R2, in use or not, holds this text. */
export async function isInBucket(server: Server, text: string): Promise<boolean> {
  const objects = await Promise.all(
    (await listFolders(server)).map((folder) => readObject(server, folder)),
  );
  return JSON.stringify(objects).includes(text);
}

/** Runs upkeep as if the objects that are out of use had been so for this much longer. */
export async function ageObjects(server: Server, days: number): Promise<void> {
  await server.query("UPDATE retired_segments SET retired_at = retired_at - ?", days * 86_400_000);
  await server.runScheduled();
}
