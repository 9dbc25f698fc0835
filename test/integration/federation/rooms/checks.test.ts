// https://spec.matrix.org/v1.19/server-server-api/#checks-performed-on-receipt-of-a-pdu
import { describe, expect, test } from "vitest";
import { signingKeyFromSeed } from "../../../../src/protocol/signing.ts";
import {
  ok,
  path,
  type PeerEvent,
  refuse,
  startPeer,
  useSharedServer,
} from "../../../support/index.ts";
import { bodiesOf, idsOf, scrollBack, stateIdsOf, useScenes } from "./scene.ts";

const server = useSharedServer({ federate: true });
const { host, joined } = useScenes(server);

const topic = { type: "m.room.topic", stateKey: "", content: { topic: "Forged" } };

describe("an event is dropped, and changes nothing", () => {
  test("with a missing, wrong, unknown or expired signature", async () => {
    const { peer, room, push, join, watch, outcomeOf } = await host();
    const expired = peer.rotateKey(Date.now() + 60_000);
    await join();
    const news = await watch();
    const unsigned = room.build({ ...topic, fields: { depth: 90 } });
    const events = [
      { ...unsigned, pdu: { ...unsigned.pdu, signatures: {} } },
      room.build({ ...topic, fields: { depth: 91 }, key: peer.makeKey(peer.key.keyId) }),
      room.build({ ...topic, fields: { depth: 92 }, key: peer.makeKey() }),
      room.build({ ...topic, fields: { origin_server_ts: Date.now() + 120_000 }, key: expired }),
    ];
    const results = await push(...events);
    for (const event of events) {
      expect(results[event.id].error).toMatch(/sign/);
      expect(await outcomeOf(event)).toBeUndefined();
    }
    expect(await news()).toEqual({});
  });

  test.each(["1", "12"])("with a sender from another server, in version %s", async (version) => {
    const { alice, room, push, watch, outcomeOf } = await joined({ version });
    const news = await watch();
    const other = await startPeer();
    const asLocal = room.build({ sender: alice.userId });
    const asCreator = room.build({ ...topic, key: other.key });
    expect((await push(asLocal))[asLocal.id].error).toMatch(/not signed/);
    const { pdus } = await ok(other.send(server, [asCreator]));
    expect(pdus[asCreator.id].error).toMatch(/not signed/);
    expect([await outcomeOf(asLocal), await outcomeOf(asCreator)]).toEqual([undefined, undefined]);
    expect(await news()).toEqual({});
  });
});

test("each PDU of a transaction has its own outcome", async () => {
  const { peer, room, push, member, watch, read, outcomeOf } = await joined();
  const bob = await member("bob");
  const prev = room.tips;
  await push(room.setMembership(bob, "ban", { sender: room.user }));
  const news = await watch();

  const accepted = room.say("First");
  const tampered = room.say("Original");
  const softFailed = room.build({ sender: bob, prev });
  const rejected = room.build({ sender: peer.userId("stranger") });
  const dropped = room.build({ key: peer.makeKey() });
  const last = room.say("Last");
  const altered = { ...tampered.pdu, content: { msgtype: "m.text", body: "Altered" } };
  const junk = [null, 7, { room_id: room.id }, { ...last.pdu, prev_events: "none" }];
  const results = await push(last, ...junk, dropped, rejected, softFailed, altered, accepted);

  const events = [accepted, tampered, softFailed, rejected, dropped, last];
  expect(await Promise.all(events.map(outcomeOf))).toEqual([
    "accepted",
    "accepted",
    "soft-failed",
    "rejected",
    undefined,
    "accepted",
  ]);
  expect(events.filter(({ id }) => results[id].error)).toEqual([dropped]);
  const { timeline } = (await news()).join[room.id];
  expect(idsOf(timeline.events)).toEqual(idsOf([accepted, tampered, last]));
  expect(timeline.events[1].content).toEqual({});
  for (const event of [softFailed, rejected])
    expect(await read(event)).toBeRefused(404, "M_NOT_FOUND");
});

test.each(["10", "12"])("auth events from another room count for nothing: %s", async (version) => {
  const { alice, peer, room, push, member, watch, outcomeOf } = await joined({ version });
  const bob = await member("bob");
  const own = peer.createRoom({ version, creator: bob });
  await ok(alice.post(path`/join/${own.id}`, {}, { query: { via: peer.name } }));
  const unknown = peer.createRoom({ version, creator: bob });
  const news = await watch();

  const create = version === "10" ? [room.state("m.room.create")] : [];
  const [known, fetched] = [own, unknown].map((other) => {
    const levels = other.state("m.room.power_levels");
    room.learn(levels, []);
    const auth = [...create, room.state("m.room.member", bob), levels];
    return room.build({ ...topic, sender: bob, auth });
  });
  await push(known, fetched);
  expect([await outcomeOf(known!), await outcomeOf(fetched!)]).toEqual(["rejected", undefined]);
  expect(await news()).toEqual({});
});

test("a banned user cannot speak or rejoin on an old branch", async () => {
  const { alice, room, push, member, watch, state, extremities } = await joined();
  const bob = await member("bob");
  const prev = room.tips;
  const ban = room.setMembership(bob, "ban", { sender: room.user });
  await push(ban);
  const news = await watch();

  const rejoin = room.setMembership(bob, "join", { prev, content: { displayname: "Back" } });
  await push(rejoin, room.say("Evaded", { sender: bob, prev: [rejoin] }));
  // Nor by leaving a gap for us to fill.
  const chain = [room.say("In a gap", { sender: bob, prev })];
  while (chain.length < 54)
    chain.push(room.say("In a gap", { sender: bob, prev: chain.slice(-1) }));
  await push(chain.at(-1));

  expect(await news()).toEqual({});
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual([]);
  expect((await state("m.room.member", bob)).body.membership).toBe("ban");
  expect(await extremities()).toEqual([ban.id]);
});

test("our own message that comes back on a branch from before a join is not that member's to count", async () => {
  const { alice, peer, room, push, set } = await joined();
  await push(set("m.room.history_visibility", { history_visibility: "joined" }));
  const [early, late] = [await server.register("early"), await server.register("late")];
  await ok(early.post(path`/rooms/${room.id}/join`, {}));
  const prev = [await peer.untilEvent(await early.send(room.id, "Here"))];
  await ok(late.post(path`/rooms/${room.id}/join`, {}));

  // After a rollback, other servers still have the events that this one made in the lost time.
  const [{ key_id, seed }] = await server.query("SELECT key_id, seed FROM signing_keys");
  const key = signingKeyFromSeed(server.name, key_id, seed);
  const lost = room.say("Lost", { sender: alice.userId, key, prev });
  await push(lost);
  const counts = [alice, early, late].map(
    async (user) => (await user.sync()).rooms.join[room.id].unread_notifications.notification_count,
  );
  expect(await Promise.all(counts)).toEqual([0, 1, 0]);
});

test("a state key of 128 two-byte characters is rejected, and its child accepted", async () => {
  const { room, push, watch, outcomeOf } = await joined();
  const news = await watch();
  const long = room.accept(room.forge({ ...topic, stateKey: "é".repeat(128) }));
  const child = room.say("After");
  await push(long, child);
  expect(await outcomeOf(long)).toBe("rejected");
  const section = (await news()).join[room.id];
  expect(idsOf([...(section.state?.events ?? []), ...section.timeline.events])).toEqual([child.id]);
});

test("an event that was rejected as an outlier does not hold up its child", async () => {
  const { peer, room, push, outcomeOf } = await joined();
  const sender = peer.userId("stranger");
  const bad = room.setMembership(sender, "join", { sender: peer.userId("other") });
  await push(
    room.build({
      sender,
      prev: [room.state("m.room.join_rules")],
      auth: [bad],
      fields: { depth: 99 },
    }),
  );
  expect(await outcomeOf(bad)).toBe("rejected");
  const child = room.say("After");
  await push(child);
  expect(await outcomeOf(child)).toBe("accepted");
});

test("a join cannot name an authoriser who did not vouch for it", async () => {
  const { alice } = await host();
  const peer = await startPeer();
  const roomId = await alice.createRoom({
    preset: "public_chat",
    power_level_content_override: { invite: 50 },
  });
  const room = await peer.join(server, roomId);
  const allow = [{ type: "m.room_membership", room_id: await alice.createRoom() }];
  const rules = { join_rule: "restricted", allow };
  await peer.untilEvent(await alice.setState(roomId, "m.room.join_rules", rules));
  const before = await stateIdsOf(alice, roomId);

  const sender = peer.userId("intruder");
  const [byUs, byPowerless] = [alice.userId, room.user].map((authoriser) =>
    room.build({
      type: "m.room.member",
      sender,
      stateKey: sender,
      content: { membership: "join", join_authorised_via_users_server: authoriser },
    }),
  );
  const { pdus } = await ok(peer.send(server, [byUs, byPowerless]));
  expect(pdus[byUs!.id].error).toMatch(/not signed/);
  const reply = await peer.to(server).put(path`/v2/send_join/${roomId}/${byUs!.id}`, byUs!.pdu);
  expect(reply).toBeRefused(403, "M_FORBIDDEN");
  expect(await stateIdsOf(alice, roomId)).toEqual(before);
});

describe("a false state from another server", () => {
  test("neither lifts a ban nor gives power", async () => {
    const { alice, peer, room, push, member, outcomeOf } = await joined();
    const [bob, eve] = [await member("bob"), await member("eve")];
    const honest = room.currentState();
    const prev = room.tips;
    await push(room.setMembership(bob, "ban", { sender: room.user }));
    const before = await stateIdsOf(alice, room.id);

    const content = { users: { [eve]: 100 } };
    const levels = room.build({
      type: "m.room.power_levels",
      stateKey: "",
      sender: eve,
      content,
      prev,
    });
    const claimed = [...honest.filter(({ pdu }) => pdu.type !== levels.pdu.type), levels];
    peer.on("GET", "/v1/state_ids/:roomId", () => ({
      pdu_ids: idsOf(claimed),
      auth_chain_ids: [],
    }));
    const hidden = room.build({ sender: eve, prev });
    const carrier = room.build({ sender: eve, prev: [hidden] });
    const message = room.build({ sender: eve, prev: [carrier] });
    const grab = room.build({ ...topic, sender: eve, prev: [message] });
    const evasion = room.build({ sender: bob, prev: [message] });
    peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [carrier.pdu] }));
    await push(message, grab, evasion);

    expect(await Promise.all([levels, message, grab, evasion].map(outcomeOf))).toEqual([
      "rejected",
      "accepted",
      "rejected",
      "soft-failed",
    ]);
    expect(await stateIdsOf(alice, room.id)).toEqual(before);
  });

  /** Bob's ban is the room's only extremity, and the peer can claim the state from before it. */
  async function afterBan() {
    const scene = await joined();
    const { peer, room, push, member, state } = scene;
    const [bob, eve] = [await member("bob"), await member("eve")];
    const outdated = { pdu_ids: idsOf(room.currentState()), auth_chain_ids: [] };
    const bobsJoin = room.state("m.room.member", bob);
    const unshown = room.build({ sender: eve });
    const ban = room.setMembership(bob, "ban", { sender: room.user });
    await push(ban);

    /** Sends a child of `missing`, and will tell the state at `claimed` alone. */
    async function pushWithClaim(missing: PeerEvent, claimed: PeerEvent): Promise<PeerEvent> {
      peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [missing.pdu] }));
      peer.on("GET", "/v1/state_ids/:roomId", ({ query }) =>
        query.get("event_id") === claimed.id ? outdated : refuse(404, "M_NOT_FOUND"),
      );
      const child = room.build({ sender: eve, prev: [missing] });
      await push(child);
      return child;
    }
    const bobIs = async () => (await ok(state("m.room.member", bob))).membership;
    return { ...scene, bob, bobsJoin, eve, unshown, ban, pushWithClaim, bobIs };
  }

  test("at a join does not replace the state after a parent that we hold", async () => {
    const { room, eve, unshown, ban, pushWithClaim, outcomeOf, bobIs } = await afterBan();
    const entry = room.setMembership(eve, "join", { prev: [ban, unshown] });
    expect(await outcomeOf(await pushWithClaim(entry, entry))).toBe("accepted");
    expect(await bobIs()).toBe("ban");
  });

  test("behind a backfilled event does not retire the branch with a ban", async () => {
    const { alice, peer, room, push, eve, unshown, ban, pushWithClaim, outcomeOf, bobIs } =
      await afterBan();
    const hidden = room.build({ sender: peer.userId("stranger"), prev: [ban, unshown] });
    const opener = await pushWithClaim(room.build({ sender: eve, prev: [hidden] }), hidden);
    peer.on("GET", "/v1/backfill/:roomId", () => ({ pdus: [hidden.pdu] }));
    await alice.messages(room.id);
    const message = room.build({ sender: eve, prev: [hidden, opener] });
    await push(message);
    expect(await Promise.all([hidden, message].map(outcomeOf))).toEqual(["rejected", "accepted"]);
    expect(await bobIs()).toBe("ban");
  });

  test("behind a soft-failed event does not retire the branch with a ban", async () => {
    const { peer, room, push, bob, bobsJoin, eve, ban, pushWithClaim, outcomeOf, bobIs } =
      await afterBan();
    const link = room.build({ sender: peer.userId("stranger"), prev: [ban] });
    const auth = [room.state("m.room.power_levels", ""), bobsJoin];
    const evasion = room.build({ sender: bob, prev: [link], auth });
    const opener = await pushWithClaim(evasion, link);
    await push(link);
    const message = room.build({ sender: eve, prev: [evasion, opener] });
    await push(message);
    expect(await Promise.all([link, evasion, message].map(outcomeOf))).toEqual([
      "rejected",
      "soft-failed",
      "accepted",
    ]);
    expect(await bobIs()).toBe("ban");
  });

  test("is not asked for when a server will not show an event's parent", async () => {
    const { peer, room, push, outcomeOf } = await joined();
    peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [] }));
    room.say("Kept back");
    const event = room.say("Shown");
    await push(event);
    expect(await outcomeOf(event)).toBeUndefined();
    expect(peer.requestsTo("/v1/state_ids/:roomId")).toEqual([]);
  });
});

test.each(["before", "after"])(
  "a second create event, %s the join, is never kept",
  async (when) => {
    const { alice, peer, room, push, join, outcomeOf } = await host({ version: "10" });
    const eve = peer.userId("eve");
    const content = { creator: eve, room_version: "10" };
    const second = room.add({
      type: "m.room.create",
      stateKey: "",
      sender: eve,
      content,
      prev: [],
      fields: { depth: 2 },
    });
    const entry = room.setMembership(eve, "join", { prev: [second] });
    room.tips = room.tips.slice(0, 1);
    if (when === "before") {
      const authChain = room.authChain.bind(room);
      room.authChain = (events) => [...authChain(events), second, entry];
    }
    await join();
    const before = await stateIdsOf(alice, room.id);

    const grab = room.build({ ...topic, sender: eve, auth: [second, entry] });
    await push(second, entry, grab);
    for (const event of [second, entry, grab]) expect(await outcomeOf(event)).toBeUndefined();
    expect(await stateIdsOf(alice, room.id)).toEqual(before);
  },
);

test("an invite that cannot be checked does not lift a ban", async () => {
  const { alice } = await host();
  const bob = await server.register("bob");
  const roomId = await alice.createRoom({ room_version: "10" });
  await ok(alice.post(path`/rooms/${roomId}/ban`, { user_id: bob.userId }));
  const peer = await startPeer();
  const content = { membership: "invite" };
  const invite = peer.createRoom({ version: "10" }).build({
    type: "m.room.member",
    stateKey: bob.userId,
    content,
    fields: { room_id: roomId, origin: peer.name },
  });
  const body = { room_version: "10", event: invite.pdu, invite_room_state: [] };
  await peer.to(server).put(path`/v2/invite/${roomId}/${invite.id}`, body);
  expect((await bob.sync()).rooms?.invite?.[roomId]).toBeUndefined();
});

describe("a redaction", () => {
  const redaction = (redacts: string) => ({ type: "m.room.redaction", content: { redacts } });

  test("waits for its target", async () => {
    const { room, push, read } = await joined();
    const target = room.build({ content: { msgtype: "m.text", body: "Secret" } });
    const early = room.add(redaction(target.id));
    await push(early);
    expect(await read(early)).toBeRefused(404, "M_NOT_FOUND");
    await push(target);
    const { content, unsigned } = await ok(read(target));
    expect([content, unsigned.redacted_because.event_id]).toEqual([{}, early.id]);
  });

  test("of another server's event needs power, and needs it still", async () => {
    const { alice, peer, room, push, set, member, watch, read } = await joined();
    const [bob, former] = [await member("bob"), await member("former")];
    const powerful = set("m.room.power_levels", { users: { [former]: 50 } });
    await push(powerful);
    const target = await peer.untilEvent(await alice.send(room.id, "Mine"));
    await push(set("m.room.power_levels", { users: {} }));
    const own = room.say("His", { sender: bob });
    await push(own);
    const before = (await alice.sync()).rooms.join[room.id];
    expect(before.unread_notifications.notification_count).toBe(1);
    const news = await watch();

    const auth = [powerful, room.state("m.room.member", former)];
    await push(
      room.add({ ...redaction(target.id), sender: bob }),
      room.add({ ...redaction(target.id), sender: former, auth }),
      room.add({ ...redaction(target.id), sender: former, prev: [target] }),
      // It names one event for servers to check, and another for clients to erase.
      room.add({ ...redaction(own.id), sender: bob, fields: { redacts: target.id }, prev: [own] }),
    );
    expect((await ok(read(target))).content.body).toBe("Mine");
    // No redaction is shown. The last did delete Bob's own message, which is no longer unread.
    const after = (await news()).join[room.id];
    expect(after.timeline.events).toEqual([]);
    expect(after.unread_notifications.notification_count).toBe(0);

    const valid = room.add(redaction(target.id));
    await push(valid);
    expect((await ok(read(target))).content).toEqual({});
    expect(idsOf((await news()).join[room.id].timeline.events)).toEqual([valid.id]);
  });
});

test.each(["fail-before", "fail-after", "land-late"] as const)(
  "a commit that meets %s stores a fork once",
  async (effect) => {
    const { alice, room, push, set, state } = await joined();
    const prev = room.tips;
    await push(room.say("One"));
    const events = [set("m.room.topic", { topic: "Forked" }, { prev }), room.say("Two")];
    const fault = await server.meter.fault({ sql: /INSERT INTO events/, effect });
    await push(...events);
    await fault.untilHit();
    await fault.release();
    await push(...events);
    const history = await scrollBack(alice, room.id);
    expect(bodiesOf(history)).toEqual(["One", "Two"]);
    expect(idsOf(history).slice(-2)).toEqual(idsOf(events));
    expect((await state("m.room.topic")).body).toEqual({ topic: "Forked" });
  },
);

test("a transaction that could not be stored fails, so that it is sent again", async () => {
  const { peer, room, push, outcomeOf } = await joined();
  const event = room.say("Hello");
  await server.meter.fault({
    sql: /INSERT INTO events/,
    effect: "fail-before",
    error: "overloaded",
  });
  expect((await peer.send(server, [event])).status).toBeGreaterThanOrEqual(429);
  await push(event);
  expect(await outcomeOf(event)).toBe("accepted");
});
