import { expect, test } from "vitest";
import { EVENT_COLUMNS } from "../../../src/store/segments/format.ts";
import { addBallast, movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { ok, path, slow, startServer, useServer } from "../../support/index.ts";
import { bytesInUse } from "../deletion/pages.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { redact } from "../receipts/reading.ts";
import { copyMessages, listFolders, listSegments, readAllEvents, segmentsOf } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

const rowsAmong = async (ids: string[]): Promise<string[]> =>
  (
    await server.query(
      "SELECT value FROM json_each(?) WHERE value IN (SELECT event_id FROM events)",
      JSON.stringify(ids),
    )
  ).map(({ value }) => value);

test("a server below its target moves nothing", async () => {
  const roomy = await startServer();
  const alice = await roomy.register("alice");
  const roomId = await alice.createRoom();
  await copyMessages(roomy, [await alice.send(roomId, "Old")], 100);
  await alice.send(roomId, "New");
  await addBallast(roomy);
  await roomy.runScheduled();
  expect([await listSegments(roomy), await listFolders(roomy)]).toEqual([[], []]);
});

test("messages move unchanged, and state, redactions and the latest event stay", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const first = await alice.send(roomId, 'One \u0000 \u{1F600} \\ "');
  const topic = await alice.setState(roomId, "m.room.topic", { topic: "Old" });
  const regretted = await alice.send(roomId, "Two");
  await redact(alice, roomId, regretted);
  const latest = await alice.send(roomId, "Three");
  const before = await readAllEvents(server);

  await moveEverything(server);
  expect(await readAllEvents(server)).toEqual(before);
  const ids = before.map(({ event_id }) => event_id);
  const moved = await movedAmong(server, ids.slice(ids.indexOf(first)));
  expect(moved).toEqual([first, regretted]);
  expect(await rowsAmong([topic, regretted, latest])).toEqual([topic, latest]);
});

test("a quiet room's messages join its last segment, and a long run is cut", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  await alice.send(roomId, "First");
  for (const text of ["Second", "Third"]) {
    await alice.send(roomId, text);
    await moveEverything(server);
  }
  expect(await segmentsOf(server, roomId)).toMatchObject([{ events: 2 }]);

  await copyMessages(server, [await alice.send(roomId, "Model")], 600);
  await alice.send(roomId, "Last");
  const before = await readAllEvents(server);
  await moveEverything(server);
  expect((await segmentsOf(server, roomId)).map(({ events }) => events)).toEqual([
    128, 128, 128, 128, 92,
  ]);
  expect(await readAllEvents(server)).toEqual(before);
});

test("a segment holds every column of an event", async () => {
  await server.register();
  const columns = await server.query("SELECT name FROM pragma_table_info('events')");
  const advice =
    "Add a new column to MovedEvent, and give it a value for the segments that lack it";
  expect(
    columns.map(({ name }) => name),
    advice,
  ).toEqual(EVENT_COLUMNS);
});

test("the largest events make short segments", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  await copyMessages(server, [await alice.send(roomId, "x".repeat(64_000))], 9);
  await alice.send(roomId, "Last");
  const before = await readAllEvents(server);
  await moveEverything(server);
  expect((await segmentsOf(server, roomId)).map(({ events }) => events)).toEqual([4, 4, 2]);
  expect(await readAllEvents(server)).toEqual(before);
});

test("an event keeps its row only while a query needs it", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  // The default push rules notify nobody of a notice.
  const send = (content: object = {}) =>
    alice.send(roomId, { msgtype: "m.notice", body: "", ...content });
  const relate = (rel_type: string, event_id: string) =>
    send({ "m.relates_to": { rel_type, event_id }, "m.new_content": {} });
  const [plain, root, edited, deleted, reported] = [
    await send(),
    await send(),
    await send(),
    await send(),
    await send(),
  ];
  const children = [
    await relate("m.thread", root),
    await relate("m.replace", edited),
    await relate("m.replace", deleted),
  ];
  const [file, unread] = [await send({ url: "mxc://a/b" }), await alice.send(roomId, "Unread")];
  await ok(alice.post(path`/rooms/${roomId}/report/${reported}`, { reason: "" }));
  await redact(alice, roomId, deleted);
  await moveEverything(server);

  const stubs = [root, deleted, reported, ...children, file, unread];
  const all = [plain, edited, ...stubs];
  expect(await movedAmong(server, all)).toEqual(all);
  expect(await rowsAmong(all)).toEqual(stubs);
});

test(
  "stubs are kept for the notifications that a count examines, and no others",
  slow,
  async () => {
    const [alice, bob] = [await server.register("alice"), await server.register("bob")];
    const roomId = await alice.createRoom({ preset: "public_chat" });
    await bob.join(roomId);
    const ids: string[] = [];
    for (const count of [30, 500]) {
      for (let sent = 0; sent < count; sent++) ids.push(await alice.send(roomId, "Unread"));
      await moveEverything(server);
      const { unread_notifications } = (await bob.sync()).rooms.join[roomId];
      expect(unread_notifications.notification_count).toBe(count);
    }
    expect(await rowsAmong(ids)).toEqual(ids.slice(-500));
  },
);

test("lowering the target moves the oldest history, and stops once under it", slow, async () => {
  const own = await startServer();
  const [admin, alice] = [await registerAdmin(own), await own.register("alice")];
  const rooms = [await alice.createRoom(), await alice.createRoom()];
  const models = await Promise.all(rooms.map((roomId) => alice.send(roomId, "word ".repeat(200))));
  await copyMessages(own, models, 5000);
  const latest = await Promise.all(rooms.map((roomId) => alice.send(roomId, "Latest")));
  const before = await readAllEvents(own);
  expect(await bytesInUse(own)).toBeGreaterThan(9e6);

  await own.restart({ vars: { DATABASE_TARGET_MB: "6" } });
  await ok(admin.post("/_myelin/admin/v1/upkeep"));
  await expect.poll(() => bytesInUse(own), { timeout: 60_000 }).toBeLessThanOrEqual(6e6);
  expect(await bytesInUse(own)).toBeGreaterThan(4e6);
  expect(await movedAmong(own, [...models, ...latest])).toEqual(models);
  expect(await readAllEvents(own)).toEqual(before);
});

test("a target that D1 could never reach counts as the highest safe one", async () => {
  const own = await startServer({ vars: { DATABASE_TARGET_MB: "20000" } });
  const { database } = await ok((await registerAdmin(own)).get("/_myelin/admin/v1/overview"));
  expect(database.target_bytes).toBe(9e9);
});
