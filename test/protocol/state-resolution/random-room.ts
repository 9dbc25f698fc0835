import { createHash } from "node:crypto";
import { authorise } from "../../../src/protocol/authorisation/index.ts";
import { authEventKeys } from "../../../src/protocol/authorisation/selection.ts";
import { referenceBytes } from "../../../src/protocol/event-signing.ts";
import { stateKeyId } from "../../../src/protocol/events.ts";
import { findRoomRules } from "../../../src/protocol/room-versions.ts";
import { keyOf, resolveWholeStates } from "./whole-states.ts";

const USERS = ["@a:a.test", "@b:b.test", "@c:c.test", "@d:a.test", "@e:b.test", "@f:c.test"];
const [CREATOR] = USERS;

/** Choices that depend on `seed` alone. */
export function seededRandom(seed) {
  let counter = 0;
  const below = (bound) =>
    createHash("sha1").update(`${seed} ${counter++}`).digest().readUInt32BE() % bound;
  return {
    below,
    pick: (list) => list[below(list.length)],
    shuffle: (list) =>
      [...list]
        .map((item) => ({ item, rank: below(2 ** 32) }))
        .toSorted((a, b) => a.rank - b.rank)
        .map(({ item }) => item),
  };
}

const draft = (sender, type, content, stateKey = "") => ({
  sender,
  type: `m.room.${type}`,
  content,
  state_key: stateKey,
});

/**
 * Grows a room whose branches fork, change state and merge, over and over. Every event is allowed
 * on its own branch. Gives each merge, as the arguments of `resolveWholeStates` and our result.
 */
export async function randomMerges(version, seed) {
  const room = new RandomRoom(version, seed);
  const { below, pick } = room.random;
  room.open();
  for (let steps = 20 + below(30); steps > 0; steps--) {
    const roll = below(100);
    const count = room.branches.length;
    if (count === 1 ? roll < 40 : count < 4 && roll < 8) room.fork();
    else if (count > 1 && roll >= 93) await room.merge(2 + below(count - 1));
    else if (roll >= 88) room.reset(pick(room.branches));
    else room.change(pick(room.branches));
  }
  if (room.branches.length === 1) room.fork();
  room.change(room.branches[0]);
  await room.merge(room.branches.length);
  return room.merges;
}

class RandomRoom {
  events = new Map();
  branches = [{ state: new Map(), tips: [] }];
  merges = [];

  constructor(version, seed) {
    this.rules = findRoomRules(version);
    this.random = seededRandom(`${version} ${seed}`);
  }

  open() {
    const { rules, random } = this;
    const add = (...args) => this.add(this.branches[0], draft(...args));
    add(CREATOR, "create", {
      room_version: rules.version,
      ...(rules.creatorInContent && { creator: CREATOR }),
      ...(rules.privilegedCreators && random.below(3) === 0 && { additional_creators: [USERS[3]] }),
    });
    add(CREATOR, "member", { membership: "join" }, CREATOR);
    if (random.below(8) > 0) {
      const users = {
        ...(!rules.privilegedCreators && { [CREATOR]: 100 }),
        [USERS[1]]: random.pick([50, 100]),
        [USERS[2]]: 50,
      };
      add(CREATOR, "power_levels", { users, state_default: random.pick([0, 50]) });
    }
    add(CREATOR, "join_rules", { join_rule: "public" });
    for (const user of USERS.slice(1, 2 + random.below(5)))
      add(user, "member", { membership: "join" }, user);
  }

  fork() {
    const { state, tips } = this.random.pick(this.branches);
    this.branches.push({ state: new Map(state), tips });
  }

  change(branch) {
    const kind = this.random.pick([
      "own",
      "own",
      "own",
      "other",
      "other",
      "levels",
      "levels",
      "rule",
      "plain",
      "plain",
    ]);
    for (let attempt = 0; attempt < 8; attempt++) {
      if (this.add(branch, this.#draftOf(kind, branch))) return;
    }
  }

  #draftOf(kind, { state }) {
    const { pick } = this.random;
    const sender = pick(USERS);
    if (kind === "own") {
      return draft(
        sender,
        "member",
        { membership: pick(["join", "join", "join", "leave", "knock"]) },
        sender,
      );
    }
    if (kind === "other") {
      return draft(sender, "member", { membership: pick(["ban", "leave", "invite"]) }, pick(USERS));
    }
    if (kind === "rule") {
      return draft(sender, "join_rules", {
        join_rule: pick(["public", "public", "invite", "knock"]),
      });
    }
    if (kind === "plain") return draft(sender, pick(["topic", "name"]), {});
    const old = this.events.get(state.get(stateKeyId("m.room.power_levels", "")))?.pdu.content;
    const level = pick([0, 25, 50, 75, 100]);
    const change = pick([
      { users: { ...old?.users, [pick(USERS)]: level } },
      { [pick(["ban", "kick", "invite", "state_default", "users_default"])]: level },
    ]);
    return draft(sender, "power_levels", { ...old, ...change });
  }

  /** A server's state falls back to an older event. That is the case which version 2.1 repairs. */
  reset({ state }) {
    const event = this.random.pick([...this.events.values()]);
    state.set(keyOf(event), event.id);
  }

  add(branch, fields) {
    const { rules, events } = this;
    const lookup = (type, stateKey) => events.get(branch.state.get(stateKeyId(type, stateKey)));
    const refer = ({ id }) => (rules.eventIdInPdu ? [id, { sha256: "" }] : id);
    const roomId =
      lookup("m.room.create", "")?.roomId ??
      (rules.roomIdIsCreateHash ? undefined : "!room:a.test");
    const pdu = {
      ...fields,
      room_id: roomId,
      event_id: rules.eventIdInPdu
        ? `$${this.random.below(1000)}-${events.size}:a.test`
        : undefined,
      // Clocks disagree, and often tie.
      origin_server_ts: Math.floor(events.size / 4) + this.random.below(5),
      depth: Math.max(0, ...branch.tips.map((tip) => tip.pdu.depth)) + 1,
      prev_events: branch.tips.map(refer),
      auth_events: authEventKeys(fields, rules)
        .flatMap(({ type, stateKey }) => lookup(type, stateKey) ?? [])
        .map(refer),
      // Resolution checks neither. The stand-in for a hash keeps the IDs distinct.
      hashes: { sha256: `${events.size}` },
      signatures: {},
    };
    const id =
      pdu.event_id ??
      `$${createHash("sha256").update(referenceBytes(pdu, rules)).digest("base64url")}`;
    const event = { id, roomId: roomId ?? id.replace("$", "!"), pdu };
    if (!authorise(event, lookup, rules).allowed) return false;
    events.set(id, event);
    branch.state.set(keyOf(event), id);
    branch.tips = [event];
    return true;
  }

  async merge(count) {
    const { rules, random } = this;
    this.branches = random.shuffle(this.branches);
    const merged = this.branches.splice(0, count);
    const states = merged.map(({ state }) => state);
    const conflicted = [...states[0]].filter(([key, id]) => states[1].get(key) !== id);
    const rejects =
      rules.stateResolution !== "v1" && conflicted.length > 0 && random.below(10) === 0;
    const rejected = rejects ? [random.pick(conflicted)[1]] : [];

    const input = { rules, events: [...this.events.values()], states, rejected };
    const resolved = await resolveWholeStates(input);
    this.merges.push({ input, resolved });
    this.branches.push({
      state: new Map(resolved),
      tips: [...new Set(merged.flatMap(({ tips }) => tips))],
    });
  }
}
