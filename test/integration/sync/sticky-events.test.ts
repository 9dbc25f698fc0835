import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { STICKY_LIMITS, STICKY_ROOMS_PER_CALL } from "../../../src/store/room/sticky-events.ts";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import {
  type Json,
  ok,
  path,
  refuse,
  slow,
  startPeer,
  type User,
  useServer,
} from "../../support/index.ts";
import { hostRoom, joinPartially } from "../federation/partial-state/scene.ts";
import { connect, Connection, idsOf, oneList } from "../sliding-sync/connection.ts";

const server = useServer({ federate: true, vars: TINY_TARGET });

const DURATION = "org.matrix.msc4354.sticky_duration_ms";
const HOUR_MS = 3_600_000;
const TYPE = "org.matrix.msc4143.rtc.member";
const CONTENT = { msc4354_sticky_key: "laptop" };
const LAST_ONLY = { filter: JSON.stringify({ room: { timeline: { limit: 1 } } }) };

const trySticky = (user: User, roomId: string, query: Record<string, string | number>) =>
  user.put(path`/rooms/${roomId}/send/${TYPE}/${randomUUID()}`, CONTENT, { query });

const sendSticky = async (user: User, roomId: string, ms = HOUR_MS): Promise<string> =>
  (await ok(trySticky(user, roomId, { [DURATION]: ms }))).event_id;

const stickyIn = (sync: Json, roomId: string): Json[] =>
  sync.rooms.join[roomId]?.msc4354_sticky?.events ?? [];

/** What a device that has never synced finds in the sticky section. */
const stickyFor = async (user: User, roomId: string): Promise<string[]> =>
  idsOf(stickyIn(await user.sync(LAST_ONLY), roomId));

const JOINED_ONLY = {
  preset: "public_chat",
  initial_state: [{ type: "m.room.history_visibility", content: { history_visibility: "joined" } }],
};

async function meet() {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const roomId = await alice.createRoom(JOINED_ONLY);
  await bob.join(roomId);
  return { alice, bob, roomId };
}

describe("/sync", () => {
  test("a sticky event comes once, in the timeline or else beside it", async () => {
    const { alice, bob, roomId } = await meet();
    const { next_batch: since } = await bob.sync();
    const early = await sendSticky(alice, roomId, 600_000);
    const late = await sendSticky(alice, roomId);

    const sync = await bob.sync({ since, ...LAST_ONLY });
    expect(stickyIn(sync, roomId)).toMatchObject([
      { event_id: early, content: CONTENT, msc4354_sticky: { duration_ms: 600_000 } },
    ]);
    const ttl = stickyIn(sync, roomId)[0].unsigned.msc4354_sticky_duration_ttl_ms;
    expect(ttl).toBeGreaterThan(500_000);
    expect(ttl).toBeLessThanOrEqual(600_000);
    expect(sync.rooms.join[roomId].timeline.events).toMatchObject([
      { event_id: late, msc4354_sticky: { duration_ms: HOUR_MS } },
    ]);

    for (const text of ["One", "Two"]) await alice.send(roomId, text);
    expect(stickyIn(await bob.sync({ since: sync.next_batch, ...LAST_ONLY }), roomId)).toEqual([]);
    expect(await stickyFor(bob, roomId)).toEqual([early, late]);
  });

  test("a waiting sync gets it without D1, and from D1 if its filter hides it", async () => {
    const { alice, bob, roomId } = await meet();
    async function deliver(filter: string) {
      await bob.sync({ filter });
      await server.untilWoken();
      const waiting = bob.get("/sync", { since: bob.nextBatch, timeout: 10_000, filter });
      await server.meter.untilWaiting(bob.userId);
      await alice.send(roomId, "The room's counts are now known");
      const next = bob.get("/sync", {
        since: (await ok(waiting)).next_batch,
        timeout: 10_000,
        filter,
      });
      await server.meter.untilWaiting(bob.userId);
      return { id: await sendSticky(alice, roomId), reply: await next };
    }
    const plain = await deliver("{}");
    expect(idsOf(plain.reply.body.rooms.join[roomId].timeline.events)).toEqual([plain.id]);
    expect(plain.reply.meter.sequenceAfterWake).toBe(0);

    const hidden = await deliver(JSON.stringify({ room: { timeline: { not_types: [TYPE] } } }));
    expect(idsOf(stickyIn(hidden.reply.body, roomId))).toEqual([hidden.id]);
  });

  test("whoever joins gets those that history visibility hides, and nobody outside does", async () => {
    const { alice, roomId } = await meet();
    const carol = await server.register("carol");
    const id = await sendSticky(alice, roomId);
    await alice.send(roomId, "A secret");
    await alice.invite(roomId, carol);
    expect(JSON.stringify(await carol.sync())).not.toContain(id);

    await carol.join(roomId);
    const joined = await carol.sync({ since: carol.nextBatch });
    expect(idsOf(stickyIn(joined, roomId))).toEqual([id]);
    expect(JSON.stringify(joined)).not.toContain("A secret");

    await carol.leave(roomId);
    const later = await sendSticky(alice, roomId);
    expect(JSON.stringify(await carol.sync({ since: carol.nextBatch }))).not.toContain(later);
  });

  test("an edit is left out once its message has been deleted", async () => {
    const { alice, bob, roomId } = await meet();
    const event_id = await alice.send(roomId, "A secret");
    const text = { msgtype: "m.text", body: "A secret, corrected" };
    const edit = {
      ...text,
      "m.new_content": text,
      "m.relates_to": { rel_type: "m.replace", event_id },
    };
    const query = { [DURATION]: HOUR_MS };
    const sent = await ok(alice.put(path`/rooms/${roomId}/send/m.room.message/1`, edit, { query }));
    await alice.send(roomId, "Later");
    expect(await stickyFor(bob, roomId)).toEqual([sent.event_id]);
    await ok(alice.put(path`/rooms/${roomId}/redact/${event_id}/1`, {}));
    expect(await stickyFor(bob, roomId)).toEqual([]);
  });

  test("one that has expired, been redacted or come from an ignored user is left out", async () => {
    const { alice, bob, roomId } = await meet();
    const [brief, redacted, kept] = [
      await sendSticky(alice, roomId, 200),
      await sendSticky(alice, roomId),
      await sendSticky(alice, roomId),
    ];
    await ok(alice.put(path`/rooms/${roomId}/redact/${redacted}/1`, {}));
    const join = await bob.setState(
      roomId,
      "m.room.member",
      { membership: "join", displayname: "B" },
      bob.userId,
    );
    await ok(bob.put(path`/rooms/${roomId}/redact/${join}/1`, {}));
    await expect.poll(() => stickyFor(bob, roomId)).toEqual([kept]);
    const read = (id: string) => ok(bob.get(path`/rooms/${roomId}/event/${id}`));
    expect(await read(redacted)).not.toHaveProperty("msc4354_sticky");
    expect((await read(brief)).unsigned).not.toHaveProperty("msc4354_sticky_duration_ttl_ms");

    const ignored_users = { [alice.userId]: {} };
    await ok(
      bob.put(path`/user/${bob.userId}/account_data/m.ignored_user_list`, { ignored_users }),
    );
    expect(await stickyFor(bob, roomId)).toEqual([]);
  });
});

describe("sliding sync", () => {
  const EXTENSION = "org.matrix.msc4354.sticky_events";
  const asking = (list: object, extension: object = {}) => ({
    ...oneList({ timeline_limit: 1, ...list }),
    extensions: { [EXTENSION]: { enabled: true, ...extension } },
  });
  const extraIn = (reply: Json, roomId: string): string[] =>
    idsOf(reply.extensions[EXTENSION]?.rooms[roomId]?.events);

  test("they come oldest first, a page at a time, and again if a reply is lost", async () => {
    const { alice, bob, roomId } = await meet();
    const ids: string[] = [];
    while (ids.length < 5) ids.push(await sendSticky(alice, roomId));
    const connection = new Connection(bob, asking({}, { limit: 2 }));
    const first = await connection.sync();
    expect(idsOf(first.rooms[roomId].timeline)).toEqual(ids.slice(4));
    expect(extraIn(first, roomId)).toEqual(ids.slice(0, 2));

    const since = first.extensions[EXTENSION].next_batch;
    connection.body = asking({}, { limit: 2, since });
    expect(extraIn(await ok(connection.request(10_000)), roomId)).toEqual(ids.slice(2, 4));
    expect(extraIn(await connection.sync(), roomId)).toEqual(ids.slice(2, 4));
    expect(extraIn(await connection.sync(), roomId)).toEqual(ids.slice(4));
    expect((await connection.sync()).extensions).toEqual({});
  });

  test("a room that is joined, or out of range, has its own sent once", async () => {
    const { alice, bob, roomId } = await meet();
    const other = await alice.createRoom(JOINED_ONLY);
    const earlier = await sendSticky(alice, other);
    const connection = await connect(bob, asking({ ranges: [[9, 9]] }));
    await bob.join(other);
    const later = await sendSticky(alice, roomId);
    const reply = await connection.sync();
    expect(reply.rooms).toEqual({});
    expect([extraIn(reply, other), extraIn(reply, roomId)]).toEqual([[earlier], [later]]);
    await alice.send(other, "Later");
    expect((await connection.sync()).extensions).toEqual({});
  });

  test("a waiting request gets one without D1", async () => {
    const { alice, bob, roomId } = await meet();
    await server.untilWoken();
    const connection = await connect(bob, asking({ timeline_limit: 0 }));
    await connection.sync();
    // A room reads news only for those who held a lease at its last commit.
    await alice.send(roomId, "Hello");
    await server.meter.settle();
    await connection.sync();
    const waiting = connection.request(10_000);
    await server.meter.untilWaiting(bob.userId);
    const id = await sendSticky(alice, roomId);
    const { body, meter } = await waiting;
    expect(extraIn(body, roomId)).toEqual([id]);
    expect(meter.sequenceAfterWake).toBe(0);
    connection.pos = body.pos;
    await alice.send(roomId, "Later");
    expect((await connection.sync()).extensions).toEqual({});
  });

  test("more rooms than one call lists are all sent, by both syncs", slow, async () => {
    const alice = await server.register("alice");
    const sent = new Map<string, string[]>();
    while (sent.size <= STICKY_ROOMS_PER_CALL) {
      const roomId = await alice.createRoom();
      sent.set(roomId, [await sendSticky(alice, roomId)]);
      await alice.send(roomId, "Later");
    }
    const connection = new Connection(alice, asking({}));
    const replies = [await connection.sync(), await connection.sync()];
    const sync = await alice.sync(LAST_ONLY);
    for (const [roomId, ids] of sent) {
      expect(replies.flatMap((reply) => extraIn(reply, roomId))).toEqual(ids);
      expect(idsOf(stickyIn(sync, roomId))).toEqual(ids);
    }
  });
});

describe("sending", () => {
  test("clients are told that they may", async () => {
    const { unstable_features } = await ok(server.anonymous.get("/_matrix/client/versions"));
    expect(unstable_features["org.matrix.msc4354"]).toBe(true);
  });

  test("a duration is a whole number of milliseconds, up to an hour", async () => {
    const { alice, roomId } = await meet();
    for (const bad of [HOUR_MS + 1, -1, 1.5, "", "soon"])
      expect(await trySticky(alice, roomId, { [DURATION]: bad })).toBeRefused(
        400,
        "M_INVALID_PARAM",
      );
  });

  test("state can be sticky, and sending it again renews it", async () => {
    const { alice, bob, roomId } = await meet();
    const query = { [DURATION]: HOUR_MS };
    const put = async (): Promise<string> =>
      (await ok(alice.put(path`/rooms/${roomId}/state/org.example/`, {}, { query }))).event_id;
    const ids = [await put(), await put()];
    await alice.send(roomId, "Later");
    expect(await stickyFor(bob, roomId)).toEqual(ids);
  });

  test("a delayed event is sticky once it is sent", async () => {
    const { alice, bob, roomId } = await meet();
    const query = { [DURATION]: 600_000, "org.matrix.msc4140.delay": HOUR_MS };
    server.tolerate(/200 from PUT .* required property "event_id"/);
    const { delay_id: id } = await ok(trySticky(alice, roomId, query));
    await ok(alice.post(path`/_matrix/client/v1/delayed_events/${id}/send`, {}));
    await alice.send(roomId, "Later");
    expect(stickyIn(await bob.sync(LAST_ONLY), roomId)).toMatchObject([
      { content: CONTENT, msc4354_sticky: { duration_ms: 600_000 } },
    ]);
  });
});

describe("federation", () => {
  const sticky = (duration_ms: unknown = HOUR_MS, fields = {}) => ({
    type: TYPE,
    content: CONTENT,
    fields: { msc4354_sticky: { duration_ms }, ...fields },
  });

  async function federate() {
    const [alice, peer] = [await server.register("alice"), await startPeer()];
    const roomId = await alice.createRoom(JOINED_ONLY);
    return { alice, peer, roomId, room: await peer.join(server, roomId) };
  }

  test("another server cannot make an event sticky for more than an hour", async () => {
    const { alice, peer, roomId, room } = await federate();
    const events = [
      room.add(sticky(9 * HOUR_MS, { origin_server_ts: Date.now() + 9 * HOUR_MS })),
      room.add(sticky(HOUR_MS, { origin_server_ts: Date.now() - HOUR_MS })),
      ...[-1, "1000", null].map((duration) => room.add(sticky(duration))),
    ];
    await ok(peer.send(server, [...events, room.say("Later")]));
    expect(stickyIn(await alice.sync(LAST_ONLY), roomId)).toMatchObject([
      { event_id: events[0].id, msc4354_sticky: { duration_ms: HOUR_MS } },
    ]);
    const [row] = await server.query(
      "SELECT expires_at FROM sticky_events CROSS JOIN events USING (event_key) WHERE event_id = ?",
      events[0].id,
    );
    expect(row.expires_at).toBeLessThanOrEqual(Date.now() + HOUR_MS);
  });

  test("a server that joins is sent ours, and no others", async () => {
    const { alice, peer, roomId, room } = await federate();
    const theirs = room.add(sticky());
    await ok(peer.send(server, [theirs]));
    const [redacted, ours] = [await sendSticky(alice, roomId), await sendSticky(alice, roomId)];
    await peer.untilEvent(await alice.send(roomId, "Plain"));
    await ok(alice.put(path`/rooms/${roomId}/redact/${redacted}/1`, {}));

    const newcomer = await startPeer();
    await newcomer.join(server, roomId);
    await newcomer.untilEvent(ours);
    await newcomer.untilEvent(await alice.send(roomId, "Welcome"));
    expect(newcomer.pdus).toMatchObject([
      { content: CONTENT, sender: alice.userId, msc4354_sticky: { duration_ms: HOUR_MS } },
      { content: { body: "Welcome" } },
    ]);
  });

  test("a soft-failed one is delivered when its sender is back in the room", async () => {
    const { alice, peer, roomId, room } = await federate();
    const late = room.build(sticky());
    await ok(alice.post(path`/rooms/${roomId}/kick`, { user_id: room.user }));
    await ok(peer.send(server, [late]));
    expect(JSON.stringify(await alice.sync())).not.toContain(late.id);

    await peer.join(server, roomId, room.user);
    expect(idsOf(stickyIn(await alice.sync({ since: alice.nextBatch }), roomId))).toEqual([
      late.id,
    ]);
  });

  test("one from before our join is delivered when its server pushes it", async () => {
    const [alice, peer] = [await server.register("alice"), await startPeer()];
    const room = peer.createRoom();
    room.say("Before");
    const old = room.add(sticky());
    room.say("After");
    await ok(alice.post(path`/join/${room.id}`, {}, { query: { via: peer.name } }));
    await ok(peer.send(server, [old]));
    await alice.send(room.id, "Later");
    expect(await stickyFor(alice, room.id)).toEqual([old.id]);
  });

  test("after a join with partial state, those of members wait for it and no others come", async () => {
    const [alice, hosted] = [await server.register("alice"), await hostRoom()];
    const { peer, room, roomId, derek, elsie } = hosted;
    const pushed = [derek, elsie].map((sender) => room.add({ ...sticky(), sender }));
    const auth = [room.state("m.room.power_levels"), room.state("m.room.member", elsie)];
    room.setMembership(elsie, "ban", { sender: room.user });
    room.say("After");
    const complete = await joinPartially(server, alice, hosted);
    await ok(peer.send(server, [...pushed, room.add({ ...sticky(), sender: elsie, auth })]));
    await alice.sync();
    await complete();
    await alice.send(roomId, "Later");
    const sync = await alice.sync({ since: alice.nextBatch, ...LAST_ONLY });
    expect(idsOf(stickyIn(sync, roomId))).toEqual([pushed[0].id]);
  });

  test("one that backfill finds is delivered", async () => {
    const [alice, peer] = [await server.register("alice"), await startPeer()];
    const room = peer.createRoom();
    const { id } = room.add(sticky());
    await ok(alice.post(path`/join/${room.id}`, {}, { query: { via: peer.name } }));
    await alice.sync();
    await alice.messages(room.id);
    expect(idsOf(stickyIn(await alice.sync({ since: alice.nextBatch }), room.id))).toEqual([id]);
  });

  test("a sender who floods the room loses their own oldest", async () => {
    const { alice, peer, roomId, room } = await federate();
    const ours = await sendSticky(alice, roomId);
    await peer.untilEvent(ours);
    const flood = Array.from({ length: STICKY_LIMITS.perSender + 1 }, () => room.add(sticky()));
    for (let at = 0; at < flood.length; at += 50)
      await ok(peer.send(server, flood.slice(at, at + 50)));
    await alice.send(roomId, "Later");
    expect(await stickyFor(alice, roomId)).toEqual([ours, ...flood.slice(1).map(({ id }) => id)]);
  });

  async function part() {
    const meeting = await federate();
    await server.meter.settle();
    const mend = meeting.peer.on("PUT", "/v1/send/:txnId", () => refuse(503, "M_UNKNOWN"));
    const outbox = server.object("OutboxObject", meeting.peer.name);
    await meeting.alice.send(meeting.roomId, "Queued");
    await expect.poll(() => meeting.peer.requestsTo("/v1/send/:txnId")).not.toEqual([]);
    return { ...meeting, mend, outbox };
  }

  test("one that a full queue dropped is sent all the same", async () => {
    const { alice, peer, roomId, mend, outbox } = await part();
    const id = await sendSticky(alice, roomId);
    const queued = () => outbox.query("SELECT 1 FROM pdus WHERE event_id = ?", id);
    await expect.poll(queued).toHaveLength(1);
    // One row stands for the events that fill the queue.
    await outbox.query("INSERT INTO pdus VALUES (NULL, ?, 501, 1, '$filler')", roomId);
    await alice.send(roomId, "One too many");
    await expect.poll(queued).toEqual([]);
    mend();
    await outbox.runAlarm();
    await peer.untilEvent(id);
  });

  test("a server that returns from a long outage is sent those that it missed", slow, async () => {
    const { alice, peer, roomId, mend, outbox } = await part();
    const hurry = async () => {
      await outbox.runAlarm();
      return server.query("SELECT 1 FROM lapsed_servers WHERE server_name = ?", peer.name);
    };
    await expect.poll(hurry, { interval: 1, timeout: 30_000 }).toHaveLength(1);
    const id = await sendSticky(alice, roomId);
    await alice.send(roomId, "Newest");
    await server.meter.settle();
    mend();
    await outbox.runAlarm();
    await peer.untilEvent(id);
  });
});

test("an event stays in D1 while it is sticky, and upkeep then forgets it", slow, async () => {
  const { alice, bob, roomId } = await meet();
  const [brief, lasting] = [await sendSticky(alice, roomId), await sendSticky(alice, roomId)];
  await alice.send(roomId, "Later");
  await server.query(
    "UPDATE sticky_events SET expires_at = 1 WHERE event_key = (SELECT event_key FROM events WHERE event_id = ?)",
    brief,
  );
  await moveEverything(server);
  expect(await movedAmong(server, [brief, lasting])).toEqual([brief]);
  expect(await stickyFor(bob, roomId)).toEqual([lasting]);
  expect(await server.query("SELECT 1 FROM sticky_events WHERE expires_at = 1")).toEqual([]);
});
