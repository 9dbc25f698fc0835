import { expect, test } from "vitest";
import { ok, path, type User, useSharedServer } from "../../support/index.ts";
import { addPusher } from "../deletion/gateway.ts";
import { redact, relatesTo, roomOfTwo } from "../receipts/reading.ts";
import { firstSync, oneList } from "../sliding-sync/connection.ts";
import { Follower } from "../sync/follower.ts";

const server = useSharedServer({ federate: true });

const sendEncrypted = (user: User, roomId: string, fields = {}) =>
  user.send(roomId, { ciphertext: "x", ...fields }, "m.room.encrypted");

const putRule = (user: User, rule: string, body: object) =>
  ok(user.put(`/pushrules/global/${rule}`, body));

test("on mentions only, an encrypted event is pushed but not counted, unless the room is muted", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const { unstable_features } = await ok(bob.get("/_matrix/client/versions"));
  expect(unstable_features["org.matrix.msc4028"]).toBe(true);
  const { pushes } = await addPusher(bob);
  await putRule(bob, "room" + path`/${roomId}`, { actions: [] });
  // A room sends news only if it knew of a lease before the commit.
  await bob.sync();
  await alice.send(roomId, "In the clear");
  const otherDevice = await bob.login();
  await server.untilWoken();
  const follower = await Follower.start(server, bob);

  const reply = await follower.during(() => sendEncrypted(alice, roomId));

  const { timeline, unread_notifications } = reply.body.rooms.join[roomId];
  expect(unread_notifications).toEqual({ notification_count: 0, highlight_count: 0 });
  await follower.expectAsD1(reply, otherDevice);
  expect((await firstSync(bob, oneList())).rooms[roomId].notification_count).toBe(0);
  expect((await ok(bob.get("/notifications"))).notifications).toEqual([]);
  const pushed = { event_id: timeline.events[0].event_id, prio: "high", counts: { unread: 0 } };
  await expect.poll(() => pushes).toMatchObject([pushed]);
  expect(pushes[0].devices[0].tweaks).toEqual({});

  const conditions = [{ kind: "event_match", key: "room_id", pattern: roomId }];
  await putRule(bob, "override" + path`/${roomId}`, { conditions, actions: [] });
  await sendEncrypted(alice, roomId);
  await ok(bob.delete(path`/pushrules/global/override/${roomId}`));
  const last = await sendEncrypted(alice, roomId);
  await expect.poll(() => pushes).toMatchObject([pushed, { event_id: last }]);
});

test("under the default rules an encrypted message keeps its sound, and its edit is only pushed", async () => {
  const { alice, bob, roomId } = await roomOfTwo(server);
  const { pushes } = await addPusher(bob);

  const original = await sendEncrypted(alice, roomId);
  await expect.poll(() => pushes).toHaveLength(1);
  const edit = await sendEncrypted(alice, roomId, relatesTo("m.replace", original));

  await expect
    .poll(() => pushes.map((push) => [push.event_id, push.counts.unread, push.devices[0].tweaks]))
    .toEqual([
      [original, 1, { sound: "default" }],
      [edit, 1, {}],
    ]);

  await redact(alice, roomId, original);
  await sendEncrypted(alice, roomId, relatesTo("m.replace", original));
  const last = await sendEncrypted(alice, roomId);
  await expect
    .poll(() => pushes.flatMap(({ event_id }) => event_id ?? []))
    .toEqual([original, edit, last]);
});
