// @module-tag slow
// The meter fails any request that passes production's limits on subrequests and calls to D1.
import pMap from "p-map";
import { beforeAll, expect, test, vi } from "vitest";
import { SYNC_LIMITS } from "../../../src/platform/limits/sync.ts";
import { encodeContents } from "../../../src/store/segments/format.ts";
import { newFolder, objectKeyOf } from "../../../src/store/segments/objects.ts";
import { type Json, ok, type User, useServer } from "../../support/index.ts";
import { countIndexed } from "../search/stored-index.ts";
import { copyRoom } from "../sync/bulk.ts";

const server = useServer();
const ROOMS = 1000;
let alice: User;

/** Moves each room's notice to a segment of its own, faster than the mover would. */
async function moveNotices(): Promise<void> {
  const events = await server.query(
    "SELECT * FROM events JOIN event_json USING (event_key) WHERE json LIKE '%m.notice%'",
  );
  const segments = events.map((event) => ({ event, folder: newFolder(event.event_key) }));
  const bucket = await server.r2();
  await pMap(
    segments,
    ({ event, folder }) =>
      bucket.put(objectKeyOf(folder), encodeContents(folder, { events: [event] })),
    { concurrency: 8 },
  );
  await server.query(
    `INSERT INTO segments SELECT event_key, room_key, value ->> 1, position, 0, position, 0,
       event_key, event_key, sent_at, sent_at, 1, 1, 1, 1, 0, '', NULL, 0
     FROM json_each(?) CROSS JOIN events ON event_key = value ->> 0`,
    JSON.stringify(segments.map(({ event, folder }) => [event.event_key, folder])),
  );
  await server.query("INSERT INTO segment_locators SELECT -segment_key, segment_key FROM segments");
  for (const table of ["event_json", "events"])
    await server.query(`DELETE FROM ${table} WHERE event_key IN (SELECT first_key FROM segments)`);
}

beforeAll(async () => {
  alice = await server.register("alice");
  const roomId = await alice.createRoom();
  await alice.send(roomId, { msgtype: "m.notice", body: "Moved" });
  await alice.send(roomId, "Latest");
  await server.meter.settle();
  await copyRoom(server, roomId, ROOMS - 1);
  await vi.waitUntil(async () => {
    await server.runScheduled();
    return (await countIndexed(server, "moved")) === ROOMS;
  }, 60_000);
  await moveNotices();
}, 120_000);

test("a sync of a thousand rooms reads a bounded number of segments, and says what it left", async () => {
  const { body, meter } = await alice.get("/sync", {
    filter: { room: { timeline: { limit: 20 } } },
  });
  const reads = (await meter.log()).filter(({ binding }) => binding === "MEDIA");
  expect(reads.length).toBeLessThan(3 * SYNC_LIMITS.segments);
  const timelines = Object.values<Json>(body.rooms.join).map(({ timeline }) => {
    const bodies = timeline.events.flatMap(({ content }: Json) => content.body ?? []);
    return `${bodies.join()}${timeline.limited ? ", limited" : ""}`;
  });
  expect(timelines).toHaveLength(ROOMS);
  expect(new Set(timelines)).toEqual(new Set(["Moved,Latest", "Latest, limited"]));
});

test("a search counts a whole window, though each hit is in a segment of its own", async () => {
  const room_events = { search_term: "moved" };
  const found = await ok(alice.post("/search", { search_categories: { room_events } }));
  expect(found.search_categories.room_events.count).toBe(500);
});
