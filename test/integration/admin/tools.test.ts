// The requests that the admin app Ketesa and the moderation bot Draupnir make.
import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { moveEverything, movedAmong, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, startPeer, type User, useServer } from "../../support/index.ts";
import { newIdentity, publishIdentity } from "../e2ee/keys.ts";
import { download, pathOf, upload } from "../media/requests.ts";
import { ADMIN, purge, registerAdmin } from "../moderation/admin.ts";
import { bodiesOf, publicRoom, sendEach, visibility } from "../rooms/requests.ts";

const PROVIDER = {
  id: "work",
  name: "Work",
  issuer: "https://id.example",
  client_id: "a",
  client_secret: "b",
};

const server = useServer({
  federate: true,
  vars: { ...TINY_TARGET, OIDC_PROVIDERS: JSON.stringify([PROVIDER]) },
});

let admin: User, alice: User, bob: User;
beforeAll(async () => {
  admin = await registerAdmin(server);
  [alice, bob] = await Promise.all([server.register("alice"), server.register("bob")]);
});

const read = (url: string, query?: object) => ok(admin.get(ADMIN + url, query));
const urlOf = (localpart: string) => ADMIN + path`/v2/users/${`@${localpart}:${server.name}`}`;

async function create(localpart: string, fields: object = {}): Promise<Json> {
  const { status, body } = await admin.put(urlOf(localpart), fields);
  expect(status).toBe(201);
  return body;
}

test("the version needs no token", async () => {
  const { server_version } = await ok(server.anonymous.get(`${ADMIN}/v1/server_version`));
  expect(server_version).toMatch(/^Myelin /);
});

describe("users", () => {
  test("version 3 of the list selects by deactivation, and types can be left out", async () => {
    await create("listed-bot", { user_type: "bot" });
    await create("listed-gone", { deactivated: true });
    const list = async (query: object) =>
      (await read("/v3/users", { name: "listed-", ...query })).users.map(
        (user: Json) => user.displayname,
      );
    expect(await list({})).toEqual(["listed-bot", "listed-gone"]);
    expect(await list({ deactivated: true })).toEqual(["listed-gone"]);
    expect(await list({ deactivated: false })).toEqual(["listed-bot"]);
    expect(await list({ not_user_type: "bot" })).toEqual(["listed-gone"]);
    expect(await list({ not_user_type: "" })).toEqual(["listed-bot"]);
    expect(await list({ order_by: "user_type" })).toEqual(["listed-gone", "listed-bot"]);

    expect((await ok(admin.put(urlOf("listed-bot"), {}))).user_type).toBe("bot");
    expect((await ok(admin.put(urlOf("listed-bot"), { user_type: null }))).user_type).toBeNull();
  });

  test("a username is free until it is taken", async () => {
    const ask = () => admin.get(`${ADMIN}/v1/username_available`, { username: "fresh" });
    expect(await ok(ask())).toEqual({ available: true });
    await create("fresh");
    expect(await ask()).toBeRefused(400, "M_USER_IN_USE");
  });

  test("an external ID is set, found and cleared, and belongs to one account", async () => {
    const external_ids = [{ auth_provider: "work", external_id: "17" }];
    const find = () => admin.get(`${ADMIN}/v1/auth_providers/work/users/17`);
    const made = await create("linked", { external_ids });
    expect(made.external_ids).toEqual(external_ids);
    expect(await ok(find())).toEqual({ user_id: made.name });

    expect(await admin.put(urlOf("twin"), { external_ids })).toBeRefused(409, "M_UNKNOWN");
    expect(await admin.get(urlOf("twin"))).toBeRefused(404, "M_NOT_FOUND");
    const twice = [...external_ids, { auth_provider: "oidc-work", external_id: "18" }];
    const refused = await admin.put(urlOf("linked"), { external_ids: twice });
    expect(refused).toBeRefused(400, "M_INVALID_PARAM");
    await ok(admin.put(urlOf("linked"), { external_ids: [] }));
    expect(await find()).toBeRefused(404, "M_NOT_FOUND");
  });

  test("a device is made and renamed, as its user then sees", async () => {
    const url = ADMIN + path`/v2/users/${alice.userId}/devices`;
    expect((await admin.post(url, { device_id: "MADE" })).status).toBe(201);
    await ok(admin.put(`${url}/MADE`, { display_name: "Kiosk" }));
    expect(await ok(admin.get(`${url}/MADE`))).toMatchObject({ display_name: "Kiosk" });
    expect(await ok(alice.get("/devices/MADE"))).toMatchObject({ display_name: "Kiosk" });
    expect(await admin.put(`${url}/NONE`, { display_name: "x" })).toBeRefused(404, "M_NOT_FOUND");
  });

  test("cross-signing keys can be replaced unchallenged for a while, if an admin allows it", async () => {
    const url = path`/v1/users/${bob.userId}/_allow_cross_signing_replacement_without_uia`;
    const replace = async () =>
      (await bob.post("/keys/device_signing/upload", newIdentity(bob).body)).status;
    expect(await admin.post(ADMIN + url, {})).toBeRefused(404, "M_NOT_FOUND");
    await publishIdentity(bob);
    expect(await replace()).toBe(401);
    const { updatable_without_uia_before_ms: until } = await ok(admin.post(ADMIN + url, {}));
    expect(until).toBeGreaterThan(Date.now());
    expect(await replace()).toBe(200);
    await server.query("UPDATE users SET reset_allowed_until = reset_allowed_until - 600000");
    expect(await replace()).toBe(401);
  });

  test("a user's rooms, invites, pushers and account data are shown", async () => {
    const user = await server.register("busy");
    const of = (name: string, query?: object) =>
      read(path`/v1/users/${user.userId}/` + name, query);
    const own = await user.createRoom({ invite: [alice.userId, bob.userId] });
    await alice.join(own);
    await alice.invite(own, admin);
    const left = await publicRoom(alice, [user]);
    await user.leave(left);
    const invited = await bob.createRoom({ invite: [user.userId] });

    expect(await of("memberships")).toEqual({
      memberships: { [own]: "join", [left]: "leave", [invited]: "invite" },
    });
    const counts = async (from_ts: number) => ({
      ...(await of("sent_invite_count", { from_ts })),
      ...(await of("cumulative_joined_room_count", { from_ts })),
    });
    expect(await counts(0)).toEqual({ invite_count: 2, cumulative_joined_room_count: 2 });
    expect(await counts(2 * Date.now())).toEqual({
      invite_count: 0,
      cumulative_joined_room_count: 0,
    });

    const data = { url: "https://push.example/_matrix/push/v1/notify" };
    const names = { app_display_name: "App", device_display_name: "Phone", lang: "en" };
    const pusher = { kind: "http", app_id: "app", pushkey: "key", data, ...names };
    await ok(user.post("/pushers/set", pusher));
    const msc3881 = {
      "org.matrix.msc3881.enabled": true,
      "org.matrix.msc3881.device_id": user.deviceId,
    };
    expect(await of("pushers")).toEqual({ pushers: [{ ...pusher, ...msc3881 }], total: 1 });

    await ok(user.put(path`/user/${user.userId}/account_data/org.example.a`, { n: 1 }));
    await ok(
      user.put(path`/user/${user.userId}/rooms/${own}/account_data/org.example.b`, { n: 2 }),
    );
    expect((await of("accountdata")).account_data).toEqual({
      global: { "org.example.a": { n: 1 }, "m.push_rules": await ok(user.get("/pushrules/")) },
      rooms: { [own]: { "org.example.b": { n: 2 } } },
    });
    expect(await read(path`/v1/experimental_features/${user.userId}`)).toEqual({ features: {} });
  });

  test("reports of users are listed apart from those of events and rooms", async () => {
    const roomId = await publicRoom(alice, [bob]);
    await ok(alice.post(path`/rooms/${roomId}/report/${await bob.send(roomId, "Rude")}`, {}));
    await ok(alice.post(path`/rooms/${roomId}/report`, { reason: "Room" }));
    await ok(alice.post(path`/users/${bob.userId}/report`, { reason: "Spam" }));
    const { user_reports, total } = await read("/v1/user_reports", { target_user_id: "bob" });
    expect(total).toBe(1);
    const [report] = user_reports;
    expect(report).toMatchObject({
      user_id: alice.userId,
      target_user_id: bob.userId,
      reason: "Spam",
    });
    expect((await read("/v1/user_reports", { target_user_id: "alice" })).total).toBe(0);

    const url = (id: number) => `${ADMIN}/v1/user_reports/${id}`;
    expect(await ok(admin.get(url(report.id)))).toEqual(report);
    const [ofEvent] = (await read("/v1/event_reports")).event_reports;
    expect(await admin.delete(url(ofEvent.id))).toBeRefused(404, "M_NOT_FOUND");
    await ok(admin.delete(url(report.id)));
    expect((await read("/v1/user_reports")).total).toBe(0);
  });
});

test("uploads are totalled by user, described, and deleted together", async () => {
  const sized = (user: User, bytes: number) => upload(user, randomBytes(bytes));
  const files = [await sized(alice, 10), await sized(alice, 20)];
  const kept = await sized(bob, 100);
  const totals = async (query: object) =>
    (await read("/v1/statistics/users/media", query)).users.map((user: Json) => [
      user.user_id,
      user.media_count,
      user.media_length,
    ]);
  const [ofAlice, ofBob] = [
    [alice.userId, 2, 30],
    [bob.userId, 1, 100],
  ];
  expect(await totals({ order_by: "media_length", dir: "b" })).toEqual([ofBob, ofAlice]);
  expect(await totals({ search_term: "ALICE" })).toEqual([ofAlice]);
  expect(await totals({ from: 1 })).toEqual([ofBob]);
  expect(await totals({ until_ts: 1 })).toEqual([]);
  expect((await read(`/v1/media${pathOf(kept)}`)).media_info).toMatchObject({
    user_id: bob.userId,
    media_origin: null,
    media_length: 100,
  });

  const deleted = await ok(admin.delete(ADMIN + path`/v1/users/${alice.userId}/media`));
  expect(deleted.total).toBe(2);
  for (const mxc of files) expect(await download(bob, mxc)).toBeRefused(404, "M_NOT_FOUND");
  expect(await totals({})).toEqual([ofBob]);
});

describe("rooms", () => {
  test("an admin reads a private room's moved history, but not through the client API", async () => {
    const roomId = await alice.createRoom({ initial_state: [visibility("joined")] });
    const ids = await sendEach(alice, roomId, ["a", "b", "c", "d", "e"]);
    const [, , reported = ""] = ids;
    await ok(
      admin.put(path`/user/${admin.userId}/account_data/m.ignored_user_list`, {
        ignored_users: { [alice.userId]: {} },
      }),
    );
    await moveEverything(server);
    expect(await movedAmong(server, [reported])).toEqual([reported]);
    const room = path`/v1/rooms/${roomId}`;

    const context = await read(room + path`/context/${reported}`, { limit: 2 });
    const around = [...context.events_before, context.event, ...context.events_after];
    expect(bodiesOf(around)).toEqual(["b", "c", "d"]);
    expect(context.state.map((event: Json) => event.type)).toContain("m.room.create");
    const page = (query: object) => read(`${room}/messages`, query);
    expect(bodiesOf((await page({ from: context.start, dir: "b" })).chunk)).toEqual(["a"]);
    expect(bodiesOf((await page({ from: context.end, dir: "f" })).chunk)).toEqual(["e"]);

    const { event } = await read(path`/v1/fetch_event/${reported}`);
    expect(event).toMatchObject({ room_id: roomId, content: { body: "c" }, prev_events: [ids[1]] });
    const ts = event.origin_server_ts;
    expect((await read(`${room}/timestamp_to_event`, { ts })).origin_server_ts).toBe(ts);
    expect(await read(`${room}/forward_extremities`)).toEqual({
      count: 1,
      results: [{ event_id: ids[4], depth: event.depth + 2 }],
    });

    expect(await admin.get(path`/rooms/${roomId}/context/${reported}`)).toBeRefused(
      403,
      "M_FORBIDDEN",
    );
    expect(await admin.get(`${ADMIN}/v1/fetch_event/$none`)).toBeRefused(404, "M_NOT_FOUND");
  });

  test("each way to read a room's messages is in the admin log, once for many reads", async () => {
    const ways = [
      (roomId: string) => path`/v1/rooms/${roomId}/messages`,
      (roomId: string, eventId: string) => path`/v1/rooms/${roomId}/context/${eventId}`,
      (_: string, eventId: string) => path`/v1/fetch_event/${eventId}`,
    ];
    for (const way of ways) {
      const roomId = await alice.createRoom();
      const url = way(roomId, await alice.send(roomId, "Private"));
      await read(url);
      await read(url);
      expect(
        await server.query("SELECT admin, action FROM admin_log WHERE target = ?", roomId),
      ).toEqual([{ admin: admin.userId, action: "Read a room’s messages" }]);
    }
  });

  test("an admin sees the private rooms of a private space", async () => {
    const space = await alice.createRoom({ creation_content: { type: "m.space" } });
    const child = await alice.createRoom();
    await alice.setState(space, "m.space.child", { via: [server.name] }, child);
    const { rooms } = await read(path`/v1/rooms/${space}/hierarchy`);
    expect(rooms.map((room: Json) => room.room_id)).toEqual([space, child]);
  });

  test("the room with most in the database is listed first", async () => {
    const roomId = await alice.createRoom();
    await alice.send(roomId, "x".repeat(60_000));
    const [largest] = (await read("/v1/statistics/database/rooms")).rooms;
    expect(largest.room_id).toBe(roomId);
    expect(largest.estimated_size).toBeGreaterThan(60_000);
    expect(largest.estimated_size).toBeLessThan(75_000);
  });

  test("a purged room is no longer listed, since Ketesa would ask for its details", async () => {
    const roomId = await bob.createRoom();
    await purge(admin, roomId);
    for (const list of ["/v1/statistics/database/rooms", path`/v1/users/${bob.userId}/memberships`])
      expect(JSON.stringify(await read(list))).not.toContain(roomId);
  });

  test("another server's rooms are listed", async () => {
    const [peer, roomId] = await Promise.all([startPeer(), publicRoom(alice)]);
    await peer.join(server, roomId);
    expect(await read(path`/v1/federation/destinations/${peer.name}/rooms`)).toEqual({
      rooms: [{ room_id: roomId }],
      total: 1,
    });
  });

  test("purges and redactions are listed as scheduled tasks", async () => {
    const [purged, trimmed] = [await bob.createRoom(), await bob.createRoom()];
    const { delete_id } = await purge(admin, purged);
    await ok(admin.post(ADMIN + path`/v1/purge_history/${trimmed}`, { purge_up_to_ts: 1 }));
    await ok(admin.post(ADMIN + path`/v1/user/${bob.userId}/redact`, { rooms: [trimmed] }));
    const tasks = async (query: object) =>
      (await read("/v1/scheduled_tasks", query)).scheduled_tasks;
    expect(
      await tasks({
        action_name: "shutdown_and_purge_room",
        status: "complete",
        resource_id: purged,
      }),
    ).toMatchObject([{ id: delete_id, resource_id: purged, timestamp_ms: expect.any(Number) }]);
    expect(await tasks({ resource_id: trimmed })).toMatchObject([{ action: "purge_history" }]);
    expect(await tasks({ resource_id: bob.userId })).toMatchObject([
      { action: "redact_all_events" },
    ]);
    expect(await tasks({ max_timestamp: 1 })).toEqual([]);
  });
});
