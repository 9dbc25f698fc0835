// @module-tag slow
// The server remembers resolutions, lets stale extremities go and searches auth chains backwards.
// These tests hold it to the resolution of whole states that is itself tested against Synapse's.
import { describe, expect, test } from "vitest";
import { prevEventIds } from "../../../../src/protocol/events.ts";
import { seededRandom } from "../../../protocol/state-resolution/random-room.ts";
import { keyOf } from "../../../protocol/state-resolution/whole-states.ts";
import { type Json, ok, path, type PeerEvent, useServer } from "../../../support/index.ts";
import { Model, randomDraft } from "./model.ts";
import { idsOf, numbered, stateIdsOf, useScenes } from "./scene.ts";

const server = useServer({ federate: true });
const { joined } = useScenes(server);

const sorted = (state: Map<string, string>) => [...state.values()].toSorted();

test.each([
  ["1", 1],
  ["2", 2],
  ["10", 3],
  ["12", 5],
])(
  "a busy room of version %s, seed %i, always has the state resolved from scratch",
  async (version, seed) => {
    const { alice, peer, room, push, set, extremities, outcomeOf } = await joined({ version });
    const random = seededRandom(`busy ${seed}`);
    const { below, pick } = random;
    const users = ["a", "b", "c"].map((name) => peer.userId(name));
    const visitors = numbered("v", 12).map((name) => peer.userId(name.replace(" ", "")));
    const fixed = version === "12" ? {} : { [room.user]: 100 };
    await push(
      ...users.map((user) => room.setMembership(user, "join")),
      set("m.room.power_levels", { users: { ...fixed, [users[0]!]: 50, [users[1]!]: 50 } }),
    );
    // Only an event's parents are shown, so anything older that was not sent is a gap.
    peer.on("POST", "/v1/get_missing_events/:roomId", ({ body }) => ({
      events: prevEventIds(room.event(body.latest_events[0]).pdu).map((id) => room.event(id).pdu),
    }));

    const model = new Model(room);
    const graph = [room.tips[0]!];
    const heads = [graph[0]!];
    const start = Date.now();
    function draft(): Json {
      const [roll, visitor] = [below(10), pick(visitors)];
      if (roll < 3) return { sender: pick([room.user, ...users]) };
      if (roll < 5) return randomDraft(random, room.user, users, fixed);
      const content = { membership: pick(["join", "join", "leave"]) };
      return { type: "m.room.member", sender: visitor, stateKey: visitor, content };
    }
    /** Most events go on the first branch. The rest come late, prolong another branch or merge one. */
    async function grow(isMain = below(4) > 0): Promise<PeerEvent> {
      const isLate = !isMain && below(2) === 0;
      const branch = isMain ? 0 : isLate ? heads.length : below(heads.length);
      for (;;) {
        const parent = heads[branch] ?? pick(graph.slice(-20));
        const event = await model.add({
          ...draft(),
          prev: [...new Set([parent, ...(below(8) === 0 ? [pick(heads)] : [])])],
          authFrom: below(5) === 0 ? pick(graph) : undefined,
          fields: { origin_server_ts: start + graph.length * 10 + below(50) },
        });
        if (model.rejected.includes(event.id)) continue;
        graph.push(event);
        return (heads[branch] = event);
      }
    }

    let letGo = 0;
    for (let step = 0; step < 45; step++) {
      const earlier = await extremities();
      if (step % 15 === 14) for (let unsent = 0; unsent < 4; unsent++) await grow(true);
      const events = [await grow(step % 15 === 14 || undefined)];
      while (below(3) === 0) events.push(await grow());
      await push(...events);

      const now = await extremities();
      const state = await stateIdsOf(alice, room.id);
      expect(state).toEqual(sorted(await model.resolve(now)));
      const cited = new Set(graph.flatMap(({ pdu }): string[] => prevEventIds(pdu)));
      const stale = earlier.filter((id) => !now.includes(id) && !cited.has(id));
      letGo += stale.length;
      if (events.length === 1 && stale.length > 0)
        expect(state).toEqual(sorted(await model.resolve([...now, ...stale])));
    }
    expect(letGo).toBeGreaterThan(0);

    const outcomes = await Promise.all(graph.map(outcomeOf));
    expect(outcomes).not.toContain("rejected");
    for (const { id } of graph.filter((_, index) => index > 0 && outcomes[index] === "accepted")) {
      const reply = peer.to(server).get(path`/v1/state_ids/${room.id}`, { event_id: id });
      expect((await ok(reply)).pdu_ids.toSorted()).toEqual(sorted(model.before.get(id)!));
    }
  },
);

describe.each(["10", "12"])("in version %s, old join rules that one branch cites", (version) => {
  /** The room was invite-only. Dave joins on one branch, and an invite on the other cites the old rules. */
  async function resolveWith({ isShared = false, isIndexed = true }) {
    const { alice, peer, room, push, set, extremities } = await joined({ version });
    const [dave, eve, frank] = ["dave", "eve", "frank"].map((name) => peer.userId(name));
    const events = [set("m.room.join_rules", { join_rule: "invite" })];
    if (isShared) events.push(room.setMembership(eve!, "invite", { sender: room.user }));
    events.push(set("m.room.join_rules", { join_rule: "public" }));
    for (const displayname of numbered("Eve", 12))
      events.push(room.setMembership(eve!, "join", { content: { displayname } }));
    await push(...events);
    if (!isIndexed) {
      await server.query(
        "DELETE FROM auth_edges WHERE room_key = (SELECT max(room_key) FROM rooms)",
      );
      await server.query("UPDATE rooms SET has_auth_edges = 0 WHERE room_id = ?", room.id);
    }

    const model = new Model(room);
    const member = (stateKey: string, membership: string) => ({
      type: "m.room.member",
      stateKey,
      content: { membership },
      prev: room.tips,
    });
    const join = await model.add({ ...member(dave!, "join"), sender: dave });
    const outdated = new Map(model.before.get(join.id));
    outdated.set(keyOf(events[0]!), events[0]!.id);
    model.after.set(events[0]!.id, outdated);
    const invite = await model.add({
      ...member(frank!, "invite"),
      sender: room.user,
      authFrom: events[0],
    });
    await push(join);
    await push(invite);

    const state = await stateIdsOf(alice, room.id);
    expect(await extremities()).toEqual(idsOf([join, invite]));
    expect(state).toEqual(sorted(await model.resolve(idsOf([join, invite]))));
    return state.includes(join.id) ? "Dave is in" : "Dave is out";
  }

  test("are applied again if nothing that the branches share rests on them", async () => {
    expect(await resolveWith({})).toBe("Dave is out");
  });

  test("are left out if shared state rests on them, however distantly", async () => {
    expect(await resolveWith({ isShared: true })).toBe("Dave is in");
  });

  test("are left out too in a room that was stored before auth edges were", async () => {
    expect(await resolveWith({ isShared: true, isIndexed: false })).toBe("Dave is in");
  });
});

describe("an extremity that nothing cites", () => {
  async function forked() {
    const scene = await joined();
    const { peer, room, push } = scene;
    const bob = await scene.member("bob");
    let count = 0;
    async function churn(joins: number) {
      const names = Array.from({ length: joins }, () => `visitor${count++}`);
      await push(...names.map((name) => room.setMembership(peer.userId(name), "join")));
    }
    return { ...scene, bob, churn };
  }

  test("goes once it is stale, if the state is the same without it", async () => {
    const { room, push, churn, extremities } = await forked();
    const stale = room.build();
    await push(stale);
    await churn(2);
    expect(await extremities()).toContain(stale.id);
    await churn(4);
    expect(await extremities()).toEqual(idsOf(room.tips));
  });

  test("stays if it holds a ban", async () => {
    const { room, push, bob, churn, extremities, state } = await forked();
    const content = { membership: "ban" };
    const ban = room.build({ type: "m.room.member", stateKey: bob, content });
    await push(ban);
    await churn(10);
    expect(await extremities()).toContain(ban.id);
    expect((await state("m.room.member", bob)).body).toEqual(content);
  });

  test("stays if it wins nothing itself, but takes a join out of the state", async () => {
    const { peer, room, push, set, churn, extremities, state } = await forked();
    const stale = room.build();
    await churn(12);
    await push(set("m.room.join_rules", { join_rule: "invite" }));
    await push(stale);
    await push(set("m.room.topic", { topic: "Closed" }));
    expect(await extremities()).toContain(stale.id);
    expect((await state("m.room.member", peer.userId("visitor0"))).status).toBe(404);
  });

  test("stays if it is ours, so that our next event cites it", async () => {
    const { alice, peer, room, churn, extremities } = await forked();
    const tips = room.tips;
    const ours = await alice.send(room.id, "Unheard");
    await peer.untilEvent(ours);
    room.tips = tips;
    await churn(10);
    expect(await extremities()).toContain(ours);
  });

  test("stays if no other branch follows our latest event", async () => {
    const { alice, peer, room, push, churn, extremities } = await forked();
    const tips = room.tips;
    await peer.untilEvent(await alice.send(room.id, "Unheard"));
    const reply = room.say("Heard by one");
    await push(reply);
    room.tips = tips;
    await churn(10);
    expect(await extremities()).toContain(reply.id);
    const forks = numbered("Fork", 12).map((body) => room.say(body, { prev: tips }));
    await push(...forks);
    expect(await extremities()).toContain(reply.id);
  });

  test("goes if another branch follows our latest event too", async () => {
    const { alice, peer, room, push, churn, extremities } = await forked();
    await peer.untilEvent(await alice.send(room.id, "Heard"));
    await push(room.say("Reply"));
    await push(room.build());
    await churn(6);
    expect(await extremities()).toEqual(idsOf(room.tips));
  });

  test("is merged by an event of ours once keeping it has grown costly", async () => {
    const { peer, room, push, bob, churn } = await forked();
    const prev = room.tips;
    const content = { membership: "leave" };
    const leave = room.build({ type: "m.room.member", sender: bob, stateKey: bob, content, prev });
    for (let round = 0; round < 10; round++) await churn(50);
    await push(leave);
    await churn(10);
    expect(peer.pdus).toEqual([]);
    await churn(1);
    await expect.poll(() => peer.pdus).toMatchObject([{ type: "org.matrix.dummy_event" }]);
    expect(peer.pdus[0].prev_events).toContain(leave.id);
  });
});
