import { expect, test } from "vitest";
import {
  type Json,
  ok,
  path,
  type Peer,
  startPeer,
  startPeerAtAddress,
  useSharedServer,
} from "../../../support/index.ts";
import { bodiesOf, scrollBack, stateIdsOf, useScenes } from "./scene.ts";

const server = useSharedServer({ federate: true });
const { host, joined } = useScenes(server);

/** Asks every endpoint that reads a room. The first names only the event. */
function readAll(peer: Peer, roomId: string, eventId: string) {
  const client = peer.to(server);
  return Promise.all([
    client.get(path`/v1/event/${eventId}`),
    client.get(path`/v1/event_auth/${roomId}/${eventId}`),
    client.get(path`/v1/state/${roomId}`, { event_id: eventId }),
    client.get(path`/v1/state_ids/${roomId}`, { event_id: eventId }),
    client.get(path`/v1/backfill/${roomId}`, { v: eventId, limit: 100 }),
    client.post(path`/v1/get_missing_events/${roomId}`, {
      earliest_events: [],
      latest_events: [eventId],
      limit: 50,
    }),
  ]);
}

const statuses = (replies: Json[]) => replies.map(({ status }) => status);
const textOf = (replies: Json[]) => JSON.stringify(replies.map(({ body }) => body));

test("a server cannot tell a room that it is not in from no room", async () => {
  const { alice, peer } = await host();
  const roomId = await alice.createRoom({ name: "Secret" });
  const eventId = await alice.send(roomId, "Secret");
  const replies = await readAll(peer, roomId, eventId);
  expect(statuses(replies)).toEqual([404, 403, 403, 403, 403, 403]);
  expect(textOf(replies)).toBe(textOf(await readAll(peer, "!none:example.net", "$none")));

  for (const kind of ["join", "leave", "knock"]) {
    const target = path`/v1/make_${kind}/${roomId}/${peer.userId("eve")}`;
    expect(await peer.to(server).get(target, { ver: "12" })).toBeRefused(403, "M_FORBIDDEN");
  }

  // Nor does a room that it is in open the way to another's events.
  const open = await alice.createRoom({ preset: "public_chat" });
  await peer.join(server, open);
  const across = await readAll(peer, open, eventId);
  expect(statuses(across)).toEqual([404, 404, 404, 404, 200, 200]);
  expect([across[4].body.pdus, across[5].body.events]).toEqual([[], []]);
});

test("a server that has left, or is only invited, reads nothing", async () => {
  const { alice, peer } = await host();
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const room = await peer.join(server, roomId);
  const eventId = await alice.send(roomId, "Hello");
  await peer.untilEvent(eventId);
  expect(statuses(await readAll(peer, roomId, eventId))).toEqual([200, 200, 200, 200, 200, 200]);
  await ok(peer.send(server, [room.setMembership(room.user, "leave")]));
  await alice.invite(roomId, room.user);
  expect(statuses(await readAll(peer, roomId, eventId))).toEqual([404, 403, 403, 403, 403, 403]);
});

test("an ACL shuts a server out of reading, sending and joining", async () => {
  const [alice, peer] = [await server.register("alice"), await startPeerAtAddress()];
  const roomId = await alice.createRoom({ preset: "public_chat" });
  const room = await peer.join(server, roomId);
  const eventId = await alice.setState(roomId, "m.room.server_acl", {
    allow: ["*"],
    deny: ["127.0.0.1"],
  });
  const before = await stateIdsOf(alice, roomId);

  expect(statuses(await readAll(peer, roomId, eventId))).toEqual([403, 403, 403, 403, 403, 403]);
  const message = room.say("Shut out");
  expect((await ok(peer.send(server, [message]))).pdus[message.id].error).toMatch(/banned/);
  const client = peer.to(server);
  const join = room.setMembership(peer.userId("eve"), "join");
  for (const reply of [
    await client.get(path`/v1/make_join/${roomId}/${peer.userId("eve")}`, { ver: "12" }),
    await client.put(path`/v2/send_join/${roomId}/${join.id}`, join.pdu),
  ]) {
    expect(reply).toBeRefused(403, "M_FORBIDDEN");
  }
  expect(await stateIdsOf(alice, roomId)).toEqual(before);
  expect(bodiesOf(await scrollBack(alice, roomId))).toEqual([]);
});

test.each([
  ["joined", ["Joined"]],
  ["invited", ["Invited", "Joined"]],
  ["shared", ["Before", "Invited", "Joined"]],
])("under %s visibility, a server is served %j", async (visibility, expected) => {
  const { alice, peer } = await host();
  const initial_state = [
    { type: "m.room.history_visibility", content: { history_visibility: visibility } },
  ];
  const roomId = await alice.createRoom({ initial_state });
  const first = await alice.send(roomId, "Before");
  await alice.invite(roomId, peer.userId("guest"));
  await alice.send(roomId, "Invited");
  await peer.join(server, roomId);
  await alice.send(roomId, "Joined");

  const [, , , , backfill, missing] = await readAll(
    peer,
    roomId,
    await alice.send(roomId, {}, "x"),
  );
  expect(bodiesOf(backfill.body.pdus).toReversed()).toEqual(expected);
  expect(bodiesOf(missing.body.events)).toEqual(expected);
  const { pdus } = await ok(peer.to(server).get(path`/v1/event/${first}`));
  expect(bodiesOf(pdus)).toEqual(expected.filter((body) => body === "Before"));
});

test("backfilled events are shown and served by the visibility of their time", async () => {
  const { alice, room, push, set, join } = await host();
  room.say("Shared");
  set("m.room.history_visibility", { history_visibility: "joined" });
  room.say("Private");
  set("m.room.history_visibility", { history_visibility: "shared" });
  room.say("Shared again");
  await join();
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Shared", "Shared again"]);

  const third = await startPeer();
  const entry = room.setMembership(third.userId("carol"), "join", { key: third.key });
  await push(entry);
  const [, , , , backfill] = await readAll(third, room.id, entry.id);
  expect(bodiesOf(backfill.body.pdus)).toEqual(["Shared again", "Shared"]);
});

test("a rejected event does not cut off the history before it", async () => {
  const { peer, room, push } = await joined();
  const events = [
    room.say("Before"),
    room.add({ sender: peer.userId("eve"), content: {} }),
    room.say("After"),
  ];
  await push(...events);
  const [, , , , backfill] = await readAll(peer, room.id, events[2]!.id);
  expect(bodiesOf(backfill.body.pdus)).toEqual(["After", "Before"]);
  const alone = await peer.to(server).get(path`/v1/event/${events[1]!.id}`);
  expect(alone).toBeRefused(404, "M_NOT_FOUND");
});

test("a hidden message is not served as the auth event of a rejected one", async () => {
  const { alice, peer } = await host();
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await alice.setState(roomId, "m.room.history_visibility", { history_visibility: "joined" });
  const secret = await alice.send(roomId, "Secret");
  const room = await peer.join(server, roomId);
  const member = room.state("m.room.member", room.user)!;
  const fields = { auth_events: [member.id, secret] };
  const citing = room.build({ content: { body: "Citing" }, fields });
  await ok(peer.send(server, [citing]));
  const { auth_chain } = await ok(peer.to(server).get(path`/v1/event_auth/${roomId}/${citing.id}`));
  expect(auth_chain).toContainEqual(member.pdu);
  expect(bodiesOf(auth_chain)).toEqual([]);
});
