import { expect, test } from "vitest";
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import { type Json, ok, path, type User, useSharedServer } from "../../support/index.ts";
import { addPusher } from "../deletion/gateway.ts";
import { mentions, relatesTo, roomOfTwo, text } from "../receipts/reading.ts";
import { connect, firstSync } from "../sliding-sync/connection.ts";
import { Follower } from "../sync/follower.ts";

const server = useSharedServer({ federate: true });

const EXTENSION = "io.element.msc4308.thread_subscriptions";
const CHANGES = "/_matrix/client/unstable/io.element.msc4308/thread_subscriptions";

/** A thread of Alice's in a room with Bob. */
async function scene() {
  const { alice, bob, roomId } = await roomOfTwo(server);
  return { alice, bob, roomId, ...(await startThread(alice, roomId)) };
}

async function startThread(user: User, roomId: string) {
  const root = await user.send(roomId, "Root");
  return {
    root,
    url: subscriptionTo(roomId, root),
    reply: (fields = {}) =>
      user.send(roomId, text("Reply", { ...relatesTo("m.thread", root), ...fields })),
  };
}

const subscriptionTo = (roomId: string, root: string) =>
  path`/_matrix/client/unstable/io.element.msc4306/rooms/${roomId}/thread/${root}/subscription`;

const following = (limit?: number) => ({ extensions: { [EXTENSION]: { enabled: true, limit } } });

const unreadIn = (body: Json, roomId: string) =>
  body.rooms.join[roomId].unread_notifications.notification_count;

test("an automatic subscription yields to a manual one, and to a later unsubscription", async () => {
  const { bob, url, reply } = await scene();
  const { unstable_features } = await ok(bob.get("/_matrix/client/versions"));
  expect(unstable_features["org.matrix.msc4306"]).toBe(true);
  const first = await reply();
  expect(await bob.get(url)).toBeRefused(404, "M_NOT_FOUND");

  await ok(bob.put(url, { automatic: first }));
  expect(await ok(bob.get(url))).toEqual({ automatic: true });
  await ok(bob.put(url, {}));
  await ok(bob.put(url, { automatic: await reply() }));
  expect(await ok(bob.get(url))).toEqual({ automatic: false });

  const beforeLeaving = await reply();
  await ok(bob.delete(url));
  expect(await bob.put(url, { automatic: beforeLeaving })).toBeRefused(
    409,
    "IO.ELEMENT.MSC4306.M_CONFLICTING_UNSUBSCRIPTION",
  );
  expect(await bob.get(url)).toBeRefused(404, "M_NOT_FOUND");
  await ok(bob.put(url, { automatic: await reply() }));
  expect(await ok(bob.get(url))).toEqual({ automatic: true });
});

test("a subscription needs a root that its user can see, and a cause in that thread", async () => {
  const { alice, bob, roomId, root, url } = await scene();
  const otherThread = await startThread(alice, roomId);
  const hidden = await startThread(alice, await alice.createRoom());

  for (const automatic of [root, await otherThread.reply()])
    expect(await bob.put(url, { automatic })).toBeRefused(
      400,
      "IO.ELEMENT.MSC4306.M_NOT_IN_THREAD",
    );
  expect(await bob.put(url, { automatic: await hidden.reply() })).toBeRefused(404, "M_NOT_FOUND");
  for (const target of [hidden.url, subscriptionTo(roomId, hidden.root)]) {
    expect(await bob.put(target, {})).toBeRefused(404, "M_NOT_FOUND");
    expect(await bob.delete(target)).toBeRefused(404, "M_NOT_FOUND");
  }
  expect(await ok(bob.get(CHANGES, { dir: "b" }))).toEqual({});
});

test("a thread notifies as its room does until its user subscribes or unsubscribes", async () => {
  const { alice, bob, roomId, root, url, reply } = await scene();
  await ok(alice.delete(url));
  const { pushes } = await addPusher(bob);
  const pushed = () => pushes.map(({ event_id, counts }) => [event_id, counts.unread]);
  const expected: Json[] = [];
  const expectPush = (eventId: string, unread: number) => {
    expected.push([eventId, unread]);
    return expect.poll(pushed).toEqual(expected);
  };
  await expectPush(await reply(), 2);

  await ok(bob.delete(url));
  await reply();
  await expectPush(await reply(mentions(bob)), 3);
  // Only Bob's app can tell whether this one mentions him.
  const encrypted = { ciphertext: "x", ...relatesTo("m.thread", root) };
  await expectPush(await alice.send(roomId, encrypted, "m.room.encrypted"), 3);

  await ok(bob.put(path`/pushrules/global/room/${roomId}`, { actions: [] }));
  await ok(bob.put(url, {}));
  await (await startThread(alice, roomId)).reply();
  await expectPush(await reply(), 4);
  expect(pushes.at(-1).devices[0].tweaks).toEqual({ sound: "default" });
});

test("a room's first subscription applies to the next reply, with D1 and without", async () => {
  const { alice, bob, roomId, root, url, reply } = await scene();
  const otherDevice = await bob.login();
  async function callsForReply(txnId: string) {
    await server.meter.settle();
    const content = text("Reply", relatesTo("m.thread", root));
    const sent = await alice.put(path`/rooms/${roomId}/send/m.room.message/${txnId}`, content);
    return sent.meter.sequence;
  }
  await reply();
  const withNone = await callsForReply("before");

  await ok(bob.delete(url));
  await reply();
  expect(unreadIn(await bob.sync(), roomId)).toBe(3);
  expect(await callsForReply("after")).toBe(withNone + 1);

  await server.untilWoken();
  const follower = await Follower.start(server, bob);
  const fromNews = await follower.during(reply);
  expect(unreadIn(fromNews.body, roomId)).toBe(3);
  await follower.expectAsD1(fromNews, otherDevice);
});

test("the rules for threads can be adjusted, and no rule can be added beside them", async () => {
  const { bob, roomId, url, reply } = await scene();
  const rule = "/pushrules/global/postcontent/.io.element.msc4306.rule.unsubscribed_thread";
  expect((await ok(bob.get(rule))).conditions).toEqual([
    { kind: "io.element.msc4306.thread_subscription", subscribed: false },
  ]);
  expect(await bob.put("/pushrules/global/postcontent/mine", { actions: [] })).toBeRefused(
    400,
    "M_INVALID_PARAM",
  );

  await ok(bob.delete(url));
  await ok(bob.put(`${rule}/enabled`, { enabled: false }));
  await reply();

  expect(unreadIn(await bob.sync(), roomId)).toBe(2);
});

test("a change wakes a sliding sync, which otherwise leaves D1 alone", async () => {
  const { bob, roomId, root, url } = await scene();
  const connection = await connect(bob, following());
  async function changeWhileWaiting(change: () => Promise<unknown>) {
    await server.meter.settle();
    const waiting = connection.until((reply) => reply.extensions[EXTENSION]);
    await server.meter.untilWaiting(bob.userId);
    await change();
    return (await waiting).extensions[EXTENSION];
  }

  const first = await changeWhileWaiting(() => ok(bob.put(url, {})));
  const second = await changeWhileWaiting(() => ok(bob.delete(url)));

  const bump_stamp = expect.any(Number);
  expect(first).toEqual({ subscribed: { [roomId]: { [root]: { automatic: false, bump_stamp } } } });
  expect(second).toEqual({ unsubscribed: { [roomId]: { [root]: { bump_stamp } } } });
  expect(second.unsubscribed[roomId][root].bump_stamp).toBeGreaterThan(
    first.subscribed[roomId][root].bump_stamp,
  );
  await server.untilWoken();
  await connection.sync(connection.body, 20);
  const idle = await connection.request(20);
  expect([idle.body.extensions, idle.meter.d1Calls]).toEqual([{}, 0]);
});

test("what a sliding sync leaves out can be paged, and a late extension catches up", async () => {
  const { alice, bob, roomId, root: oldest, url } = await scene();
  await ok(bob.put(url, {}));
  const [early, late] = [await connect(bob, following()), await connect(bob, { conn_id: "late" })];
  const to = early.pos;
  const roots: string[] = [];
  for (let count = 0; count < 3; count++) {
    const thread = await startThread(alice, roomId);
    await ok(bob.put(thread.url, {}));
    roots.unshift(thread.root);
  }
  const threadsIn = (page: Json) => Object.keys(page.subscribed[roomId]);

  const latest = (await early.sync(following(1))).extensions[EXTENSION];
  const middle = await ok(bob.get(CHANGES, { dir: "b", from: latest.prev_batch, to, limit: 1 }));
  const last = await ok(bob.get(CHANGES, { dir: "b", from: middle.end, to, limit: 1 }));

  expect([latest, middle, last].flatMap(threadsIn)).toEqual(roots);
  expect(last.end).toBeUndefined();
  await late.sync(late.body, 20);
  const caughtUp = await late.sync({ conn_id: "late", ...following() }, 1000);
  expect(threadsIn(caughtUp.extensions[EXTENSION])).toEqual([...roots, oldest]);
  expect((await firstSync(alice, following())).extensions).toEqual({});
  for (const query of [{ dir: "f" }, { dir: "b", limit: 0 }, { dir: "b", from: "nonsense" }])
    expect(await bob.get(CHANGES, query)).toBeRefused(400, "M_INVALID_PARAM");
});

test("a user keeps only their latest subscriptions, and none once erased", async () => {
  const { alice, bob, roomId, url } = await scene();
  const most = LIMITS.threadSubscriptionsPerUser;
  const [{ user_key }] = await server.query(
    "SELECT user_key FROM users WHERE user_id = ?",
    bob.userId,
  );
  const held = async () =>
    (
      await server.query(
        "SELECT count(*) AS count, min(position) AS oldest FROM thread_subscriptions WHERE user_key = ?",
        user_key,
      )
    )[0];
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
     INSERT INTO thread_subscriptions
     SELECT room_key, '$' || i, ?, 'manual', -i FROM n, rooms WHERE room_id = ?`,
    most - 1,
    user_key,
    roomId,
  );

  await ok(bob.put(url, {}));
  expect(await held()).toEqual({ count: most, oldest: 1 - most });
  await ok(bob.put((await startThread(alice, roomId)).url, {}));
  expect(await held()).toEqual({ count: most, oldest: 2 - most });

  const identifier = { type: "m.id.user", user: bob.userId };
  const auth = { type: "m.login.password", identifier, password: bob.password };
  await ok(bob.post("/account/deactivate", { auth, erase: true }));
  expect((await held()).count).toBe(0);
});
