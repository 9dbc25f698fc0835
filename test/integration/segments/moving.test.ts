import { expect, test } from "vitest";
import { addBallast, movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { startServer, useServer } from "../../support/index.ts";
import { redact } from "../receipts/reading.ts";
import { copyMessages, listFolders, listSegments, readAllEvents } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

async function segmentsOf(roomId: string) {
  const [room] = await server.query("SELECT room_key FROM rooms WHERE room_id = ?", roomId);
  return (await listSegments(server)).filter(({ room_key }) => room_key === room.room_key);
}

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
  expect(await segmentsOf(roomId)).toMatchObject([{ events: 2 }]);

  await copyMessages(server, [await alice.send(roomId, "Model")], 600);
  await alice.send(roomId, "Last");
  const before = await readAllEvents(server);
  await moveEverything(server);
  expect((await segmentsOf(roomId)).map(({ events }) => events)).toEqual([128, 128, 128, 128, 92]);
  expect(await readAllEvents(server)).toEqual(before);
});
