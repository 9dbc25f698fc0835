// @module-tag slow
import { expect, test } from "vitest";
import { type Json, ok, startPeer, type User, useServer } from "../../support/index.ts";
import { publicRoom } from "../rooms/requests.ts";
import { read } from "./reading.ts";

const server = useServer({ federate: true });

const readersIn = (sync: Json, roomId: string): string[] =>
  (sync.rooms.join[roomId]?.ephemeral.events ?? [])
    .flatMap(({ content }: Json) => Object.values(content))
    .flatMap((byType: Json) => Object.keys(byType["m.read"] ?? {}));

/** A room whose members have all synced. */
async function crowd(size: number) {
  const users = await Promise.all(Array.from({ length: size }, () => server.register()));
  const [alice, ...others] = users as [User, User, User, ...User[]];
  const roomId = await publicRoom(alice, others);
  await Promise.all(users.map((user) => user.sync({ set_presence: "offline" })));
  await alice.send(roomId, "Earlier");
  await server.meter.settle();
  const room = server.object("RoomObject", roomId);
  const runAlarms = async () => {
    while (await room.runAlarm());
  };
  await runAlarms();
  return { alice, others, users, roomId, room, runAlarms };
}

/** The wakes that an action causes, as `method user`. */
async function wakesOf(action: () => Promise<unknown>): Promise<string[]> {
  const { log } = await server.meter.measure(action);
  return log.flatMap(({ method, users = [] }) => users.map((userId) => `${method} ${userId}`));
}

const each = (method: string, users: User[]) => users.map(({ userId }) => `${method} ${userId}`);
const sorted = (list: string[]) => list.toSorted();

// The window of a room with fifty online is seven seconds, which none of these steps comes near.
test("in a crowd, a reader hears of their receipt at once, and the others when the window ends", async () => {
  const { alice, others, users, roomId, room, runAlarms } = await crowd(50);
  const [bob, carol, dave] = others as [User, User, User];
  const eventId = await alice.send(roomId, "Hello");

  expect(await wakesOf(() => read(bob, roomId, eventId))).toEqual(each("deliverNews", [bob]));
  expect(await wakesOf(() => read(carol, roomId, eventId))).toEqual(each("deliverNews", [carol]));
  const rest = users.filter((user) => user !== carol);
  expect(sorted(await wakesOf(runAlarms))).toEqual(sorted(each("deliverNews", rest)));

  // The next message takes the receipts with it.
  expect(await wakesOf(() => read(dave, roomId, eventId))).toEqual(each("deliverNews", [dave]));
  expect(await room.alarmTime()).toBeLessThanOrEqual(Date.now() + 7000);
  const sent = await wakesOf(() => alice.send(roomId, "Next"));
  expect(sorted(sent)).toEqual(sorted(each("deliverNews", users)));
  expect(await wakesOf(runAlarms)).toEqual([]);

  // A room that loses its memory during a window tells everybody to read.
  const last = await alice.send(roomId, "Last");
  await wakesOf(() => read(dave, roomId, last));
  await room.evict();
  expect(sorted(await wakesOf(runAlarms))).toEqual(sorted(each("wake", users)));
});

test("a small room tells the others within two seconds", async () => {
  const { alice, others, roomId, room } = await crowd(3);
  const [bob] = others;
  const eventId = await alice.send(roomId, "Hello");
  await alice.sync({ set_presence: "offline" });
  const heard = alice.syncUntil((sync) => readersIn(sync, roomId).includes(bob.userId));
  await server.meter.untilWaiting(alice.userId);
  const woken = await wakesOf(() => read(bob, roomId, eventId));
  // On a slow machine the window may have ended already.
  const dueAt = woken.includes(`deliverNews ${alice.userId}`) ? 0 : await room.alarmTime();
  expect(dueAt ?? 0).toBeLessThanOrEqual(Date.now() + 1500);
  await heard;
});

test("other servers' receipts share the window, and so do the receipts that they are sent", async () => {
  const { alice, others, users, roomId, runAlarms } = await crowd(50);
  const peer = await startPeer();
  const remote = peer.userId("remote");
  await peer.join(server, roomId, remote);
  await runAlarms();
  const eventId = await alice.send(roomId, "Hello");
  await peer.untilEvent(eventId);

  const receipt = { event_ids: [eventId], data: { ts: 1 } };
  const content = { [roomId]: { "m.read": { [remote]: receipt } } };
  const readers = others.slice(0, 3);
  const woken = await wakesOf(async () => {
    for (const user of readers) await read(user, roomId, eventId);
    await ok(peer.send(server, [], [{ edu_type: "m.receipt", content }]));
  });
  expect(woken).toEqual(each("deliverNews", readers));
  expect(peer.edus).toEqual([]);

  const { log } = await server.meter.measure(runAlarms);
  expect(log.filter(({ method }) => method === "handOver")).toHaveLength(1);
  const calls = log.filter(({ method }) => method === "deliverNews");
  expect(calls.map((call) => call.users?.length)).toEqual([users.length]);
  const sent = () => peer.edus.flatMap((edu) => Object.keys(edu.content[roomId]["m.read"]));
  await expect.poll(sent).toEqual(readers.map(({ userId }) => userId));
});
