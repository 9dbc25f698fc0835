import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { findRoomRules } from "../../../src/protocol/room-versions.ts";
import { ALICE, BOB, CAROL, levels, member, state } from "../room.ts";
import { randomMerges, seededRandom } from "./random-room.ts";
import { idsOf, keyOf, resolveWholeStates, stateOf } from "./whole-states.ts";

const topic = (sender) => state(sender, "m.room.topic", {});
const joinRule = (sender, rule) => state(sender, "m.room.join_rules", { join_rule: rule });
const sha1 = (id) => createHash("sha1").update(id).digest("hex");

/** A public room with Alice at 100 and Bob at 50. Events are known by name, and get later and deeper. */
function graph(version) {
  const events = new Map();
  const add = (name, draft, cited = [], fields = {}) => {
    const authIds = version === "12" || name === "create" ? cited : ["create", ...cited];
    const order = { depth: events.size, origin_server_ts: events.size };
    const pdu = { ...draft, ...order, prev_events: [], auth_events: authIds, ...fields };
    events.set(name, { id: name, roomId: "!room", pdu });
  };
  const users = version === "12" ? { [BOB]: 50 } : { [ALICE]: 100, [BOB]: 50 };
  add("create", state(ALICE, "m.room.create", { creator: ALICE }));
  add("alice", member(ALICE, "join"), [], { prev_events: ["create"] });
  add("levels", levels(ALICE, { users }), ["alice"]);
  add("public", joinRule(ALICE, "public"), ["alice", "levels"]);
  add("bob", member(BOB, "join"), ["levels", "public"]);
  const base = [...events.keys()];

  /** Each fork lists what it changes. Gives the resolved events that are not part of the base. */
  const resolve = async (forks, { shared = [], ...options } = {}) => {
    const states = forks.map(
      (fork) =>
        new Map(
          [...base, ...shared, ...fork].map((name) => [
            events.has(name) ? keyOf(events.get(name)) : name,
            name,
          ]),
        ),
    );
    const rules = findRoomRules(version);
    const resolved = await resolveWholeStates({
      rules,
      events: [...events.values()],
      states,
      ...options,
    });
    const unchanged = new Set([...base, ...shared]);
    return idsOf(resolved).filter((name) => !unchanged.has(name));
  };
  return { add, resolve, events, users };
}

describe("version 1", () => {
  test("the deepest allowed event wins, whatever its time", async () => {
    const { add, resolve } = graph("1");
    add("shallow", topic(ALICE), [], { origin_server_ts: 99 });
    add("deep", topic(BOB));
    add("stranger", topic(CAROL));
    expect(await resolve([["shallow"], ["deep"], ["stranger"]])).toEqual(["deep"]);
  });

  test.each([topic(ALICE), joinRule(ALICE, "invite")])(
    "the lower SHA-1 settles a tie in $type",
    async (draft) => {
      const { add, resolve } = graph("1");
      const names = ["a", "b", "c"];
      for (const name of names) add(name, draft, [], { depth: 9 });
      const [lowest] = names.toSorted((a, b) => (sha1(a) < sha1(b) ? -1 : 1));
      expect(await resolve(names.map((name) => [name]))).toEqual([lowest]);
    },
  );

  test("if no event is allowed, the shallowest stands", async () => {
    const { add, resolve } = graph("1");
    add("first", topic(CAROL));
    add("second", topic(CAROL));
    expect(await resolve([["first"], ["second"]])).toEqual(["first"]);
  });

  test("power levels stop at the first event that is refused", async () => {
    const { add, resolve, users } = graph("1");
    add("demote", levels(ALICE, { users: { [ALICE]: 100 } }));
    add("by-bob", levels(BOB, { users, kick: 0 }));
    add("by-alice", levels(ALICE, { users, ban: 0 }));
    expect(await resolve([["by-alice"], ["by-bob"], ["demote"]])).toEqual(["demote"]);
  });

  test("memberships are resolved before the state that they authorise", async () => {
    const { add, resolve } = graph("1");
    add("ban", member(ALICE, "ban", BOB));
    add("by-alice", topic(ALICE));
    add("by-bob", topic(BOB));
    expect(await resolve([["ban", "by-alice"], ["by-bob"]])).toEqual(["ban", "by-alice"]);
  });

  test("a key that only one state has is no conflict, and is not checked", async () => {
    const { add, resolve } = graph("1");
    add("ban", member(ALICE, "ban", BOB));
    add("by-bob", topic(BOB));
    expect(await resolve([["ban"], ["by-bob"]])).toEqual(["ban", "by-bob"]);
  });
});

describe.each(["2", "12"])("version %s", (version) => {
  test("a ban beats what its target did meanwhile, however early", async () => {
    const { add, resolve } = graph(version);
    add("by-bob", topic(BOB), ["bob", "levels"]);
    add("ban", member(ALICE, "ban", BOB), ["alice", "bob", "levels"]);
    expect(await resolve([["ban"], ["by-bob"]])).toEqual(["ban"]);
  });

  test("a rejected event never wins, nor authorises another", async () => {
    const { add, resolve } = graph(version);
    add("carol", member(CAROL, "join"), ["levels", "public"]);
    add("invite", member(CAROL, "invite", "@dan:a.test"), ["carol", "levels", "public"]);
    expect(await resolve([["carol", "invite"], []])).toEqual(["carol", "invite"]);
    expect(await resolve([["carol", "invite"], []], { rejected: ["carol"] })).toEqual([]);
  });

  test("a key that no state has may be filled in from the auth difference", async () => {
    const { add, resolve } = graph(version);
    add("carol", member(CAROL, "join"), ["levels", "public"]);
    add("invite", member(CAROL, "invite", "@dan:a.test"), ["carol", "levels", "public"]);
    expect(await resolve([["invite"], []])).toEqual(["carol", "invite"]);
  });

  test("two joins in a room of 20,000 read a handful of events, and never the whole chain", async () => {
    const { add, resolve } = graph(version);
    const names = Array.from({ length: 20_000 }, (_, index) => `m${index}`);
    for (const name of names) add(name, member(`@${name}:a.test`, "join"), ["levels", "public"]);
    const calls = [];
    const resolved = await resolve([["m0", "m1"], []], { shared: names.slice(2), calls });
    expect(resolved).toEqual(["m0", "m1"]);
    expect(calls.map(({ name }) => name)).not.toContain("inUnconflictedChain");
    expect(Math.max(...calls.map(({ size }) => size))).toBeLessThan(10);
  });

  test("a chain of 20,000 power levels overflows nothing", async () => {
    const { add, resolve, users } = graph(version);
    for (let index = 1; index <= 20_000; index++) {
      add(`l${index}`, levels(ALICE, { users }), [
        "alice",
        index === 1 ? "levels" : `l${index - 1}`,
      ]);
    }
    add("on-new-levels", topic(BOB), ["bob", "l20000"]);
    add("on-old-levels", topic(BOB), ["bob", "levels"]);
    expect(await resolve([["l20000", "on-new-levels"], ["on-old-levels"]])).toEqual([
      "l20000",
      "on-new-levels",
    ]);
  });
});

describe.each(["1", "2", "12"])("a damaged graph in version %s", (version) => {
  test("missing events and auth events are passed over", async () => {
    const { add, events } = graph(version);
    add("topic", topic(ALICE), ["alice", "lost-levels"]);
    const known = stateOf([...events.values()]);
    const states = [known, new Map(known).set(keyOf(events.get("topic")), "lost-topic")];
    const rules = findRoomRules(version);
    expect(await resolveWholeStates({ rules, events: [...events.values()], states })).toEqual(
      known,
    );
  });

  test("power levels that cite each other are resolved all the same", async () => {
    const { add, resolve, users } = graph(version);
    add("egg", levels(ALICE, { users }), ["alice", "hen"]);
    add("hen", levels(ALICE, { users }), ["alice", "egg"]);
    add("on-egg", topic(ALICE), ["alice", "egg"]);
    add("on-hen", topic(ALICE), ["alice", "hen"]);
    const forks = [
      ["egg", "on-egg"],
      ["hen", "on-hen"],
    ];
    expect(await resolve(forks)).toEqual(["hen", "on-hen"]);
    expect(await resolve(forks.toReversed())).toEqual(["hen", "on-hen"]);
  });

  test("equal states need no reading", async () => {
    const calls = [];
    expect(await graph(version).resolve([[], []], { calls })).toEqual([]);
    expect(calls).toEqual([]);
  });
});

test.each(["1", "2", "11", "12"])(
  "in version %s the order of states and keys does not matter",
  async (version) => {
    const { shuffle } = seededRandom(version);
    for (let seed = 0; seed < 25; seed++) {
      for (const { input, resolved } of await randomMerges(version, seed)) {
        const states = shuffle(input.states).map((one) => new Map(shuffle(one)));
        expect(await resolveWholeStates({ ...input, states }), `seed ${seed}`).toEqual(resolved);
      }
    }
  },
);
