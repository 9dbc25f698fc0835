// All that a seed decides. Users, servers and rooms are numbers here, so a plan can be printed.
import { createHash } from "node:crypto";
import type { FaultRule } from "../meter/records.ts";
import { picker } from "../support/picker.ts";

export const SERVERS = [0, 1, 2];
export const USERS = [0, 1, 2, 3, 4, 5];
export const homeOf = (user: number): number => user % SERVERS.length;

const STEPS = 36;
const KEY_OWNERS = [0, 1];
const VERSIONS = ["12", "12", "12", "11", "10", "6"];
const VISIBILITIES = ["shared", "shared", "joined", "invited", "world_readable"];
/** The batch that commits to a room, as against any other call to D1. */
const COMMIT = String.raw`UPDATE rooms SET\b.*\bextremities =`;

/**
 * A fault in a room's calls to a notifier. In production a lost call fails, and kicks and redactions
 * rely on that. Only news is also lost without a trace, which tests the syncs' own check for a gap.
 */
export const wakeRule = (effect: FaultRule["effect"]): FaultRule => ({
  binding: "NOTIFIERS",
  from: String.raw`^(ROOMS|RoomObject)\.`,
  effect,
  ...(effect === "lose" && { method: "deliverNews" }),
});

export type Dialect = "state" | "state_after" | "sliding";

export type Action = { user: number; room: number } & (
  | { does: "send" | "flood" | "topic" | "leave" | "scroll" | "sync" | "lose-sync" }
  /** In a race, the user uploads keys while somebody on every server claims one. */
  | { does: "upload-keys" | "race-for-keys" }
  | { does: "join"; via: number[] }
  | { does: "invite" | "kick" | "ban" | "unban" | "claim-key" | "to-device"; target: number }
  | { does: "power"; target: number; level: number }
  | { does: "visibility"; visibility: string }
);

/** An object of one server. `of` is its room, its user or its destination. */
export interface ObjectRef {
  className:
    | "RoomObject"
    | "JoinObject"
    | "OutboxObject"
    | "NotifierObject"
    | "UserSyncObject"
    | "UserKeysObject";
  of: number;
}

export type Fault = { server: number } & (
  | { fault: "d1" | "object call" | "wake" | "request"; rule: FaultRule; steps: number }
  | { fault: "cut"; from: number[]; bothWays: boolean; steps: number }
  | { fault: "evict" | "crash"; object: ObjectRef }
  | { fault: "kill" }
  /** A commit is caught in flight, its room is replaced or dies, and `then` goes ahead of it. */
  | {
      fault: "interrupt";
      rule: FaultRule;
      by: "overlap" | "crash" | "kill";
      during: Action;
      meanwhile: Action | undefined;
    }
);

/** One server's D1 goes back to before the `lost` actions. */
export interface Rollback {
  rollsBack: true;
  server: number;
  lost: Action[];
  /** It reached no other server in the lost time, so none has a copy of what it loses. */
  cutOff: boolean;
  /** Its alarms had rung by the time of the rollback. */
  settles: boolean;
  /** Its process is killed straight afterwards, so no isolate remembers the lost time. */
  kills: boolean;
}

const MISDEEDS = [
  "tells only some",
  "forges",
  "exceeds its power",
  "withholds a parent",
  "claims a false state",
  "sends garbage",
] as const;
const LIES = ["old state", "forged power", "unauthorised power"] as const;
const ANSWERS = ["properly", "with 500s", "with garbage", "with invalid events"] as const;

export type Lie = (typeof LIES)[number];
export type Answers = (typeof ANSWERS)[number];

/** One transaction from the dishonest peer. */
export interface Misdeed {
  misdeed: (typeof MISDEEDS)[number];
  room: number;
  to: number[];
  /** What is false about the state, if it claims one. */
  lie: Lie;
  /** How it answers requests from now until its next misdeed. */
  answers: Answers;
}

/** The next step starts without waiting for an action that `overlaps`. */
export type Step = (Action & { overlaps: boolean }) | Fault | Rollback | Misdeed;

export interface RoomPlan {
  version: string;
  visibility: string;
  /** Never leaves and outranks everybody, so one server follows the room throughout. */
  creator: number;
  members: number[];
  levels: number[];
}

export interface Plan {
  /** Nobody's membership or power changes, so no honest event may be soft-failed or rejected. */
  calm: boolean;
  rooms: RoomPlan[];
  clients: { dialect: Dialect; timelineLimit: number }[];
  /** This user's client always has a sync waiting. The others sync now and then. */
  watcher: number;
  steps: Step[];
  /** Strikes once the servers have settled, so that no later event makes up for one that it loses. */
  finale: Fault;
}

export type Pick = ReturnType<typeof picker>;

/** The generator's first outputs are alike for seeds that are close together, so it is given a hash. */
export const pickerFor = (seed: string): Pick =>
  picker(createHash("sha256").update(seed).digest().readUIntBE(0, 3) + 1);

export const oneIn = (pick: Pick, odds: number): boolean =>
  pick(Array.from({ length: odds }, (_, index) => index === 0));

export function planFor(seed: number): Plan {
  const pick = pickerFor(`${seed}`);
  const calm = seed % 4 === 0;
  const rooms = Array.from({ length: oneIn(pick, 5) ? 2 : 1 }, (): RoomPlan => {
    const creator = pick(USERS);
    return {
      version: pick(VERSIONS),
      visibility: pick(VISIBILITIES),
      creator,
      members: USERS.filter((user) => user !== creator && (calm || oneIn(pick, 2))),
      levels: USERS.map(() => pick([0, 50, 50, 75])),
    };
  });
  const dialects: Dialect[] = ["state", "state_after", "sliding"];
  const turn = pick(SERVERS);
  const clients = USERS.map((user) => ({
    dialect: dialects[(homeOf(user) + (user < SERVERS.length ? 0 : 1) + turn) % dialects.length],
    timelineLimit: pick([1, 3, 10, 50]),
  }));
  const planner = new Planner(pick, calm, rooms);
  const steps = Array.from({ length: STEPS }, (_, index): Step[] => {
    if (seed % 7 === 2 && index === STEPS / 2) return planner.outage();
    if (!calm && seed % 2 === 1 && index === STEPS / 4) return [planner.cut(STEPS / 2)];
    if (oneIn(pick, 4)) return [planner.fault()];
    const action = { ...planner.action(), overlaps: oneIn(pick, 2) };
    return oneIn(pick, 4) ? [planner.faultInTheWayOf(action), action] : [action];
  }).flat();
  const finale = planner.interruption(pick(["crash", "crash", "overlap"]), { last: true });
  if (seed % 5 === 3) steps[pick([...steps.keys()].slice(5))] = planner.kill();
  const watcher = pick(USERS);
  if (seed % 3 === 1)
    steps.splice(pick([...steps.keys()].slice(0, STEPS / 2)), 0, planner.rollback());
  if (seed % 4 >= 2 || seed % 8 === 0) {
    for (const misdeed of [...MISDEEDS, "claims a false state", pick([...MISDEEDS])] as const)
      steps.splice(pick([...steps.keys()]), 0, planner.misdeed(misdeed));
  }
  return { calm, rooms, clients, watcher, steps, finale };
}

function objectCallsOf(action: Action): [server: number, binding: string, method?: string][] {
  const home = homeOf(action.user);
  switch (action.does) {
    case "to-device":
      return [
        [home, "OUTBOXES", "sendEdus"],
        [homeOf(action.target), "USER_SYNCS", "deliverToDevice"],
      ];
    case "upload-keys":
      return [[home, "USER_KEYS", "upload"]];
    case "race-for-keys":
      return [[home, "USER_KEYS", "claim"]];
    case "sync":
    case "lose-sync":
      return [
        [home, "NOTIFIERS"],
        [home, "USER_SYNCS"],
      ];
    case "join":
      return [
        [home, "JOINS"],
        [home, "ROOMS", "write"],
        [homeOf(action.via[0]), "ROOMS", "write"],
      ];
    default:
      return [
        [home, "ROOMS", "write"],
        [home, "OUTBOXES", "handOver"],
        [homeOf(home + 1), "ROOMS", "write"],
      ];
  }
}

class Planner {
  readonly #pick: Pick;
  readonly #calm: boolean;
  readonly #rooms: RoomPlan[];
  /** A guess at who is in each room, so that most actions are allowed. */
  readonly #members: Set<number>[];
  readonly #banned = new Set<number>();
  readonly #invited = new Set<number>();
  /** The latest to be thrown out or given new power, who may not have heard of it yet. */
  #affected: number | undefined;

  constructor(pick: Pick, calm: boolean, rooms: RoomPlan[]) {
    this.#pick = pick;
    this.#calm = calm;
    this.#rooms = rooms;
    this.#members = rooms.map(({ creator, members }) => new Set([creator, ...members]));
  }

  action(): Action {
    const pick = this.#pick;
    const room = pick([...this.#rooms.keys()]);
    const [member, anyone] = [pick([...this.#members[room]]), pick(USERS)];
    const user = oneIn(pick, 3) ? (this.#affected ?? member) : member;
    if (!this.#calm && oneIn(pick, 2)) return this.#change(user, room);
    return pick<Action>([
      ...Array.from({ length: 5 }, () => ({ does: "send" as const, user, room })),
      { does: "topic", user, room },
      { does: "topic", user, room },
      { does: "visibility", user, room, visibility: pick(VISIBILITIES) },
      { does: "scroll", user, room },
      { does: "sync", user, room },
      { does: "sync", user: anyone, room },
      { does: "lose-sync", user: anyone, room },
      { does: "to-device", user: anyone, room, target: pick(USERS) },
      { does: "to-device", user: anyone, room, target: pick(USERS) },
      { does: "upload-keys", user: pick(KEY_OWNERS), room },
      { does: "race-for-keys", user: pick(KEY_OWNERS), room },
    ]);
  }

  #change(member: number, room: number): Action {
    const pick = this.#pick;
    const { creator, levels } = this.#rooms[room];
    const members = this.#members[room];
    const target = pick(USERS.filter((each) => each !== creator));
    const user = levels[member] > levels[target] ? member : creator;
    if (this.#banned.delete(target)) return { does: "unban", user, room, target };
    if (!members.has(target)) {
      if (this.#invited.delete(target) && oneIn(pick, 2))
        return { does: "leave", user: target, room };
      if (oneIn(pick, 4)) {
        const does = pick(["invite", "invite", "ban"] as const);
        (does === "ban" ? this.#banned : this.#invited).add(target);
        return { does, user, room, target };
      }
      members.add(target);
      return { does: "join", user: target, room, via: [pick(SERVERS), homeOf(creator)] };
    }
    const does = pick(["leave", "leave", "kick", "ban", "power", "power"] as const);
    if (does !== "leave") this.#affected = target;
    if (does === "power") return { does, user, room, target, level: pick([-1, 0, 50, 75]) };
    members.delete(target);
    if (does === "ban") this.#banned.add(target);
    return does === "leave" ? { does, user: target, room } : { does, user, room, target };
  }

  fault(): Fault {
    const pick = this.#pick;
    const server = pick(SERVERS);
    const others = SERVERS.filter((each) => each !== server);
    const steps = pick([2, 4, 8]);
    const object = pick<ObjectRef>([
      { className: "RoomObject", of: pick([...this.#rooms.keys()]) },
      { className: "RoomObject", of: pick([...this.#rooms.keys()]) },
      { className: "JoinObject", of: pick([...this.#rooms.keys()]) },
      { className: "OutboxObject", of: pick(others) },
      { className: "UserSyncObject", of: server + pick([0, SERVERS.length]) },
      { className: "NotifierObject", of: 0 },
      { className: "UserKeysObject", of: server },
    ]);
    const cut = (): Fault => this.cut(pick([4, 8, 16]));
    const wake = wakeRule(pick(["lose", "fail-before", "hold", "land-late"]));
    const request: FaultRule = {
      binding: "fetch",
      effect: pick(["fail-before", "fail-after", "fail-after", "hold-reply"]),
      skip: pick([0, 1, 2]),
    };
    return pick<() => Fault>([
      () => ({ fault: "d1", server, steps, rule: { ...this.#failing(), sql: COMMIT } }),
      () => this.#anyQuery(server, steps),
      () => ({ fault: "wake", server, steps, rule: wake }),
      () => ({ fault: "request", server, steps, rule: request }),
      cut,
      cut,
      () => ({ fault: "evict", server, object }),
      () => ({ fault: "crash", server, object }),
      () => this.interruption(pick(["overlap", "overlap", "crash"])),
    ])();
  }

  /** A fault in a call that this action makes, which one placed at random would seldom meet. */
  faultInTheWayOf(action: Action): Fault {
    const pick = this.#pick;
    const steps = pick([2, 4]);
    const [server, binding, method] = pick(objectCallsOf(action));
    if (oneIn(pick, 3)) return this.#anyQuery(server, steps);
    return { fault: "object call", server, steps, rule: { ...this.#failing(), binding, method } };
  }

  #anyQuery(server: number, steps: number): Fault {
    const skip = this.#pick([0, 1, 2, 3, 5, 8]);
    return { fault: "d1", server, steps, rule: { ...this.#failing(), binding: "DB", skip } };
  }

  #failing(): FaultRule {
    const pick = this.#pick;
    return {
      effect: pick(["fail-before", "fail-after", "land-late", "hold"]),
      error: pick(["connection-lost", "connection-lost", "reset", "overloaded"]),
      times: pick([1, 1, 3]),
    };
  }

  cut(steps: number): Fault {
    const pick = this.#pick;
    const server = pick(SERVERS);
    const others = SERVERS.filter((each) => each !== server);
    const from = pick([others, [pick(others)]]);
    return { fault: "cut", server, from, bothWays: !oneIn(pick, 3), steps };
  }

  /** One server misses more than it can ask for at once, then hears of it from the third: a gap. */
  outage(): Step[] {
    const { creator } = this.#rooms[0];
    const server = homeOf(creator);
    const [deaf, third] = [1, 2].map((step) => (server + step) % SERVERS.length);
    const member = [...this.#members[0]].find((each) => homeOf(each) === third);
    const speaks: Action =
      member === undefined
        ? { does: "join", user: third, room: 0, via: [server] }
        : { does: "send", user: member, room: 0 };
    return [
      { fault: "cut", server, from: [deaf], bothWays: false, steps: 12 },
      { does: "flood", user: creator, room: 0, overlaps: false },
      { ...speaks, overlaps: false },
    ];
  }

  /** A room's creator is sure to be in it, so the server is sure to lose something. */
  rollback(): Rollback {
    const pick = this.#pick;
    const room = pick([...this.#rooms.keys()]);
    const { creator } = this.#rooms[room];
    const cutOff = oneIn(pick, 2);
    // A server that is cut off cannot fetch what a received event needs, so only its own users speak.
    const speakers = cutOff ? USERS.filter((user) => homeOf(user) === homeOf(creator)) : USERS;
    const lost = Array.from({ length: pick([1, 4, 10]) }, (_, index): Action => ({
      does: pick(["send", "send", "send", "topic"]),
      user: index === 0 ? creator : pick(speakers),
      room,
    }));
    const settles = !cutOff && oneIn(pick, 2);
    return {
      rollsBack: true,
      server: homeOf(creator),
      lost,
      cutOff,
      settles,
      kills: oneIn(pick, 2),
    };
  }

  misdeed(misdeed: Misdeed["misdeed"]): Misdeed {
    const pick = this.#pick;
    const room = pick([...this.#rooms.keys()]);
    return {
      misdeed,
      room,
      to: pick([SERVERS, [homeOf(this.#rooms[room].creator)], [pick(SERVERS)]]),
      lie: pick([...LIES]),
      // A claim is made in answer to a request.
      answers: misdeed === "claims a false state" ? "properly" : pick([...ANSWERS]),
    };
  }

  kill(): Fault {
    const pick = this.#pick;
    return oneIn(pick, 2) ? { fault: "kill", server: pick(SERVERS) } : this.interruption("kill");
  }

  interruption(by: "overlap" | "crash" | "kill", { last = false } = {}): Fault {
    const pick = this.#pick;
    const room = pick([...this.#rooms.keys()]);
    const members = [...this.#members[room]];
    const user = last ? this.#rooms[room].creator : pick(members);
    const server = homeOf(user);
    const neighbour = pick(members.filter((each) => homeOf(each) === server));
    const effect = pick<FaultRule["effect"]>(
      by === "overlap"
        ? ["hold", "hold", "hold-reply", "land-late"]
        : ["hold-reply", "hold-reply", "land-late"],
    );
    return {
      fault: "interrupt",
      server,
      rule: { sql: COMMIT, effect },
      by,
      during: { does: pick(["send", "send", "topic"]), user, room },
      meanwhile:
        last && by === "crash"
          ? undefined
          : { does: pick(["send", "topic"]), user: neighbour, room },
    };
  }
}
