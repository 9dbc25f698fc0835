import { expect, test } from "vitest";
import { type Json, notified, ok, path, type User, useServer } from "../../support/index.ts";

const server = useServer();

async function setUp() {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  await bob.sync();
  const room = server.object("RoomObject", roomId);
  await room.runAlarm();
  const put = (user: User, body: object) =>
    user.put(path`/rooms/${roomId}/typing/${user.userId}`, body);
  const type = (user: User, timeout = 30_000) => ok(put(user, { typing: true, timeout }));
  const typists = (sync: Json) =>
    sync.rooms.join[roomId]?.ephemeral.events.find((event: Json) => event.type === "m.typing")
      ?.content.user_ids;
  const hear = async (user: User) => typists(await user.syncUntil(typists));
  const now = async (user: User, params = {}) => {
    await server.meter.settle();
    return typists(await user.sync({ since: user.nextBatch, ...params }));
  };
  return { alice, bob, roomId, room, put, type, typists, hear, now };
}

test("starting and stopping each reach a waiting sync with no call, and are told once", async () => {
  const { alice, bob, put, typists, now } = await setUp();
  for (const typing of [true, false]) {
    const waiting = bob.get("/sync", { since: bob.nextBatch, timeout: 60_000 });
    await server.meter.untilWaiting(bob.userId);
    await ok(put(alice, { typing }));
    const { body, meter } = await waiting;
    expect(typists(body)).toEqual(typing ? [alice.userId] : []);
    expect(meter.sequenceAfterWake).toBe(0);
    bob.nextBatch = body.next_batch;
    expect(await now(bob)).toBeUndefined();
  }
  expect(typists(await bob.sync())).toBeUndefined();
});

test("a room reads nothing for typing until its state changes", async () => {
  const { alice, bob, roomId, put, type } = await setUp();
  const readsOf = async (action: () => Promise<unknown>) => {
    const { log } = await server.meter.measure(action);
    return log.filter(({ kind, from }) => kind === "d1" && from.startsWith("ROOMS")).length;
  };
  expect(await readsOf(() => type(alice))).toBe(1);
  await alice.send(roomId, "Hello");
  expect(await readsOf(() => ok(put(alice, { typing: false })))).toBe(0);
  expect(await readsOf(() => type(bob))).toBe(0);

  await ok(alice.post(path`/rooms/${roomId}/kick`, { user_id: bob.userId }));
  expect(await put(bob, { typing: true })).toBeRefused(403, "M_FORBIDDEN");
  const { log } = await server.meter.measure(() => type(alice));
  const told = notified(log);
  expect(told).toEqual([alice.userId]);
});

test("typing survives eviction, and still typing tells nobody", async () => {
  const { alice, bob, room, type, typists, hear } = await setUp();
  await type(alice);
  await hear(bob);
  await server.meter.settle();
  await room.evict();
  await server.notifier.evict();
  const { log, rowsWritten } = await server.meter.measure(() => type(alice));
  expect(notified(log)).toEqual([]);
  expect(rowsWritten).toBe(1);
  expect(typists(await bob.sync())).toEqual([alice.userId]);
  await type(bob);
  expect(await hear(bob)).toEqual([alice.userId, bob.userId]);
});

test("an evicted room expires typing without fencing itself, and then sleeps", async () => {
  const { alice, bob, roomId, room, type, hear } = await setUp();
  const revision = () => server.query("SELECT revision FROM rooms WHERE room_id = ?", roomId);
  const before = await revision();
  await type(alice);
  expect(await hear(bob)).toEqual([alice.userId]);
  await type(alice, 400);
  await room.evict();
  expect(await hear(bob)).toEqual([]);
  await server.meter.settle();
  expect(await revision()).toEqual(before);
  expect(await room.alarmTime()).toBeNull();
});

test("the notifier's alarm leaves typing's alarm set", async () => {
  const { alice, roomId, room, type } = await setUp();
  await type(alice, 1e12);
  await alice.send(roomId, "Hello");
  await server.meter.settle();
  await room.runAlarm();
  const remaining = (await room.alarmTime())! - Date.now();
  expect(remaining).toBeGreaterThan(60_000);
  expect(remaining).toBeLessThanOrEqual(120_000);
});

test("typing after a crash does not take the alarm from the notifier", async () => {
  const { alice, bob, roomId, room, type } = await setUp();
  await type(alice);
  await alice.send(roomId, "Hello");
  await server.meter.settle();
  const revision = () => server.query("SELECT revision FROM rooms WHERE room_id = ?", roomId);
  const before = await revision();
  await room.abort();
  await type(bob);
  await room.runAlarm();
  await expect.poll(revision).not.toEqual(before);
});

test("a stop that failed to arrive is sent again, even after a crash", async () => {
  const { alice, bob, room, put, type, hear } = await setUp();
  await type(alice);
  await hear(bob);
  const fault = await server.meter.fault({
    method: "setTyping",
    target: bob.userId,
    effect: "fail-before",
  });
  await ok(put(alice, { typing: false }));
  await fault.untilHit();
  await server.meter.settle();
  await room.abort();
  await room.runAlarm();
  expect(await hear(bob)).toEqual([]);
});

test("somebody who left sees no typing, nor an old list when they come back", async () => {
  const { alice, bob, roomId, put, type, now } = await setUp();
  const since = bob.nextBatch;
  await type(alice);
  await server.meter.settle();
  await bob.leave(roomId);
  expect(JSON.stringify(await bob.sync({ since }))).not.toContain("m.typing");
  await ok(put(alice, { typing: false }));
  await server.meter.settle();
  await bob.join(roomId);
  expect(await now(bob, { since })).toBeUndefined();
});

test("filters and ignored users apply", async () => {
  const { alice, bob, type, now } = await setUp();
  const since = bob.nextBatch;
  await type(alice);
  const filter = JSON.stringify({ room: { ephemeral: { not_types: ["m.typing"] } } });
  expect(await now(bob, { filter })).toBeUndefined();
  const ignoring = { ignored_users: { [alice.userId]: {} } };
  await ok(bob.put(path`/user/${bob.userId}/account_data/m.ignored_user_list`, ignoring));
  expect(await now(bob, { since })).toEqual([]);
});

test("only a joined member may type, and only as themselves", async () => {
  const { alice, bob, roomId, put, now } = await setUp();
  const invitee = await server.register("carol");
  await alice.invite(roomId, invitee);
  const typing = { typing: true };
  for (const reply of [
    await put(invitee, typing),
    await bob.put(path`/rooms/${roomId}/typing/${alice.userId}`, typing),
    await bob.put(path`/rooms/${"!none:localhost"}/typing/${bob.userId}`, typing),
  ]) {
    expect(reply).toBeRefused(403, "M_FORBIDDEN");
  }
  expect(await put(alice, {})).toBeRefused(400, "M_MISSING_PARAM");
  expect(await put(alice, { typing: "yes" })).toBeRefused(400, "M_BAD_JSON");
  expect(await put(alice, { typing: true, timeout: "1" })).toBeRefused(400, "M_BAD_JSON");
  expect(await now(bob)).toBeUndefined();
});

test("a change is one call and one row for all who share a notifier, and outlasts its crash", async () => {
  const { alice, bob, put, type, now } = await setUp();
  const { log } = await server.meter.measure(() => type(alice));
  expect(log.flatMap(({ users }) => users?.length ?? [])).toEqual([2]);
  const writes = log.filter(({ from, rowsWritten }) => from.startsWith("NOTIFIERS") && rowsWritten);
  expect(writes).toMatchObject([{ rowsWritten: 1 }]);
  await server.notifier.abort();
  expect(await now(bob)).toEqual([alice.userId]);
  await ok(put(alice, { typing: false }));
  await server.meter.settle();
  await server.notifier.abort();
  expect(await now(bob)).toEqual([]);
});

test("typing in other people's rooms changes neither a user's sync nor their token", async () => {
  const { alice, type } = await setUp();
  const carol = await server.register("carol");
  await carol.sync({ set_presence: "offline" });
  const since = carol.nextBatch;
  await type(alice);
  await server.meter.settle();
  const sync = await carol.sync({ since, set_presence: "offline" });
  expect([sync.rooms.join, sync.next_batch]).toEqual([{}, since]);
});
