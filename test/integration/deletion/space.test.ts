// @module-tag slow
import { expect, test } from "vitest";
import { ok, path, type Server, startServer } from "../../support/index.ts";
import { ADMIN, ageBy, purge, registerAdmin, storeSetting } from "../moderation/admin.ts";
import { redact } from "../receipts/reading.ts";
import { countIndexed } from "../search/stored-index.ts";
import { bytesInUse } from "./pages.ts";

const MESSAGES = 4000;
const BODY = "word ".repeat(180);
/** What the bodies alone take, without the slack at the end of their pages. */
const TEXT_BYTES = MESSAGES * BODY.length;
const PATIENTLY = { timeout: 30_000, interval: 250 };

/** Rooms that take turns, each with 4,000 copies of a message that was really sent. */
async function fill(roomCount: number) {
  const server = await startServer();
  const alice = await server.register("alice");
  const rooms: string[] = [];
  const models: string[] = [];
  for (let count = 0; count < roomCount; count++) {
    const roomId = await alice.createRoom();
    rooms.push(roomId);
    models.push(await alice.send(roomId, BODY));
  }
  const [{ position: head }] = await server.query("SELECT position FROM stream");
  const last = head + MESSAGES * roomCount;
  const keys = `WITH RECURSIVE copies (key) AS (
    SELECT ${head + 1} UNION ALL SELECT key + 1 FROM copies WHERE key < ${last})`;
  const copies = `copies CROSS JOIN events ON event_id = ? ->> (key % ${roomCount})`;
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
  await server.query("UPDATE rooms SET position = ?", last);
  return { server, alice, rooms };
}

const countWhole = async (server: Server): Promise<number> =>
  (await server.query("SELECT count(*) AS n FROM event_json WHERE instr(json, ?)", BODY))[0].n;

test("retention frees the pages that expired messages took, in both databases", async () => {
  const { server } = await fill(1);
  await ageBy(server, 31);
  await expect.poll(() => countIndexed(server), PATIENTLY).toBe(MESSAGES + 1);
  const [main, search] = [await bytesInUse(server), await bytesInUse(server, "SEARCH")];

  await storeSetting(server, "MESSAGE_RETENTION_DAYS", "30");
  await server.runScheduled();
  await expect.poll(() => countWhole(server), PATIENTLY).toBe(0);
  await expect.poll(() => bytesInUse(server)).toBeLessThan(main - TEXT_BYTES);
  await server.runScheduled();
  await expect.poll(() => countIndexed(server), PATIENTLY).toBe(0);
  // The empty tables take 13 pages.
  expect(search).toBeGreaterThan(900_000);
  await expect.poll(() => bytesInUse(server, "SEARCH")).toBeLessThan(60_000);
}, 90_000);

test.for(["history", "room"])(
  "purging a %s frees its pages though another room's messages lie among its own",
  { timeout: 90_000 },
  async (what) => {
    const { server, alice, rooms } = await fill(2);
    const [doomed = "", kept = ""] = rooms;
    const admin = await registerAdmin(server);
    const before = await bytesInUse(server);
    const history = async () =>
      (await alice.messages(kept, { limit: 300 })).chunk.map(({ event_id, content }) => ({
        event_id,
        content,
      }));
    const keptHistory = await history();

    const request = { purge_up_to_ts: Date.now() + 1000, delete_local_events: true };
    if (what === "room") await purge(admin, doomed);
    else await ok(admin.post(ADMIN + path`/v1/purge_history/${doomed}`, request));
    await expect.poll(() => countWhole(server), PATIENTLY).toBe(MESSAGES + 1);
    await expect.poll(() => bytesInUse(server)).toBeLessThan(before - TEXT_BYTES / 2);
    expect(await history()).toEqual(keptHistory);
  },
);

test("upkeep frees the pages that redactions have left part empty", async () => {
  const server = await startServer();
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const body = "x".repeat(3000);
  const sent: string[] = [];
  for (let count = 0; count < 30; count++) sent.push(await alice.send(roomId, body));
  for (const eventId of sent) await redact(alice, roomId, eventId);
  const before = await bytesInUse(server);

  await server.runScheduled();
  expect(await bytesInUse(server)).toBeLessThan(before - (sent.length * body.length) / 2);
});
