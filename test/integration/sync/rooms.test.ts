import { describe, expect, test } from "vitest";
import { type Json, ok, path, type User, useServer } from "../../support/index.ts";
import {
  bodiesOf,
  find,
  idsOf,
  initial,
  membersIn,
  moderate,
  pageAll,
  publicRoom,
  sendEach,
  stateOf,
  useCast,
} from "../rooms/requests.ts";

const server = useServer();
let alice: User, bob: User, carol: User;
useCast(server, (users) => ([alice, bob, carol] = users));

const LAZY = { lazy_load_members: true };
const NOTHING = { join: {}, invite: {}, knock: {}, leave: {} };

/** Syncs one room, each time from where the last call stopped, and gives it under its section. */
function follower(user: User, roomId: string, room: object = {}, params: object = {}) {
  let since: string | undefined;
  return async (extra: object = {}): Promise<Json> => {
    const filter = { room: { rooms: [roomId], ...room } };
    const { rooms, next_batch } = await user.sync({ since, filter, ...params, ...extra });
    since = next_batch;
    const sections = Object.keys(rooms).filter((section) => roomId in rooms[section]);
    return Object.fromEntries(sections.map((section) => [section, rooms[section][roomId]]));
  };
}

test("an initial sync gives everything, and later ones only what is new", async () => {
  const roomId = await publicRoom(alice, [bob]);
  const next = follower(bob, roomId);
  const { join } = await next();
  expect(idsOf(join.timeline.events)).toEqual(idsOf(await pageAll(bob, roomId, { dir: "f" })));
  expect(join).toMatchObject({ timeline: { limited: false }, state: { events: [] } });
  expect(await next()).toEqual({});

  const ids = await sendEach(alice, roomId, "ab");
  const since = bob.nextBatch;
  const update = (await next()).join;
  expect(idsOf(update.timeline.events)).toEqual(ids);
  expect(update).toMatchObject({ timeline: { limited: false }, state: { events: [] } });
  // A client that lost the reply asks again.
  expect(idsOf((await next({ since })).join.timeline.events)).toEqual(ids);
});

test("a limited timeline has the state at its start, and a token for the gap", async () => {
  const roomId = await publicRoom(alice, [bob], { topic: "Unchanged" });
  const next = follower(bob, roomId, { timeline: { limit: 2 } });
  await next();
  const since = bob.nextBatch;
  await alice.setState(roomId, "m.room.name", { name: "Replaced" });
  const inGap = await alice.setState(roomId, "m.room.name", { name: "Gap" });
  await sendEach(alice, roomId, "abc");
  await alice.setState(roomId, "m.room.name", { name: "Timeline" });

  const { timeline, state } = (await next()).join;
  expect(timeline).toMatchObject({
    limited: true,
    events: [{ content: { body: "c" } }, { content: { name: "Timeline" } }],
  });
  expect(idsOf(state.events)).toEqual([inGap]);
  const gap = await pageAll(bob, roomId, { from: timeline.prev_batch, to: since });
  expect(gap.map(({ content }) => content.body ?? content.name)).toEqual([
    "b",
    "a",
    "Gap",
    "Replaced",
  ]);
  await sendEach(alice, roomId, "de");
  expect((await next()).join.timeline.limited).toBe(false);
});

test("joining, or asking for full_state, brings the whole state at once", async () => {
  const roomId = await publicRoom(alice, [carol], { name: "Room" });
  const next = follower(bob, roomId, { timeline: { limit: 1 } });
  await next();
  await bob.join(roomId);
  const whole = idsOf(await stateOf(bob, roomId));
  const { state, timeline } = (await next()).join;
  expect(idsOf([...state.events, ...timeline.events])).toEqual(whole);
  expect(timeline.limited).toBe(true);

  const again = (await next({ full_state: true, timeout: 60_000 })).join;
  expect(idsOf(again.state.events)).toEqual(whole);
  expect(again.timeline.events).toEqual([]);
});

describe("filters", () => {
  test("a filter works the same stored or inline", async () => {
    const [roomId, other] = [await alice.createRoom(), await alice.createRoom()];
    await alice.send(roomId, "Wanted");
    await alice.send(roomId, {}, "org.example");
    const filter = {
      event_fields: ["type", "content.body", "event_id", "sender", "origin_server_ts", "state_key"],
      room: {
        rooms: [roomId, other],
        not_rooms: [other],
        timeline: { types: ["m.room.mess*"] },
        state: { types: ["m.room.message"] },
      },
    };
    const { filter_id } = await ok(alice.post(path`/user/${alice.userId}/filter`, filter));
    for (const each of [filter, filter_id]) {
      const { join } = (await alice.sync({ filter: each })).rooms;
      expect(Object.keys(join)).toEqual([roomId]);
      expect(join[roomId].timeline.events.map(({ content }: Json) => content)).toEqual([
        { body: "Wanted" },
      ]);
      expect(join[roomId].state.events).toEqual([]);
    }
  });

  test("lazy loading sends the members who speak, the user and those who changed", async () => {
    const roomId = await publicRoom(alice, [bob, carol], { name: "Named" });
    await carol.send(roomId, "Hello");
    const next = follower(bob, roomId, { state: LAZY, timeline: { limit: 1 } });
    const members = async () => membersIn((await next()).join.state.events);
    expect(await members()).toEqual({ [bob.userId]: "join", [carol.userId]: "join" });
    await alice.send(roomId, "First words");
    expect(await members()).toEqual({ [alice.userId]: "join" });
    await carol.leave(roomId);
    await alice.send(roomId, "After a gap");
    expect(await members()).toEqual({ [alice.userId]: "join", [carol.userId]: "leave" });
  });

  test("lazy loading updates members for a user who left and came back between syncs", async () => {
    const roomId = await publicRoom(alice, [carol], { name: "Named" });
    const next = follower(bob, roomId, { state: LAZY, timeline: { limit: 1 } });
    const members = async () => membersIn((await next()).join.state.events);
    await next();
    await carol.setState(roomId, "m.room.member", { membership: "join" }, carol.userId);
    await bob.join(roomId);
    expect(await members()).toEqual({});
    await bob.leave(roomId);
    await carol.leave(roomId);
    await bob.join(roomId);
    expect(await members()).toEqual({ [bob.userId]: "leave", [carol.userId]: "leave" });
  });
});

test.for([
  ["use_state_after", "state_after"],
  ["org.matrix.msc4222.use_state_after", "org.matrix.msc4222.state_after"],
])("%s gives the state at the end of the timeline", async ([parameter, field]) => {
  const roomId = await alice.createRoom({ invite: [bob.userId] });
  await bob.join(roomId);
  const next = follower(alice, roomId, { state: LAZY }, { [parameter]: true });
  const { join } = await next();
  expect(Object.keys(join).filter((key) => key.includes("state"))).toEqual([field]);
  expect(membersIn(join[field].events)).toEqual({ [alice.userId]: "join", [bob.userId]: "join" });

  await alice.setState(roomId, "m.room.name", { name: "One" });
  const last = await alice.setState(roomId, "m.room.name", { name: "Two" });
  const { events } = (await next()).join[field];
  expect(idsOf(events.filter(({ type }: Json) => type === "m.room.name"))).toEqual([last]);
});

describe("membership", () => {
  test("an invitation shows stripped state once, and its rejection nothing more", async () => {
    const roomId = await alice.createRoom({
      name: "Party",
      initial_state: [initial("org.example", { body: "Secret" })],
    });
    const next = follower(bob, roomId);
    await next();
    await alice.invite(roomId, bob);
    const { events } = (await next()).invite.invite_state;
    expect(find(events, "m.room.name")).toEqual({
      ...initial("m.room.name", { name: "Party" }),
      sender: alice.userId,
    });
    expect(find(events, "m.room.create")).toBeDefined();
    expect(find(events, "org.example")).toBeUndefined();
    expect(membersIn(events)).toEqual({ [alice.userId]: "join", [bob.userId]: "invite" });
    await alice.send(roomId, "Secret");
    expect(await next()).toEqual({});

    await bob.leave(roomId);
    expect(await next()).toMatchObject({
      leave: {
        state: { events: [] },
        timeline: { events: [{ state_key: bob.userId, content: { membership: "leave" } }] },
      },
    });
    expect(await next()).toEqual({});
  });

  test("a knock moves through the sections", async () => {
    const initial_state = [initial("m.room.join_rules", { join_rule: "knock" })];
    const roomId = await alice.createRoom({ initial_state });
    const next = follower(bob, roomId);
    await ok(bob.post(path`/knock/${roomId}`, {}));
    expect(membersIn((await next()).knock.knock_state.events)).toEqual({ [bob.userId]: "knock" });
    await ok(moderate(alice, "kick", roomId, bob));
    expect(Object.keys(await next())).toEqual(["leave"]);
    await ok(bob.post(path`/knock/${roomId}`, {}));
    await alice.invite(roomId, bob);
    expect(Object.keys(await next())).toEqual(["invite"]);
    await bob.join(roomId);
    expect(Object.keys(await next())).toEqual(["join"]);
  });

  test.for(["kick", "ban"])("a %s ends the timeline", async (action) => {
    const roomId = await publicRoom(alice, [bob]);
    const next = follower(bob, roomId);
    await next();
    await alice.send(roomId, "Before");
    await ok(moderate(alice, action, roomId, bob));
    await alice.send(roomId, "After");
    expect((await next()).leave.timeline.events).toMatchObject([
      { content: { body: "Before" } },
      { state_key: bob.userId },
    ]);
    await alice.send(roomId, "Later");
    expect(await next()).toEqual({});
  });

  test("a first sync has a left room only on request, and never a forgotten one", async () => {
    const roomId = await publicRoom(alice, [bob]);
    const otherDevice = follower(bob, roomId);
    await otherDevice();
    await bob.leave(roomId);
    expect(await follower(bob, roomId)()).toEqual({});
    expect(await follower(bob, roomId, { include_leave: true })()).toHaveProperty("leave");
    await ok(bob.post(path`/rooms/${roomId}/forget`, {}));
    expect(await follower(bob, roomId, { include_leave: true })()).toEqual({});
    expect(await otherDevice()).toHaveProperty("leave");
  });
});

test("the summary follows the members, and names a room that has no name", async () => {
  const roomId = await publicRoom(alice, [bob]);
  await alice.invite(roomId, carol);
  const next = follower(alice, roomId, { state: LAZY, timeline: { limit: 0 } });
  const { summary, state } = (await next()).join;
  expect(summary).toEqual({
    "m.heroes": [bob.userId, carol.userId],
    "m.joined_member_count": 2,
    "m.invited_member_count": 1,
  });
  expect(Object.keys(membersIn(state.events))).toHaveLength(3);
  await bob.leave(roomId);
  expect((await next()).join.summary["m.heroes"]).toEqual([carol.userId]);
  await carol.leave(roomId);
  expect((await next()).join.summary).toEqual({
    "m.heroes": [bob.userId, carol.userId],
    "m.joined_member_count": 1,
    "m.invited_member_count": 0,
  });
  await alice.setState(roomId, "m.room.name", { name: "Named" });
  expect((await next()).join.summary).not.toHaveProperty(["m.heroes"]);
});

test("an ignored user's messages and invitations are withheld, but not their state", async () => {
  const dave = await server.register("dave");
  const roomId = await publicRoom(alice, [bob, dave]);
  const list = { ignored_users: { [alice.userId]: {} } };
  await ok(dave.put(path`/user/${dave.userId}/account_data/m.ignored_user_list`, list));
  const since = (await dave.sync()).next_batch;
  await alice.send(roomId, "Ignored");
  await alice.createRoom({ invite: [dave.userId] });
  expect((await dave.sync({ since })).rooms).toEqual(NOTHING);

  const ids = [await alice.setState(roomId, "m.room.name", {}), await bob.send(roomId, "Heard")];
  expect(idsOf((await dave.sync({ since })).rooms.join[roomId].timeline.events)).toEqual(ids);
  expect((await dave.sync()).rooms.invite).toEqual({});
  expect(bodiesOf(await pageAll(dave, roomId))).toEqual(["Heard"]);
});

test.for([
  ["an old epoch", "UPDATE server SET epoch = 'Restored'", (token: string) => token],
  ["the future", "SELECT 1", (token: string) => token.replace(/_\d+/, "_99999999")],
] as const)("a token from %s gets an initial sync again", async ([, statement, alter]) => {
  const roomId = await publicRoom(alice, [bob], { name: "Room" });
  const next = follower(bob, roomId);
  await next();
  await server.query(statement);
  // This edit of D1 wakes nobody, as a real change of epoch does.
  await server.notifier.evict();
  const { state, timeline } = (await next({ since: alter(bob.nextBatch!), timeout: 60_000 })).join;
  expect(timeline.limited).toBe(true);
  expect(idsOf([...state.events, ...timeline.events])).toEqual(idsOf(await stateOf(bob, roomId)));
  expect(await next()).toEqual({});
});
