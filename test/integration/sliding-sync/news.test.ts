// @module-tag slow
// Responses that are made from wakes, with no call to D1, must be those that D1 would give.
import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { type Json, ok, path, type Reply, type User, useServer } from "../../support/index.ts";
import { bodiesOf, publicRoom, sendEach, text, useCast } from "../rooms/requests.ts";
import { connect, Connection, encryption, roomList, stateKeysOf } from "./connection.ts";

const server = useServer();
let alice: User, carol: User;
useCast(server, (users) => ([alice, , carol] = users));

/** Longer than any test, so that only a wake ends the wait. */
const NEVER = 100_000;

const comparable = (body: Json): Json =>
  JSON.parse(
    JSON.stringify(body, (key, value) => (["age", "pos"].includes(key) ? undefined : value)),
  );

/** Two connections of one device. One polls as a client does, and its twin always reads D1. */
class Twins {
  readonly polling: Connection;
  readonly #reading: Connection;

  constructor(user: User, body: object) {
    this.polling = new Connection(user, body);
    this.#reading = new Connection(user, { ...body, conn_id: "twin" });
  }

  async catchUp(): Promise<this> {
    for (let round = 0; round < 2; round++) {
      await server.untilWoken();
      await server.meter.settle();
      await this.polling.sync();
      await this.#reading.sync();
    }
    await server.meter.settle();
    return this;
  }

  /** Polls once all wakes have arrived, and checks the response against the twin's. */
  async next(timeout = NEVER): Promise<Reply> {
    await server.meter.settle();
    return this.#check(await this.polling.request(timeout));
  }

  /** Does something while a poll is waiting. */
  async during(action: () => Promise<unknown>): Promise<Reply> {
    await server.meter.settle();
    const reply = this.polling.request(NEVER);
    await server.meter.untilWaiting(this.polling.user.userId);
    await action();
    return this.#check(await reply);
  }

  async #check(reply: Reply): Promise<Reply> {
    this.polling.pos = reply.body.pos;
    await server.meter.settle();
    expect(comparable(reply.body)).toEqual(comparable(await this.#reading.sync()));
    return reply;
  }
}

/** A user in two rooms, of which the second was active last. */
async function scene(bodyFor: (roomId: string) => object = () => roomList()) {
  const bob = await server.register("bob");
  // A room reads news only for those who held a lease at its last commit.
  await (await connect(bob, {})).sync();
  const other = await publicRoom(alice, [bob]);
  const roomId = await publicRoom(alice, [carol, bob]);
  return { bob, roomId, other, twins: await new Twins(bob, bodyFor(roomId)).catchUp() };
}

function withoutD1({ body, meter }: Reply): Json {
  expect(meter.d1Calls).toBe(0);
  return body;
}

const mark = (user: User, roomId: string, markers: object) =>
  ok(user.post(path`/rooms/${roomId}/read_markers`, markers));
const heard = (body: Json, roomId: string) => bodiesOf(body.rooms[roomId]?.timeline ?? []);
const spoilNews = (user: User, effect) =>
  server.meter.fault({ method: "deliverNews", target: user.userId, effect });

test("idle polls and messages make no call to D1, and save nothing", async () => {
  const { bob, roomId, other, twins } = await scene();
  const { log } = await server.meter.measure(async () => {
    for (let polls = 0; polls < 2; polls++)
      expect(withoutD1(await twins.next(1)).rooms).toEqual({});
    const first = withoutD1(await twins.during(() => alice.send(roomId, "One"))).rooms[roomId];
    expect(first).toMatchObject({ num_live: 1, limited: false, notification_count: 1 });
    expect(stateKeysOf(first)).toEqual([`m.room.member ${alice.userId}`]);

    await alice.send(roomId, { ...text("You"), "m.mentions": { user_ids: [bob.userId] } });
    await alice.send(other, "Elsewhere");
    const { rooms } = withoutD1(await twins.next());
    expect(rooms[roomId]).toMatchObject({ notification_count: 2, highlight_count: 1 });
    expect(stateKeysOf(rooms[roomId])).toEqual([]);
    expect(rooms[other].bump_stamp).toBeGreaterThan(rooms[roomId].bump_stamp);

    const own = withoutD1(await twins.during(() => bob.send(roomId, "Mine"))).rooms[roomId];
    expect(own.notification_count).toBe(0);
    expect(own.timeline[0].unsigned.transaction_id).toBeDefined();
  });
  expect(log.filter(({ method }) => method === "saveConnection")).toEqual([]);
});

test("a limited timeline comes from news, unless it may need bundled aggregations", async () => {
  const { bob, roomId, twins } = await scene();
  await sendEach(alice, roomId, ["One", "Two"]);
  const room = withoutD1(await twins.next()).rooms[roomId];
  expect([bodiesOf(room.timeline), room.limited]).toEqual([["Two"], true]);
  const { chunk } = await bob.messages(roomId, { from: room.prev_batch, limit: 1 });
  expect(bodiesOf(chunk)).toEqual(["One"]);

  const lists = { all: { ranges: [[0, 9]], timeline_limit: 2 } };
  const deeper = await new Twins(bob, { lists }).catchUp();
  await alice.send(roomId, "Cut off");
  const root = await alice.send(roomId, "Root");
  await alice.send(roomId, {
    ...text("Reply"),
    "m.relates_to": { rel_type: "m.thread", event_id: root },
  });
  const [first] = (await deeper.next()).body.rooms[roomId].timeline;
  expect(first.unsigned["m.relations"]["m.thread"].count).toBe(1);
});

test("a reaction does not bump its room", async () => {
  const { roomId, twins } = await scene((open) => roomList(19, open));
  const event_id = await alice.send(roomId, "One");
  expect(withoutD1(await twins.next()).rooms[roomId].bump_stamp).toBeDefined();
  const relation = { "m.relates_to": { rel_type: "m.annotation", event_id, key: "+" } };
  await ok(carol.put(path`/rooms/${roomId}/send/m.reaction/${randomUUID()}`, relation));
  const room = withoutD1(await twins.next()).rooms[roomId];
  expect([room.timeline.length, room.bump_stamp]).toEqual([1, undefined]);
});

test("typing, receipts and read markers make no call to D1, and D1 does not repeat them", async () => {
  const { bob, roomId, twins } = await scene();
  const typing = { typing: true, timeout: 60_000 };
  await ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, typing));
  const typed = withoutD1(await twins.next()).extensions.typing.rooms[roomId];
  expect(typed.content.user_ids).toEqual([alice.userId]);

  const [first, second] = [await carol.send(roomId, "One"), await carol.send(roomId, "Two")];
  await twins.next();
  await mark(bob, roomId, { "m.read": first, "m.fully_read": first });
  const { rooms, extensions } = withoutD1(await twins.next());
  expect(rooms[roomId].notification_count).toBe(1);
  expect(Object.keys(extensions.receipts.rooms[roomId].content)).toEqual([first]);

  await mark(bob, roomId, { "m.fully_read": second });
  expect(withoutD1(await twins.next()).extensions.account_data.rooms[roomId]).toEqual([
    { type: "m.fully_read", content: { event_id: second } },
  ]);
  expect((await twins.next(0)).body.extensions.account_data.rooms).toEqual({});
});

test("the encryption connection makes no call to D1, whatever is said in rooms", async () => {
  const { bob, roomId, twins } = await scene(() => encryption());
  await mark(bob, roomId, { "m.fully_read": await alice.send(roomId, "Hello") });
  withoutD1(await twins.next(1));

  const messages = { [bob.userId]: { [bob.deviceId]: {} } };
  const sent = await twins.during(() => ok(alice.put("/sendToDevice/org.example/1", { messages })));
  const { events, next_batch } = withoutD1(sent).extensions.to_device;
  expect(events).toHaveLength(1);
  twins.polling.body = encryption(next_batch);
  expect(withoutD1(await twins.polling.request(1)).extensions.to_device.events).toEqual([]);
  await server.meter.settle();
  expect(
    await server.object("UserSyncObject", bob.userId).query("SELECT 1 FROM to_device_messages"),
  ).toEqual([]);
});

test("key counts make no call to D1", async () => {
  const { bob, twins } = await scene(() => encryption());
  const one_time_keys = { "signed_curve25519:A": { key: "a", signatures: {} } };
  await ok(bob.post("/keys/upload", { one_time_keys }));
  const { e2ee } = withoutD1(await twins.next()).extensions;
  expect(e2ee.device_one_time_keys_count).toEqual({ signed_curve25519: 1 });
});

test("a room that enters the range is read from D1, and one that left resumes after its news", async () => {
  const { bob, roomId, other, twins } = await scene(() => roomList(0));
  const first = await alice.send(roomId, "One");
  await mark(bob, roomId, { "m.read": first });
  expect(heard(withoutD1(await twins.next()), roomId)).toEqual(["One"]);

  await alice.send(other, "Enters");
  expect((await twins.next()).body.rooms[other].initial).toBe(true);
  await alice.send(roomId, "Two");
  const { rooms, extensions } = (await twins.next()).body;
  expect([bodiesOf(rooms[roomId].timeline), rooms[roomId].limited]).toEqual([["Two"], false]);
  expect(extensions.receipts.rooms).toEqual({});
});

test("a read marker survives news that turns out to need D1", async () => {
  const { bob, roomId, other, twins } = await scene((open) => roomList(0, open));
  await mark(bob, other, { "m.fully_read": await alice.send(other, "Hello") });
  await alice.send(roomId, "Back on top");
  await twins.next();
  await mark(bob, roomId, { "m.fully_read": await alice.send(roomId, "Read") });
  await alice.send(other, "Enters");
  const { body, meter } = await twins.next();
  expect(meter.d1Calls).toBeGreaterThan(0);
  expect(body.extensions.account_data.rooms[roomId]).toMatchObject([{ type: "m.fully_read" }]);
});

test("a pos that is retried gives the same events, and none that came before it", async () => {
  const { roomId, twins } = await scene((open) => roomList(19, open));
  await alice.send(roomId, "One");
  withoutD1(await twins.next());
  await alice.send(roomId, "Two");
  await server.meter.settle();
  expect(heard(withoutD1(await twins.polling.request(NEVER)), roomId)).toEqual(["Two"]);
  await alice.send(roomId, "Three");
  const again = await twins.polling.sync(undefined, NEVER);
  expect(heard(again, roomId)).toEqual(["Two", "Three"]);
  expect(again.rooms[roomId]).toMatchObject({ num_live: 2, notification_count: 3 });
});

test("news that is late in one room is not skipped by news from another", async () => {
  const { bob, roomId, other, twins } = await scene();
  const held = await spoilNews(bob, "hold");
  await alice.send(other, "Late");
  await held.untilHit();
  await alice.send(roomId, "Prompt");
  const first = await twins.polling.sync(undefined, NEVER);
  const second = await twins.polling.sync();
  await held.release();
  expect([heard(first, roomId), heard(first, other)]).toEqual([["Prompt"], []]);
  expect([heard(second, roomId), heard(second, other)]).toEqual([[], ["Late"]]);
});

test("counts that an ignore lowered are sent, although news overtook its wake", async () => {
  const { bob, roomId, twins } = await scene();
  await carol.send(roomId, "Noise");
  await twins.next();
  const held = await server.meter.fault({ method: "wake", target: bob.userId, effect: "hold" });
  const ignoring = bob.put(path`/user/${bob.userId}/account_data/m.ignored_user_list`, {
    ignored_users: { [carol.userId]: {} },
  });
  await held.untilHit();
  await alice.send(roomId, "Hello");
  expect((await twins.polling.sync(undefined, NEVER)).rooms[roomId].notification_count).toBe(2);
  await held.release();
  await ok(ignoring);
  expect((await twins.polling.sync(undefined, NEVER)).rooms[roomId].notification_count).toBe(1);
});

test("a changed config, a state event and a logout each hold from the next request", async () => {
  const { bob, roomId, twins } = await scene();
  await alice.setState(roomId, "m.room.name", { name: "Named" });
  expect((await twins.next()).body.rooms[roomId].name).toBe("Named");
  const opened = await twins.polling.sync(roomList(19, roomId), NEVER);
  expect(opened.rooms[roomId].unstable_expanded_timeline).toBe(true);
  await ok(bob.post("/logout", {}));
  expect(await twins.polling.request(NEVER)).toBeRefused(401, "M_UNKNOWN_TOKEN");
});

test("a first sync gets nothing that was sent after its token was revoked", async () => {
  const user = await server.register();
  await ok(user.get("/account/whoami"));
  const socket = await server.meter.fault({ method: "fetch", from: "/sync$", effect: "hold" });
  const reply = new Connection(user, encryption()).request();
  await socket.untilHit();
  await user.login({ device_id: user.deviceId });
  const messages = { [user.userId]: { [user.deviceId]: { secret: true } } };
  await ok(alice.put(path`/sendToDevice/test/${randomUUID()}`, { messages }));
  await socket.release();
  expect(await reply).toBeRefused(401, "M_UNKNOWN_TOKEN");
});
