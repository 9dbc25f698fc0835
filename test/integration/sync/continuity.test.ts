// @module-tag slow
// Whatever breaks the watch over a device may cost a read of D1, and nothing else.
import { randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { ok, path, type Reply, type User, useServer } from "../../support/index.ts";
import { moderate, publicRoom, redact, sendEach, useCast } from "../rooms/requests.ts";
import { Follower, heard } from "./follower.ts";

const server = useServer();
let alice: User, bob: User, carol: User;
useCast(server, (users) => ([alice, bob, carol] = users));
// A room sends news only if it knew of a lease before the commit.
beforeAll(async () => {
  await bob.sync();
});

async function scene(user = bob) {
  const roomId = await publicRoom(alice, [user, carol]);
  const follower = await Follower.start(server, user);
  return { roomId, follower, object: server.notifier };
}

const spoilNews = (effect) =>
  server.meter.fault({ method: "deliverNews", target: bob.userId, effect });
const spoilWakes = (effect, times) =>
  server.meter.fault({ method: "wake", target: bob.userId, effect, times });

test.for(["evict", "abort"] as const)(
  "an object that %ss between polls costs one read",
  async (end) => {
    const { roomId, follower, object } = await scene();
    await alice.send(roomId, "Before");
    await server.meter.settle();
    await object[end]();
    await alice.send(roomId, "After");
    const reply = await follower.next();
    expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([["Before", "After"], 1]);
  },
);

test("an object that hibernates during a wait costs no read", async () => {
  const { roomId, follower, object } = await scene();
  for (const body of ["One", "Two"]) {
    const reply = await follower.during(async () => {
      await object.evict();
      await alice.send(roomId, body);
    });
    expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([[body], 0]);
  }
});

test("a socket that drops during a wait costs a read", async () => {
  const { roomId, follower, object } = await scene();
  const reply = await follower.during(async () => {
    await object.abort();
    await alice.send(roomId, "Hello");
  });
  expect(heard(reply, roomId)).toEqual(["Hello"]);
  expect(reply.meter.d1Calls).toBeGreaterThan(0);
});

test.for([false, true])(
  "news that a sync has not acted on goes to the next (object evicted: %s)",
  async (evict) => {
    const { roomId, follower, object } = await scene();
    await alice.setState(roomId, "m.room.topic", { topic: "Read D1" });
    await server.meter.settle();
    const read = await server.meter.fault({ sql: /rooms_by_position/, effect: "hold-reply" });
    const first = follower.poll();
    await read.untilHit();
    const news = await spoilNews("repeat");
    await alice.send(roomId, "Crossed");
    await news.untilHit();
    await expect.poll(object.status).toMatchObject({ pending: 0 });
    if (evict) await object.evict();
    await read.release();
    expect(heard(await first, roomId)).toEqual([]);
    expect(heard(await follower.next(), roomId)).toEqual(["Crossed"]);
  },
);

test("a lost wake is made good by the room's next", async () => {
  const { roomId, follower } = await scene();
  const fault = await spoilNews("lose");
  await alice.send(roomId, "Lost");
  await fault.untilHit();
  await alice.send(roomId, "Next");
  expect(heard(await follower.next(), roomId)).toEqual(["Lost", "Next"]);
});

test("a room repeats a failed wake without waiting for its next check", async () => {
  server.tolerate(/wake failed/);
  const { roomId, follower } = await scene();
  const room = server.object("RoomObject", roomId);
  await spoilNews("fail-before");
  await alice.send(roomId, "Hello");
  await server.meter.settle();
  // The alarm is gone if it has already rung.
  expect((await room.alarmTime()) ?? 0).toBeLessThanOrEqual(Date.now() + 200);
  expect(heard(await follower.poll(), roomId)).toEqual(["Hello"]);
});

test("news of one room does not carry the token past a lost wake of another", async () => {
  const other = await publicRoom(alice, [bob]);
  const { roomId, follower } = await scene();
  const fault = await spoilNews("lose");
  // The room's retries are lost too.
  await server.meter.fault({ method: "wake", target: bob.userId, effect: "lose", times: "always" });
  await alice.send(other, "Lost");
  await fault.untilHit();
  await alice.send(roomId, "Later");
  const reply = await follower.next();
  expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([["Later"], 0]);
  const read = await follower.next({ timeout: 0 });
  expect([heard(read, other), heard(read, roomId)]).toEqual([["Lost"], []]);
});

test("a repeated wake brings nothing twice", async () => {
  const { roomId, follower } = await scene();
  const fault = await spoilNews("repeat");
  await alice.send(roomId, "One");
  expect(heard(await follower.next(), roomId)).toEqual(["One"]);
  await fault.release();
  await alice.send(roomId, "Two");
  const reply = await follower.next();
  expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([["Two"], 0]);
  expect(reply.body.rooms.join[roomId].unread_notifications.notification_count).toBe(2);
});

test("a wake that is overtaken leaves events in order, and brings none twice", async () => {
  server.tolerate(/wake failed|news/);
  const { roomId, follower } = await scene();
  const fault = await spoilNews("land-late");
  await alice.send(roomId, "One");
  await fault.untilHit();
  await alice.send(roomId, "Two");
  expect(heard(await follower.next(), roomId)).toEqual(["One", "Two"]);
  await fault.release();
  await alice.send(roomId, "Three");
  expect(heard(await follower.next(), roomId)).toEqual(["Three"]);
});

test("more news than the object keeps is read from D1", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const follower = await Follower.start(server, bob, {
    filter: { room: { timeline: { limit: 9 } } },
  });
  const bodies = ["a", "b", "c", "d"].map((letter) => letter.repeat(40_000));
  await sendEach(alice, roomId, bodies);
  const reply = await follower.next();
  expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([bodies, 1]);
});

test("a token that is replayed, or is not the latest, is answered from D1", async () => {
  const { roomId, follower } = await scene();
  const start = follower.since;
  await alice.send(roomId, "One");
  await follower.next();
  const middle = follower.since;
  await alice.send(roomId, "Two");
  await follower.next();
  const [replayed, stale] = [
    await follower.next({ since: middle }),
    await follower.next({ since: start }),
  ];
  expect([heard(replayed, roomId), replayed.meter.d1Calls]).toEqual([["Two"], 1]);
  expect([heard(stale, roomId), stale.meter.d1Calls]).toEqual([["One", "Two"], 1]);
});

test("two polls from one device each get every message", async () => {
  const { roomId, follower } = await scene();
  const polls = [follower.poll(), follower.poll()];
  await server.meter.untilWaiting(bob.userId, 2);
  await alice.send(roomId, "One");
  const replies = await Promise.all(polls);
  expect(replies.map((reply) => heard(reply, roomId))).toEqual([["One"], ["One"]]);
  await alice.send(roomId, "Two");
  for (const { body } of replies)
    expect(heard(await follower.next({ since: body.next_batch }), roomId)).toEqual(["Two"]);
});

test("another device's token gets nothing that was handed off", async () => {
  const twin = await bob.login();
  const { follower } = await scene();
  await twin.get("/account/whoami");
  const reply = await twin.get("/sync", { since: follower.since, timeout: 1 });
  expect(reply.meter.d1Calls).toBe(1);
  expect((await follower.next({ timeout: 1 })).meter.d1Calls).toBe(0);
});

test("a sync that does not wait sees a message whose wake is still on its way", async () => {
  const { roomId, follower } = await scene();
  const fault = await spoilNews("hold");
  await alice.send(roomId, "Hello");
  await fault.untilHit();
  expect(heard(await follower.poll({ timeout: 0 }), roomId)).toEqual(["Hello"]);
  await fault.release();
});

test("a sync that finds D1 overloaded makes no second call", async () => {
  server.tolerate(/overloaded/);
  const { follower } = await scene();
  await server.meter.fault({
    binding: "DB",
    from: "/sync",
    effect: "fail-before",
    error: "overloaded",
    times: "always",
  });
  const { status, meter } = await follower.poll({ timeout: 0 });
  expect([status, meter.d1Calls]).toEqual([503, 1]);
});

test("a released token, which has no room positions, keeps working", async () => {
  const { roomId, follower, object } = await scene();
  expect(follower.since).toMatch(/^s1_[A-Za-z]+(_\d+){5}$/);
  await object.evict();
  expect(heard(await follower.during(() => alice.send(roomId, "Hello")), roomId)).toEqual([
    "Hello",
  ]);
});

test("an ignore holds from the next request, for news that came before it too", async () => {
  const user = await server.register();
  await user.sync();
  const { roomId, follower } = await scene(user);
  await carol.send(roomId, "Before");
  await server.meter.settle();
  const ignored_users = { [carol.userId]: {} };
  await ok(
    user.put(path`/user/${user.userId}/account_data/m.ignored_user_list`, { ignored_users }),
  );
  expect(heard(await follower.poll(), roomId)).toEqual([]);

  await carol.send(roomId, "After");
  await alice.send(roomId, "Heard");
  const reply = await follower.next();
  expect([heard(reply, roomId), reply.meter.d1Calls]).toEqual([["Heard"], 0]);
  expect(reply.body.rooms.join[roomId].unread_notifications.notification_count).toBe(1);
});

test("a kick holds from the next message, even if its wake is lost", async () => {
  const { roomId, follower } = await scene();
  await server.meter.fault({ method: "wake", target: bob.userId, effect: "lose" });
  await ok(moderate(alice, "kick", roomId, bob));
  await alice.send(roomId, "Secret");
  const bodies = [await follower.next({ timeout: 1 }), await follower.next({ timeout: 0 })].map(
    ({ body }) => body,
  );
  expect(JSON.stringify(bodies)).not.toContain("Secret");
  expect(bodies.flatMap(({ rooms }) => Object.keys(rooms.leave))).toEqual([roomId]);
});

test.for([false, true])(
  "news of a message that has since been redacted is not sent (wake lost: %s)",
  async (isLost) => {
    const { roomId, follower } = await scene();
    const eventId = await alice.send(roomId, "Regretted");
    await server.meter.settle();
    if (isLost) await server.meter.fault({ method: "wake", target: bob.userId, effect: "lose" });
    await ok(redact(alice, roomId, eventId));
    await alice.send(roomId, "Next");
    const reply = await follower.next();
    expect(heard(reply, roomId)).toEqual(["Next"]);
    expect(reply.body.rooms.join[roomId].unread_notifications.notification_count).toBe(1);
  },
);

const redactOnce = (roomId: string, eventId: string) =>
  alice.put(path`/rooms/${roomId}/redact/${eventId}/${eventId}`, {});

const WITHDRAWALS: Record<string, (roomId: string, eventId: string) => Promise<Reply>> = {
  "a kick": (roomId) => moderate(alice, "kick", roomId, bob),
  "a ban": (roomId) => moderate(alice, "ban", roomId, bob),
  "a leave": (roomId) => bob.post(path`/rooms/${roomId}/leave`, {}),
  "a redaction": redactOnce,
};

describe.for(Object.entries(WITHDRAWALS))("%s", ([name, withdraw]) => {
  /** A room with a message that Bob's next poll could be given as news. */
  async function backlogged() {
    server.tolerate(/wake failed/);
    const { roomId, follower } = await scene();
    const eventId = await alice.send(roomId, "Regretted");
    await server.meter.settle();
    async function expectInForce() {
      const { join, leave } = (await follower.poll()).body.rooms;
      if (name !== "a redaction") expect(Object.keys(leave)).toEqual([roomId]);
      else expect(join[roomId].timeline.events[0].content).toEqual({});
    }
    return { roomId, act: () => withdraw(roomId, eventId), expectInForce };
  }

  test("holds from the next request, although two of its wakes fail", async () => {
    const { act, expectInForce } = await backlogged();
    await spoilWakes("fail-before", 2);
    await ok(act());
    await expectInForce();
  });

  test("gets a 503 until its wake arrives, even from a room that has restarted", async () => {
    const { roomId, act, expectInForce } = await backlogged();
    const fault = await spoilWakes("fail-before", "always");
    expect(await act()).toBeRefused(503, "M_UNKNOWN");
    await server.object("RoomObject", roomId).abort();
    expect(await act()).toBeRefused(503, "M_UNKNOWN");
    await fault.release();
    expect((await act()).status).toBe(name === "a kick" ? 403 : 200);
    await expectInForce();
  });
});

test("a redaction whose wake hangs gets a 503, and a send does not wait for it", async () => {
  const { roomId } = await scene();
  const eventId = await alice.send(roomId, "Regretted");
  await server.meter.settle();
  const fault = await spoilWakes("hold", 1);
  const redaction = redactOnce(roomId, eventId);
  await fault.untilHit();
  await alice.send(roomId, "Next");
  expect(await redaction).toBeRefused(503, "M_UNKNOWN");
  await fault.release();
});

test("a logout holds from the next request", async () => {
  const device = await bob.login();
  const { roomId, follower } = await scene(device);
  await alice.send(roomId, "Hello");
  await server.meter.settle();
  await ok(device.post("/logout", {}));
  expect(await follower.poll()).toMatchObject({
    status: 401,
    body: { errcode: "M_UNKNOWN_TOKEN" },
  });
});

test("a revoked access token acknowledges no to-device message", async () => {
  const device = await bob.login();
  const { follower } = await scene(device);
  const messages = { [bob.userId]: { [device.deviceId]: { n: 1 } } };
  await follower.during(() =>
    ok(alice.put(path`/sendToDevice/test/${randomUUID()}`, { messages })),
  );
  const successor = await bob.login({ device_id: device.deviceId });
  expect((await follower.poll()).status).toBe(401);
  expect((await successor.sync()).to_device.events).toMatchObject([{ content: { n: 1 } }]);
});
