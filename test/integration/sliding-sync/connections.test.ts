import { deflateRawSync, inflateRawSync } from "node:zlib";
import { createClient } from "matrix-js-sdk";
import { logger } from "matrix-js-sdk/lib/logger.js";
import { SlidingSync, SlidingSyncEvent } from "matrix-js-sdk/lib/sliding-sync.js";
import { expect, onTestFinished, test } from "vitest";
import {
  CONNECTION_IDLE_SECONDS,
  CONNECTIONS_PER_DEVICE,
  UNACKNOWLEDGED_VERSIONS,
} from "../../../src/store/sync/sliding-connections.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { publicRoom, useCast } from "../rooms/requests.ts";
import {
  connect,
  Connection,
  encryption,
  firstSync,
  idsOf,
  notifications,
  oneList,
  roomList,
  SLIDING,
  stateKeysOf,
} from "./connection.ts";

const server = useServer();
let alice: User, bob: User, carol: User;
useCast(server, (users) => ([alice, bob, carol] = users));

const objectOf = (user: User) => server.object("UserSyncObject", user.userId);

test("a lost response can be asked for again, many times, with any body", async () => {
  const connection = await connect(bob, oneList());
  await connection.sync();
  const roomId = await publicRoom(alice, [bob]);
  const eventId = await alice.send(roomId, "Hello");
  for (let lost = 0; lost < 6; lost++)
    expect((await ok(connection.request())).rooms[roomId].initial).toBe(true);
  await Promise.all([objectOf(bob).evict(), server.notifier.evict()]);
  const room = (await connection.sync(oneList({ timeline_limit: 1 }))).rooms[roomId];
  expect([room.initial, idsOf(room.timeline)]).toEqual([true, [eventId]]);
  expect((await connection.sync()).rooms).toEqual({});
  const versions = await objectOf(bob).query("SELECT version FROM sliding_connections");
  expect(versions).toHaveLength(1 + UNACKNOWLEDGED_VERSIONS);
});

test("a lost handoff costs only the repetition of lazy members", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const connection = await connect(bob, roomList());
  const members: string[][] = [];
  for (const evicts of [false, false, true]) {
    const eventId = await alice.send(roomId, "Hello");
    await server.meter.settle();
    if (evicts) await server.notifier.evict();
    const room = (await connection.sync()).rooms[roomId];
    expect(idsOf(room.timeline)).toEqual([eventId]);
    members.push(stateKeysOf(room));
  }
  const sender = `m.room.member ${alice.userId}`;
  expect(members).toEqual([[sender], [], [sender]]);
});

test("a connection that its first pos carries cannot be altered", async () => {
  const { pos = "" } = await connect(bob, roomList());
  const [start, carried] = pos.split("~");
  const bytes = Buffer.from(carried, "base64url");
  const edited = inflateRawSync(bytes.subarray(16)).toString().replace("live", "evil");
  const forged = Buffer.concat([bytes.subarray(0, 16), deflateRawSync(edited)]);
  for (const ending of ["", "~AAAA", `~${forged.toString("base64url")}`])
    expect(await bob.post(SLIDING, roomList(), { query: { pos: start + ending } })).toBeRefused(
      400,
      "M_UNKNOWN_POS",
    );
});

test("a pos and a saved connection from before room positions still work", async () => {
  const grace = await server.register("grace");
  const roomId = await publicRoom(alice, [grace]);
  const connection = await connect(grace, oneList());
  await connection.sync();
  await objectOf(grace).query(`UPDATE sliding_connections SET members = '[[1,"1@a:localhost"]]'`);
  const fields = connection.pos!.split("_");
  expect(fields).toHaveLength(8);
  connection.pos = fields.toSpliced(7, 0, "NeverSaved").join("_");
  const eventId = await alice.send(roomId, "Hello");
  const room = (await connection.sync()).rooms[roomId];
  expect([room.initial, idsOf(room.timeline)]).toEqual([undefined, [eventId]]);
});

test("a position is unknown to another device, connection or epoch, and once it is old", async () => {
  const { pos = "" } = await connect(carol, roomList());
  const fields = pos.split("_");
  const changed = (index: number, value: string) => fields.with(index, value).join("_");
  const attempts: [User, object, string][] = [
    [await carol.login(), roomList(), pos],
    [alice, roomList(), pos],
    [carol, encryption(), pos],
    [carol, roomList(), "nonsense"],
    [carol, roomList(), changed(1, "Restored")],
    [carol, roomList(), changed(2, "999999999")],
    [carol, roomList(), changed(6, String(Number(fields[6]) - CONNECTION_IDLE_SECONDS - 1))],
  ];
  for (const [user, body, given] of attempts)
    expect(await user.post(SLIDING, body, { query: { pos: given } })).toBeRefused(
      400,
      "M_UNKNOWN_POS",
    );
  await ok(carol.post(SLIDING, roomList(), { query: { pos } }));
});

test("a device keeps its latest connections, and a logout ends their waits and deletes them", async () => {
  const dave = await server.register("dave");
  const connections: Connection[] = [];
  for (let n = 0; n <= CONNECTIONS_PER_DEVICE; n++) {
    connections.push(await connect(dave, { conn_id: `☕ ${n}` }));
    await connections[n].sync();
  }
  expect(await connections[0].request()).toBeRefused(400, "M_UNKNOWN_POS");

  const waits = connections.slice(1, 3).map((connection) => connection.request(60_000));
  await server.meter.untilWaiting(dave.userId, 2);
  expect(await server.notifier.status()).toMatchObject({ pending: 0, webSockets: 2 });
  await ok(dave.post("/logout", {}));
  for (const reply of await Promise.all(waits)) expect(reply).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await expect.poll(() => objectOf(dave).query("SELECT 1 FROM sliding_connections")).toEqual([]);
});

test("an idle poll writes nothing, and with no timeout does not wait", async () => {
  await publicRoom(alice, [bob]);
  for (const body of [roomList(), encryption()]) {
    const connection = await connect(bob, body);
    await connection.sync();
    await server.meter.settle();
    const { rowsWritten, result } = await server.meter.measure(async () => [
      await connection.sync(body, 0),
      await connection.sync(body, 20),
    ]);
    expect([rowsWritten, result.map(({ rooms }) => rooms)]).toEqual([0, [{}, {}]]);
  }
});

test("a first request with no to-device, e2ee or typing extension makes no call to an object, and can be followed", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const connection = new Connection(bob, oneList());
  await server.meter.settle();
  const { log } = await server.meter.measure(() => connection.sync());
  const calls = log.filter(({ kind }) => kind === "object");
  expect(calls.map(({ method }) => method)).toEqual([]);

  const waiting = connection.request(10_000);
  await server.meter.untilWaiting(bob.userId);
  const eventId = await alice.send(roomId, "Hello");
  expect(idsOf((await ok(waiting)).rooms[roomId].timeline)).toEqual([eventId]);
});

test("a first page of rooms, or a pushed event, takes four calls to D1 at most", async () => {
  const heidi = await server.register("heidi");
  const roomId = await publicRoom(alice, [heidi]);
  await alice.send(roomId, "Hello");
  for (const body of [roomList(), notifications(roomId)]) {
    const reply = await heidi.post(SLIDING, body, { query: { set_presence: "offline" } });
    expect(reply.body.rooms[roomId].notification_count).toBe(1);
    expect(reply.meter.d1Calls).toBeLessThanOrEqual(4);
  }
});

test("a first sync takes six calls at most, and rooms out of range cost little", slow, async () => {
  const erin = await server.register("erin");
  const make = (count: number) =>
    Promise.all(Array.from({ length: count }, () => erin.createRoom()));
  const costs = async () => {
    const connection = await connect(erin, roomList());
    await server.meter.settle();
    const first = await erin.post(SLIDING, roomList());
    await erin.send(Object.keys(first.body.rooms)[5], "Hello");
    return { first: first.meter, next: (await connection.request()).meter };
  };
  await make(21);
  const few = await costs();
  await make(30);
  const many = await costs();
  expect(many.first.sequence).toBeLessThanOrEqual(6);
  expect((many.first.rowsRead - few.first.rowsRead) / 30).toBeLessThanOrEqual(5);
  expect(many.next.rowsRead).toBeLessThanOrEqual(few.next.rowsRead + 5);

  // With so long a timeline, a call has room for only six rooms.
  const { body, meter } = await erin.post(
    SLIDING,
    oneList({ timeline_limit: 100, required_state: [["m.room.member", "$LAZY"]] }),
  );
  expect(Object.keys(body.rooms)).toHaveLength(51);
  expect(meter.sequence).toBeLessThanOrEqual(6);

  // So much state is more than one response takes. The rest follows without a wait.
  const greedy = Array.from({ length: 6 }, (_, list) => ({
    timeline_limit: 0,
    required_state: Array.from({ length: 100 }, (_, n) => [`t${list}`, `${n}`]),
  }));
  const connection = new Connection(erin, { lists: Object.fromEntries(greedy.entries()) });
  const counts = [await connection.sync(), await connection.sync(connection.body, 60_000)].map(
    ({ rooms }) => Object.keys(rooms).length,
  );
  expect(counts).toEqual([42, 9]);
});

test("bad input is refused, and odd input works", async () => {
  const bad = [
    { lists: [] },
    { lists: { all: null } },
    { conn_id: 1 },
    oneList({ ranges: [[5, 1]] }),
    oneList({ ranges: [[-1, 1]] }),
    oneList({ ranges: [[0, 1e300]] }),
    oneList({ timeline_limit: "1" }),
    oneList({ required_state: [["m.room.name"]] }),
    oneList({ filters: { is_dm: "yes" } }),
    { extensions: { to_device: { enabled: true, limit: -1 } } },
  ];
  for (const body of bad)
    expect([body, (await carol.post(SLIDING, body)).status]).toEqual([body, 400]);
  const lists = Object.fromEntries(Array.from({ length: 101 }, (_, n) => [n, {}]));
  for (const body of [{ lists }, encryption("nonsense")])
    expect(await carol.post(SLIDING, body)).toBeRefused(400, "M_INVALID_PARAM");
  expect(await server.anonymous.post(SLIDING, {})).toBeRefused(401, "M_MISSING_TOKEN");

  await carol.createRoom();
  const far = Number.MAX_SAFE_INTEGER;
  const odd = await firstSync(carol, {
    txn_id: "t1",
    lists: { ["__proto__"]: { ranges: [] }, far: { ranges: [[far, far]], filters: null } },
    room_subscriptions: { nonsense: {}, "!unknown:localhost": { timeline_limit: 1e9 } },
    extensions: { "org.matrix.msc4354.sticky_events": { enabled: true }, typing: null },
  });
  expect(Object.entries(odd.lists)).toEqual([
    ["__proto__", { count: 1 }],
    ["far", { count: 1 }],
  ]);
  expect([odd.txn_id, odd.rooms]).toEqual(["t1", {}]);
});

test("to-device messages are repeated until acknowledged, and only by their own token", async () => {
  const connection = await connect(bob, encryption());
  const send = (n: number) =>
    ok(
      alice.put(`/sendToDevice/org.example/${n}`, {
        messages: { [bob.userId]: { [bob.deviceId]: { n } } },
      }),
    );
  const waiting = connection.request(10_000);
  await server.meter.untilWaiting(bob.userId);
  await send(1);
  const first = (await ok(waiting)).extensions.to_device;
  expect(first.events).toEqual([{ type: "org.example", sender: alice.userId, content: { n: 1 } }]);
  await send(2);
  expect((await firstSync(bob, roomList())).extensions.to_device).toBeUndefined();

  const numbers = async (to_device: object) =>
    (
      await firstSync(bob, { extensions: { to_device: { enabled: true, ...to_device } } })
    ).extensions.to_device.events.map(({ content }: Json) => content.n);
  expect(await numbers({ since: first.next_batch.replace(/_[A-Za-z]+_/, "_Restored_") })).toEqual([
    1, 2,
  ]);
  expect(await numbers({ limit: 1 })).toEqual([1]);
  expect(await numbers({ since: first.next_batch })).toEqual([2]);
  expect(await numbers({})).toEqual([2]);
});

test("the e2ee extension wakes for key counts and device lists", async () => {
  const connection = await connect(alice, encryption());
  const one_time_keys = { "signed_curve25519:A": { key: "a", signatures: {} } };
  await ok(alice.post("/keys/upload", { one_time_keys }));
  await connection.until(
    ({ extensions }) => extensions.e2ee.device_one_time_keys_count.signed_curve25519 === 1,
  );
  const roomId = await publicRoom(alice, [carol]);
  await connection.until(({ extensions }) =>
    extensions.e2ee.device_lists.changed.includes(carol.userId),
  );
  await carol.leave(roomId);
  await connection.until(({ extensions }) =>
    extensions.e2ee.device_lists.left.includes(carol.userId),
  );
});

test("account data, receipts and typing follow the rooms in range, and catch up", async () => {
  const [roomId, other] = [await publicRoom(alice, [bob]), await publicRoom(alice, [bob])];
  const setData = (type: string) =>
    ok(bob.put(path`/user/${bob.userId}/rooms/${roomId}/account_data/${type}`, {}));
  const read = (user: User, eventId: string, type = "m.read") =>
    ok(user.post(path`/rooms/${roomId}/receipt/${type}/${eventId}`, {}));
  const type = (typing: boolean, timeout = 60_000) =>
    ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing, timeout }));
  const typists = ({ extensions }: Json) => extensions.typing.rooms[roomId]?.content.user_ids;
  const readers = ({ extensions }: Json) => extensions.receipts.rooms[roomId]?.content;

  const first = await alice.send(roomId, "One");
  await Promise.all([setData("org.example.one"), read(alice, first), type(true)]);
  await server.meter.settle();
  const connection = new Connection(bob, roomList(0));
  const initial = await connection.sync();
  expect(initial.extensions.account_data.global).toMatchObject([{ type: "m.push_rules" }]);
  expect(initial.extensions.account_data.rooms).toEqual({
    [roomId]: [{ type: "org.example.one", content: {} }],
  });
  expect(Object.keys(readers(initial)[first]["m.read"])).toEqual([alice.userId]);
  expect(typists(initial)).toEqual([alice.userId]);

  await read(bob, first, "m.read.private");
  const own = await connection.until(readers);
  expect(Object.keys(readers(own)[first])).toEqual(["m.read.private"]);
  expect(own.rooms[roomId].notification_count).toBe(0);
  expect(JSON.stringify(await firstSync(alice, roomList()))).not.toContain("m.read.private");

  const second = await alice.send(roomId, "Two");
  await alice.send(other, "Pushes it out of range");
  await connection.sync();
  await Promise.all([setData("org.example.two"), read(alice, second), type(false)]);
  await server.meter.settle();
  expect((await connection.sync()).extensions).toEqual({
    account_data: { global: [], rooms: {} },
    receipts: { rooms: {} },
    typing: { rooms: {} },
  });
  const back = await connection.sync(roomList(1));
  expect(back.extensions.account_data.rooms).toEqual({
    [roomId]: [{ type: "org.example.two", content: {} }],
  });
  expect([Object.keys(readers(back)), typists(back)]).toEqual([[second], []]);

  await type(true, 300);
  await connection.until((reply) => typists(reply)?.length === 0);
  await ok(bob.put(path`/user/${bob.userId}/account_data/org.example`, {}));
  const { extensions } = await connection.sync();
  expect(extensions.account_data.global).toEqual([{ type: "org.example", content: {} }]);
});

test("matrix-js-sdk's SlidingSync follows a list and a subscription", async () => {
  (logger as Json).disableAll();
  const frank = await server.register("frank");
  const older = await publicRoom(alice, [frank], { name: "Older" });
  const newer = await publicRoom(alice, [frank], { name: "Newer" });
  const client = createClient({
    baseUrl: server.url,
    accessToken: frank.accessToken,
    userId: frank.userId,
  });
  const lists = new Map([["all", { ranges: [[0, 0]], timeline_limit: 1, required_state: [] }]]);
  const sliding = new SlidingSync(
    server.url,
    lists,
    { timeline_limit: 5, required_state: [["*", "*"]] },
    client,
    10_000,
  );
  const rooms = new Map<string, Json>();
  sliding.on(SlidingSyncEvent.RoomData, (roomId, data) => void rooms.set(roomId, data));
  const running = sliding.start();
  onTestFinished(() => (sliding.stop(), running));
  const patiently = { timeout: 10_000 };

  await expect.poll(() => rooms.get(newer)?.name, patiently).toBe("Newer");
  expect(sliding.getListData("all")).toEqual({ joinedCount: 2 });
  await server.meter.untilWaiting(frank.userId);
  sliding.modifyRoomSubscriptions(new Set([older]));
  await expect.poll(() => stateKeysOf(rooms.get(older)), patiently).toContain("m.room.create");
  const eventId = await alice.send(older, "Hello");
  await expect.poll(() => idsOf(rooms.get(older).timeline), patiently).toEqual([eventId]);
});

test("a large reply is compressed for a client that accepts it, and a small one is not", async () => {
  const encodingOf = async (body: object, accepted: string) => {
    const reply = await bob.post(SLIDING, body, { headers: { "Accept-Encoding": accepted } });
    expect(reply.body.pos).toBeDefined();
    return reply.headers.get("Content-Encoding");
  };
  expect(await encodingOf(roomList(), "br, gzip;q=0.5")).toBe("gzip");
  expect(await encodingOf(roomList(), "gzip;q=0, identity")).toBeNull();
  expect(await encodingOf({}, "gzip")).toBeNull();
});

test("a connection that the first release saved, with * as its wildcard, goes on", async () => {
  const frank = await server.register("frank");
  const roomId = await frank.createRoom();
  const connection = await connect(frank, oneList({ required_state: [["org.example", "*"]] }));
  await connection.sync();
  const edited = await server.object("UserSyncObject", frank.userId).query(
    `UPDATE sliding_connections SET sent = json_set(sent, '$.states[0][0][1]', '*', '$.fingerprint', 'old')
     RETURNING sent ->> '$.states' AS states`,
  );
  expect(edited).toEqual([{ states: '[[["org.example","*"]]]' }]);
  await server.notifier.evict();
  const eventId = await frank.setState(roomId, "org.example", {}, "a");
  const room = (await connection.sync()).rooms[roomId];
  expect([room.initial, idsOf(room.required_state)]).toEqual([undefined, [eventId]]);
});
