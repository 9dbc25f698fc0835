// @module-tag slow
// These tests fail if one call to D1 reads too many rows, or if the capped heap runs out.
import { expect, test } from "vitest";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { publicRoom } from "../rooms/requests.ts";
import { ACCEPTED, connect, Connection, firstSync, oneList } from "../sliding-sync/connection.ts";
import {
  addMembers,
  copyRoom,
  inflateInvites,
  repeatMessage,
  repeatReceipt,
  stir,
} from "./bulk.ts";

const server = useServer({ capHeap: true });

const LAZY = { room: { state: { lazy_load_members: true } } };
const EVERYTHING = oneList({ required_state: [["*", "*"]] });
const BIG = "x".repeat(60_000);

const pair = async (): Promise<[User, User]> => [
  await server.register("alice"),
  await server.register("bob"),
];
const named = (events: Json[], name: string): string[] =>
  events.map(({ state_key }) => state_key).filter((key) => key?.startsWith(`@${name}`));

/** Each of that many members is there exactly once. */
function expectMembers(events: Json[], name: string, count: number): void {
  const found = named(events, name);
  expect([found.length, new Set(found).size]).toEqual([count, count]);
}

/** The rooms of as many responses as it takes to hear of `count`. */
async function drain(connection: Connection, count: number): Promise<Json> {
  const rooms = {};
  while (Object.keys(rooms).length < count) {
    const { body, bytes } = await connection.request();
    expect(Object.keys(body.rooms)).not.toEqual([]);
    expect(bytes.length).toBeLessThan(6_000_000);
    connection.pos = body.pos;
    Object.assign(rooms, body.rooms);
  }
  return rooms;
}

test("60 MB of one room's state comes whole", async () => {
  const [alice] = await pair();
  const roomId = await alice.createRoom();
  for (let part = 0; part < 4; part++)
    await addMembers(server, roomId, { name: `wordy${part}_`, count: 250, padding: 60_000 });
  expectMembers((await alice.sync()).rooms.join[roomId].state.events, "wordy", 1000);
  expectMembers((await firstSync(alice, EVERYTHING)).rooms[roomId].required_state, "wordy", 1000);
});

test("a room of many members gives all its state, its changes and its devices", async () => {
  const [alice, bob] = await pair();
  const roomId = await publicRoom(alice, [], { name: "Old" });
  const small = await alice.createRoom();
  const [since, bobSince] = [(await alice.sync()).next_batch, (await bob.sync()).next_batch];
  const connection = await connect(alice, EVERYTHING);
  await addMembers(server, roomId, { name: "member", count: 6000 });
  await stir(server, "member", 6000);
  await alice.setState(roomId, "m.room.name", { name: "New" });
  await bob.join(roomId);

  const changes = await alice.sync({ since });
  expectMembers(changes.rooms.join[roomId].state.events, "member", 6000);
  expect(changes.rooms.join[roomId].state.events).toHaveLength(6000);
  expect(changes.rooms.join[roomId].timeline.events).toHaveLength(2);
  expect(changes.device_lists.changed).toHaveLength(6001);
  expect(changes.presence.events).toHaveLength(1000);

  const whole = await alice.sync({
    since,
    full_state: true,
    filter: { room: { timeline: { limit: 2 } } },
  });
  const { events } = whole.rooms.join[roomId].state;
  expectMembers(events, "member", 6000);
  // The state is that at the start of the timeline, which has the new name and Bob's join.
  expect(events.filter(({ type }: Json) => type === "m.room.name")).toMatchObject([
    { content: { name: "Old" } },
  ]);
  expect(named(events, "bob")).toEqual([]);
  expect(Object.keys(whole.rooms.join)).toEqual([roomId, small]);

  const joined = await bob.sync({ since: bobSince, filter: LAZY });
  expect(named(joined.rooms.join[roomId].state.events, "member")).toEqual([]);
  expect(joined.device_lists.changed).toHaveLength(6002);
  await bob.leave(roomId);
  expect((await bob.sync({ since: joined.next_batch })).device_lists.left).toHaveLength(6001);

  const slid = (await connection.sync()).rooms[roomId];
  expect(slid).toMatchObject({ initial: true, name: "New" });
  expectMembers(slid.required_state, "member", 6000);
  const stateAtV4 = async (required_state: object) => {
    const room_subscriptions = { [roomId]: { timeline_limit: 0, required_state } };
    const { body, meter } = await alice.post(ACCEPTED, { room_subscriptions });
    return { state: body.rooms[roomId].required_state, rowsRead: meter.rowsRead };
  };
  const [state_key] = named(slid.required_state, "member");
  expectMembers(
    (await stateAtV4({ include: [{}], exclude: [{ state_key }] })).state,
    "member",
    5999,
  );
  const lazy = await stateAtV4({
    include: [{}, { type: "m.room.member", state_key }],
    lazy_members: true,
  });
  expect(named(lazy.state, "member")).toEqual([state_key]);
  expect(lazy.rowsRead).toBeLessThan(1000);
  expectMembers((await ok(alice.get("/initialSync"))).rooms[0].state, "member", 6000);
  expectMembers((await ok(alice.get(path`/rooms/${roomId}/initialSync`))).state, "member", 6000);
});

test("an invitee with 400 invites of 300 KB can sync", async () => {
  const [alice, bob] = await pair();
  await copyRoom(server, await alice.createRoom({ invite: [bob.userId] }), 399);
  await inflateInvites(server, bob, 300_000);
  const invites = Object.values<Json>((await bob.sync()).rooms.invite);
  expect(invites.map((room) => room.invite_state.events[0].content.topic.length)).toEqual(
    Array(400).fill(300_000),
  );
  const rooms = await drain(new Connection(bob, oneList({ ranges: [[0, 39]] })), 40);
  expect(Object.values<Json>(rooms).map((room) => room.invite_state.length)).toEqual(
    Array(40).fill(1),
  );
});

test("a timeline of large events is limited, and its token leads to the rest", async () => {
  const [alice] = await pair();
  const roomId = await alice.createRoom();
  const since = (await alice.sync()).next_batch;
  await alice.send(roomId, BIG);
  await repeatMessage(server, roomId, 79);
  const filter = { room: { timeline: { limit: 100 } } };
  const { timeline } = (await alice.sync({ since, filter })).rooms.join[roomId];
  expect(timeline.limited).toBe(true);
  expect(timeline.events.length).toBeLessThan(30);
  const left = 80 - timeline.events.length;
  const { chunk } = await alice.messages(roomId, { from: timeline.prev_batch, limit: left + 1 });
  expect(chunk.filter(({ type }: Json) => type === "m.room.message")).toHaveLength(left);

  const slid = (await firstSync(alice, oneList({ timeline_limit: 100 }))).rooms[roomId];
  expect([slid.limited, slid.timeline.length]).toEqual([true, timeline.events.length]);

  const first = await ok(alice.get("/events", { from: since, timeout: 0 }));
  const second = await ok(alice.get("/events", { from: first.end, timeout: 0 }));
  expect(first.chunk.length).toBeLessThan(80);
  expect(new Set([...first.chunk, ...second.chunk].map(({ event_id }) => event_id)).size).toBe(80);
});

test("a filter that matches nothing recent stops looking, and says that the timeline is limited", async () => {
  const [alice] = await pair();
  const roomId = await alice.createRoom();
  const since = (await alice.sync()).next_batch;
  const rare = await alice.send(roomId, {}, "org.example.rare");
  await alice.send(roomId, "Hello");
  const filter = { room: { timeline: { types: ["org.example.rare"] } } };
  const timeline = async () => (await alice.sync({ since, filter })).rooms.join[roomId].timeline;
  await repeatMessage(server, roomId, 1000);
  expect(await timeline()).toMatchObject({ limited: false, events: [{ event_id: rare }] });
  await repeatMessage(server, roomId, 5000);
  expect(await timeline()).toMatchObject({ limited: true, events: [] });
});

test("many rooms with many unread messages are all counted", async () => {
  const [alice, bob] = await pair();
  const roomId = await publicRoom(alice, [bob]);
  await alice.send(roomId, "Hello");
  await server.meter.settle();
  await repeatMessage(server, roomId, 519);
  await copyRoom(server, roomId, 59);
  const filter = { room: { timeline: { limit: 1 } } };
  const { body, meter } = await bob.get("/sync", { filter });
  expect(meter.calls).toBeLessThan(20);
  const rooms = Object.values<Json>(body.rooms.join);
  expect(rooms.map((room) => room.unread_notifications.notification_count)).toEqual(
    Array(60).fill(500),
  );
  const slid = Object.values<Json>((await firstSync(bob, oneList({ timeline_limit: 1 }))).rooms);
  expect(slid.map((room) => room.notification_count)).toEqual(Array(60).fill(500));
});

test("the largest requests that are accepted are answered within the bounds", async () => {
  const [alice, bob] = await pair();
  const roomId = await publicRoom(alice, [bob]);
  const since = (await bob.sync()).next_batch;
  await ok(
    alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true, timeout: 30_000 }),
  );
  await alice.send(roomId, "Hello");
  const patterns = (prefix: string) => Array.from({ length: 6 }, (_, n) => `${prefix}${n}*`);
  const timeline = {
    types: [...patterns("a").slice(1), "m.*"],
    not_types: patterns("b"),
    senders: [alice.userId],
    not_senders: [bob.userId],
    contains_url: false,
  };
  const { rooms } = await bob.sync({ since, filter: { room: { ...LAZY.room, timeline } } });
  expect(rooms.join[roomId].timeline.events).toHaveLength(1);

  await server.meter.settle();
  await copyRoom(server, roomId, 299);
  const list = {
    ranges: [[0, 199]],
    timeline_limit: 0,
    required_state: [],
    filters: { is_encrypted: false, not_room_types: patterns("c"), not_tags: patterns("d") },
  };
  const lists = Object.fromEntries(Array.from({ length: 20 }, (_, n) => [n, list]));
  const reply = await firstSync(bob, { lists });
  expect(Object.values(reply.lists)).toEqual(Array(20).fill({ count: 300 }));
  expect(Object.keys(reply.rooms)).toHaveLength(200);
});

test("a flood of receipts arrives whole, in one stream or over several sliding responses", async () => {
  const [alice] = await pair();
  const roomId = await alice.createRoom();
  const eventId = await alice.send(roomId, "Hello");
  const since = (await alice.sync()).next_batch;
  const connection = await connect(alice, {
    ...oneList(),
    extensions: { receipts: { enabled: true } },
  });
  await ok(alice.post(path`/rooms/${roomId}/receipt/m.read/${eventId}`, {}));
  await repeatReceipt(server, roomId, 60_000);
  const readersIn = (events: Json[]) =>
    new Set(events.flatMap(({ content }) => Object.keys(content[eventId]["m.read"])));

  const { events } = (await alice.sync({ since })).rooms.join[roomId].ephemeral;
  expect(readersIn(events).size).toBe(60_001);
  expect([...readersIn(events.slice(-1))]).toEqual(
    expect.arrayContaining([alice.userId, "@reader60000:far.example"]),
  );

  const slid: Json[] = [];
  for (;;) {
    const event = (await connection.sync()).extensions.receipts?.rooms[roomId];
    if (!event) break;
    expect(readersIn([event]).size).toBeLessThanOrEqual(3501);
    slid.push(event);
  }
  expect(readersIn(slid).size).toBe(60_001);
});
