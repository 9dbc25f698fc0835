// @module-tag slow
// Which commits a room sends as news, and that a sync which is given it replies as D1 would.
import { expect, test } from "vitest";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { ignore, mentions, read, redact, relatesTo, text } from "../receipts/reading.ts";
import { publicRoom, visibility } from "../rooms/requests.ts";
import { Follower } from "./follower.ts";

const server = useServer({ federate: true });

const filter = {
  room: { state: { lazy_load_members: true }, timeline: { unread_thread_notifications: true } },
};
const params = { filter, set_presence: "offline" };

const roomsIn = ({ body: { rooms } }: Json): Json =>
  JSON.parse(JSON.stringify(rooms, (key, value) => (key === "age" ? undefined : value)));

/** A room whose members joined one after another, and have all synced. */
async function scene(options: object = {}) {
  const [alice, bob, carol] = (await Promise.all(
    ["alice", "bob", "carol"].map((name) => server.register(name)),
  )) as [User, User, User];
  const roomId = await publicRoom(alice, [bob], options);
  await alice.invite(roomId, carol);
  await ok(bob.put(path`/profile/${bob.userId}/displayname`, { displayname: "Bob" }));
  await server.meter.settle();
  await carol.join(roomId);
  const devices = [alice, bob, carol, await bob.login()];
  await Promise.all(devices.map((device) => device.sync(params)));
  const root = await alice.send(roomId, "Root");
  const room = server.object("RoomObject", roomId);

  async function runAlarms() {
    await server.meter.settle();
    while (await room.runAlarm());
  }

  /** Does something that every device is waiting to hear of, and returns the ways it was told. */
  async function toldBy(action: () => Promise<unknown>): Promise<string[]> {
    await runAlarms();
    await Promise.all(devices.map((device) => device.sync({ ...params, since: device.nextBatch })));
    const syncs = (timeout: number) =>
      Promise.all(
        devices.map((device) =>
          device.get("/sync", { ...params, since: device.nextBatch, timeout }),
        ),
      );
    const waiting = syncs(20_000);
    for (const user of [alice, bob, carol])
      await server.meter.untilWaiting(user.userId, user === bob ? 2 : 1);
    const { log, result } = await server.meter.measure(async () => {
      await action();
      await runAlarms();
      return waiting;
    });
    expect(result.map(roomsIn)).toEqual((await syncs(0)).map(roomsIn));
    const calls = log.filter(({ method }) => method === "wake" || method === "deliverNews");
    const methods = [...new Set(calls.map(({ method }) => method))].sort();
    return result.some(({ meter }) => meter.sequenceAfterWake) ? [...methods, "read"] : methods;
  }
  return { alice, bob, carol, roomId, root, room, toldBy, runAlarms };
}

const NEWS = ["deliverNews"];
const WAKE = ["wake", "read"];

test.for(["shared", "joined"])(
  "messages, threads, reactions, edits and receipts come as news when history is %s",
  async (history) => {
    const { alice, bob, carol, roomId, root, toldBy } = await scene({
      initial_state: [visibility(history)],
    });
    let reply = "";
    const markers = { "m.read": root, "m.read.private": root, "m.fully_read": root };
    for (const action of [
      () => bob.send(roomId, "Plain"),
      () => alice.send(roomId, text("Mention", mentions(carol))),
      () => alice.send(roomId, { ciphertext: "secret" }, "m.room.encrypted"),
      async () => (reply = await bob.send(roomId, text("Reply", relatesTo("m.thread", root)))),
      () => carol.send(roomId, relatesTo("m.annotation", reply, { key: "+" }), "m.reaction"),
      () =>
        bob.send(roomId, text("* Edit", { ...relatesTo("m.replace", reply), ...mentions(alice) })),
      () => read(alice, roomId, reply, { thread_id: root }),
      () => ok(bob.post(path`/rooms/${roomId}/read_markers`, markers)),
    ])
      expect(await toldBy(action)).toEqual(NEWS);
  },
);

test("a delayed message comes as news, with its delay ID for its sender alone", async () => {
  const { bob, roomId, toldBy } = await scene();
  const target = path`/rooms/${roomId}/delayed_event/m.room.message/1`;
  const { delay_id } = await ok(bob.put(target, { delay_ms: 3_600_000, content: text("Late") }));
  const send = () => ok(bob.post(`/_matrix/client/v1/delayed_events/${delay_id}/send`, {}));
  expect(await toldBy(send)).toEqual(NEWS);
});

test("the first message after an eviction comes as news", async () => {
  const { bob, roomId, room, toldBy } = await scene();
  const send = async () => {
    await room.evict();
    await bob.send(roomId, "Hello");
  };
  expect(await toldBy(send)).toEqual(NEWS);
});

test("another server's message comes as news, unless it follows its own child or an old state", async () => {
  const { alice, roomId, toldBy } = await scene();
  const peer = await startPeer();
  const room = await peer.join(server, roomId);
  const send = (event: Json) => () => ok(peer.send(server, [event]));
  expect(await toldBy(send(room.say("First")))).toEqual(NEWS);

  const parent = room.build({ content: text("Parent") });
  const child = room.add({ content: text("Child", relatesTo("m.thread", parent.id)) });
  expect(await toldBy(send(child))).toEqual(NEWS);
  expect(await toldBy(send(room.accept(parent)))).toEqual(WAKE);

  const unaware = room.build({ content: text("Unaware") });
  await alice.setState(roomId, "m.room.topic", { topic: "New" });
  expect(await toldBy(send(unaware))).toEqual(WAKE);
});

test("another server's redaction holds once its transaction has returned", async () => {
  server.tolerate(/wake failed/);
  const { bob, roomId, runAlarms } = await scene();
  const peer = await startPeer();
  const room = await peer.join(server, roomId);
  await runAlarms();
  const follower = await Follower.start(server, bob, params);
  const message = room.say("Regretted");
  await ok(peer.send(server, [message]));
  await server.meter.settle();
  await server.meter.fault({ method: "wake", target: bob.userId, effect: "fail-before", times: 2 });
  const redacts = { redacts: message.id };
  await ok(peer.send(server, [room.add({ type: "m.room.redaction", content: redacts })]));
  expect((await follower.poll()).body.rooms.join[roomId].timeline.events[0].content).toEqual({});
});

test("state, redactions and very large member events make syncs read", async () => {
  const { alice, bob, roomId, root, toldBy } = await scene();
  expect(await toldBy(() => alice.setState(roomId, "m.room.topic", { topic: "A" }))).toEqual(WAKE);
  expect(await toldBy(() => redact(alice, roomId, root))).toEqual(WAKE);

  const member = { membership: "join", about: "x".repeat(20_000) };
  await bob.setState(roomId, "m.room.member", member, bob.userId);
  expect(await toldBy(() => bob.send(roomId, "Hello"))).toEqual(WAKE);
});

test("an ignored user's message adds to nobody's counts who ignores them", async () => {
  const { alice, bob, carol, roomId, runAlarms, toldBy } = await scene();
  await ignore(carol, bob);
  await runAlarms();
  await carol.sync({ ...params, since: carol.nextBatch });
  await bob.send(roomId, "Ignored");
  expect(await toldBy(() => alice.send(roomId, "Heard"))).toEqual(NEWS);
});

test("a change that bypasses the room's commits makes the next wake a plain one", async () => {
  const { bob, roomId, toldBy } = await scene();
  const send = async () => {
    await server.query("UPDATE stream SET position = position + 1");
    await server.query(
      "UPDATE rooms SET position = (SELECT position FROM stream) WHERE room_id = ?",
      roomId,
    );
    await bob.send(roomId, "Hello");
  };
  expect(await toldBy(send)).toEqual(WAKE);
});

test("news that fails to arrive is followed by a plain wake", async () => {
  const { bob, carol, roomId, toldBy } = await scene();
  const send = async () => {
    await server.meter.fault({
      method: "deliverNews",
      target: carol.userId,
      effect: "fail-before",
    });
    await bob.send(roomId, "Hello");
  };
  expect(await toldBy(send)).toEqual([...NEWS, ...WAKE]);
});

async function readsOfSend(sender: User, roomId: string) {
  await sender.send(roomId, "Earlier");
  await server.meter.settle();
  const { log } = await server.meter.measure(() => sender.send(roomId, "Hello"));
  const calls = log.filter(({ kind }) => kind === "d1");
  return { calls: calls.length, readsViews: calls.some(({ sql }) => sql?.includes("AS txnId")) };
}

test("a send reads no news while nobody holds a lease", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  expect(await readsOfSend(alice, roomId)).toEqual({ calls: 1, readsViews: false });
  await alice.sync(params);
  expect(await readsOfSend(alice, roomId)).toEqual({ calls: 1, readsViews: true });
});

test("a room whose wakes find no sync reads no news, until one does", async () => {
  const { alice, roomId, toldBy } = await scene();
  // The plain wake leaves no handoff that news could add to.
  await alice.setState(roomId, "m.room.topic", { topic: "Away" });
  for (let sent = 0; sent < 10; sent++) {
    await alice.send(roomId, "Unheard");
    await server.meter.settle();
  }
  expect(await readsOfSend(alice, roomId)).toEqual({ calls: 1, readsViews: false });
  expect(await toldBy(() => alice.send(roomId, "First"))).toEqual(WAKE);
  expect(await toldBy(() => alice.send(roomId, "Second"))).toEqual(NEWS);
});
