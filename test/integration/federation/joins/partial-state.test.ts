// Joins that omit members, and the job that fetches those and rechecks what happened meanwhile.
import { describe, expect, test } from "vitest";
import {
  type Json,
  ok,
  path,
  type Peer,
  type PeerEvent,
  type PeerRoom,
  refuse,
  slow,
  startPeer,
  type User,
  useServer,
} from "../../../support/index.ts";
import { toPeerEvent } from "../../../support/peer/room.ts";
import { purge, registerAdmin, setBlock } from "../../moderation/admin.ts";
import { bodiesOf } from "../rooms/scene.ts";
import { countedFor } from "../../storage/scene.ts";

const server = useServer({ federate: true });

const STATE_IDS = "/v1/state_ids/:roomId";
const STATE = "/v1/state/:roomId";

/** A room of a host, a moderator and a member, whose server omits them from a join. */
async function setUp(version = "12") {
  const [peer, alice] = await Promise.all([startPeer(), server.register("alice")]);
  const [moderator, member] = [peer.userId("moderator"), peer.userId("member")];
  const host = version === "12" ? {} : { [peer.userId("host")]: 100 };
  const room = peer.createRoom({ version, powerLevels: { users: { ...host, [moderator]: 50 } } });
  room.omitsMembers = true;
  room.setMembership(moderator, "join");
  room.setMembership(member, "join");
  return { peer, alice, room, moderator, member };
}

/** Another server with a member in the room, which answers from the same copy of it. */
async function addServer(room: PeerRoom) {
  const other = await startPeer();
  other.rooms.set(room.id, room);
  const userId = other.userId("other");
  room.setMembership(userId, "join", { key: other.key });
  return { other, userId };
}

const join = (user: User, room: PeerRoom, via: Peer) =>
  ok(user.post(path`/join/${room.id}`, {}, { query: { via: via.name } }));

async function isPartial(room: PeerRoom): Promise<boolean> {
  const [row] = await server.query("SELECT partial_since FROM rooms WHERE room_id = ?", room.id);
  return row.partial_since !== null;
}

const untilWhole = (room: PeerRoom) => expect.poll(() => isPartial(room)).toBe(false);

async function untilJobEnds({ id: roomId }: PeerRoom) {
  const job = server.object("JobObject", JSON.stringify({ kind: "fetch-members", roomId }));
  const runOnce = async () => {
    await server.meter.settle();
    return job.runAlarm();
  };
  await expect.poll(runOnce).toBe(false);
}

/** Joins, and holds the job's first request. The result lets it go and waits for the whole state. */
async function joinPartly(user: User, room: PeerRoom, peer: Peer) {
  const held = Promise.withResolvers<undefined>();
  const undo = peer.on("GET", STATE_IDS, () => {
    undo();
    return held.promise;
  });
  const asked = peer.requestsTo(STATE_IDS).length;
  await join(user, room, peer);
  await expect.poll(() => peer.requestsTo(STATE_IDS).length).toBeGreaterThan(asked);
  expect(await isPartial(room)).toBe(true);
  return async () => {
    held.resolve(undefined);
    await untilWhole(room);
  };
}

const idsOf = (events: PeerEvent[]) => events.map(({ id }) => id).toSorted();

const stateOf = async (user: User, room: PeerRoom) =>
  (await ok(user.get(path`/rooms/${room.id}/state`))).map((each: Json) => each.event_id).toSorted();

/** Checks the state that a client sees, and the counts that are kept beside it. */
async function expectState(user: User, room: PeerRoom, state = room.currentState()) {
  expect(await stateOf(user, room)).toEqual(idsOf(state));
  const joined = state.filter(({ pdu }) => pdu.content.membership === "join").length;
  const counts = await server.query(
    `SELECT joined_count AS joined,
       (SELECT sum(joined) FROM room_servers WHERE room_key = rooms.room_key) AS byServer,
       (SELECT count(*) FROM provisional_events WHERE room_key = rooms.room_key) AS provisional
     FROM rooms WHERE room_id = ?`,
    room.id,
  );
  expect(counts).toEqual([{ joined, byServer: joined, provisional: 0 }]);
}

async function stateBefore(peer: Peer, room: PeerRoom, { id }: PeerEvent) {
  const reply = await ok(peer.to(server).get(path`/v1/state_ids/${room.id}`, { event_id: id }));
  return reply.pdu_ids.toSorted();
}

const isShown = async (user: User, { roomId, id }: PeerEvent) =>
  (await user.get(path`/rooms/${roomId}/event/${id}`)).status === 200;

const membership = (room: PeerRoom, userId: string) => room.state("m.room.member", userId);

test.for(["2", "12"])(
  "talks at once in a room of version %s, and then has its state",
  async (version) => {
    const { peer, alice, room, member } = await setUp(version);
    const { other } = await addServer(room);
    const complete = await joinPartly(alice, room, peer);

    const sent = await alice.send(room.id, "Hello");
    const gotIt = (each: Peer) => each.pdus.some((pdu) => pdu.content.body === "Hello");
    await expect.poll(() => [peer, other].every(gotIt)).toBe(true);
    const reply = room.say("Welcome", { sender: member });
    const renamed = room.setMembership(member, "join", { content: { displayname: "Renamed" } });
    await ok(peer.send(server, [reply, renamed]));
    expect([await isShown(alice, reply), await isShown(alice, renamed)]).toEqual([true, true]);

    await complete();
    await expectState(alice, room);
    for (const event of [room.event(sent), reply, renamed])
      expect(await stateBefore(peer, room, event)).toEqual(idsOf(room.stateBefore(event)));
  },
);

test("reads history before the members have come, and gives it its true state", async () => {
  const { peer, alice, room, member } = await setUp();
  for (let index = 0; index < 105; index++) room.say(`${index}`, { sender: member });
  const early = room.tips[0]!;
  room.setMembership(peer.userId("late"), "join");
  room.say("Last");
  const complete = await joinPartly(alice, room, peer);

  const { chunk } = await alice.messages(room.id, { limit: 5 });
  expect(chunk.map(({ content }: Json) => content.body)).toEqual([
    undefined,
    "Last",
    undefined,
    "104",
    "103",
  ]);
  expect(peer.requestsTo(STATE)).toEqual([]);
  await complete();
  expect(await stateBefore(peer, room, early)).toEqual(idsOf(room.stateBefore(early)));
});

test(
  "takes in an event after a gap without fetching a large room's members for it",
  slow,
  async () => {
    const { peer, alice, room, member } = await setUp();
    for (let index = 0; index < 210; index++) room.setMembership(peer.userId(`${index}`), "join");
    const complete = await joinPartly(alice, room, peer);
    room.add({ type: "m.room.topic", stateKey: "", content: { topic: "Missed" } });
    const [, parent, last] = ["One", "Two", "Three"].map((body) =>
      room.say(body, { sender: member }),
    );
    peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [parent!.pdu] }));
    await ok(peer.send(server, [last]));
    const { chunk } = await alice.messages(room.id, { limit: 4 });
    expect(bodiesOf(chunk)).toEqual(["Three", "Two", "One"]);
    expect(peer.requestsTo(STATE)).toEqual([]);
    await complete();
    await expectState(alice, room);
  },
);

describe("the recheck", () => {
  /** The moderator has left, but cites their join, which a partial state cannot contradict. */
  async function withFormerModerator() {
    const { moderator, ...rest } = await setUp();
    const { room, peer, alice } = rest;
    const auth = [room.state("m.room.power_levels"), membership(room, moderator)];
    room.setMembership(moderator, "leave");
    room.say("Later");
    return { ...rest, moderator, auth, complete: await joinPartly(alice, room, peer) };
  }

  test("rejects what was wrongly accepted, and accepts what that had kept out", async () => {
    const { peer, alice, room, moderator, member, auth, complete } = await withFormerModerator();
    const truth = room.currentState();
    const memberAuth = [auth[0]!, membership(room, member)];
    const beside = room.build({ sender: member });
    const topic = room.add({ type: "m.room.topic", stateKey: "", sender: moderator, auth });
    const kick = room.setMembership(member, "leave", {
      sender: moderator,
      auth: [...auth, memberAuth[1]!],
    });
    const after = room.say("Still here", { sender: member, auth: memberAuth });
    const last = room.say("Last");
    await ok(peer.send(server, [topic, kick, after, last]));
    await ok(peer.send(server, [beside]));
    const shown = () =>
      Promise.all([topic, kick, after, beside, last].map((each) => isShown(alice, each)));
    expect(await shown()).toEqual([true, true, false, false, true]);

    await complete();
    expect(await shown()).toEqual([false, false, true, true, true]);
    await expectState(alice, room, truth);
    expect(await stateBefore(peer, room, last)).toEqual(idsOf(truth));
    const { chunk } = await alice.messages(room.id, { limit: 4 });
    expect(chunk.map((each: Json) => each.event_id)).toEqual([
      beside.id,
      after.id,
      last.id,
      membership(room, alice.userId).id,
    ]);
  });

  test("keeps a member's own leave that followed a kick which does not stand", slow, async () => {
    const { peer, alice, room, moderator, member, auth, complete } = await withFormerModerator();
    const own = membership(room, member);
    const kick = room.setMembership(member, "leave", { sender: moderator, auth: [...auth, own] });
    const leave = room.setMembership(member, "leave", { auth: [auth[0]!, own] });
    await ok(peer.send(server, [kick, leave]));
    expect(await isShown(alice, leave)).toBe(true);
    await complete();
    expect([await isShown(alice, kick), await isShown(alice, leave)]).toEqual([false, true]);
    await expectState(alice, room);
  });

  test("holds back redactions, and applies those that were rightful on arrival", slow, async () => {
    const { peer, alice, room, moderator, member } = await setUp();
    const auth = [room.state("m.room.power_levels"), membership(room, moderator)];
    room.setMembership(moderator, "ban", { sender: room.user });
    room.say("Later");
    const complete = await joinPartly(alice, room, peer);
    const targets = ["Keep", "Keep too", "Drop", "Drop too"].map((body) => room.say(body));
    const redact = (index: number, draft: object) =>
      room.add({ type: "m.room.redaction", content: { redacts: targets[index]!.id }, ...draft });
    const asFormerMember = redact(0, { sender: moderator, auth });
    const rejoin = room.setMembership(moderator, "join", {
      auth: [...auth, room.state("m.room.join_rules")],
    });
    const events = [
      asFormerMember,
      rejoin,
      redact(1, { sender: moderator }),
      redact(2, {}),
      redact(3, { sender: member }),
      room.setMembership(member, "leave"),
    ];
    await ok(peer.send(server, [...targets, ...events]));
    const bodies = () =>
      Promise.all(
        targets.map(
          async ({ id }) => (await ok(alice.get(path`/rooms/${room.id}/event/${id}`))).content.body,
        ),
      );
    expect(await bodies()).toEqual(["Keep", "Keep too", "Drop", "Drop too"]);
    await complete();
    expect(await bodies()).toEqual(["Keep", "Keep too", undefined, undefined]);
  });

  test("soft-fails what a banned user sent on a branch beside the ban", slow, async () => {
    const { peer, alice, room, member, moderator } = await setUp();
    const prev = [room.say("Before the ban")];
    room.setMembership(member, "ban", { sender: room.user });
    room.say("Later");
    const complete = await joinPartly(alice, room, peer);
    const evasion = room.build({ sender: member, prev });
    const rejoin = room.build({
      type: "m.room.member",
      sender: member,
      stateKey: member,
      content: { membership: "join", displayname: "Back" },
      prev: [evasion],
    });
    const afterRejoin = room.build({ sender: member, prev: [rejoin] });
    const honest = room.build({ sender: moderator, prev });
    const events = [evasion, rejoin, afterRejoin, honest];
    await ok(peer.send(server, events));
    const shown = () => Promise.all(events.map((each) => isShown(alice, each)));
    expect(await shown()).toEqual([true, true, true, true]);
    await complete();
    expect(await shown()).toEqual([false, false, false, true]);
    await expectState(alice, room);
  });

  test("keeps what a user sent after their ban was lifted", slow, async () => {
    const { peer, alice, room, member } = await setUp();
    room.setMembership(member, "ban", { sender: room.user });
    const complete = await joinPartly(alice, room, peer);
    const events = [
      room.setMembership(member, "leave", { sender: room.user }),
      room.setMembership(member, "join"),
      room.say("Back", { sender: member }),
    ];
    await ok(peer.send(server, events));
    await complete();
    for (const event of events) expect(await isShown(alice, event)).toBe(true);
    await expectState(alice, room);
  });

  test("goes through more events than one commit takes", slow, async () => {
    const { peer, alice, room, moderator, auth, complete } = await withFormerModerator();
    const truth = room.currentState();
    const topic = room.add({ type: "m.room.topic", stateKey: "", sender: moderator, auth });
    const joins = Array.from({ length: 45 }, (_, index) =>
      room.setMembership(peer.userId(`${index}`), "join"),
    );
    await ok(peer.send(server, [topic, ...joins]));
    await complete();
    await expectState(alice, room, [...truth, ...joins]);
  });
});

describe("a resident server that fails", () => {
  const pdus = (events: PeerEvent[]) => events.map(({ pdu }) => pdu);
  const withoutMembers = (room: PeerRoom) =>
    room.currentState().filter(({ pdu }) => pdu.type !== "m.room.member");
  const failures: Record<string, (peer: Peer, room: PeerRoom) => unknown> = {
    "by refusing": (peer) => peer.on("GET", STATE_IDS, () => refuse(500, "M_UNKNOWN")),
    "with an empty reply": (peer) => peer.on("GET", STATE_IDS, () => ({})),
    "with another room's state": (peer) =>
      peer.on("GET", STATE_IDS, () => ({ pdu_ids: idsOf(peer.createRoom().currentState()) })),
    "by breaking off": (peer) => peer.on("GET", STATE, () => new Response('{"pdus":[')),
    "by sending less than it listed": (peer, room) =>
      peer.on("GET", STATE, () => ({ pdus: pdus(withoutMembers(room)), auth_chain: [] })),
    "by forging the members": (peer, room) =>
      peer.on("GET", STATE, () => ({
        pdus: pdus(room.currentState()).map((pdu) => ({ ...pdu, depth: 1000 })),
        auth_chain: [],
      })),
  };

  test.for(Object.entries(failures))("%s is passed over for another", slow, async ([, fail]) => {
    const { peer, alice, room } = await setUp();
    const { other } = await addServer(room);
    fail(peer, room);
    await join(alice, room, peer);
    await untilWhole(room);
    await expectState(alice, room);
    expect(other.requestsTo(STATE)).toHaveLength(1);
  });

  test("is asked again if there is no other, now for the state at the join", slow, async () => {
    const { peer, alice, room } = await setUp();
    const parent = room.say("Unknown to the resident");
    peer.on("GET", STATE_IDS, ({ query }) =>
      query.get("event_id") === parent.id ? refuse(404, "M_NOT_FOUND") : undefined,
    );
    await join(alice, room, peer);
    await untilWhole(room);
    await expectState(alice, room);
  });
});

test("a member whose server's key could not be had at the join is added later", slow, async () => {
  const { peer, alice, room } = await setUp();
  const { other, userId } = await addServer(room);
  room.setMembership(userId, "join", { key: other.key, content: { displayname: "Other" } });
  const undo = other.on("GET", "/_matrix/key/v2/server", () => refuse(502, "M_UNKNOWN"));
  await join(alice, room, peer);
  await untilWhole(room);
  const { id } = membership(room, userId);
  expect(await stateOf(alice, room)).not.toContain(id);
  await alice.sync();

  undo();
  await alice.syncUntil((sync) => JSON.stringify(sync.rooms?.join?.[room.id] ?? {}).includes(id));
  await expectState(alice, room);
  const own = membership(room, alice.userId);
  expect(await stateBefore(peer, room, own)).toEqual(idsOf(room.stateBefore(own)));
});

test("a whole state that is too long for a join is taken as a partial one", slow, async () => {
  const { peer, alice, room } = await setUp();
  const { other } = await addServer(room);
  const state = room.currentState().map(({ pdu }) => pdu);
  peer.on("PUT", "/v2/send_join/:roomId/:eventId", ({ body }) => {
    room.accept(toPeerEvent(body, room.rules));
    return { state: [...state, ...Array(50_000).fill(0)], auth_chain: [] };
  });
  peer.on("GET", STATE_IDS, () => refuse(500, "M_UNKNOWN"));
  await join(alice, room, peer);
  await untilWhole(room);
  await expectState(alice, room);
  expect(other.requestsTo(STATE)).toHaveLength(1);
});

test("the members are charged to the joiner", slow, async () => {
  const { peer, alice, room, member } = await setUp();
  room.setMembership(member, "join", { content: { reason: "x".repeat(60_000) } });
  const complete = await joinPartly(alice, room, peer);
  const before = await countedFor(server, alice.userId, "federation");
  await complete();
  expect(await countedFor(server, alice.userId, "federation")).toBeGreaterThan(before + 60_000);
});

test("the job goes on after a restart", slow, async () => {
  const { peer, alice, room } = await setUp();
  await joinPartly(alice, room, peer);
  await server.restart();
  await untilWhole(room);
  await expectState(alice, room);
});

test("other local users join through a resident server, which may know of their ban", async () => {
  const { peer, alice, room } = await setUp();
  const [bob, carol] = await Promise.all([server.register("bob"), server.register("carol")]);
  room.setMembership(carol.userId, "ban", { sender: room.user });
  room.say("Later");
  const complete = await joinPartly(alice, room, peer);
  await bob.join(room.id);
  expect(peer.requestsTo("/v2/send_join/:roomId/:eventId")).toHaveLength(2);
  peer.on("GET", "/v1/make_join/:roomId/:userId", () => refuse(403, "M_FORBIDDEN"));
  expect(await carol.post(path`/join/${room.id}`, {})).toBeRefused(403, "M_FORBIDDEN");

  await complete();
  await expectState(bob, room);
  expect(Object.keys((await carol.sync()).rooms?.join ?? {})).toEqual([]);
});

test.for(["all", "the last"])(
  "a second local join keeps the changes that it follows, if given %s of the missed events",
  async (given) => {
    const { peer, alice, room, member } = await setUp();
    const bob = await server.register("bob");
    const complete = await joinPartly(alice, room, peer);
    room.setMembership(member, "ban", { sender: room.user });
    room.say("Missed");
    const last = room.say("Missed too");
    if (given === "the last")
      peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [last.pdu] }));
    await bob.join(room.id);
    await complete();
    await expectState(bob, room);
  },
);

test("an invite of a local user that came with the members reaches their sync", slow, async () => {
  const { peer, alice, room } = await setUp();
  const bob = await server.register("bob");
  room.setMembership(bob.userId, "invite", { sender: room.user });
  const complete = await joinPartly(alice, room, peer);
  await bob.sync();
  await complete();
  await bob.syncUntil((sync) => sync.rooms?.invite?.[room.id]);
});

describe("after a leave", () => {
  async function leave(user: User, room: PeerRoom) {
    await user.leave(room.id);
    await expect.poll(() => membership(room, user.userId).pdu.content.membership).toBe("leave");
  }

  test("a join that missed nothing is completed by the first join's job", slow, async () => {
    const { peer, alice, room } = await setUp();
    const complete = await joinPartly(alice, room, peer);
    await leave(alice, room);
    await join(alice, room, peer);
    await complete();
    await expectState(alice, room);
    expect(peer.requestsTo(STATE_IDS)).toHaveLength(1);
  });

  test.for(["partial", "whole"])("a later join replaces a state that was %s", slow, async (was) => {
    const { peer, alice, room, member, moderator } = await setUp();
    const complete = await joinPartly(alice, room, peer);
    if (was === "whole") await complete();
    await leave(alice, room);
    const left = membership(room, alice.userId);
    const missed = room.say("Missed", { sender: member });
    room.setMembership(member, "leave");
    room.setMembership(moderator, "ban", { sender: room.user });
    room.setMembership(peer.userId("new"), "join");
    await join(alice, room, peer);
    await complete();
    await expectState(alice, room);
    expect(bodiesOf((await alice.messages(room.id)).chunk)).toEqual(["Missed"]);
    expect(await stateBefore(peer, room, missed)).toEqual(idsOf(room.stateBefore(missed)));
    const old = await peer.to(server).get(path`/v1/state_ids/${room.id}`, { event_id: left.id });
    expect(old.status).toBe(was === "whole" ? 200 : 404);
  });

  test("a later join forgets more members than one commit takes", slow, async () => {
    const { peer, alice, room } = await setUp();
    const prev = [...room.tips];
    const crowd = Array.from({ length: 2050 }, (_, index) => {
      const sender = peer.userId(`${index}`);
      const content = { membership: "join" };
      return room.build({ type: "m.room.member", sender, stateKey: sender, content, prev });
    });
    const withMembers = (members: PeerEvent[]) =>
      room.accept(
        room.learn(room.build(), [
          ...room.currentState().filter((each) => !crowd.includes(each)),
          ...members,
        ]),
      );
    withMembers(crowd);
    await join(alice, room, peer);
    await expect.poll(() => isPartial(room), { timeout: 60_000 }).toBe(false);
    await leave(alice, room);
    withMembers(crowd.slice(0, 3));

    const complete = await joinPartly(alice, room, peer);
    const joined = "SELECT joined_count AS total FROM rooms WHERE room_id = ?";
    expect(await server.query(joined, room.id)).toEqual([{ total: 1 }]);
    await complete();
    await expectState(alice, room);
  });

  test("a banned user is refused, though the resident server takes their join", slow, async () => {
    const { peer, alice, room } = await setUp();
    await joinPartly(alice, room, peer);
    await ok(peer.send(server, [room.setMembership(alice.userId, "ban", { sender: room.user })]));
    const reply = await alice.post(path`/join/${room.id}`, {}, { query: { via: peer.name } });
    expect(reply).toBeRefused(403, "M_FORBIDDEN");
    const toUndo = "SELECT 1 FROM unconfirmed_memberships WHERE room_id = ?";
    expect(await server.query(toUndo, room.id)).toEqual([]);
  });

  test("the job ends when it is refused", slow, async () => {
    const { peer, alice, room } = await setUp();
    const refused = Promise.withResolvers<Response>();
    peer.on("GET", STATE_IDS, () => refused.promise);
    await join(alice, room, peer);
    await expect.poll(() => peer.requestsTo(STATE_IDS)).toHaveLength(1);
    await leave(alice, room);
    refused.resolve(refuse(403, "M_FORBIDDEN"));
    await untilJobEnds(room);
    expect(peer.requestsTo(STATE_IDS).length).toBeLessThanOrEqual(2);
  });
});

test("a blocked room fetches its members once it is unblocked", slow, async () => {
  const { peer, alice, room } = await setUp();
  const admin = await registerAdmin(server);
  const refused = Promise.withResolvers<Response>();
  const undo = peer.on("GET", STATE_IDS, () => refused.promise);
  await join(alice, room, peer);
  await setBlock(admin, room.id);
  undo();
  refused.resolve(refuse(500, "M_UNKNOWN"));
  await untilJobEnds(room);
  expect(await isPartial(room)).toBe(true);
  await setBlock(admin, room.id, false);
  await untilWhole(room);
  await expectState(alice, room);
});

test("a room that is purged while its members are fetched stays empty", slow, async () => {
  const { peer, alice, room } = await setUp();
  const complete = await joinPartly(alice, room, peer);
  await purge(await registerAdmin(server), room.id);
  await complete();
  await server.meter.settle();
  const left = await server.query(
    `SELECT (SELECT count(*) FROM room_state WHERE room_key = rooms.room_key)
       + (SELECT count(*) FROM partial_joins WHERE room_key = rooms.room_key)
       + (SELECT count(*) FROM provisional_events WHERE room_key = rooms.room_key) AS total
     FROM rooms WHERE room_id = ?`,
    room.id,
  );
  expect(left).toEqual([{ total: 0 }]);
});
