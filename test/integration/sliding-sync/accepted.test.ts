// Each way in which MSC4186 as accepted differs from the deployed dialect.
import { expect, test } from "vitest";
import { type Json, ok, path, type User, useSharedServer } from "../../support/index.ts";
import { publicRoom, useCast } from "../rooms/requests.ts";
import { ACCEPTED, AcceptedConnection, idsOf, stateKeysOf } from "./connection.ts";

const server = useSharedServer();
let alice: User, bob: User, carol: User;
useCast(server, (users) => ([alice, bob, carol] = users));

const MEMBER = "m.room.member";
const member = (user: User) => `${MEMBER} ${user.userId}`;
const rule = (required_state: object = {}, timeline_limit = 1) => ({
  required_state,
  timeline_limit,
});
const subscribe = (roomId: string, ...given: Parameters<typeof rule>) => ({
  room_subscriptions: { [roomId]: rule(...given) },
});
const list = (fields: object = {}) => ({ lists: { all: { ...rule(), ...fields } } });
const first = (user: User, body: object): Promise<Json> => ok(user.post(ACCEPTED, body));
const keyed = (count: number, keyOf: (index: number) => string) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [keyOf(index), rule()]));

test("pos, timeout and set_presence are in the body, and pos pages history", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const before = await alice.send(roomId, "Before");
  const body = { ...subscribe(roomId), set_presence: "unavailable", txn_id: "1" };
  const connection = new AcceptedConnection(bob, body);
  expect(await connection.sync(body, 60_000)).not.toHaveProperty("txn_id");
  const presence = () => ok(bob.get(path`/presence/${bob.userId}/status`));
  await expect.poll(presence).toMatchObject({ presence: "unavailable" });

  const from = connection.pos;
  const waiting = connection.until(({ rooms }) => rooms[roomId]);
  const relation = { "m.relates_to": { rel_type: "m.reference", event_id: before } };
  const after = await alice.send(roomId, { body: "After", msgtype: "m.text", ...relation });
  const room = (await waiting).rooms[roomId];
  expect([idsOf(room.timeline), room.num_live, room.initial]).toEqual([[after], 1, undefined]);

  expect(idsOf((await bob.messages(roomId, { from, limit: 1 })).chunk)).toEqual([before]);
  const relations = path`/_matrix/client/v1/rooms/${roomId}/relations/${before}`;
  expect(idsOf((await ok(bob.get(relations, { from, dir: "f" }))).chunk)).toEqual([after]);

  const inQuery = await ok(bob.post(ACCEPTED, body, { query: { pos: connection.pos } }));
  expect(inQuery.rooms[roomId].initial).toBe(true);
  expect(await alice.post(ACCEPTED, { pos: inQuery.pos })).toBeRefused(400, "M_UNKNOWN_POS");
});

const wildcards = (field: string) =>
  Array.from({ length: 15 }, (_, index) => ({ [field]: `${index}` }));

test.for<[string, object, string]>([
  ["an unknown presence", { set_presence: "busy" }, "M_INVALID_PARAM"],
  ["101 lists", { lists: keyed(101, (n) => `l${n}`) }, "M_INVALID_PARAM"],
  ["101 subscriptions", { room_subscriptions: keyed(101, (n) => `!${n}:a`) }, "M_INVALID_PARAM"],
  ["a list's key with a space", { lists: { "a b": rule() } }, "M_INVALID_PARAM"],
  ["no timeline_limit", list({ timeline_limit: undefined }), "M_MISSING_PARAM"],
  ["no required_state", list({ required_state: undefined }), "M_MISSING_PARAM"],
  ["required_state as pairs", list({ required_state: [["*", "*"]] }), "M_BAD_JSON"],
  ["a range that runs backwards", list({ range: [1, 0] }), "M_BAD_JSON"],
  [
    "225 exceptions",
    list(rule({ include: wildcards("type"), exclude: wildcards("state_key") })),
    "M_INVALID_PARAM",
  ],
])("a request with %s is refused", async ([, body, errcode]) => {
  expect(await bob.post(ACCEPTED, body)).toBeRefused(400, errcode);
});

test("a request may have 100 lists and 100 subscriptions", async () => {
  const lists = keyed(100, (n) => `A-z_.~${n}`);
  const reply = await first(bob, { lists, room_subscriptions: keyed(100, (n) => `!${n}:a`) });
  expect(Object.keys(reply.lists)).toHaveLength(100);
});

test("a list has one range or none, and is_invited filters it", async () => {
  const dave = await server.register("dave");
  const [older, newer] = [await dave.createRoom(), await dave.createRoom()];
  const invited = await alice.createRoom({ invite: [dave.userId] });
  const listed = async (fields: object) => Object.keys((await first(dave, list(fields))).rooms);
  expect(await listed({})).toEqual([invited, newer, older]);
  expect(await listed({ range: [1, 1] })).toEqual([newer]);
  expect(await listed({ filters: { is_invited: true } })).toEqual([invited]);
  expect(await listed({ filters: { is_invited: false } })).toEqual([newer, older]);
  expect(await listed({ ranges: [[0, 0]], filters: { is_invite: true } })).toHaveLength(3);
});

test("required_state includes, excludes and loads members lazily", async () => {
  const roomId = await publicRoom(alice, [bob, carol]);
  for (const key of ["a", "*", "$ME"]) await alice.setState(roomId, "x", {}, key);
  await alice.setState(roomId, "y", {}, "a");
  await alice.send(roomId, "Hello");
  const stateOf = async (body: object) =>
    stateKeysOf((await first(bob, body)).rooms[roomId]).filter(
      (key) => !key.startsWith("m.room.") || key.startsWith(MEMBER),
    );
  const custom = ["x $ME", "x *", "x a", "y a"];
  const everybody = [alice, bob, carol].map(member);
  const named = { type: MEMBER, state_key: carol.userId };
  const cases: [object, string[]][] = [
    [{}, []],
    [{ include: [{}] }, [...everybody, ...custom]],
    [{ include: [{ type: "x" }] }, ["x $ME", "x *", "x a"]],
    [{ include: [{ state_key: "a" }] }, ["x a", "y a"]],
    [{ include: [{ state_key: carol.userId }] }, [member(carol)]],
    [{ include: [{ type: "x", state_key: "*" }, { type: "*" }] }, ["x *"]],
    [{ include: [{ state_key: "$ME" }, { type: MEMBER, state_key: "$LAZY" }] }, ["x $ME"]],
    [{ include: [{}], exclude: [{ type: MEMBER }, { state_key: "a" }] }, ["x $ME", "x *"]],
    [{ include: [{ type: MEMBER }], exclude: [named] }, [member(alice), member(bob)]],
    [{ include: [named], exclude: [{}] }, []],
    [{ include: [{}], lazy_members: true }, [member(alice), ...custom]],
    [{ include: [{}, named], lazy_members: true }, [member(alice), member(carol), ...custom]],
    [{ exclude: [{ type: MEMBER }], lazy_members: true }, [member(alice)]],
  ];
  for (const [required, expected] of cases)
    expect(await stateOf(subscribe(roomId, required)), JSON.stringify(required)).toEqual(expected);

  // One rule's exclusions and lazy loading take nothing from another's.
  const lazy = rule({ include: [{}], exclude: [{ type: "y" }], lazy_members: true });
  const other = subscribe(roomId, { include: [{ type: MEMBER }, { type: "y" }] });
  expect(await stateOf({ ...list(lazy), ...other })).toEqual([...everybody, ...custom]);
});

test("excluded state stays out as it changes, and comes at once when it is included", async () => {
  const roomId = await publicRoom(alice, [bob, carol]);
  const all = (...types: string[]) =>
    subscribe(roomId, { include: [{}], exclude: types.map((type) => ({ type })) }, 0);
  const connection = new AcceptedConnection(bob, all("x", MEMBER));
  await connection.sync();
  for (const type of ["x", "y"]) await alice.setState(roomId, type, {});
  const stateAfter = async (body: object) =>
    stateKeysOf((await connection.sync(body)).rooms[roomId]);
  expect(await stateAfter(all("x", MEMBER))).toEqual(["y"]);
  expect(await stateAfter(all(MEMBER))).toEqual(["x"]);
  expect(await stateAfter(all(MEMBER))).toEqual([]);
  expect(await stateAfter(all())).toEqual([alice, bob, carol].map(member));
  expect(await stateAfter(all("y"))).toEqual([]);
});

test("one response can need every kind of search for state", async () => {
  const [older, newer] = [await publicRoom(alice, [bob]), await publicRoom(alice, [bob])];
  const connection = new AcceptedConnection(bob, subscribe(older, { include: [{ type: "x" }] }));
  await connection.sync();
  for (const roomId of [older, newer]) await alice.setState(roomId, "x", {}, "a");
  const wanted = rule({ include: [{ type: "x" }, { type: MEMBER }, { state_key: "a" }] });
  const { rooms } = await connection.sync({
    room_subscriptions: { [older]: wanted, [newer]: wanted },
  });
  for (const roomId of [older, newer])
    expect(stateKeysOf(rooms[roomId])).toEqual([member(alice), member(bob), "x a"]);
});

test("a joined room has no unread counts, and says when its timeline expands", async () => {
  const roomId = await publicRoom(alice, [bob], { name: "Tea" });
  const sent = [await alice.send(roomId, "One"), await alice.send(roomId, "Two")];
  const connection = new AcceptedConnection(bob, list({ range: [0, 0] }));
  const room = (await connection.sync()).rooms[roomId];
  expect(room).toEqual({
    initial: true,
    membership: "join",
    lists: ["all"],
    bump_stamp: expect.any(Number),
    name: "Tea",
    joined_count: 2,
    invited_count: 0,
    timeline: [expect.objectContaining({ event_id: sent[1] })],
    limited: true,
    prev_batch: expect.any(String),
    num_live: 0,
  });

  await ok(bob.post(path`/rooms/${roomId}/receipt/m.read/${sent[1] as string}`, {}));
  expect((await connection.sync()).rooms).toEqual({});

  const expanded = (await connection.sync(subscribe(roomId, {}, 2))).rooms[roomId];
  expect([idsOf(expanded.timeline), expanded.expanded_timeline]).toEqual([sent, true]);
  expect(expanded).not.toHaveProperty("unstable_expanded_timeline");
  expect(expanded).not.toHaveProperty("lists");

  await alice.setState(roomId, "m.room.name", {});
  expect((await connection.sync()).rooms[roomId].name).toBeNull();
  await ok(bob.put(path`/user/${bob.userId}/account_data/m.direct`, { [alice.userId]: [roomId] }));
  expect((await connection.sync()).rooms[roomId].is_dm).toBe(true);
});

test("an invite, a knock and their rejections have stripped_state and nothing else", async () => {
  const dave = await server.register("dave");
  const invited = await alice.createRoom({ name: "Tea", invite: [dave.userId] });
  const knocked = await alice.createRoom({
    initial_state: [{ type: "m.room.join_rules", content: { join_rule: "knock" } }],
  });
  await ok(dave.post(path`/knock/${knocked}`, {}));
  const connection = new AcceptedConnection(dave, list(rule({ include: [{}] }, 5)));
  const common = { lists: ["all"], bump_stamp: expect.any(Number) };
  const holding = (type: string, content: object) => ({
    ...common,
    initial: true,
    stripped_state: expect.arrayContaining([expect.objectContaining({ type, content })]),
  });
  expect((await connection.sync()).rooms).toEqual({
    [invited]: { ...holding("m.room.name", { name: "Tea" }), membership: "invite" },
    [knocked]: { ...holding("m.room.join_rules", { join_rule: "knock" }), membership: "knock" },
  });

  await ok(dave.put(path`/user/${dave.userId}/account_data/m.direct`, { "@a:a": [invited] }));
  expect((await connection.sync()).rooms).toEqual({});

  await dave.leave(invited);
  await ok(alice.post(path`/rooms/${knocked}/kick`, { user_id: dave.userId }));
  const endedBy = ({ userId: sender }: User) => ({
    ...common,
    membership: "leave",
    stripped_state: [
      { type: MEMBER, state_key: dave.userId, sender, content: { membership: "leave" } },
    ],
  });
  expect((await connection.sync()).rooms).toEqual({
    [invited]: endedBy(dave),
    [knocked]: endedBy(alice),
  });
});

test("typing has no event around it, and unknown extensions are ignored", async () => {
  const { unstable_features } = await ok(bob.get("/_matrix/client/versions"));
  expect(unstable_features["org.matrix.msc4508.stable"]).toBe(true);
  const roomId = await publicRoom(alice, [bob]);
  const typingIn = (scope: object) => ({
    ...subscribe(roomId),
    extensions: { typing: { enabled: true, ...scope }, "org.example": { enabled: true } },
  });
  const connection = new AcceptedConnection(bob, typingIn({ lists: [] }));
  await connection.sync();
  await ok(alice.put(path`/rooms/${roomId}/typing/${alice.userId}`, { typing: true }));
  const reply = await connection.until((each) => each.extensions.typing.rooms[roomId]);
  const typing = { typing: { rooms: { [roomId]: { user_ids: [alice.userId] } } } };
  expect(reply.extensions).toEqual(typing);

  // No name is a wildcard, and a room that comes back into scope is sent its typing again.
  expect((await first(bob, typingIn({ rooms: ["*"] }))).extensions.typing.rooms).toEqual({});
  await connection.sync(typingIn({ rooms: [] }));
  expect((await connection.sync(typingIn({ rooms: [roomId] }))).extensions).toEqual(typing);
});
