import { expect, test } from "vitest";
import { TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { edu, meet } from "../federation/edus/meeting.ts";
import { postReceipt, read, redact, relatesTo, roomOfTwo, text } from "../receipts/reading.ts";
import { moveOut, segmentOf } from "./objects.ts";

const server = useServer({ federate: true, vars: TINY_TARGET });

/** An event that notifies nobody, and so leaves no row behind when it moves. */
const note = (user: User, roomId: string) => user.send(roomId, {}, "org.example.note");

/** The receipts that a first sync shows, as "event user thread". */
async function receiptsFor(user: User, roomId: string): Promise<string[]> {
  const { events } = (await user.sync()).rooms.join[roomId].ephemeral;
  const content = events.find(({ type }: Json) => type === "m.receipt")?.content ?? {};
  return Object.entries<Json>(content).flatMap(([id, byType]) =>
    Object.entries<Json>(byType["m.read"]).map(([by, { thread_id = "" }]) =>
      `${id} ${by} ${thread_id}`.trim(),
    ),
  );
}

test("a receipt at a moved event counts, only moves forwards, and recalls nothing", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [first, one] = [await note(alice, roomId), await alice.send(roomId, "One")];
  const second = await note(alice, roomId);
  await alice.send(roomId, "Two");
  await moveOut(server, first, one, second);
  await read(bob, roomId, second);
  await read(bob, roomId, first);
  expect(await receiptsFor(alice, roomId)).toEqual([`${second} ${bob.userId}`]);
  expect((await bob.sync()).rooms.join[roomId].unread_notifications.notification_count).toBe(1);
  expect(await postReceipt(bob, roomId, "$none")).toBeRefused(404, "M_NOT_FOUND");
  expect(await server.query("SELECT * FROM recalled_events")).toEqual([]);
});

test("a threaded receipt must be in its moved event's thread", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [root, plain] = [await note(alice, roomId), await note(alice, roomId)];
  const reply = await alice.send(roomId, text("Reply", relatesTo("m.thread", root)));
  const withdrawn = await alice.send(roomId, text("Withdrawn", relatesTo("m.thread", plain)));
  await redact(alice, roomId, withdrawn);
  await moveOut(server, root, plain, reply, withdrawn);
  for (const [id, thread_id] of [
    [plain, root],
    [reply, "main"],
    [withdrawn, "$none"],
  ])
    expect(await postReceipt(bob, roomId, id, { thread_id })).toBeRefused(400, "M_INVALID_PARAM");
  const valid = [
    [plain, "main"],
    [reply, root],
    [withdrawn, plain],
  ];
  for (const [id, thread_id] of valid) await read(bob, roomId, id, { thread_id });
  expect((await receiptsFor(alice, roomId)).toSorted()).toEqual(
    valid.map(([id, thread]) => `${id} ${bob.userId} ${thread}`).toSorted(),
  );
});

test.each([
  ["alone", false],
  ["with a receipt", true],
])("a fully read marker, sent %s, only moves forwards among moved events", async (_, both) => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const topic = await alice.setState(roomId, "m.room.topic", { topic: "Never moves" });
  const [one, two] = [await note(alice, roomId), await note(alice, roomId)];
  const [three, latest] = [await note(alice, roomId), await note(alice, roomId)];
  await moveOut(server, one, two, three);
  const mark = (id: string) =>
    bob.post(path`/rooms/${roomId}/read_markers`, {
      "m.fully_read": id,
      "m.read": both ? id : undefined,
    });
  async function markerAfter(id: string) {
    await ok(mark(id));
    const marker = path`/user/${bob.userId}/rooms/${roomId}/account_data/m.fully_read`;
    return (await ok(bob.get(marker))).event_id;
  }
  const held: string[] = [];
  for (const id of [two, one, topic, three]) held.push(await markerAfter(id));
  expect(held).toEqual([two, two, two, three]);

  await (await segmentOf(server, one)).remove();
  server.tolerate(/^502 from/);
  expect(await mark(one)).toBeRefused(502, "M_UNKNOWN");
  expect(await markerAfter(latest)).toBe(latest);
});

test("another server's receipt at a moved event is kept", async () => {
  const { alice, bob, roomId, send } = await meet(server);
  const old = await note(alice, roomId);
  await note(alice, roomId);
  await moveOut(server, old);
  await send(
    edu("m.receipt", { [roomId]: { "m.read": { [bob]: { event_ids: [old], data: { ts: 1 } } } } }),
  );
  expect(await receiptsFor(alice, roomId)).toEqual([`${old} ${bob}`]);
});

test("of two fully read markers at moved events, the later is kept whichever is saved last", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [earlier, later] = [await note(alice, roomId), await note(alice, roomId)];
  await alice.send(roomId, "Latest");
  await moveOut(server, earlier, later);
  const mark = (id: string) =>
    ok(bob.post(path`/rooms/${roomId}/read_markers`, { "m.fully_read": id }));
  const fault = await server.meter.fault({ binding: "MEDIA", method: "get", effect: "hold" });
  const marking = mark(earlier);
  await fault.untilHit();
  await mark(later);
  await fault.release();
  await marking;
  const stored = bob.get(path`/user/${bob.userId}/rooms/${roomId}/account_data/m.fully_read`);
  expect(await ok(stored)).toEqual({ event_id: later });
});
