import { expect, test } from "vitest";
import { notified, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { claim, oneTimeKeys, passwordAuth, publishDevice, publishIdentity, query } from "./keys.ts";

const server = useServer();

const NOTHING = { changed: [], left: [] };

async function roommates() {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await bob.join(roomId);
  await alice.sync();
  return { alice, bob, roomId };
}

/** The lists in the user's next sync, which /keys/changes must agree with. */
async function news(user: User) {
  const from = user.nextBatch;
  const { device_lists } = await user.sync({ since: from });
  expect(await ok(user.get("/keys/changes", { from, to: user.nextBatch }))).toEqual(device_lists);
  return device_lists;
}

const jobOf = ({ userId }: User) =>
  server.object("JobObject", JSON.stringify({ kind: "announce-devices", userId }));

const dueChanges = ({ userId }: User) =>
  server.query("SELECT 1 FROM device_list_changes WHERE user_id = ? AND NOT announced", userId);

test("each kind of change wakes those who share a room, and no stranger hears of it", async () => {
  const { alice, bob } = await roommates();
  const stranger = await server.register("stranger");
  await Promise.all([stranger.sync(), bob.sync()]);
  const changes = [
    () => bob.login({ device_id: "NEW" }),
    () => publishDevice(bob),
    () => ok(bob.put("/devices/NEW", { display_name: "Phone" })),
    () => publishIdentity(bob),
    () => ok(bob.delete("/devices/NEW", { auth: passwordAuth(bob) })),
  ];
  for (const change of changes) {
    const woken = alice.syncUntil((sync) => sync.device_lists.changed.includes(bob.userId));
    await server.meter.untilWaiting(alice.userId);
    await change();
    await woken;
  }
  expect(await news(bob)).toEqual({ changed: [bob.userId], left: [] });
  expect(await news(stranger)).toEqual(NOTHING);
  const log = "SELECT stream_id, subject FROM device_list_changes WHERE user_id = ?";
  expect(await server.query(log, bob.userId)).toEqual(
    ["NEW", bob.deviceId, "NEW", null, "NEW"].map((subject, index) => ({
      stream_id: index + 1,
      subject,
    })),
  );
});

test("users are listed when they come to share a room, and when they share none", async () => {
  const { alice, bob, roomId } = await roommates();
  const second = await bob.createRoom({ preset: "public_chat" });
  await alice.join(second);
  expect((await news(alice)).changed).toContain(bob.userId);

  const member = { membership: "join", displayname: "Robert" };
  await bob.setState(roomId, "m.room.member", member, bob.userId);
  await bob.leave(roomId);
  expect(await news(alice)).toEqual(NOTHING);

  await alice.leave(second);
  await (await server.register("later")).join(second);
  await publishDevice(bob);
  expect(await news(alice)).toEqual({ changed: [], left: [bob.userId] });

  await alice.invite(roomId, bob);
  expect(await news(alice)).toEqual({ changed: [bob.userId], left: [] });
  await bob.join(roomId);
  expect(await news(alice)).toEqual({ changed: [bob.userId], left: [] });
  await bob.leave(roomId);
  await bob.join(roomId);
  expect(await news(alice)).toEqual({ changed: [bob.userId], left: [] });
  await ok(alice.post(path`/rooms/${roomId}/ban`, { user_id: bob.userId }));
  expect(await news(alice)).toEqual({ changed: [], left: [bob.userId] });
});

test("/keys/changes stops at its second token, and a room filter hides nothing", async () => {
  const { alice, bob, roomId } = await roommates();
  const from = alice.nextBatch;
  await publishDevice(bob);
  const to = (await alice.sync()).next_batch;
  await publishDevice(alice);
  await bob.leave(roomId);

  expect(await ok(alice.get("/keys/changes", { from, to }))).toEqual({
    changed: [bob.userId],
    left: [],
  });
  const sync = await alice.sync({ since: to, filter: JSON.stringify({ room: { rooms: [] } }) });
  expect(sync.device_lists).toEqual({ changed: [alice.userId], left: [bob.userId] });
});

test("the cost of reading does not grow with idle rooms and their members", slow, async () => {
  const { alice, bob, roomId } = await roommates();
  const cost = async () => {
    const from = (await alice.sync()).next_batch;
    await bob.send(roomId, "Hello");
    await publishDevice(bob);
    const to = (await alice.sync({ since: from })).next_batch;
    return (await alice.get("/keys/changes", { from, to })).meter.rowsRead;
  };
  const before = await cost();
  const invite = [(await server.register("carol")).userId];
  await Promise.all(Array.from({ length: 8 }, () => alice.createRoom({ invite })));
  expect(await cost()).toBeLessThanOrEqual(before + 2);
});

test("a wake that fails is repeated", async () => {
  const { alice, bob } = await roommates();
  await server.meter.settle();
  const woken = alice.syncUntil((sync) => sync.device_lists.changed.includes(bob.userId));
  await server.meter.untilWaiting(alice.userId);
  const fault = await server.meter.fault({
    method: "wake",
    target: alice.userId,
    effect: "fail-before",
  });
  await publishDevice(bob);
  await woken;
  expect(await fault.hits()).toBe(1);
});

test("an audience of several notifiers is woken in full", slow, async () => {
  const { alice, bob, roomId } = await roommates();
  await server.query(
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 505)
     INSERT INTO users (user_id, created_at) SELECT '@crowd' || i || ':localhost', 0 FROM n`,
  );
  await server.query(
    `INSERT INTO memberships SELECT user_key, room_key, 'join', 0, 0, 0, 0, 0, NULL, NULL
     FROM users, rooms WHERE user_id LIKE '@crowd%' AND room_id = ?`,
    roomId,
  );
  await server.query(
    `INSERT INTO sync_leases (user_key, until) SELECT user_key, 1e15 FROM users WHERE user_id LIKE '@crowd%'`,
  );
  const { log } = await server.meter.measure(async () => {
    await publishDevice(bob);
    await expect.poll(() => dueChanges(bob), { timeout: 20_000 }).toEqual([]);
    await server.untilWoken();
  });
  const woken = notified(log, "wake");
  expect(woken).toContain(alice.userId);
  expect(woken.filter((userId) => userId?.startsWith("@crowd"))).toHaveLength(505);
});

test.each([
  ["logging out", "USER_KEYS", (user: User) => user.post("/logout", {})],
  [
    "deactivating",
    "USER_SYNCS",
    (user: User) => user.post("/account/deactivate", { auth: passwordAuth(user) }),
  ],
])("%s removes a device's keys and queue though %s fails", async (_, binding, end) => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  await publishDevice(alice);
  await ok(
    alice.post("/keys/upload", { one_time_keys: oneTimeKeys(1), fallback_keys: oneTimeKeys("F") }),
  );
  const messages = { [alice.userId]: { [alice.deviceId]: { body: "left behind" } } };
  await ok(bob.put("/sendToDevice/m.test/1", { messages }));
  const held = async () => [
    ...(await server
      .object("UserKeysObject", alice.userId)
      .query("SELECT name FROM one_time_keys UNION ALL SELECT name FROM fallback_keys")),
    ...(await server
      .object("UserSyncObject", alice.userId)
      .query("SELECT 1 FROM to_device_messages")),
  ];
  expect(await held()).toHaveLength(3);
  const fault = await server.meter.fault({
    binding,
    method: "forgetDevices",
    target: alice.userId,
    effect: "fail-before",
    times: "always",
  });

  await ok(end(alice));
  await fault.untilHit();
  expect(await alice.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect((await query(bob, alice)).device_keys[alice.userId]).toEqual({});
  expect(await claim(bob, alice)).toBeUndefined();

  await fault.release();
  await jobOf(alice).runAlarm();
  await expect.poll(held, { timeout: 10_000 }).toEqual([]);
});

test("a new device inherits nothing from a deleted one whose keys are still stored", async () => {
  const alice = await server.register("alice");
  await publishDevice(alice);
  await ok(alice.post("/keys/upload", { one_time_keys: oneTimeKeys(1) }));
  await server.meter.fault({
    method: "forgetDevices",
    target: alice.userId,
    effect: "lose",
    times: "always",
  });
  await ok(alice.post("/logout", {}));

  const again = await alice.login({ device_id: alice.deviceId });
  expect(await claim(again, again)).toBeUndefined();
  expect((await query(again, again)).device_keys[alice.userId]).toEqual({});
  expect((await again.sync()).device_one_time_keys_count).toEqual({ signed_curve25519: 0 });
});

test("a deletion that D1 reports as failed, but applies, is still announced", async () => {
  const { alice, bob } = await roommates();
  const woken = alice.syncUntil((sync) => sync.device_lists.changed.includes(bob.userId));
  await server.meter.untilWaiting(alice.userId);
  const fault = await server.meter.fault({ sql: /DELETE FROM devices/, effect: "land-late" });
  expect(await bob.post("/logout", {})).toBeRefused(503, "M_UNKNOWN");
  await fault.release();
  await woken;
});
