import { describe, expect, test } from "vitest";
import { signEvent } from "../../../../src/protocol/event-signing.ts";
import {
  type Json,
  ok,
  path,
  type Peer,
  type PeerRoom,
  refuse,
  slow,
  startPeer,
  type User,
  useServer,
} from "../../../support/index.ts";
import { rulesOf } from "../../../support/peer/room.ts";

const server = useServer({ federate: true });

const MAKE_JOIN = "/v1/make_join/:roomId/:userId";
const SEND_JOIN = "/v2/send_join/:roomId/:eventId";
const STAGING = /INSERT INTO events/;
const LAST_COMMIT = /INSERT INTO room_state/;

const join = (user: User, room: PeerRoom, via: Peer[], signal?: AbortSignal) =>
  user.post(path`/join/${room.id}`, {}, { query: { via: via.map(({ name }) => name) }, signal });

const roomsOf = async (user: User) => (await ok(user.get("/joined_rooms"))).joined_rooms;

const membersOf = async (user: User, room: PeerRoom) =>
  Object.keys((await ok(user.get(path`/rooms/${room.id}/joined_members`))).joined).toSorted();

async function setUp(options?: Parameters<Peer["createRoom"]>[0]) {
  const [peer, alice] = await Promise.all([startPeer(), server.register("alice")]);
  return { peer, alice, room: peer.createRoom(options) };
}

/** A second resident of the same room. */
async function mirror(room: PeerRoom): Promise<Peer> {
  const peer = await startPeer();
  peer.rooms.set(room.id, room);
  return peer;
}

/** Has a peer answer a join with something other than the truth. */
function distortReply(peer: Peer, room: PeerRoom, distort: (reply: Json) => unknown) {
  return peer.on("PUT", SEND_JOIN, () => {
    const state = room.currentState();
    const [pdus, chain] = [state, room.authChain(state)].map((list) => list.map(({ pdu }) => pdu));
    return distort({ origin: peer.name, state: pdus, auth_chain: chain });
  });
}

const mapLists = (reply: Json, change: (pdus: Json[]) => unknown[]) => ({
  ...reply,
  state: change(reply.state),
  auth_chain: change(reply.auth_chain),
});

const without = (type: string) => (reply: Json) =>
  mapLists(reply, (pdus) => pdus.filter((pdu) => pdu.type !== type));

/** Enough text that the state takes several chunks. */
function addBulk(room: PeerRoom) {
  for (let index = 0; index < 20; index++) {
    room.add({
      type: "org.example.bulk",
      stateKey: `${index}`,
      content: { text: "x".repeat(60_000) },
    });
  }
}

test.for(["1", "5", "11", "12"])(
  "joins a room of version %s, and keeps no scratch",
  async (version) => {
    const { peer, alice, room } = await setUp({ version });
    await ok(join(alice, room, [peer]));
    const state = await ok(alice.get(path`/rooms/${room.id}/state`));
    expect(new Set(state.map((event: Json) => event.event_id))).toEqual(
      new Set(room.currentState().map(({ id }) => id)),
    );
    const tables = "SELECT name FROM sqlite_master WHERE name IN ('received', 'verified')";
    expect(await server.object("JoinObject", room.id).query(tables)).toEqual([]);
  },
);

test("members whose servers are dead are left out, and each server is asked once", async () => {
  const { peer, alice, room } = await setUp();
  const [living, dead, broken] = await Promise.all([startPeer(), startPeer(), startPeer()]);
  for (const each of [living, dead, broken])
    room.setMembership(each.userId("early"), "join", { key: each.key });
  addBulk(room);
  room.setMembership(broken.userId("late"), "join", { key: broken.key });
  room.setMembership(living.userId("forged"), "join", { key: living.makeKey(living.key.keyId) });
  await dead.stop();
  broken.on("GET", "/_matrix/key/v2/server", () => refuse(502, "M_UNKNOWN"));

  await ok(join(alice, room, [peer]));
  expect(await membersOf(alice, room)).toEqual(
    [alice.userId, room.user, living.userId("early")].toSorted(),
  );
  for (const each of [living, broken])
    expect(each.requestsTo("/_matrix/key/v2/server")).toHaveLength(1);
});

test(
  "a join succeeds with more dead servers than one invocation could look for",
  slow,
  async () => {
    const { peer, alice, room } = await setUp();
    const strangers = Array.from({ length: 510 }, (_, index) => {
      const [serverName, content] = [`dead-${index}.localhost`, { membership: "join" }];
      const sender = `@ghost:${serverName}`;
      const key = { ...peer.key, serverName };
      return room.build({ type: "m.room.member", sender, stateKey: sender, content, key }).pdu;
    });
    distortReply(peer, room, (reply) => ({ ...reply, state: [...strangers, ...reply.state] }));
    await ok(join(alice, room, [peer]));
    expect(await membersOf(alice, room)).toEqual([alice.userId, room.user].toSorted());
    expect(
      await server.query("SELECT 1 FROM key_failures WHERE server_name LIKE 'dead-%'"),
    ).toHaveLength(510);
  },
);

test("members who were left out are found by a later join, once their server is back", async () => {
  const { peer, alice, room } = await setUp();
  const away = await startPeer();
  room.setMembership(away.userId("bob"), "join", { key: away.key });
  await away.stop();
  await ok(join(alice, room, [peer]));
  expect(await membersOf(alice, room)).not.toContain(away.userId("bob"));
  await away.start();
  await server.query("DELETE FROM key_failures WHERE server_name = ?", away.name);
  await alice.leave(room.id);
  await expect
    .poll(() => room.state("m.room.member", alice.userId).pdu.content.membership)
    .toBe("leave");
  await ok(join(alice, room, [peer]));
  expect(await membersOf(alice, room)).toContain(away.userId("bob"));
});

test("a server that was down a minute before the join is asked again", async () => {
  const { peer, alice, room } = await setUp();
  for (let index = 0; index < 60; index++)
    room.setMembership(peer.userId(`member-${index}`), "join");
  await server.query(
    "INSERT OR REPLACE INTO key_failures VALUES (?, ?)",
    peer.name,
    Date.now() - 60_000,
  );
  await ok(join(alice, room, [peer]));
  expect(await membersOf(alice, room)).toHaveLength(62);
});

test("the join outlives a client that gives up", async () => {
  const { peer, alice, room } = await setUp();
  const hold = await server.meter.fault({ sql: STAGING, effect: "hold" });
  const client = new AbortController();
  const joining = join(alice, room, [peer], client.signal);
  await hold.untilHit();
  client.abort();
  await expect(joining).rejects.toThrow(/abort/);
  await hold.release();
  await alice.syncUntil((sync) => sync.rooms?.join?.[room.id]);
  expect(peer.requestsTo(SEND_JOIN)).toHaveLength(1);
});

test("nothing shows before the last commit, and events sent meanwhile follow it", async () => {
  const { peer, alice, room } = await setUp();
  await alice.sync();
  const hold = await server.meter.fault({ sql: LAST_COMMIT, effect: "hold" });
  const joining = join(alice, room, [peer]);
  await hold.untilHit();

  expect(await roomsOf(alice)).toEqual([]);
  expect((await alice.sync({ since: alice.nextBatch })).rooms?.join ?? {}).toEqual({});
  const create = room.state("m.room.create").id;
  expect((await alice.get(path`/rooms/${room.id}/state`)).status).toBe(403);
  expect((await alice.get(path`/rooms/${room.id}/event/${create}`)).status).toBe(404);
  expect((await peer.to(server).get(path`/v1/event/${create}`)).status).toBe(404);

  const early = room.say("Welcome");
  const sending = peer.send(server, [early]);
  await expect
    .poll(async () => (await server.object("JoinObject", room.id).status())?.pending)
    .toBe(2);
  await hold.release();
  await ok(joining);
  expect((await ok(sending)).pdus).toEqual({ [early.id]: {} });
  const { chunk } = await alice.messages(room.id, { limit: 2 });
  expect(chunk.map((event: Json) => event.type)).toEqual(["m.room.message", "m.room.member"]);
});

describe("faults of our own", () => {
  const stages = {
    "sending the join": { method: "PUT", binding: "fetch" },
    verifying: { sql: /INSERT INTO server_keys/ },
    staging: { sql: STAGING, skip: 1 },
    "the last commit": { sql: LAST_COMMIT },
  };

  test.for(Object.entries(stages))("the object crashes while %s", slow, async ([, rule]) => {
    const { peer, alice, room } = await setUp();
    addBulk(room);
    const hold = await server.meter.fault({ ...rule, effect: "hold-reply" });
    const joining = join(alice, room, [peer]);
    await hold.untilHit();
    const object = server.object("JoinObject", room.id);
    await object.abort();
    await hold.release();
    await ok(joining);
    expect(await ok(alice.get(path`/rooms/${room.id}/state`))).toHaveLength(
      room.currentState().length,
    );
  });

  test("with no client left, the alarm resumes a crashed join", async () => {
    const { peer, alice, room } = await setUp();
    const hold = await server.meter.fault({ sql: STAGING, effect: "hold" });
    const lost = await server.meter.fault({
      method: "join",
      skip: 1,
      times: "always",
      effect: "fail-before",
    });
    const joining = join(alice, room, [peer]);
    await hold.untilHit();
    const object = server.object("JoinObject", room.id);
    await object.abort();
    expect((await joining).status).toBe(503);
    await Promise.all([hold.release(), lost.release()]);
    expect(await object.runAlarm()).toBe(true);
    await expect.poll(() => roomsOf(alice)).toEqual([room.id]);
    expect(peer.requestsTo(SEND_JOIN)).toHaveLength(1);
  });

  test("a step that crashes the object every time is given up", async () => {
    const { peer, alice, room } = await setUp();
    const object = server.object("JoinObject", room.id);
    const hold = await server.meter.fault({
      method: "GET",
      binding: "fetch",
      effect: "hold",
      times: "always",
    });
    const joining = join(alice, room, [peer]);
    const alarms: Promise<unknown>[] = [];
    for (let crashes = 1; crashes <= 6; crashes++) {
      await hold.untilHit(crashes);
      await object.abort();
      alarms.push(object.runAlarm().catch(() => "crashed"));
    }
    await Promise.all(alarms);
    expect((await joining).status).toBe(503);
    expect(await hold.hits()).toBe(6);
    await hold.release();
    await ok(join(alice, room, [peer]));
  });

  test.for([
    ["staging", "fail-before", STAGING],
    ["staging", "fail-after", STAGING],
    ["the last commit", "fail-before", LAST_COMMIT],
    ["the last commit", "fail-after", LAST_COMMIT],
  ] as const)("D1 fails during %s (%s)", async ([, effect, sql]) => {
    const { peer, alice, room } = await setUp();
    const fault = await server.meter.fault({ sql, effect, error: "overloaded" });
    await ok(join(alice, room, [peer]));
    expect(await fault.hits()).toBe(1);
    expect(await membersOf(alice, room)).toEqual([alice.userId, room.user].toSorted());
    expect(peer.requestsTo(SEND_JOIN)).toHaveLength(1);
  });
});

describe("a resident that sends a bad reply", () => {
  const replies: Record<string, (reply: Json, other: PeerRoom) => unknown> = {
    "no state": () => ({ state: [], auth_chain: [] }),
    "no create event": without("m.room.create"),
    "a missing auth event": without("m.room.power_levels"),
    "another room's create event": (reply, other) =>
      mapLists(without("m.room.create")(reply), (pdus) => [
        ...pdus,
        other.state("m.room.create").pdu,
      ]),
    "half a reply": (reply) => new Response(JSON.stringify(reply).slice(0, -1)),
  };

  test.for(Object.entries(replies))("%s fails the join, and not the next", async ([, distort]) => {
    const { peer, alice, room } = await setUp({ version: "10" });
    const other = peer.createRoom({ version: "10" });
    const undo = distortReply(peer, room, (reply) => distort(reply, other));
    expect(await join(alice, room, [peer])).toBeRefused(502, "M_UNKNOWN");
    expect(await roomsOf(alice)).toEqual([]);
    undo();
    await ok(join(alice, room, [peer]));
  });

  test("a second create event cannot stand in for the one that the join cites", async () => {
    const { peer, alice, room } = await setUp({ version: "11" });
    const content = { room_version: "11", second: true };
    const second = room.build({ type: "m.room.create", stateKey: "", content, prev: [], auth: [] });
    distortReply(peer, room, (reply) => ({
      ...reply,
      state: [...without("m.room.create")(reply).state, second.pdu],
    }));
    expect(await join(alice, room, [peer])).toBeRefused(502, "M_UNKNOWN");
  });

  const templates: Record<string, (made: Json) => void> = {
    "the wrong version": (made) => (made.room_version = "9"),
    "an unknown version": (made) => (made.room_version = "org.example.none"),
    "another user": (made) => (made.event.state_key = "@other:localhost"),
    "another type": (made) => (made.event.type = "m.room.power_levels"),
    "another membership": (made) => (made.event.content.membership = "leave"),
    "a fraction": (made) => (made.event.depth = 1.5),
    "no parents": (made) => delete made.event.prev_events,
    "too much in it": (made) => (made.event.prev_events = ["x".repeat(70_000)]),
  };

  test.for(Object.entries(templates))("a template with %s is passed over", async ([, distort]) => {
    const { peer: liar, alice, room } = await setUp({ version: "10" });
    distortReply(liar, room, (reply) => reply);
    liar.on("GET", MAKE_JOIN, ({ params: { userId } }) => {
      const draft = {
        type: "m.room.member",
        sender: userId,
        stateKey: userId,
        content: { membership: "join" },
      };
      const made = { room_version: "10", event: room.template(draft) };
      distort(made);
      return made;
    });
    expect(await join(alice, room, [liar])).toBeRefused(502, "M_UNKNOWN");
    await ok(join(alice, room, [liar, await mirror(room)]));
  });
});

test("servers are tried in turn, whatever stage each fails at", slow, async () => {
  const { peer, alice, room } = await setUp();
  addBulk(room);
  const [dead, outside, failing, unsound] = await Promise.all([
    startPeer(),
    startPeer(),
    mirror(room),
    mirror(room),
  ]);
  await dead.stop();
  failing.on("PUT", SEND_JOIN, () => refuse(500, "M_UNKNOWN"));
  distortReply(unsound, room, without("m.room.join_rules"));
  await ok(join(alice, room, [dead, outside, failing, unsound, peer]));
  expect(unsound.requestsTo(SEND_JOIN)).toHaveLength(1);
  expect(await ok(alice.get(path`/rooms/${room.id}/state`))).toHaveLength(
    room.currentState().length,
  );
});

test("a room's own server is asked only if the client names no other", async () => {
  const { peer, alice, room } = await setUp({ version: "10" });
  expect(await join(alice, room, [await startPeer()])).toBeRefused(404, "M_NOT_FOUND");
  expect(peer.requestsTo(MAKE_JOIN)).toEqual([]);
  await ok(join(alice, room, []));
});

test("the client is told of one server's refusal, and not of another that is dead", async () => {
  const { peer, alice, room } = await setUp();
  const dead = await startPeer();
  await dead.stop();
  peer.on("GET", MAKE_JOIN, () => refuse(403, "M_FORBIDDEN"));
  expect(await join(alice, room, [dead, peer])).toBeRefused(403, "M_FORBIDDEN");
  expect(await join(alice, room, [peer, dead])).toBeRefused(403, "M_FORBIDDEN");
});

describe("two local users at once", () => {
  async function joinTogether(peer: Peer, room: PeerRoom, users: User[]) {
    const hold = await server.meter.fault({ sql: STAGING, effect: "hold" });
    const joins = users.map((user) => join(user, room, [peer]));
    await expect
      .poll(async () => (await server.object("JoinObject", room.id).status())?.pending)
      .toBe(users.length);
    await hold.release();
    await Promise.all(joins.map(ok));
    expect(await membersOf(users[0], room)).toEqual(
      [...new Set([room.user, ...users.map(({ userId }) => userId)])].toSorted(),
    );
  }

  test("share one handshake, as does a repeated request", async () => {
    const { peer, alice, room } = await setUp();
    await joinTogether(peer, room, [alice, await server.register("bob"), alice]);
    expect(peer.requestsTo(SEND_JOIN)).toHaveLength(1);
  });

  test("each ask the resident where the first cannot let the second in", async () => {
    const { peer, alice, room } = await setUp({ powerLevels: { invite: 50 } });
    const bob = await server.register("bob");
    const space = await alice.createRoom({ preset: "public_chat" });
    await bob.join(space);
    const allow = [{ type: "m.room_membership", room_id: space }];
    room.add({
      type: "m.room.join_rules",
      stateKey: "",
      content: { join_rule: "restricted", allow },
    });
    peer.on("GET", MAKE_JOIN, ({ params: { userId } }) => {
      const content = { membership: "join", join_authorised_via_users_server: room.user };
      return {
        room_version: "12",
        event: room.template({ type: "m.room.member", sender: userId, stateKey: userId, content }),
      };
    });
    await joinTogether(peer, room, [alice, bob]);
    expect(peer.requestsTo(SEND_JOIN)).toHaveLength(2);
  });
});

test("a join that is repeated after a ban learns nothing of the room", async () => {
  const [peer, alice] = await Promise.all([startPeer(), server.register("alice")]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const room = await peer.join(server, roomId);
  const { id, pdu } = room.state("m.room.member", room.user);
  const repeat = () => peer.to(server).put(path`/v2/send_join/${roomId}/${id}`, pdu);
  await ok(repeat());
  await ok(alice.post(path`/rooms/${roomId}/ban`, { user_id: room.user }));
  expect(await repeat()).toBeRefused(403, "M_FORBIDDEN");
});

test("a reply without members keeps those that a nameless room is named after", async () => {
  const [peer, alice] = await Promise.all([startPeer(), server.register("alice")]);
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await ok(alice.post(path`/rooms/${roomId}/ban`, { user_id: "@banned:localhost" }));
  const client = peer.to(server);
  const made = await ok(
    client.get(path`/v1/make_join/${roomId}/${peer.userId("bob")}`, { ver: "12" }),
  );
  const { id, pdu } = signEvent(made.event, rulesOf("12"), peer.key);
  const reply = await ok(
    client.put(path`/v2/send_join/${roomId}/${id}`, pdu, { query: { omit_members: true } }),
  );
  const members = reply.state.filter((event: Json) => event.type === "m.room.member");
  expect(members.map((event: Json) => event.state_key)).toEqual([alice.userId]);
  expect(reply).toMatchObject({ members_omitted: true, servers_in_room: [server.name] });
});
