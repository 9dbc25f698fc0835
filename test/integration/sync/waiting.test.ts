import { expect, test } from "vitest";
import { ok, path, type User, useServer } from "../../support/index.ts";
import { bodiesOf, moderate, publicRoom, redact, useCast } from "../rooms/requests.ts";

const server = useServer();
let alice: User, bob: User;
useCast(server, (users) => ([alice, bob] = users));

/** Starts a sync that outlasts the test unless something wakes it. */
async function wait(user: User, params: object = {}) {
  await server.meter.settle();
  const since = (await user.sync(params)).next_batch;
  const reply = user.get("/sync", { ...params, since, timeout: 100_000 });
  await server.meter.untilWaiting(user.userId);
  return { reply };
}

const heard = async ({ reply }: Awaited<ReturnType<typeof wait>>, roomId: string) =>
  bodiesOf((await ok(reply)).rooms.join[roomId].timeline.events);

test("no object has a pending request while a client waits", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const waiting = await wait(bob);
  const objects = await server.meter.objects();
  expect(objects.filter(({ pending }) => pending > 0)).toEqual([]);
  const object = server.notifier;
  expect(await object.status()).toMatchObject({ pending: 0, webSockets: 1 });
  await alice.send(roomId, "Hello");
  expect(await heard(waiting, roomId)).toEqual(["Hello"]);
  await expect.poll(object.status).toMatchObject({ webSockets: 0 });
});

test.for(["evict", "abort"] as const)("a sync wakes after both objects %s", async (end) => {
  const roomId = await publicRoom(alice, [bob]);
  const waiting = await wait(bob);
  const object = server.notifier;
  const { starts } = (await object.status())!;
  await object[end]();
  await server.object("RoomObject", roomId)[end]();
  await server.meter.untilWaiting(bob.userId);
  await alice.send(roomId, "Hello");
  expect(await heard(waiting, roomId)).toEqual(["Hello"]);
  expect((await object.status())?.starts).toBeGreaterThan(starts);
});

test.for([false, true])("the alarm retries a failed wake (room evicted: %s)", async (evict) => {
  const roomId = await publicRoom(alice, [bob]);
  const room = server.object("RoomObject", roomId);
  const waiting = await wait(bob);
  const fault = await server.meter.fault({
    binding: "NOTIFIERS",
    target: bob.userId,
    effect: "fail-before",
    times: "always",
  });
  await alice.send(roomId, "Hello");
  await fault.untilHit();
  await server.meter.settle();
  await server.meter.untilWaiting(bob.userId);
  await fault.release();
  if (evict) await room.evict();
  expect(await room.runAlarm()).toBe(true);
  expect(await heard(waiting, roomId)).toEqual(["Hello"]);
  await server.meter.settle();
  expect(await room.alarmTime()).toBeNull();
});

test("a message that lands between a sync's read and its wait is not missed", async () => {
  const roomId = await publicRoom(alice, [bob]);
  await server.meter.settle();
  const since = (await bob.sync()).next_batch;
  await server.notifier.evict();
  const read = await server.meter.fault({ sql: /rooms_by_position/, effect: "hold-reply" });
  const reply = bob.get("/sync", { since, timeout: 100_000 });
  await read.untilHit();
  await alice.send(roomId, "Hello");
  await read.release();
  expect(await heard({ reply }, roomId)).toEqual(["Hello"]);
});

test("every change that a user may see wakes them", async () => {
  const roomId = await alice.createRoom();
  const eventId = await alice.send(roomId, "Hello");
  const changes: [string, () => Promise<unknown>][] = [
    ["invite", () => alice.invite(roomId, bob)],
    ["leave", () => moderate(alice, "kick", roomId, bob)],
    ["invite", () => alice.invite(roomId, bob)],
    ["join", () => bob.join(roomId)],
    ["join", () => alice.setState(roomId, "m.room.name", { name: "New" })],
    ["join", () => redact(alice, roomId, eventId)],
    ["join", () => bob.put(path`/user/${bob.userId}/rooms/${roomId}/tags/u.work`, {})],
    ["leave", () => moderate(alice, "ban", roomId, bob)],
    ["leave", () => moderate(alice, "unban", roomId, bob)],
  ];
  for (const [section, change] of changes) {
    const { reply } = await wait(bob);
    await change();
    expect(Object.keys((await ok(reply)).rooms[section])).toEqual([roomId]);
  }
});

test("news that the filter drops does not end the wait", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const waiting = await wait(bob, { filter: { room: { timeline: { types: ["m.room.*"] } } } });
  await alice.send(roomId, { body: "Dropped" }, "org.example");
  await server.meter.settle();
  await server.meter.untilWaiting(bob.userId);
  await alice.send(roomId, "Wanted");
  expect(await heard(waiting, roomId)).toEqual(["Wanted"]);
});

test("a quiet sync ends at its timeout", async () => {
  const since = (await bob.sync()).next_batch;
  const started = performance.now();
  expect((await bob.sync({ since, timeout: 200 })).rooms.join).toEqual({});
  expect(performance.now() - started).toBeGreaterThan(190);
});

test("a sync that was waiting when its user was locked brings nothing said since", async () => {
  const carol = await server.register("carol");
  const roomId = await publicRoom(alice, [carol]);
  const { reply } = await wait(carol, { set_presence: "offline" });
  await server.query("UPDATE users SET locked = 1 WHERE user_id = ?", carol.userId);
  await alice.send(roomId, "Now that she is out");
  expect(await reply).toBeRefused(401, "M_USER_LOCKED");
});

test("logging out ends that device's waiting sync", async () => {
  const phone = await bob.login();
  const { reply } = await wait(phone);
  await ok(phone.post("/logout", {}));
  expect(await reply).toBeRefused(401, "M_UNKNOWN_TOKEN");
});
