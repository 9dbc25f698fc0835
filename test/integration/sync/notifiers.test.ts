// @module-tag slow
import { beforeAll, expect, test } from "vitest";
import { ok, path, type User, useServer } from "../../support/index.ts";
import { publishDevice } from "../e2ee/keys.ts";
import { bodiesOf, publicRoom } from "../rooms/requests.ts";

const server = useServer();
/** Alice and Bob share a notifier, and Carol has another. */
let alice: User, bob: User, carol: User, roomId: string;

beforeAll(async () => {
  [alice, bob] = [await server.register("alice"), await server.register("bob")];
  await server.query("INSERT INTO users (user_key, user_id, created_at) VALUES (255, '@a:b', 0)");
  carol = await server.register("carol");
  roomId = await publicRoom(alice, [bob, carol]);
});

const poll = (user: User) =>
  user.get("/sync", { since: user.nextBatch, timeout: 100_000, set_presence: "offline" });

async function wait(user: User) {
  await server.untilWoken();
  await server.meter.settle();
  await user.sync({ set_presence: "offline" });
  const reply = poll(user);
  await server.meter.untilWaiting(user.userId);
  return () => ok(reply);
}

test("a room makes one call to each notifier, for a message and for typing", async () => {
  const callsOf = async (action: () => Promise<unknown>) => {
    const { log } = await server.meter.measure(action);
    const calls = log.filter(({ binding }) => binding === "NOTIFIERS");
    return calls.map(({ target, users }) => [target, ...users!.toSorted()].join(" ")).toSorted();
  };
  const expected = [`0 ${alice.userId} ${bob.userId}`, `1 ${carol.userId}`];
  const replies = [await wait(alice), await wait(bob), await wait(carol)];
  expect(await callsOf(() => alice.send(roomId, "Hello"))).toEqual(expected);
  for (const reply of replies)
    expect(bodiesOf((await reply()).rooms.join[roomId].timeline.events)).toEqual(["Hello"]);

  const typing = await wait(carol);
  const type = () => ok(bob.put(path`/rooms/${roomId}/typing/${bob.userId}`, { typing: true }));
  expect(await callsOf(type)).toEqual(expected);
  expect((await typing()).rooms.join[roomId].ephemeral.events).toEqual([
    { type: "m.typing", content: { user_ids: [bob.userId] } },
  ]);
});

test("a notifier that cannot be reached holds up no other's users", async () => {
  const [stuck, free] = [await wait(carol), await wait(bob)];
  const wakes = await server.meter.fault({
    method: "wake",
    target: "1",
    effect: "fail-before",
    times: "always",
  });
  await publishDevice(alice);
  expect((await free()).device_lists.changed).toEqual([alice.userId]);
  await wakes.release();
  expect((await stuck()).device_lists.changed).toEqual([alice.userId]);
});

test("a wake for everybody reaches every notifier, and is repeated for one that fails", async () => {
  const replies = [await wait(bob), await wait(carol)];
  const fault = await server.meter.fault({ method: "wakeAll", target: "1", effect: "fail-before" });
  await server.query("UPDATE users SET locked = 1");
  await server.query(
    "INSERT INTO due_wakes (due_at, nonce, kind, subject) VALUES (0, 0, 'everybody', '')",
  );
  // Any recorded wake starts the job.
  await server.query("UPDATE users SET locked = 0 WHERE user_id = ?", alice.userId);
  await ok(alice.put(path`/user/${alice.userId}/account_data/org.example`, {}));
  for (const reply of replies) await expect(reply()).rejects.toThrow(/M_USER_LOCKED/);
  expect(await fault.hits()).toBe(1);
  await server.query("UPDATE users SET locked = 0");
});

test("a user whose many syncs would each be sent long news reads D1, and the others do not", async () => {
  await server.untilWoken();
  await server.meter.settle();
  await Promise.all([alice, bob].map((user) => user.sync({ set_presence: "offline" })));
  const polls = [alice, bob, bob, bob, bob].map(poll);
  await server.meter.untilWaiting(alice.userId);
  await server.meter.untilWaiting(bob.userId, 4);
  const text = "x".repeat(20_000);
  await carol.send(roomId, text);
  const replies = await Promise.all(polls);
  for (const { body } of replies)
    expect(bodiesOf(body.rooms.join[roomId].timeline.events)).toEqual([text]);
  const readD1 = replies.map(({ meter }) => Boolean(meter.sequenceAfterWake));
  expect(readD1).toEqual([false, true, true, true, true]);
});

test("a user may have 120 syncs waiting, and takes no other's place", async () => {
  const first = await wait(bob);
  const others = Array.from({ length: 119 }, () => poll(bob));
  await server.meter.untilWaiting(bob.userId, 120);
  expect(await poll(bob)).toBeRefused(429, "M_LIMIT_EXCEEDED");
  const reply = await wait(alice);
  await carol.send(roomId, "Hello");
  await Promise.all([first(), reply(), ...others.map((other) => ok(other))]);
});
