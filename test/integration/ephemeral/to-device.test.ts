import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import {
  type Json,
  ok,
  path,
  slow,
  startServer,
  type User,
  useServer,
} from "../../support/index.ts";

const server = useServer();

const pair = () => Promise.all([server.register("alice"), server.register("bob")]);
const send = (from: User, messages: unknown, txnId: string = randomUUID()) =>
  from.put(path`/sendToDevice/org.example.test/${txnId}`, { messages });
const tell = (from: User, to: User, content: object, txnId?: string) =>
  ok(send(from, { [to.userId]: { [to.deviceId]: content } }, txnId));
const contents = (sync: Json) => sync.to_device.events.map((event: Json) => event.content);
const next = async (user: User) => contents(await user.sync({ since: user.nextBatch }));
async function stored({ userId }: User): Promise<number> {
  await server.meter.settle();
  const object = server.object("UserSyncObject", userId);
  return (await object.query("SELECT 1 FROM to_device_messages")).length;
}

test("messages come in order, and again until their next_batch comes back", async () => {
  const [alice, bob] = await pair();
  const { next_batch: since } = await bob.sync();
  for (const n of [1, 2]) await tell(alice, bob, { n });
  const first = await bob.sync({ since });
  expect(first.to_device.events).toEqual(
    [1, 2].map((n) => ({ type: "org.example.test", sender: alice.userId, content: { n } })),
  );
  await tell(alice, bob, { n: 3 });
  await server.object("UserSyncObject", bob.userId).evict();

  expect(contents(await bob.sync({ since }))).toEqual([{ n: 1 }, { n: 2 }, { n: 3 }]);
  expect(contents(await bob.sync({ since: first.next_batch }))).toEqual([{ n: 3 }]);
  expect(await next(bob)).toEqual([]);
  expect(await stored(bob)).toBe(0);
});

test("* reaches each device not named, and unknown recipients are ignored", async () => {
  const [alice, bob] = await pair();
  const odd = await bob.login({ device_id: "__proto__" });
  const messages = {
    [bob.userId]: { "*": { to: "all" }, ["__proto__"]: { to: "one" }, GONE: { to: "none" } },
    "@nobody:localhost": { "*": {} },
    "@bob:elsewhere.example": { "*": {} },
  };
  await ok(send(alice, messages));
  expect(await next(bob)).toEqual([{ to: "all" }]);
  expect(await next(odd)).toEqual([{ to: "one" }]);
  expect(await next(alice)).toEqual([]);
});

test("content arrives exactly as it was written", async () => {
  const [alice, bob] = await pair();
  const content = '{"__proto__":{"a":1.0},"big":12345678901234567890,"text":"\\u0000é"}';
  const raw = `{"messages":{"${bob.userId}":{"*":${content}}}}`;
  await ok(alice.put("/sendToDevice/org.example.test/1", undefined, { raw }));
  expect(Buffer.from((await bob.get("/sync")).bytes).toString()).toContain(content);
});

test("a transaction is delivered once, and belongs to its device", async () => {
  const [alice, bob] = await pair();
  await tell(alice, bob, { n: 1 }, "same");
  expect(await next(bob)).toEqual([{ n: 1 }]);
  expect(await next(bob)).toEqual([]);
  await server.object("UserSyncObject", bob.userId).evict();
  await tell(alice, bob, { n: 1 }, "same");
  await tell(await alice.login(), bob, { n: 2 }, "same");
  expect(await next(bob)).toEqual([{ n: 2 }]);
});

test.each(["fail-before", "fail-after"] as const)(
  "a retry after one recipient's call did %s leaves everybody with one copy",
  async (effect) => {
    const [alice, bob] = await pair();
    const messages = { [alice.userId]: { "*": { n: 1 } }, [bob.userId]: { "*": { n: 1 } } };
    await server.meter.fault({ method: "deliverToDevice", target: bob.userId, effect });
    expect(await send(alice, messages, "retried")).toBeRefused(503, "M_UNKNOWN");
    await ok(send(alice, messages, "retried"));
    expect([await next(alice), await next(bob)]).toEqual([[{ n: 1 }], [{ n: 1 }]]);
  },
);

test("a token of another epoch or another device acknowledges nothing", async () => {
  const [alice, bob] = await pair();
  const phone = await bob.login();
  await ok(send(alice, { [bob.userId]: { "*": { n: 1 } } }));
  const { next_batch: token } = await bob.sync();
  const since = token.replace(/^s1_[A-Za-z]+/, "s1_earlier");
  expect(contents(await bob.sync({ since }))).toEqual([{ n: 1 }]);
  expect(contents(await phone.sync({ since: token }))).toEqual([{ n: 1 }]);
  expect(await stored(bob)).toBe(2);
});

test.each(["evict", "abort"] as const)("a waiting sync outlasts an %s", async (mishap) => {
  const [alice, bob] = await pair();
  await bob.sync();
  const waiting = bob.get("/sync", { since: bob.nextBatch, timeout: 60_000 });
  await server.meter.untilWaiting(bob.userId);
  expect(await server.notifier.status()).toMatchObject({ pending: 0, webSockets: 1 });
  await server.notifier[mishap]();
  await server.object("UserSyncObject", bob.userId)[mishap]();
  await server.meter.untilWaiting(bob.userId);
  await tell(alice, bob, { n: 1 });
  const { body, meter } = await waiting;
  expect(contents(body)).toEqual([{ n: 1 }]);
  if (mishap === "evict") expect(meter.sequenceAfterWake).toBe(1);
});

test("a message whose wake fails still reaches a waiting sync", async () => {
  const [alice, bob] = await pair();
  await bob.sync();
  const waiting = bob.get("/sync", { since: bob.nextBatch, timeout: 60_000 });
  await server.meter.untilWaiting(bob.userId);
  await server.meter.fault({ method: "wakeDevices", effect: "fail-before" });
  await tell(alice, bob, { n: 1 });
  await server.object("UserSyncObject", bob.userId).runAlarm();
  expect(contents(await ok(waiting))).toEqual([{ n: 1 }]);
});

test("a message that comes between two polls, or during a sync's read, is not missed", async () => {
  const [alice, bob] = await pair();
  const poll = () => bob.sync({ since: bob.nextBatch, timeout: 60_000 });
  await bob.sync();
  await tell(alice, bob, { n: 1 });
  expect(contents(await poll())).toEqual([{ n: 1 }]);

  const read = await server.meter.fault({ method: "readDevice", effect: "hold-reply" });
  const waiting = poll();
  await read.untilHit();
  await tell(alice, bob, { n: 2 });
  await read.release();
  expect(contents(await waiting)).toEqual([{ n: 2 }]);
});

test.for([false, true])(
  "a sync that is reading when it is logged out gets no message sent since (wake stalled: %s)",
  async (isStalled) => {
    const [alice, bob] = await pair();
    await bob.sync();
    await server.meter.settle();
    const waiting = bob.get("/sync", { since: bob.nextBatch, timeout: 60_000 });
    await server.meter.untilWaiting(bob.userId);
    const read = await server.meter.fault({ method: "readDevice", effect: "hold" });
    await server.meter.fault({ method: "forgetDevices", effect: "hold" });
    await tell(alice, bob, { n: 1 });
    await read.untilHit();
    if (isStalled) await server.meter.command("stallSockets");
    await ok(bob.post("/logout", {}));
    await read.release();
    expect(await waiting).toBeRefused(401, "M_UNKNOWN_TOKEN");
  },
);

test("a long queue comes a hundred at a time", slow, async () => {
  const [alice, bob] = await pair();
  const sent = Array.from({ length: 101 }, (_, n) => ({ n }));
  for (const content of sent) await tell(alice, bob, content);
  expect(await next(bob)).toEqual(sent.slice(0, 100));
  expect(await next(bob)).toEqual(sent.slice(100));
});

test(
  "a sender's flood of bytes drops their own messages, and comes a megabyte at a time",
  slow,
  async () => {
    const [alice, bob] = await pair();
    await tell(bob, bob, { precious: true });
    const padding = "x".repeat(240_000);
    for (let n = 0; n < 85; n++) await tell(alice, bob, { n, padding });
    const [precious, ...flood] = await next(bob);
    expect(precious).toEqual({ precious: true });
    expect(flood.map(({ n }: Json) => n)).toEqual([9, 10, 11, 12]);
  },
);

test("a queue that is full by count drops the heaviest sender's oldest", async () => {
  const [alice, bob] = await pair();
  await tell(alice, bob, { precious: true });
  const object = server.object("UserSyncObject", bob.userId);
  await object.query(`WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
    INSERT INTO to_device_messages SELECT device_key, i, '@flood:localhost', 0,
      json_object('type', 't', 'sender', '@flood:localhost', 'content', json_object('i', i))
    FROM n, to_device_queues`);
  await object.query("UPDATE to_device_queues SET position = 10000, messages = 10000");
  await tell(alice, bob, { last: true });
  expect(await stored(bob)).toBe(9001);
  expect((await next(bob)).slice(0, 2)).toEqual([{ precious: true }, { i: 1002 }]);
});

test("bad input is refused, and none of it is delivered", async () => {
  const [alice, bob] = await pair();
  const good = { [bob.userId]: { "*": {} } };
  const crowd = Array.from({ length: 5001 }, (_, n) => [`@u${n}:localhost`, {}]);
  for (const [messages, status, errcode] of [
    [undefined, 400, "M_MISSING_PARAM"],
    [[], 400, "M_BAD_JSON"],
    [{ ...good, bob: {} }, 400, "M_INVALID_PARAM"],
    [{ ...good, [alice.userId]: null }, 400, "M_BAD_JSON"],
    [{ ...good, [alice.userId]: { "*": 1.5 } }, 400, "M_BAD_JSON"],
    [{ ...good, [alice.userId]: { "*": { a: "x".repeat(250_000) } } }, 413, "M_TOO_LARGE"],
    [Object.fromEntries(crowd), 413, "M_TOO_LARGE"],
  ] as const) {
    expect(await send(alice, messages)).toBeRefused(status, errcode);
  }
  expect(await next(bob)).toEqual([]);
});

test("an idle poll calls one object, writes nothing and reports key counts", slow, async () => {
  const quiet = await startServer();
  const bob = await quiet.register("bob");
  await tell(bob, bob, {});
  await next(bob);
  await next(bob);
  for (const timeout of [0, 50]) {
    const poll = await quiet.meter.measure(() => bob.sync({ since: bob.nextBatch, timeout }));
    expect(poll.rowsWritten).toBe(0);
    expect(poll.log.filter(({ kind }) => kind === "object")).toHaveLength(timeout === 0 ? 2 : 1);
    expect(poll.calls).toBe(timeout === 0 ? 3 : 1);
    expect(poll.result).toMatchObject({
      device_one_time_keys_count: { signed_curve25519: 0 },
      device_unused_fallback_key_types: [],
    });
  }
  expect(await quiet.object("UserSyncObject", bob.userId).alarmTime()).toBeNull();
});

test("a sync with a bad filter leaves no socket open", async () => {
  const bob = await server.register("bob");
  expect(await bob.get("/sync", { filter: "404" })).toBeRefused(400, "M_INVALID_PARAM");
  await expect.poll(server.notifier.status).toMatchObject({ webSockets: 0 });
});
