import { expect, test } from "vitest";
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import { type Json, ok, path, type User, useSharedServer } from "../../support/index.ts";
import { addPusher } from "../deletion/gateway.ts";
import { mentions, relatesTo, roomOfTwo, text } from "../receipts/reading.ts";
import { Follower } from "../sync/follower.ts";

const server = useSharedServer({ federate: true });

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

const unreadIn = (body: Json, roomId: string) =>
  body.rooms.join[roomId].unread_notifications.notification_count;

test("an automatic subscription yields to a manual one, and to a later unsubscription", async () => {
  const { bob, url, reply } = await scene();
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
