import { describe, expect, test } from "vitest";
import {
  ok,
  path,
  type PeerEvent,
  refuse,
  startPeer,
  useSharedServer,
} from "../../../support/index.ts";
import { bodiesOf, idsOf, numbered, scrollBack, stateIdsOf, useScenes } from "./scene.ts";

const server = useSharedServer({ federate: true });
const { host, joined } = useScenes(server);

test.each(["1", "12"])(
  "history from before a join reads in order, in version %s",
  async (version) => {
    const { alice, room, set, join, watch } = await host({ version });
    for (const [index, body] of numbered("Old", 110).entries()) {
      room.say(body);
      if (index % 40 === 0) set("m.room.topic", { topic: body });
    }
    await join();
    const news = await watch();
    const whole = idsOf(room.history(idsOf(room.tips)).toReversed());
    expect(idsOf(await scrollBack(alice, room.id, 45))).toEqual(whole);
    expect(idsOf(await scrollBack(alice, room.id))).toEqual(whole);
    expect(await news()).toEqual({});
  },
);

test("history reads in order across an outage, and a sync says that there is a gap", async () => {
  const { alice, room, push, set, join, watch, state } = await host();
  room.say("Before the join");
  await join();
  await push(room.say("Before the outage"));
  const news = await watch();
  set("m.room.topic", { topic: "Missed" });
  const missed = numbered("Missed", 60);
  for (const body of missed) room.say(body);
  await push(room.say("After"));

  const { timeline } = (await news()).join[room.id];
  expect([timeline.limited, bodiesOf(timeline.events)]).toEqual([
    true,
    [...missed.slice(10), "After"],
  ]);
  expect((await state("m.room.topic")).body.topic).toBe("Missed");
  const later = await watch();
  const whole = idsOf(room.history(idsOf(room.tips)).toReversed());
  expect(idsOf(await scrollBack(alice, room.id, 25))).toEqual(whole);
  expect(await later()).toEqual({});
});

test("a sync reports a gap even if the event after it is kept from clients", async () => {
  const { alice, peer, room, push, watch } = await joined();
  const news = await watch();
  const target = room.say("Regretted");
  room.say("Missed");
  const redaction = room.add({ type: "m.room.redaction", content: { redacts: target.id } });
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [redaction.pdu] }));
  await push(room.say("After"));
  expect((await news()).join[room.id].timeline.limited).toBe(true);
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Missed", "After"]);
});

test("an event that races our join does not make its parent reach clients as new", async () => {
  const { alice, room, push, join, watch } = await host();
  const prev = [room.say("Old")];
  await join();
  const news = await watch();
  await push(room.say("Racing", { prev }));
  expect(bodiesOf((await news()).join[room.id].timeline.events)).toEqual(["Racing"]);
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Old", "Racing"]);
});

test("a newly joined server's first message is taken, although it knows nothing from before its join", async () => {
  const { alice, peer, room, push, watch } = await joined();
  const news = await watch();
  const unheard = room.say("Not sent yet");
  const sender = peer.userId("newcomer");
  const entry = room.setMembership(sender, "join");
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [entry.pdu] }));
  peer.on("GET", "/v1/state_ids/:roomId", ({ query }) =>
    query.get("event_id") === unheard.id ? refuse(404, "M_NOT_FOUND") : undefined,
  );
  await push(room.say("Hello", { sender }));
  expect(bodiesOf((await news()).join[room.id].timeline.events)).toEqual(["Hello"]);
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Not sent yet", "Hello"]);
});

test("history that is sent again does not reach clients as new", async () => {
  const { peer, room, push, join, watch } = await host();
  const old = numbered("Old", 4).map((body) => room.say(body));
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [old[1]!.pdu] }));
  await join();
  const news = await watch();
  await push(old[2]);
  expect(await news()).toEqual({});
});

test("a delayed event is taken although another branch has since opened a gap", async () => {
  const { peer, room, push, watch } = await joined();
  const prev = room.tips;
  room.say("Unheard");
  const delayed = room.say("Delayed");
  room.say("Missed", { prev });
  room.say("Missed too", { prev: room.tips.slice(-1) });
  const fetched = room.say("Fetched", { prev: room.tips.slice(-1) });
  const undo = peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [fetched.pdu] }));
  await push(room.say("After the gap", { prev: [fetched] }));
  undo();

  const news = await watch();
  await push(delayed);
  expect(bodiesOf((await news()).join?.[room.id].timeline.events ?? [])).toContain("Delayed");
});

describe("an old event that comes among missing ones, after a shallower gap", () => {
  type Scene = Awaited<ReturnType<typeof host>>;

  /** Pushes a message, and gives its parent and these events as all that is missing. */
  async function pushWith({ peer, room, push }: Scene, others: PeerEvent[] = []) {
    const fields = { origin_server_ts: Date.now() + 1 };
    const events = [...others, room.say("Parent", { fields })].map(({ pdu }) => pdu);
    const undo = peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events }));
    await push(room.say("Child", { fields }));
    undo();
  }

  async function openGapAfter(scene: Scene, start: PeerEvent[]) {
    const { room } = scene;
    const { tips } = room;
    room.tips = start;
    room.say("Missed");
    await pushWith(scene);
    room.tips = tips;
  }

  test("does not reach clients as new if it is from before our join", async () => {
    const scene = await host();
    const { room, join, watch } = scene;
    const start = room.tips;
    const old = numbered("Old", 3).map((body) => room.say(body));
    await join();
    await openGapAfter(scene, start);
    const news = await watch();
    await pushWith(scene, old.slice(-1));
    expect(bodiesOf((await news()).join[room.id].timeline.events)).toEqual(["Parent", "Child"]);
  });

  test("does not close its own gap by being soft-failed", async () => {
    const scene = await joined();
    const { alice, room, push, member, outcomeOf } = scene;
    const sender = await member("bob");
    const start = room.tips;
    room.say("Behind");
    const late = room.say("Late", { sender });
    await pushWith(scene);
    await push(room.setMembership(sender, "ban", { sender: room.user }));
    await openGapAfter(scene, start);
    await pushWith(scene, [late]);
    expect(await outcomeOf(late)).toBe("soft-failed");
    expect(bodiesOf(await scrollBack(alice, room.id))).toContain("Behind");
  });
});

test("a transaction that needs more than we will fetch is not lost", async () => {
  const { alice, room, push } = await joined();
  const pushed = numbered("Pushed", 6).map((body) => {
    for (const missed of numbered(`Before ${body}:`, 50)) room.say(missed);
    return room.say(body);
  });
  await push(...pushed);
  const whole = idsOf(room.history(idsOf(room.tips)).toReversed());
  expect(idsOf(await scrollBack(alice, room.id))).toEqual(whole);
});

test("an event of great depth does not stop later gaps from being filled", async () => {
  const { alice, peer, room, push } = await joined();
  const prev = room.tips;
  const hidden = room.build({ content: {} });
  const deep = room.build({ content: {}, prev: [hidden], fields: { depth: 2 ** 50 } });
  const undo = peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [deep.pdu] }));
  await push(room.build({ content: {}, prev: [deep] }));
  undo();
  const fields = { origin_server_ts: Date.now() + 1 };
  room.say("One", { prev, fields });
  room.say("Two", { fields });
  await push(room.say("Three", { fields }));
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["One", "Two", "Three"]);
});

test("a merge is taken although one branch fills the reply", async () => {
  const { room, push, outcomeOf } = await joined();
  const short = room.build();
  for (const body of numbered("Long", 52)) room.say(body);
  const merge = room.say("Merge", { prev: [...room.tips, short] });
  await push(merge);
  expect([await outcomeOf(short), await outcomeOf(merge)]).toEqual(["accepted", "accepted"]);
});

test("events in a page that are forged, unauthorised or not asked for are left out", async () => {
  const { alice, peer, room, join } = await host();
  room.say("First");
  room.say("Forged", { key: peer.makeKey(peer.key.keyId) });
  room.say("Unauthorised", { sender: peer.userId("stranger") });
  room.say("Last");
  const stray = room.build({ content: { body: "Stray" } });
  const foreign = peer.createRoom().say("Foreign");
  await join();
  peer.on("GET", "/v1/backfill/:roomId", ({ query }) => ({
    pdus: [null, {}, ...[stray, foreign, ...room.history(query.getAll("v"))].map(({ pdu }) => pdu)],
  }));
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["First", "Last"]);
});

test("backfill goes on past an event that the other server leaves out", async () => {
  const { alice, peer, room, join } = await host();
  room.say("First");
  const rejected = room.say("Rejected", { sender: peer.userId("stranger") });
  room.say("Last");
  await join();
  peer.on("GET", "/v1/backfill/:roomId", ({ query }) => ({
    pdus: room.history(query.getAll("v")).flatMap(({ id, pdu }) => (id === rejected.id ? [] : pdu)),
  }));
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["First", "Last"]);
});

test("a server that has only part of the history gives that part", async () => {
  const { alice, room, join } = await host();
  const lost = room.say("Lost");
  room.say("Kept");
  await join();
  room.events.delete(lost.id);
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Kept"]);
});

test("redactions and relations apply to backfilled events", async () => {
  const { alice, room, push, join, read } = await host();
  const [root, regretted] = [room.say("Root"), room.say("Regretted")];
  const relatesTo = { rel_type: "m.thread", event_id: root.id };
  const [reply, withdrawn] = ["Reply", "Withdrawn"].map((body) =>
    room.add({ content: { msgtype: "m.text", body, "m.relates_to": relatesTo } }),
  );
  room.add({ type: "m.room.redaction", content: { redacts: withdrawn!.id } });
  await join();
  await push(room.add({ type: "m.room.redaction", content: { redacts: regretted.id } }));

  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Root", "Reply"]);
  const { chunk } = await ok(
    alice.get(path`/_matrix/client/v1/rooms/${room.id}/relations/${root.id}`),
  );
  expect(idsOf(chunk)).toEqual([reply!.id]);
  expect((await ok(read(root))).unsigned["m.relations"]["m.thread"].count).toBe(1);
});

test("history waits for a server that is down, and comes from another if it can", async () => {
  const { alice, peer, room, push, join } = await host();
  room.say("Old");
  await join();
  await push(room.say("New"));
  await peer.stop();
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["New"]);

  await peer.start();
  const other = await startPeer();
  other.rooms.set(room.id, room);
  await push(room.setMembership(other.userId("carol"), "join", { key: other.key }));
  await peer.stop();
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Old", "New"]);
});

test("a gap that nobody can fill does not hide an earlier one", async () => {
  const { alice, peer, room, push, join } = await host();
  room.say("Old");
  await join();
  const lost = room.say("Lost");
  const kept = room.say("Kept");
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [kept.pdu] }));
  peer.on("GET", "/v1/backfill/:roomId", ({ query }) =>
    query.get("v") === lost.id ? refuse(404, "M_NOT_FOUND") : undefined,
  );
  await push(room.say("New"));
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Old", "Kept", "New"]);
});

test("a rejoin after everyone left takes the room as it is now", async () => {
  const { alice, peer, room, push, set, member, join } = await joined();
  const bob = await member("bob");
  await push(room.say("First stay"));
  await alice.leave(room.id);
  await expect
    .poll(() => room.state("m.room.member", alice.userId).pdu.content.membership)
    .toBe("leave");
  await push(room.say("While away"));
  set("m.room.name", { name: "Renamed" });
  room.setMembership(bob, "leave");
  room.setMembership(peer.userId("carol"), "join");

  await join();
  expect(await stateIdsOf(alice, room.id)).toEqual(idsOf(room.currentState()).toSorted());
  await push(room.say("Second stay", { sender: peer.userId("carol") }));
  const whole = idsOf(room.history(idsOf(room.tips)).toReversed());
  expect(idsOf(await scrollBack(alice, room.id))).toEqual(whole);
});
