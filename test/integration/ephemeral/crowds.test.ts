// @module-tag slow
import { expect, test } from "vitest";
import { ok, path, type User, useServer } from "../../support/index.ts";

const server = useServer({ vars: { RATE_LIMITS: "on" } });

const NUMBERS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)";
const setStatus = (user: User, status_msg: string) =>
  user.put(path`/presence/${user.userId}/status`, { presence: "online", status_msg });

/** Adds members with one device each, the first `active` of them seen syncing just now. */
async function addMembers(roomId: string, { count, active }: { count: number; active: number }) {
  await server.query(
    `${NUMBERS} INSERT INTO users (user_key, user_id, created_at)
     SELECT 1000 + i, '@member' || i || ':localhost', 0 FROM n`,
    count,
  );
  await server.query(
    `${NUMBERS} INSERT INTO devices (user_key, device_id, last_seen_at)
     SELECT 1000 + i, 'DEVICE', iif(i <= ?2, ?3, 0) FROM n`,
    count,
    active,
    Date.now(),
  );
  await server.query(
    `${NUMBERS} INSERT INTO sync_leases (user_key, until) SELECT 1000 + i, 1e15 FROM n`,
    active,
  );
  await server.query(
    `${NUMBERS} INSERT INTO memberships SELECT 1000 + i, room_key, 'join', 1, 1, 1, 1e15, 0, NULL, NULL
     FROM n, rooms WHERE room_id = ?2`,
    count,
    roomId,
  );
  return Array.from({ length: count }, (_, index) => `@member${index + 1}:localhost`);
}

test("ephemeral events reach more users than fit one slice, and presence skips those who are not syncing", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  await server.meter.settle();
  await server.object("RoomObject", roomId).runAlarm();
  const members = await addMembers(roomId, { count: 60, active: 55 });
  const called = async (method: string, action: () => Promise<unknown>) => {
    const { log } = await server.meter.measure(action);
    const calls = log.filter((call) => call.method === method && call.binding !== "ROOMS");
    return calls.flatMap(({ users, target }) => users ?? target);
  };
  const expectSame = (found: unknown[], expected: string[]) => {
    expect(new Set(found)).toEqual(new Set(expected));
    expect(found).toHaveLength(expected.length);
  };

  const messages = Object.fromEntries(members.map((userId) => [userId, { "*": {} }]));
  const send = () => ok(alice.put("/sendToDevice/org.example.test/1", { messages }));
  expectSame(await called("deliverToDevice", send), members);
  const type = () => ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true }));
  // A member who begins to sync while she is typing must find that.
  expectSame(await called("setTyping", type), [alice.userId, ...members]);
  const change = async () => {
    await ok(setStatus(alice, "Here"));
    await server.untilWoken();
  };
  expectSame(await called("wake", change), members.slice(0, 55));
});

test("other people's presence adds nothing to what a sync reads", async () => {
  const bob = await server.register("bob");
  await bob.createRoom();
  await ok(setStatus(bob, "Here"));
  const rowsRead = async () => {
    const first = await server.meter.measure(() => bob.sync());
    const idle = await server.meter.measure(() => bob.sync({ since: bob.nextBatch }));
    return [first, idle].map(({ log }) =>
      log.reduce((rows, call) => rows + (call.kind === "d1" ? call.rowsRead : 0), 0),
    );
  };
  const before = await rowsRead();
  await server.query(
    `${NUMBERS} INSERT INTO presence (user_id, idle_at, offline_at, announced, position, is_news)
     SELECT '@stranger' || i || ':elsewhere.example', 1e15, 1e15, 'online', 1, 1 FROM n`,
    2000,
  );
  const after = await rowsRead();
  // A search of an index may look at one row past its end.
  for (const index of [0, 1]) expect(after[index]).toBeLessThan(before[index]! + 5);
});

test("a user's changes of presence are rate limited", async () => {
  const carol = await server.register("carol");
  const replies = await Promise.all(Array.from({ length: 30 }, (_, n) => setStatus(carol, `${n}`)));
  expect(replies.filter(({ status }) => status === 200).length).toBeGreaterThanOrEqual(20);
  expect(replies.find(({ status }) => status !== 200)).toBeRefused(429, "M_LIMIT_EXCEEDED");
});
