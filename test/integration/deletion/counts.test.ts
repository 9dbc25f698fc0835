// @module-tag slow
import { expect, onTestFinished, test } from "vitest";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { ageBy, storeSetting } from "../moderation/admin.ts";
import { ignore, mentions, read, redact, relatesTo, roomOfTwo, text } from "../receipts/reading.ts";
import { idsOf, visibility } from "../rooms/requests.ts";
import { connect, oneList } from "../sliding-sync/connection.ts";
import { addPusher } from "./gateway.ts";

const server = useServer({ federate: true });

const pair = (counts: Json) => counts && [counts.notification_count, counts.highlight_count];

const listed = async (user: User, query = {}): Promise<string[]> =>
  idsOf((await ok(user.get("/notifications", query))).notifications.map(({ event }) => event));

/** Two running clients. The result gives the counts that each is sent when it next asks. */
async function follow(user: User, roomId: string) {
  await user.sync();
  const sliding = await connect(user, oneList());
  return async () => ({
    classic: pair(
      (await user.sync({ since: user.nextBatch })).rooms.join[roomId]?.unread_notifications,
    ),
    sliding: pair((await sliding.sync()).rooms?.[roomId]),
  });
}

const both = (counts: number[] | undefined) => ({ classic: counts, sliding: counts });

test("ignoring somebody takes what they sent out of every count at once", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const peer = await startPeer();
  const eve = peer.userId("eve");
  const copy = await peer.join(server, roomId, eve);
  const carol = await server.register("carol");
  await carol.join(roomId);
  const { badge } = await addPusher(bob);
  const kept = await carol.send(roomId, "Hello");
  await alice.send(roomId, text("Bob", mentions(bob)));
  await peer.untilEvent(await alice.send(roomId, text("Reply", relatesTo("m.thread", kept))));
  await ok(peer.send(server, [copy.say("Spam")]));
  await expect.poll(badge).toBe(4);
  const next = await follow(bob, roomId);

  await ignore(bob, alice, { userId: eve } as User);
  expect(await next()).toEqual(both([1, 0]));
  expect(await next()).toEqual(both(undefined));
  expect(await listed(bob, { limit: 1 })).toEqual([kept]);
  await expect.poll(badge).toBe(1);

  await ignore(bob);
  expect(await next()).toEqual(both([4, 1]));
  await expect.poll(badge).toBe(4);
});

test.for([
  ["ignores its sender", (bob: User, alice: User) => ignore(bob, alice)],
  [
    "blocks invites",
    (bob: User) =>
      ok(
        bob.put(path`/user/${bob.userId}/account_data/m.invite_permission_config`, {
          default_action: "block",
        }),
      ),
  ],
] as const)("an invite leaves the badge and the list when the user %s", async ([, hide]) => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const { badge } = await addPusher(bob);
  await alice.createRoom({ invite: [bob.userId] });
  await expect.poll(badge).toBe(1);

  await hide(bob, alice);
  expect((await bob.sync()).rooms.invite).toEqual({});
  expect(await listed(bob)).toEqual([]);
  await expect.poll(badge).toBe(0);
});

test("redacting an unread message lowers the badge, and the count of a sync that filters the redaction out", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const { badge } = await addPusher(bob);
  const eventId = await alice.send(roomId, "Oops");
  await expect.poll(badge).toBe(1);
  const { next_batch: since } = await bob.sync();

  await redact(alice, roomId, eventId);
  const filter = { room: { timeline: { types: ["m.room.message"] } } };
  const { rooms } = await bob.sync({ since, filter });
  expect(pair(rooms.join[roomId]?.unread_notifications)).toEqual([0, 0]);
  await expect.poll(badge).toBe(0);
});

test("a message that history visibility hides from a member is not counted or pushed", async () => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const peer = await startPeer();
  const initial_state = [visibility("joined")];
  const roomId = await alice.createRoom({ preset: "public_chat", initial_state });
  const copy = await peer.join(server, roomId, peer.userId("eve"));
  const beforeBob = copy.say("Sent before Bob joined", { prev: copy.tips });
  await bob.join(roomId);
  const { pushes, badge } = await addPusher(bob);

  await ok(peer.send(server, [beforeBob]));
  const seen = await alice.send(roomId, "Welcome");
  const room = (await bob.sync()).rooms.join[roomId];
  expect(idsOf(room.timeline.events)).not.toContain(beforeBob.id);
  expect(pair(room.unread_notifications)).toEqual([1, 0]);
  await expect.poll(() => idsOf(pushes)).toContain(seen);
  expect([idsOf(pushes).includes(beforeBob.id), badge()]).toEqual([false, 1]);
});

test("a thread does not count an event that a redaction has cut off from it", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const root = await bob.send(roomId, "Root");
  const poll = await bob.send(roomId, text("Poll", relatesTo("m.thread", root)));
  await alice.send(roomId, text("Vote", relatesTo("m.reference", poll)));
  const filter = { room: { timeline: { unread_thread_notifications: true } } };
  const threads = async () =>
    (await bob.sync({ filter })).rooms.join[roomId].unread_thread_notifications;
  expect(pair((await threads())[root])).toEqual([1, 0]);

  await redact(bob, roomId, poll);
  expect(await threads()).toBeUndefined();
});

test("clients and the badge are told when unread messages expire", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const { badge } = await addPusher(bob);
  const eventId = await alice.send(roomId, text("Bob", mentions(bob)));
  await expect.poll(badge).toBe(1);
  // A receipt sets the room's indexed position ahead of the stream.
  await read(alice, roomId, eventId);

  await ageBy(server, 31);
  onTestFinished(await storeSetting(server, "MESSAGE_RETENTION_DAYS", "30"));
  await server.meter.settle();
  const next = await follow(bob, roomId);
  const { next_batch: since } = await bob.sync();
  const waiting = ok(
    bob.get("/sync", { since, timeout: 100_000, filter: { presence: { types: [] } } }),
  );
  await server.meter.untilWaiting(bob.userId);
  // The wake that the erasure records must reach the sync without the room's help.
  const resume = await server.meter.fault({ binding: "ROOMS", method: "resume", effect: "hold" });
  const upkeep = server.runScheduled();
  await resume.untilHit();
  const woken = await waiting;
  await resume.release();
  await upkeep;
  const status = async () => (await bob.get(path`/rooms/${roomId}/event/${eventId}`)).status;
  await expect.poll(status).toBe(404);
  expect(pair(woken.rooms.join[roomId]?.unread_notifications)).toEqual([0, 0]);
  expect(await next()).toEqual(both([0, 0]));
  await expect.poll(badge).toBe(0);
});
