import { expect, test } from "vitest";
import {
  type Json,
  ok,
  path,
  type Reply,
  slow,
  startPeer,
  useSharedServer,
} from "../../../support/index.ts";
import { ADMIN, registerAdmin } from "../../moderation/admin.ts";
import { signIn, textOf } from "../../oauth/browser.ts";
import { hostRoom, joinPartially, membersIn, partialScene } from "./scene.ts";

const server = useSharedServer({ federate: true });

/** Starts requests, checks that none is answered while the state is partial, and gives their bodies. */
async function acrossCompletion<Name extends string>(
  { meanwhile, complete }: Record<"meanwhile" | "complete", () => Promise<unknown>>,
  requests: Record<Name, Promise<Reply>>,
): Promise<Record<Name, Json>> {
  const answered: string[] = [];
  const bodies = Object.entries<Promise<Reply>>(requests).map(async ([name, request]) => {
    const reply = await request;
    answered.push(name);
    return [name, reply.status === 200 ? reply.body : reply.status];
  });
  await meanwhile();
  expect(answered).toEqual([]);
  await complete();
  return Object.fromEntries(await Promise.all(bodies));
}

test("every read of the members waits for them, and other reads do not", async () => {
  const { alice, roomId, derek, mallory, joined, complete } = await partialScene(server);
  const [admin, stranger] = [await registerAdmin(server), await server.register("stranger")];
  const [eventId, room] = [await alice.send(roomId, "Needle"), path`/rooms/${roomId}`];
  const context = room + path`/context/${eventId}`;
  const at = (await alice.sync()).next_batch;
  async function meanwhile() {
    await ok(alice.get(`${room}/state/m.room.name`));
    await ok(alice.get(room + path`/state/m.room.member/${alice.userId}`));
    await ok(alice.get(context, { filter: '{"lazy_load_members":true}' }));
    expect(await stranger.get(`${room}/members`)).toBeRefused(403, "M_FORBIDDEN");
    const search = {
      search_categories: { room_events: { search_term: "Needle", include_state: true } },
    };
    const stateFound = async () =>
      (await ok(alice.post("/search", search))).search_categories.room_events.state?.[roomId];
    await expect.poll(stateFound).toBeDefined();
    expect(membersIn(await stateFound())).toEqual([]);
  }
  const got = await acrossCompletion(
    { meanwhile, complete },
    {
      members: alice.get(`${room}/members`, { at }),
      joinedMembers: alice.get(`${room}/joined_members`),
      state: alice.get(`${room}/state`),
      member: alice.get(room + path`/state/m.room.member/${derek}`),
      context: alice.get(context),
      initialSync: alice.get(`${room}/initialSync`),
      adminMembers: admin.get(`${ADMIN}/v1${room}/members`),
      adminState: admin.get(`${ADMIN}/v1${room}/state`),
    },
  );
  for (const events of [
    got.members.chunk,
    got.state,
    got.context.state,
    got.initialSync.state,
    got.adminState.state,
  ])
    expect(membersIn(events)).toEqual([...joined, mallory].sort());
  expect(Object.keys(got.joinedMembers.joined).sort()).toEqual(joined);
  expect(got.adminMembers.members.sort()).toEqual(joined);
  expect(got.member.displayname).toBe("Derek");
});

test("a kick, an unban, an invite and an upgrade wait for the members whom they concern", async () => {
  const [alice, hosted] = [await server.register("alice"), await hostRoom()];
  const { peer, room, roomId, derek, elsie, mallory } = hosted;
  const troll = peer.userId("troll");
  room.setMembership(troll, "ban", { sender: room.user });
  room.add({
    type: "m.room.power_levels",
    stateKey: "",
    content: { users: { [alice.userId]: 100 } },
  });
  const complete = await joinPartially(server, alice, hosted);
  const act = (action: string, user_id: string) =>
    alice.post(path`/rooms/${roomId}/${action}`, { user_id });
  const stranger = await server.register("stranger");
  async function meanwhile() {
    await ok(act("ban", peer.userId("spammer")));
    expect((await stranger.post(path`/rooms/${roomId}/kick`, { user_id: derek })).status).toBe(403);
  }
  const got = await acrossCompletion(
    { meanwhile, complete },
    {
      kick: act("kick", derek),
      unban: act("unban", mallory),
      inviteOfMember: act("invite", elsie),
      upgrade: alice.post(path`/rooms/${roomId}/upgrade`, { new_version: "12" }),
    },
  );
  expect(got).toMatchObject({ kick: {}, unban: {}, inviteOfMember: 403 });
  const carried = await ok(
    alice.get(path`/rooms/${got.upgrade.replacement_room}/members`, { membership: "ban" }),
  );
  expect(membersIn(carried.chunk)).toContain(troll);
});

/** What another server may ask that takes the whole state to answer. */
async function askAsServer() {
  const visibility = {
    type: "m.room.history_visibility",
    content: { history_visibility: "joined" },
  };
  const scene = await partialScene(server, [visibility]);
  const { alice, peer, room, roomId } = scene;
  // The host's server is in the room by the resident's word alone, and this is not its own event.
  const other = await startPeer();
  const sender = other.userId("far");
  const join = room.setMembership(sender, "join", { key: other.key });
  const theirs = room.say("For members", { sender, key: other.key });
  await ok(other.send(server, [join, theirs]));
  const event_id = await alice.send(roomId, "Ours");
  await peer.untilEvent(event_id);
  const [client, guest] = [peer.to(server), peer.userId("guest")];
  const requests = {
    makeJoin: client.get(path`/v1/make_join/${roomId}/${guest}`, { ver: "12" }),
    makeLeave: client.get(path`/v1/make_leave/${roomId}/${scene.derek}`),
    stateIds: client.get(path`/v1/state_ids/${roomId}`, { event_id }),
    state: client.get(path`/v1/state/${roomId}`, { event_id }),
    event: client.get(path`/v1/event/${theirs.id}`),
  };
  return { ...scene, client, guest, requests, event_id };
}

test("another server waits briefly for what takes the whole state", async () => {
  const { room, roomId, client, event_id, requests, complete } = await askAsServer();
  async function meanwhile() {
    expect((await ok(client.get(path`/v1/event/${event_id}`))).pdus[0].content.body).toBe("Ours");
    const outsider = (await startPeer()).to(server);
    expect(await outsider.get(path`/v1/state_ids/${roomId}`, { event_id })).toBeRefused(
      403,
      "M_FORBIDDEN",
    );
  }
  const got = await acrossCompletion({ meanwhile, complete }, requests);
  const state = room.stateBefore(event_id).map(({ id }) => id);
  expect(got.stateIds.pdu_ids.sort()).toEqual(state.sort());
  expect(got.state.pdus).toHaveLength(state.length);
  expect(got.event.pdus[0].content.body).toBe("For members");
  expect([got.makeJoin.room_version, got.makeLeave.room_version]).toEqual(["12", "12"]);
});

test(
  "a wait ends in a 404 for a server, and in a 503 that says when to retry for a client",
  slow,
  async () => {
    const { alice, room, roomId, client, guest, requests, complete } = await askAsServer();
    const members = alice.get(path`/rooms/${roomId}/members`);
    const [join, knock] = ["join", "knock"].map((membership) =>
      room.build({
        type: "m.room.member",
        sender: guest,
        stateKey: guest,
        content: { membership },
      }),
    );
    const replies = await Promise.all([
      ...Object.values(requests),
      client.get(path`/v1/make_knock/${roomId}/${guest}`, { ver: "12" }),
      client.put(path`/v2/send_join/${roomId}/${join!.id}`, join!.pdu),
      client.put(path`/v1/send_knock/${roomId}/${knock!.id}`, knock!.pdu),
    ]);
    for (const reply of replies) expect(reply).toBeRefused(404, "M_NOT_FOUND");
    expect(await members).toBeRefused(503, "M_UNKNOWN");
    expect((await members).headers.get("Retry-After")).toBe("5");
    await complete();
  },
);

test("the console says while a room's list of members is incomplete", async () => {
  const { roomId, derek, complete } = await partialScene(server);
  const browser = await signIn(server, await registerAdmin(server));
  const read = async () =>
    textOf(await browser.open(`/admin/room?room_id=${encodeURIComponent(roomId)}`));
  expect(await read()).toContain("incomplete");
  await complete();
  expect(await read()).not.toContain("incomplete");
  expect(await read()).toContain(derek);
});

test("admins are told of a room that still lacks its members after an hour", async () => {
  const { alice, roomId, complete } = await partialScene(server);
  const admin = await registerAdmin(server);
  const problems = async () =>
    JSON.stringify((await ok(admin.get("/_myelin/admin/v1/overview"))).problems);
  expect(await problems()).not.toContain(roomId);
  await server.query(
    "UPDATE events SET sent_at = sent_at - 3600001 WHERE state_key = ?",
    alice.userId,
  );
  expect(await problems()).toContain(`The members of ${roomId} have not come`);
  await complete();
  expect(await problems()).not.toContain(roomId);
});

test("an alias names the room's servers meanwhile, and the directories catch up", async () => {
  const { alice, peer, roomId, derek, complete } = await partialScene(server);
  const alias = path`/directory/room/${`#${crypto.randomUUID()}:${server.name}`}`;
  await ok(alice.put(alias, { room_id: roomId }));
  expect((await ok(alice.get(alias))).servers.sort()).toEqual([server.name, peer.name].sort());
  await complete();
  const { results } = await ok(alice.post("/user_directory/search", { search_term: derek }));
  expect(results).toMatchObject([{ user_id: derek, display_name: "Derek" }]);
  const summary = await ok(alice.get(path`/_matrix/client/v1/room_summary/${roomId}`));
  expect(summary.num_joined_members).toBe(4);
});
