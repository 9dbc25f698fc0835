// @module-tag slow
// What takes several calls to D1 must give the answer that one call would have.
import { beforeAll, describe, expect, test } from "vitest";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import { publishDevice, publishIdentity } from "../e2ee/keys.ts";
import { ADMIN, purge, registerAdmin } from "../moderation/admin.ts";
import { idsOf, publicRoom } from "../rooms/requests.ts";
import { copyEvent, copyRows } from "./copies.ts";

const server = useServer();

const keyOf = async ({ userId }: User): Promise<number> =>
  (await server.query("SELECT user_key FROM users WHERE user_id = ?", userId))[0].user_key;

describe("a server of 6,000 users", () => {
  let admin: User;
  let bob: User;
  const idOf = (n: number): string => `@user${n}:localhost`;

  beforeAll(async () => {
    [admin, bob] = await Promise.all([registerAdmin(server), server.register("bob")]);
    await Promise.all([publishDevice(bob), publishIdentity(bob)]);
    const isBobs = `user_key = ${await keyOf(bob)}`;
    const changes = {
      user_key: "10000 + n",
      device_key: "10000 + n",
      user_id: "'@user' || n || ':localhost'",
      created_at: "n * 7 % 6001",
      fields: "json_object('displayname', iif(n % 3000 = 0, 'Zoë ', 'Copy ') || n)",
      expires_at: "iif(n % 2, 1, NULL)",
      token_hash: "'copy' || n",
    };
    const ofDevice = `device_key = (SELECT device_key FROM devices WHERE ${isBobs})`;
    for (const [table, where] of Object.entries({
      users: isBobs,
      profiles: isBobs,
      devices: isBobs,
      device_keys: ofDevice,
      access_tokens: ofDevice,
      cross_signing_keys: `user_id = '${bob.userId}'`,
    }))
      await copyRows(server, table, { where, times: 6000, changes });
  });

  test("is sorted, paged and searched as a whole by an admin", async () => {
    const list = (params: object) => ok(admin.get(`${ADMIN}/v2/users`, params));
    const { users, total } = await list({ order_by: "creation_ts", from: 5500, limit: 150 });
    expect(total).toBe(6002);
    expect(users.map((user: Json) => user.creation_ts)).toEqual(
      Array.from({ length: 150 }, (_, n) => 5501 + n),
    );
    expect((await list({ name: "zoe" })).users.map((user: Json) => user.name)).toEqual([
      idOf(3000),
      idOf(6000),
    ]);
  });

  test("answers a query for everybody's keys whole", async () => {
    const userIds = Array.from({ length: 6000 }, (_, n) => idOf(n + 1));
    const device_keys = Object.fromEntries(userIds.map((userId) => [userId, []]));
    const reply = await ok(admin.post("/keys/query", { device_keys }));
    expect(Object.keys(reply.master_keys)).toEqual(userIds);
    expect(Object.keys(reply.self_signing_keys)).toEqual(userIds);
    expect(userIds.filter((userId) => reply.device_keys[userId][bob.deviceId])).toEqual(userIds);
    expect(reply.user_signing_keys).toEqual({});
  });

  test("loses its expired tokens to upkeep, and no others", async () => {
    await server.runScheduled();
    expect(
      await server.query(
        "SELECT expires_at, count(*) AS count FROM access_tokens WHERE token_hash GLOB 'copy*' GROUP BY 1",
      ),
    ).toEqual([{ expires_at: null, count: 3000 }]);
    expect(await server.query("SELECT * FROM sweeps")).toEqual([]);
  });
});

test("the user directory finds somebody by the last of their 12,000 rooms", async () => {
  const [alice, bot] = await Promise.all([server.register("alice"), server.register("robot")]);
  await bot.createRoom();
  const where = `user_key = ${await keyOf(bot)}`;
  await copyRows(server, "memberships", {
    where,
    times: 12_000,
    changes: { room_key: "10000 + n" },
  });
  await server.query("UPDATE sqlite_sequence SET seq = 30000 WHERE name = 'rooms'");
  const search = async () =>
    (await ok(alice.post("/user_directory/search", { search_term: "robot" }))).results;
  expect(await search()).toEqual([]);
  await bot.join(await alice.createRoom({ invite: [bot.userId] }));
  expect(await search()).toMatchObject([{ user_id: bot.userId }]);
});

test("an admin's counts and estimates cover a room of 12,000 invites, and the rooms around it", async () => {
  const [admin, host, guest] = await Promise.all([
    registerAdmin(server),
    server.register("host"),
    server.register("guest"),
  ]);
  const invitingRoom = () => host.createRoom({ invite: [guest.userId] });
  const [, crowded] = [await invitingRoom(), await invitingRoom(), await invitingRoom()];
  const [invite] = (await host.messages(crowded)).chunk;
  await copyEvent(server, invite.event_id, 12_000, { sender: "sender" });

  const counted = await ok(admin.get(ADMIN + path`/v1/users/${host.userId}/sent_invite_count`));
  expect(counted).toEqual({ invite_count: 12_003 });
  const [{ bytes }] = await server.query(
    `SELECT sum(length(json) + 500) AS bytes FROM events JOIN event_json USING (event_key)
     WHERE room_key = (SELECT room_key FROM rooms WHERE room_id = ?)`,
    crowded,
  );
  const { rooms } = await ok(admin.get(`${ADMIN}/v1/statistics/database/rooms`));
  const estimate = rooms.find((room: Json) => room.room_id === crowded).estimated_size;
  expect(estimate / bytes).toBeCloseTo(1, 1);
});

test("notifications are merged in order from rooms that have too many to examine at once", async () => {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const rooms: string[] = [];
  for (let n = 0; n < 7; n++) {
    rooms.push(await publicRoom(alice, [bob]));
    await copyEvent(server, await alice.send(rooms[n], {}, "m.room.encrypted"), 500);
  }
  const newest = [
    await alice.send(rooms[6], "One"),
    await alice.send(rooms[0], "Two"),
    await alice.send(rooms[5], "Three"),
  ];
  const { notifications } = await ok(bob.get("/notifications", { limit: 100 }));
  expect(idsOf(notifications.slice(0, 3).map(({ event }: Json) => event))).toEqual(
    newest.toReversed(),
  );
  expect(notifications.slice(3).map(({ room_id }: Json) => room_id)).toEqual(
    Array.from({ length: 97 }, () => rooms[6]),
  );
});

test("a jump to a date passes over a long import of older messages", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const sendAt = async (sentAt: number) => {
    const eventId = await alice.send(roomId, {}, "m.room.encrypted");
    await server.query("UPDATE events SET sent_at = ? WHERE event_id = ?", sentAt, eventId);
    return eventId;
  };
  const [hour, now] = [3_600_000, Date.now()];
  const first = await sendAt(now + hour);
  await copyEvent(server, first, 12_000, { untimely: "1", sent_at: "n" });
  const second = await sendAt(now + 3 * hour);
  await copyEvent(server, first, 1000, { untimely: "1", sent_at: "n" });

  const jump = async (hours: number, dir: string) => {
    const url = path`/_matrix/client/v1/rooms/${roomId}/timestamp_to_event`;
    return (await ok(alice.get(url, { ts: now + hours * hour, dir }))).event_id;
  };
  expect([await jump(2, "b"), await jump(2, "f"), await jump(4, "b")]).toEqual([
    first,
    second,
    second,
  ]);
});

test("a search finds a user's one message among 6,000 matches that are closed to them", async () => {
  const [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
  const roomId = await alice.createRoom({
    initial_state: [
      { type: "m.room.history_visibility", content: { history_visibility: "joined" } },
    ],
    preset: "public_chat",
  });
  await bob.join(roomId);
  const seen = await alice.send(roomId, "Haystack");
  await bob.leave(roomId);
  await copyEvent(server, await alice.send(roomId, "Haystack"), 6000);
  const last = await alice.send(roomId, "Finally");
  const search = async (user: User, search_term: string) => {
    const { search_categories } = await ok(
      user.post("/search", { search_categories: { room_events: { search_term } } }),
    );
    return idsOf(search_categories.room_events.results.map(({ result }: Json) => result));
  };
  await expect.poll(() => search(alice, "finally"), { timeout: 25_000 }).toEqual([last]);
  expect(await search(bob, "haystack")).toEqual([seen]);
});

test("a purge shuts out all of a room's 4,000 past members, and upkeep later deletes them", async () => {
  const [admin, bob] = await Promise.all([registerAdmin(server), server.register("bob")]);
  const roomId = await publicRoom(admin, [bob]);
  await bob.leave(roomId);
  const bobs = `user_key = ${await keyOf(bob)}`;
  const [{ eventId, roomKey }] = await server.query(
    `SELECT event_id AS eventId, events.room_key AS roomKey
     FROM memberships JOIN events USING (event_key) WHERE ${bobs}`,
  );
  const key = `${await copyEvent(server, eventId, 4000)} + n`;
  const changes = { user_key: "50000 + n", event_key: key, position: key };
  await copyRows(server, "memberships", { where: bobs, times: 4000, changes });
  const left = () =>
    server.query(
      "SELECT forgotten, count(*) AS count FROM memberships WHERE room_key = ? GROUP BY 1",
      roomKey,
    );

  await purge(admin, roomId);
  expect(await left()).toEqual([{ forgotten: 1, count: 4002 }]);
  await server.query("UPDATE room_purges SET finished_at = 1");
  await server.runScheduled();
  expect(await left()).toEqual([]);
  expect(await server.query("SELECT 1 FROM events WHERE room_key = ?", roomKey)).toEqual([]);
  expect(await server.query("SELECT 1 FROM room_purges")).toEqual([]);
});
