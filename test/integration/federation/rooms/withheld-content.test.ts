import { expect, test } from "vitest";
import { ok, path, refuse, startPeer, useServer } from "../../../support/index.ts";
import { bodiesOf, idsOf, scrollBack, useScenes } from "./scene.ts";

const server = useServer({ federate: true });
const { host, joined } = useScenes(server);

const emptied = ({ pdu }) => ({ ...pdu, content: {} });

test.each(["1", "12"])(
  "a whole copy fills in a redacted message, in version %s",
  async (version) => {
    const { alice, room, push, read } = await joined({ version });
    const root = room.say("Root");
    const content = {
      body: "Whole",
      url: "mxc://localhost/file",
      "m.relates_to": { rel_type: "m.thread", event_id: root.id },
    };
    const reply = room.add({ content });
    await push(root, emptied(reply));
    await push({ ...reply.pdu, content: { body: "Forged" } });
    expect((await ok(read(reply))).content).toEqual({});

    expect((await push(reply))[reply.id]).toEqual({});
    await push(emptied(reply));
    expect((await ok(read(reply))).content).toEqual(content);
    expect(idsOf(await scrollBack(alice, room.id)).slice(-2)).toEqual([root.id, reply.id]);
    const thread = await ok(
      alice.get(path`/_matrix/client/v1/rooms/${room.id}/relations/${root.id}`),
    );
    const files = await alice.messages(room.id, { filter: JSON.stringify({ contains_url: true }) });
    expect([idsOf(thread.chunk), idsOf(files.chunk)]).toEqual([[reply.id], [reply.id]]);
  },
);

test("search finds a message that was filled in after it had been indexed", async () => {
  const { alice, room, push } = await joined();
  const search = async () => {
    const room_events = { search_term: "marmalade" };
    const reply = await ok(alice.post("/search", { search_categories: { room_events } }));
    return reply.search_categories.room_events.results.map(({ result }) => result.event_id);
  };
  const message = room.say("Marmalade");
  await push(emptied(message));
  expect(await search()).toEqual([]);
  await push(message);
  expect(await search()).toEqual([message.id]);
});

test("backfill fills in a message that came redacted as the parent of another", async () => {
  const { alice, peer, room, push } = await joined();
  const [missed, kept] = [room.say("Missed"), room.say("Kept")];
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [kept.pdu] }));
  peer.on("GET", "/v1/event/:eventId", ({ params }) =>
    params.eventId === missed.id ? { pdus: [emptied(missed)] } : refuse(404, "M_NOT_FOUND"),
  );
  await push(room.say("New"));
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Missed", "Kept", "New"]);
});

test.each([
  ["withheld", 1, ["Missed", "Kept", "New"]],
  ["redacted", 0, ["Kept", "New"]],
])("backfill asks a second server for a %s message %i times", async (why, times, bodies) => {
  const { alice, peer, room, push, member } = await joined();
  const second = await startPeer();
  await member("bob");
  await push(room.setMembership(second.userId("carol"), "join", { key: second.key }));
  const [missed, between] = [room.say("Missed"), room.add({ type: "m.ping", content: {} })];
  const kept = room.say("Kept");
  let asked = 0;
  peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [kept.pdu] }));
  peer.on("GET", "/v1/backfill/:roomId", ({ query }) => ({
    pdus: room
      .history(query.getAll("v"))
      .map((each) => (each === missed ? emptied(each) : each.pdu)),
  }));
  second.on("GET", "/v1/backfill/:roomId", () => {
    asked++;
    return { pdus: [between.pdu, missed.pdu] };
  });
  await push(room.say("New"));
  if (why === "redacted")
    await push(room.add({ type: "m.room.redaction", content: { redacts: missed.id } }));

  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(bodies);
  expect(asked).toBe(times);
});

test("a whole copy fills in a state event, and a sync brings it again", async () => {
  const { push, set, state, room, watch } = await joined();
  const topic = set("m.room.topic", { topic: "Whole" });
  await push(emptied(topic));
  const news = await watch();
  await push(topic);
  expect(await ok(state("m.room.topic"))).toEqual({ topic: "Whole" });
  expect((await news()).join[room.id].state.events).toMatchObject([
    { event_id: topic.id, content: { topic: "Whole" } },
  ]);
});

test("a whole copy does not change power levels that were authorised without it", async () => {
  const { push, set, state, room } = await joined({ version: "10" });
  const users = { [room.user]: 100 };
  const levels = set("m.room.power_levels", { users, invite: 200 });
  await push({ ...levels.pdu, content: { users } });
  await push(levels);
  expect(await ok(state("m.room.power_levels"))).toEqual({ users });
});

test("a whole copy does not fill in state whose redaction may lie in a gap", async () => {
  const { alice, push, set, state, room, join } = await host();
  const topic = set("m.room.topic", { topic: "Abuse" });
  const whole = topic.pdu;
  room.add({ type: "m.room.redaction", content: { redacts: topic.id } });
  topic.pdu = emptied(topic);
  await join();
  await push(whole);
  expect(await ok(state("m.room.topic"))).toEqual({});
  await scrollBack(alice, room.id);
  await push(whole);
  expect(await ok(state("m.room.topic"))).toEqual({});
});

test("a redaction that first came without its target takes effect when it comes whole", async () => {
  const { room, push, read, watch } = await joined({ version: "10" });
  const message = room.say("Regretted");
  const redaction = room.add({
    type: "m.room.redaction",
    content: {},
    fields: { redacts: message.id },
  });
  await push(message, { ...redaction.pdu, redacts: undefined });
  expect((await ok(read(message))).content.body).toBe("Regretted");
  const news = await watch();
  await push(redaction);
  expect((await ok(read(message))).content).toEqual({});
  expect((await news()).join[room.id].timeline.events).toMatchObject([{ redacts: message.id }]);
});

test("another event with the same ID fills in nothing", async () => {
  const { room, push, read } = await joined({ version: "1" });
  const first = room.say("First");
  await push(emptied(first));
  await push(room.forge({ content: { body: "Second" }, fields: { event_id: first.id } }));
  expect((await ok(read(first))).content).toEqual({});
});

test("a whole copy does not undo a redaction", async () => {
  const { room, push, read } = await joined();
  const message = room.say("Regretted");
  await push(message, room.add({ type: "m.room.redaction", content: { redacts: message.id } }));
  expect((await push(message))[message.id]).toEqual({});
  expect((await ok(read(message))).content).toEqual({});
});

test("a whole copy does not bring back what retention has passed", async () => {
  const { room, push, read } = await joined();
  const message = room.say("Old");
  await push(emptied(message));
  await server.query("UPDATE retention SET expired_to = (SELECT max(event_key) FROM events)");
  await push(message);
  expect((await ok(read(message))).content).toEqual({});
});
