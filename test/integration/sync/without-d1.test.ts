// Replies that are made from a wake's news, with no call to D1, must be those that D1 would give.
import { randomUUID } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { ok, path, slow, type User, useServer } from "../../support/index.ts";
import {
  bodiesOf,
  membersIn,
  publicRoom,
  putMessage,
  sendEach,
  text,
  useCast,
} from "../rooms/requests.ts";
import { Follower, heard } from "./follower.ts";

const server = useServer();
let alice: User, bob: User, carol: User, twin: User, third: User;
useCast(server, (users) => ([alice, bob, carol] = users));
beforeAll(async () => void ([twin, third] = [await bob.login(), await bob.login()]));
// A room sends news only if it knew of a lease before the commit.
beforeAll(async () => {
  await bob.sync();
});

async function scene(params: object = {}) {
  const roomId = await publicRoom(alice, [bob, carol]);
  return { roomId, follower: await Follower.start(server, bob, params) };
}

const unread = (reply, roomId: string) => reply.body.rooms.join[roomId].unread_notifications;
const mark = (user: User, roomId: string, markers: object) =>
  ok(user.post(path`/rooms/${roomId}/read_markers`, markers));
const mention = (user: User) => ({ ...text("You"), "m.mentions": { user_ids: [user.userId] } });
const inThread = (root: string) => ({
  ...text("Reply"),
  "m.relates_to": { rel_type: "m.thread", event_id: root },
});

test("a poll that times out makes no call to D1, with a stored filter too", async () => {
  const { filter_id } = await ok(bob.post(path`/user/${bob.userId}/filter`, { room: {} }));
  const { follower } = await scene({ filter: filter_id });
  for (let polls = 0; polls < 3; polls++) {
    const reply = await follower.next({ timeout: 1 });
    expect(reply.meter.d1Calls).toBe(0);
    expect(reply.body.next_batch).toBe(follower.previous);
  }
});

test("a message reaches a waiting sync, and one that comes between two polls", async () => {
  const { roomId, follower } = await scene();
  const first = await follower.during(() => alice.send(roomId, "One"));
  expect(heard(first, roomId)).toEqual(["One"]);
  await follower.expectAsD1(first, twin);

  await sendEach(alice, roomId, ["Two", "Three"]);
  const second = await follower.next();
  expect(heard(second, roomId)).toEqual(["Two", "Three"]);
  expect(unread(second, roomId)).toEqual({ notification_count: 3, highlight_count: 0 });
  await follower.expectAsD1(second, twin);
});

test(
  "a message to fifty waiting members, and their next polls, take one call to D1",
  slow,
  async () => {
    const members = await Promise.all(Array.from({ length: 50 }, () => server.register()));
    const roomId = await publicRoom(alice, members);
    const followers = await Promise.all(members.map((user) => Follower.start(server, user)));
    const pollAll = (params?: object) => Promise.all(followers.map((each) => each.poll(params)));
    await alice.send(roomId, "Warming up");
    await pollAll();
    await server.meter.settle();
    const { log, result } = await server.meter.measure(async () => {
      const waiting = pollAll();
      for (const { userId } of members) await server.meter.untilWaiting(userId);
      await alice.send(roomId, "Hello");
      const replies = await waiting;
      await pollAll({ timeout: 1 });
      return replies;
    });
    expect(result.map((reply) => heard(reply, roomId))).toEqual(members.map(() => ["Hello"]));
    expect(log.filter(({ binding }) => binding === "DB")).toHaveLength(1);
  },
);

test("only the device that sent a message sees its transaction ID", async () => {
  const { roomId, follower } = await scene();
  const other = await Follower.start(server, twin);
  await ok(putMessage(bob, roomId, "Mine", "txn"));
  const replies = [await follower.next(), await other.next()];
  expect(replies.map(({ meter }) => meter.d1Calls)).toEqual([0, 0]);
  expect(
    replies.map(({ body }) => body.rooms.join[roomId].timeline.events[0].unsigned.transaction_id),
  ).toEqual(["txn", undefined]);
});

test("typing, to-device messages and key counts need no call to D1", async () => {
  const bob = await server.register();
  const roomId = await publicRoom(alice, [bob]);
  const follower = await Follower.start(server, bob);
  const typing = await follower.during(() =>
    ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true, timeout: 60_000 })),
  );
  expect(typing.body.rooms.join[roomId].ephemeral.events).toEqual([
    { type: "m.typing", content: { user_ids: [alice.userId] } },
  ]);

  const messages = { [bob.userId]: { [bob.deviceId]: { n: 1 } } };
  const toDevice = await follower.during(() =>
    ok(alice.put(path`/sendToDevice/test/${randomUUID()}`, { messages })),
  );
  expect(toDevice.body.to_device.events).toMatchObject([{ content: { n: 1 } }]);

  const one_time_keys = { "signed_curve25519:a": { key: "a", signatures: {} } };
  const keys = await follower.during(() => ok(bob.post("/keys/upload", { one_time_keys })));
  expect(keys.body.device_one_time_keys_count).toEqual({ signed_curve25519: 1 });
  expect([typing, toDevice, keys].map(({ meter }) => meter.d1Calls)).toEqual([0, 0, 0]);
  const object = server.object("UserSyncObject", bob.userId);
  await expect.poll(() => object.query("SELECT * FROM to_device_messages")).toEqual([]);
});

test.for([
  { room: { state: { lazy_load_members: true } } },
  { room: { state: { lazy_load_members: true }, timeline: { not_types: ["a.*"] } } },
  { room: { timeline: { types: ["a.*"], limit: 1 } } },
  { room: { timeline: { unread_thread_notifications: true } } },
  { event_fields: ["content", "sender", "type", "event_id", "origin_server_ts"] },
])("the filter %j applies to news", async (filter) => {
  const { roomId, follower } = await scene({ filter });
  const root = await alice.send(roomId, "Root");
  await carol.send(roomId, {}, "a.b");
  await alice.send(roomId, inThread(root));
  await follower.expectAsD1(await follower.next(), twin);
});

test("lazy loading gives each sender's member event", async () => {
  const { roomId, follower } = await scene({
    filter: { room: { state: { lazy_load_members: true } } },
  });
  const reply = await follower.during(() => carol.send(roomId, "Hello"));
  expect(membersIn(reply.body.rooms.join[roomId].state.events)).toEqual({ [carol.userId]: "join" });
  expect(reply.meter.d1Calls).toBe(0);
});

test.for([{ room: { timeline: { limit: 1 } } }, { event_format: "federation" }])(
  "D1 is read for what news cannot give to the filter %j",
  async (filter) => {
    const { roomId, follower } = await scene({ filter });
    await sendEach(alice, roomId, ["One", "Two"]);
    const reply = await follower.next();
    const { timeline } = reply.body.rooms.join[roomId];
    expect(reply.meter.d1Calls).toBeGreaterThan(0);
    expect(timeline).toMatchObject(
      filter.room ? { limited: true, events: [{}] } : { events: [{ hashes: {} }, { hashes: {} }] },
    );
  },
);

test("a poll with another filter is not answered from what the last one knew", async () => {
  const { roomId, follower } = await scene();
  await alice.send(roomId, "Hello");
  const reply = await follower.next({ timeout: 1, filter: { room: { not_rooms: [roomId] } } });
  expect(reply.body.rooms.join).toEqual({});
  expect(reply.meter.d1Calls).toBe(1);
});

test("unread counts follow mentions, threads, the user's receipts and their own messages", async () => {
  const filter = { room: { timeline: { unread_thread_notifications: true } } };
  const { roomId, follower } = await scene({ filter });
  const after = async (action: () => Promise<unknown>) => {
    await action();
    const reply = await follower.next();
    await follower.expectAsD1(reply, twin);
    const { unread_thread_notifications: threads = {} } = reply.body.rooms.join[roomId];
    return [unread(reply, roomId), ...Object.values(threads)].map(Object.values);
  };
  let root = "";
  expect(await after(async () => (root = await alice.send(roomId, "Root")))).toEqual([[1, 0]]);
  expect(await after(() => alice.send(roomId, mention(bob)))).toEqual([[2, 1]]);
  expect(await after(() => alice.send(roomId, mention(carol)))).toEqual([[3, 1]]);
  expect(await after(() => mark(third, roomId, { "m.read": root }))).toEqual([[2, 1]]);
  expect(await after(() => alice.send(roomId, inThread(root)))).toEqual([
    [2, 1],
    [1, 0],
  ]);
  expect(await after(() => third.send(roomId, "Mine"))).toEqual([
    [0, 0],
    [1, 0],
  ]);
});

test("unread counts are those of D1 at their cap", slow, async () => {
  const roomId = await publicRoom(alice, [bob, carol]);
  await Promise.all(Array.from({ length: 497 }, () => alice.send(roomId, "Filler")));
  const follower = await Follower.start(server, bob);
  // No sync heard the fillers, so the room reads news again only after this wake.
  await follower.during(() => alice.send(roomId, "Filler"));
  const steps = [];
  const notice = { msgtype: "m.notice", body: "Quiet" };
  const keyword = path`/pushrules/global/override/notices`;
  const conditions = [{ kind: "event_match", key: "content.msgtype", pattern: "m.notice" }];
  // Carol is notified of notices, so each has a row that pushes one of Bob's out of the count.
  await ok(carol.put(keyword, { conditions, actions: ["notify"] }));
  for (const message of ["a", "b", "c", "d", mention(bob), "e", notice, "f"]) {
    await alice.send(roomId, message);
    const reply = await follower.next();
    const { rooms } = await twin.sync({ since: follower.previous });
    expect(unread(reply, roomId)).toEqual(rooms.join[roomId].unread_notifications);
    steps.push([unread(reply, roomId).notification_count, reply.meter.d1Calls]);
  }
  await ok(carol.delete(keyword));
  expect(steps.slice(0, 6)).toEqual([
    [499, 0],
    [500, 0],
    [500, 1],
    [500, 0],
    [501, 0],
    [501, 0],
  ]);
});

test.for([false, true])(
  "a fully read marker comes once, with a new token (with a receipt: %s)",
  async (withReceipt) => {
    const { roomId, follower } = await scene();
    const eventId = await alice.send(roomId, "Hello");
    await follower.next();
    await mark(twin, roomId, {
      "m.fully_read": eventId,
      ...(withReceipt && { "m.read": eventId }),
    });
    const reply = await follower.next();
    expect(reply.body.rooms.join[roomId].account_data.events).toEqual([
      { type: "m.fully_read", content: { event_id: eventId } },
    ]);
    expect(reply.body.next_batch).not.toBe(follower.previous);
    await follower.expectAsD1(reply, twin);
    expect((await follower.next({ timeout: 0 })).body.rooms.join).toEqual({});
  },
);

test("a marker that is repeated, since its request died after the write, still arrives", async () => {
  server.tolerate(/^50\d from POST/);
  const { roomId, follower } = await scene();
  const eventId = await alice.send(roomId, "Hello");
  await follower.next();
  const markers = { "m.fully_read": eventId };
  await server.meter.fault({ sql: /INTO account_data/, effect: "fail-after" });
  expect((await twin.post(path`/rooms/${roomId}/read_markers`, markers)).status).toBe(503);
  await mark(twin, roomId, markers);
  const { join } = (await follower.next({ timeout: 1 })).body.rooms;
  expect(join[roomId].account_data.events).toMatchObject([{ content: { event_id: eventId } }]);
});

test("a marker whose news could not be used comes from D1", async () => {
  const { roomId, follower } = await scene({ filter: { room: { timeline: { limit: 1 } } } });
  const [eventId] = await sendEach(alice, roomId, ["One", "Two"]);
  await mark(twin, roomId, { "m.fully_read": eventId, "m.read": eventId });
  expect((await follower.next()).body.rooms.join[roomId]).toMatchObject({
    timeline: { limited: true },
    account_data: { events: [{ content: { event_id: eventId } }] },
  });
});

test("a read of D1 starts each room where news left it", async () => {
  const other = await publicRoom(alice, [bob]);
  const { roomId, follower } = await scene();
  await mark(twin, roomId, { "m.read": await alice.send(roomId, "From news") });
  await follower.next();
  await alice.send(other, "Elsewhere");
  await alice.send(roomId, "From D1");
  const reply = await follower.next({ timeout: 0 });
  expect([heard(reply, roomId), heard(reply, other)]).toEqual([["From D1"], ["Elsewhere"]]);
  expect(reply.body.rooms.join[roomId].ephemeral.events).toEqual([]);
  expect(reply.meter.d1Calls).toBe(1);
  expect(follower.since).toMatch(/^s1_[A-Za-z]+(_\d+){5}$/);
});

test("a token holds the positions of only so many rooms", slow, async () => {
  const rooms = await Promise.all(Array.from({ length: 18 }, () => publicRoom(alice, [bob])));
  const follower = await Follower.start(server, bob);
  const calls = [];
  for (const roomId of rooms) {
    await alice.send(roomId, "Hello");
    const reply = await follower.next();
    expect(Object.keys(reply.body.rooms.join)).toEqual([roomId]);
    calls.push(reply.meter.d1Calls);
  }
  expect(calls).toEqual([...Array(16).fill(0), 1, 0]);
});

test("every reader of tokens knows what news has delivered", async () => {
  const { roomId, follower } = await scene();
  const start = follower.since;
  const root = await alice.send(roomId, "Root");
  await alice.send(roomId, { ...inThread(root), body: "Before" });
  expect((await follower.next()).meter.d1Calls).toBe(0);
  const from = follower.since;
  await alice.send(roomId, { ...inThread(root), body: "After" });
  const chunk = async (target: string, query: object) =>
    bodiesOf((await ok(bob.get(target, query))).chunk);

  const messages = path`/rooms/${roomId}/messages`;
  expect(await chunk(messages, { dir: "b", from })).toEqual(["Before", "Root"]);
  expect(await chunk(messages, { dir: "f", from })).toEqual(["After"]);
  expect(await chunk(messages, { dir: "f", from: start, to: from })).toEqual(["Root", "Before"]);
  expect(await chunk(messages, { dir: "b", to: from })).toEqual(["After"]);
  const relations = path`/_matrix/client/v1/rooms/${roomId}/relations/${root}`;
  expect(await chunk(relations, { dir: "b", from })).toEqual(["Before"]);
  expect(await chunk(relations, { dir: "f", from })).toEqual(["After"]);
  expect(await chunk("/events", { from, timeout: 0 })).toEqual(["After"]);
  expect(await chunk("/events", { from, timeout: 0, room_id: roomId })).toEqual(["After"]);
  const members = await ok(bob.get(path`/rooms/${roomId}/members`, { at: from }));
  expect(members.chunk).toHaveLength(3);
  expect(await ok(bob.get("/keys/changes", { from: start, to: from }))).toEqual({
    changed: [],
    left: [],
  });
});
