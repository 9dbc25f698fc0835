import { expect, test } from "vitest";
import { type Json, notified, ok, path, type User, useServer } from "../../support/index.ts";
import { ignore, postReceipt, read, redact, relatesTo, roomOfTwo, text } from "./reading.ts";

const server = useServer();

const receiptsIn = (sync: Json, roomId: string) =>
  sync.rooms.join[roomId]?.ephemeral.events.find(({ type }: Json) => type === "m.receipt")?.content;

const by = (user: User, fields = {}) => ({ [user.userId]: { ts: expect.any(Number), ...fields } });

const head = () => server.query("SELECT position FROM stream");

test("a receipt wakes the room, comes once, and is sent to those who join later", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const eventId = await alice.send(roomId, "Hello");
  await alice.sync();
  const waiting = alice.get("/sync", { since: alice.nextBatch, timeout: 10_000 });
  await server.meter.untilWaiting(alice.userId);
  await read(bob, roomId, eventId);

  const { body, meter } = await waiting;
  const expected = { [eventId]: { "m.read": by(bob) } };
  expect(receiptsIn(body, roomId)).toEqual(expected);
  expect(meter.sequenceAfterWake).toBe(1);
  expect((await alice.sync({ since: body.next_batch })).rooms.join).toEqual({});

  const carol = await server.register("carol");
  expect((await carol.sync()).rooms.join).toEqual({});
  await carol.join(roomId);
  expect(receiptsIn(await carol.sync({ since: carol.nextBatch }), roomId)).toEqual(expected);

  await ignore(carol, bob);
  expect(receiptsIn(await carol.sync(), roomId)).toBeUndefined();
});

test("a private receipt reaches only its owner", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const eventId = await alice.send(roomId, "Hello");
  await Promise.all([alice.sync(), bob.sync()]);
  await read(bob, roomId, eventId, {}, "m.read.private");

  expect((await alice.sync({ since: alice.nextBatch })).rooms.join).toEqual({});
  expect(receiptsIn(await alice.sync(), roomId)).toBeUndefined();
  const expected = { [eventId]: { "m.read.private": by(bob) } };
  expect(receiptsIn(await bob.sync({ since: bob.nextBatch }), roomId)).toEqual(expected);
  expect(receiptsIn(await bob.sync(), roomId)).toEqual(expected);
});

test("a repeated or earlier receipt succeeds, and does not advance the stream", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [first, second] = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
  await read(bob, roomId, second);
  const before = await head();
  for (const eventId of [second, first]) {
    const { log } = await server.meter.measure(() => read(bob, roomId, eventId));
    expect(log.filter(({ kind, rowsWritten }) => kind === "d1" && rowsWritten > 0)).toEqual([]);
    expect(notified(log)).toEqual([]);
  }
  expect(await head()).toEqual(before);
  expect(receiptsIn(await alice.sync(), roomId)).toEqual({ [second]: { "m.read": by(bob) } });
});

test("receipts and markers are each saved in one call, with no read before it", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  for (const types of [
    ["m.read"],
    ["m.fully_read"],
    ["m.read", "m.read.private", "m.fully_read"],
  ]) {
    const eventId = await alice.send(roomId, "Hello");
    const markers = Object.fromEntries(types.map((type) => [type, eventId]));
    const { log } = await server.meter.measure(() =>
      ok(bob.post(path`/rooms/${roomId}/read_markers`, markers)),
    );
    const calls = log.filter(({ sql }) => /receipts|account_data/.test(sql ?? ""));
    expect(calls.map(({ rowsWritten }) => rowsWritten > 0)).toEqual([true]);
  }
});

test("a refused receipt does not fail those that share its commit", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const carol = await server.register("carol");
  const eventId = await alice.send(roomId, "Hello");
  const commit = await server.meter.fault({ sql: /INSERT INTO events/, effect: "hold" });
  const sending = alice.send(roomId, "Slow");
  await commit.untilHit();
  const replies = Promise.all([
    postReceipt(carol, roomId, eventId),
    postReceipt(bob, roomId, eventId),
    postReceipt(alice, roomId, "$unknown"),
  ]);
  await expect
    .poll(async () => (await server.object("RoomObject", roomId).status())?.pending)
    .toBe(4);
  await commit.release();
  await sending;
  expect((await replies).map(({ status }) => status)).toEqual([403, 200, 404]);
  expect(receiptsIn(await alice.sync(), roomId)).toEqual({ [eventId]: { "m.read": by(bob) } });
});

test("a receipt that is overtaken on its way does not move backwards", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [first, second] = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
  const fault = await server.meter.fault({ method: "write", target: roomId, effect: "hold" });
  const slow = read(bob, roomId, first);
  await fault.untilHit();
  await read(bob, roomId, second);
  await fault.release();
  await slow;

  const sync = await bob.sync();
  expect(receiptsIn(sync, roomId)).toEqual({ [second]: { "m.read": by(bob) } });
  expect(sync.rooms.join[roomId].unread_notifications.notification_count).toBe(0);
});

test("a receipt whose commit loses its reply still succeeds", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const eventId = await alice.send(roomId, "One");
  const fault = await server.meter.fault({ sql: /INSERT INTO receipts/, effect: "fail-after" });
  await read(bob, roomId, eventId);
  expect(await fault.hits()).toBe(1);
  expect(receiptsIn(await alice.sync(), roomId)).toEqual({ [eventId]: { "m.read": by(bob) } });
});

test("each thread has its own receipt, and an unthreaded one wins a clash", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const root = await alice.send(roomId, "Root");
  const reply = await alice.send(roomId, text("Reply", relatesTo("m.thread", root)));
  await read(bob, roomId, reply, { thread_id: root });
  await read(bob, roomId, root, { thread_id: "main" });
  await read(alice, roomId, reply);
  await read(alice, roomId, reply, { thread_id: root });

  expect(receiptsIn(await bob.sync(), roomId)).toEqual({
    [root]: { "m.read": by(bob, { thread_id: "main" }) },
    [reply]: { "m.read": { ...by(bob, { thread_id: root }), ...by(alice) } },
  });
});

test("a threaded receipt must name its event's thread", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [root, other] = [await alice.send(roomId, "Root"), await alice.send(roomId, "Other")];
  const reply = await alice.send(roomId, text("Reply", relatesTo("m.thread", root)));
  const like = await alice.send(
    roomId,
    relatesTo("m.annotation", reply, { key: "+" }),
    "m.reaction",
  );

  const reference = await alice.send(roomId, text("See", relatesTo("m.reference", root)));
  for (const eventId of [root, reply, like, reference]) {
    await read(bob, roomId, eventId, { thread_id: root });
  }
  await read(bob, roomId, reference, { thread_id: "main" });
  const refused = [
    [reply, "main"],
    [like, "main"],
    [reply, other],
    [other, root],
    ...["", 5, {}, "__proto__"].map((threadId) => [root, threadId] as const),
  ] as const;
  for (const [eventId, thread_id] of refused) {
    const answer = await postReceipt(bob, roomId, eventId, { thread_id });
    expect(answer).toBeRefused(400, "M_INVALID_PARAM");
  }
  await redact(alice, roomId, reply);
  await read(alice, roomId, reply, { thread_id: root });
});

test("the fully read marker moves forwards through both endpoints", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const [first, second] = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
  const marker = () =>
    ok(bob.get(path`/user/${bob.userId}/rooms/${roomId}/account_data/m.fully_read`));
  await bob.sync();

  await read(bob, roomId, first, {}, "m.fully_read");
  const room = (await bob.sync({ since: bob.nextBatch })).rooms.join[roomId];
  expect(room.account_data.events).toEqual([
    { type: "m.fully_read", content: { event_id: first } },
  ]);
  expect(room.ephemeral.events).toEqual([]);
  expect(room.unread_notifications.notification_count).toBe(2);

  const markers = { "m.fully_read": second, "m.read": first, "m.read.private": second };
  await ok(bob.post(path`/rooms/${roomId}/read_markers`, markers));
  expect(receiptsIn(await bob.sync(), roomId)).toEqual({
    [first]: { "m.read": by(bob) },
    [second]: { "m.read.private": by(bob) },
  });
  const before = await head();
  await read(bob, roomId, first, {}, "m.fully_read");
  await ok(bob.post(path`/rooms/${roomId}/read_markers`, markers));
  expect(await marker()).toEqual({ event_id: second });
  expect(await head()).toEqual(before);
});

test("a first fully read marker needs room among the user's account data", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const other = await bob.createRoom();
  await read(bob, other, await bob.send(other, "One"), {}, "m.fully_read");
  const eventId = await alice.send(roomId, "Hello");
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 8)
     INSERT INTO account_data (user_key, room_id, type, position, content)
     SELECT user_key, '', 'big' || i, 1, json_object('a', hex(zeroblob(500000)))
     FROM n, users WHERE user_id = ?`,
    bob.userId,
  );
  for (const markers of [{}, { "m.read": eventId }]) {
    const body = { ...markers, "m.fully_read": eventId };
    const reply = await bob.post(path`/rooms/${roomId}/read_markers`, body);
    expect(reply).toBeRefused(413, "M_TOO_LARGE");
  }
  expect(receiptsIn(await alice.sync(), roomId)).toBeUndefined();
  await read(bob, other, await bob.send(other, "Two"), {}, "m.fully_read");
});

test("bad receipts and markers are refused, and change nothing", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const eventId = await alice.send(roomId, "Hello");
  const elsewhere = await alice.send(await alice.createRoom(), "Elsewhere");
  await bob.leave(roomId);
  const markers = (body: object) => alice.post(path`/rooms/${roomId}/read_markers`, body);
  const before = await head();

  for (const type of ["m.read", "m.read.private", "m.fully_read"]) {
    expect(await postReceipt(bob, roomId, eventId, {}, type)).toBeRefused(403, "M_FORBIDDEN");
    expect(await postReceipt(alice, "!no:localhost", eventId, {}, type)).toBeRefused(
      403,
      "M_FORBIDDEN",
    );
    expect(await postReceipt(alice, roomId, elsewhere, {}, type)).toBeRefused(404, "M_NOT_FOUND");
  }
  expect(await postReceipt(alice, roomId, eventId, {}, "m.seen")).toBeRefused(
    400,
    "M_INVALID_PARAM",
  );
  expect(await postReceipt(alice, roomId, "nonsense")).toBeRefused(400, "M_INVALID_PARAM");
  expect(
    await postReceipt(alice, roomId, eventId, { thread_id: "main" }, "m.fully_read"),
  ).toBeRefused(400, "M_INVALID_PARAM");
  expect(await markers({ "m.read": 5 })).toBeRefused(400, "M_BAD_JSON");
  expect(await markers({ "m.read": eventId, "m.fully_read": "$no" })).toBeRefused(
    404,
    "M_NOT_FOUND",
  );
  expect(await head()).toEqual(before);
});
