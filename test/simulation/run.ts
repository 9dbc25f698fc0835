import { setTimeout as sleep } from "node:timers/promises";
import { epochOf, untilRecovered } from "../integration/backup/archives.ts";
import { type Json, ok, path } from "../support/index.ts";
import { keyOf, stateMapOf } from "../support/mirror.ts";
import { Audit } from "./audit.ts";
import type { ChatPlan } from "./chat-plan.ts";
import { Chat } from "./chat.ts";
import type { Device } from "./device.ts";
import { DishonestPeer } from "./dishonest-peer.ts";
import type { Exchange } from "./exchanges.ts";
import { Faults, STEP_MS } from "./faults.ts";
import { Graph, type GraphEvent, short } from "./graph.ts";
import * as invariants from "./invariants.ts";
import type { MoveTurn } from "./move-plan.ts";
import { moveAll, Moves } from "./moves.ts";
import { type Network, PATIENCE_MS } from "./network.ts";
import { People } from "./people.ts";
import {
  type Action,
  homeOf,
  type Misdeed,
  type Plan,
  type Rollback,
  SERVERS,
  type Step,
  USERS,
} from "./plan.ts";
import { loseTime, type LostTime } from "./rollback.ts";
import { readStoredEvents } from "./stored.ts";

/** An event that one server accepted and another soft-failed may take a further round to merge. */
const CLOSING_ROUNDS = 3;

interface Plans {
  plan: Plan;
  chat: ChatPlan;
  /** Undefined in a seed whose history stays in D1. */
  moves: (MoveTurn | undefined)[] | undefined;
}

/** One seed, from its first room to its verdict. */
export class Run {
  readonly violations: string[] = [];
  readonly counts = new Map<string, number>();
  readonly plans: Plans;
  graphs: Graph[] = [];
  readonly #network: Network;
  readonly #plan: Plan;
  readonly #people: People;
  readonly #chat: Chat;
  readonly #audit = new Audit((what) => this.#count(what));
  readonly #faults: Faults;
  readonly #moves: Moves;
  readonly #peer: DishonestPeer;
  /** What `/state` has given since the servers last settled, by server and room. */
  readonly #states = new Map<string, Promise<Json[]>>();
  #lostTime: LostTime | undefined;
  #unanswered = 0;
  #watching = true;

  constructor(network: Network, plans: Plans) {
    this.plans = plans;
    this.#network = network;
    this.#plan = plans.plan;
    this.#people = new People(network);
    this.#chat = new Chat(plans.chat, {
      network,
      audit: this.#audit,
      count: (what) => this.#count(what),
      fail: (violations) => this.#fail(violations),
    });
    this.#peer = new DishonestPeer(network);
    this.#faults = new Faults({
      network,
      roomIds: () => this.#roomIds,
      userIds: () => [...network.users, ...this.#chat.users].map(({ userId }) => userId),
      start: (action) => this.#start(action),
      count: (what, times) => this.#count(what, times),
    });
    this.#moves = new Moves({
      network,
      faults: this.#faults,
      owner: network.admins[plans.chat.server],
      chatRoomId: () => this.#chat.roomIds[0],
      track: (work) => this.#await(work),
      count: (what, times) => this.#count(what, times),
    });
  }

  get exchanges(): Exchange[] {
    return this.#audit.exchanges;
  }

  get #roomIds(): string[] {
    return [...this.#people.roomIds, ...this.#chat.roomIds];
  }

  async run(): Promise<void> {
    try {
      // What earlier seeds left in D1 would otherwise meet this one's faults in its place.
      await this.#moveAll();
      await this.#network.clearRecords();
      await Promise.all([this.#people.gather(this.#plan, this.#audit), this.#chat.gather()]);
      if (this.#plan.steps.some((step) => "misdeed" in step))
        await this.#peer.join(this.#people.roomIds, this.#plan.rooms);
      await this.#settle();
      await this.#play();
      await this.#checkRecovery();
      await this.#checkDelivery();
      await this.#chat.stopPolling();
      await this.#faults.inject(this.#plan.finale);
      await this.#checkWakes(await this.#checkDelivery());
      await this.#checkClients();
      const lasts = await this.#close();
      await this.#moveAll();
      await this.#checkOutcome(lasts);
      await this.#chat.compareAtQuietPoints();
      this.#fail(this.#chat.checkToDevice());
      for (const server of this.#network.servers) this.#fail(await this.#audit.check(server));
      if (this.plans.moves) this.#fail(await this.#moves.check(this.#roomIds));
    } catch (error) {
      this.violations.push(String((error as Error).stack));
    }
    this.#watching = false;
    this.#peer.end();
    await this.#await(this.#faults.endAll().then(() => this.#chat.stopPolling()));
    for (const server of [...this.#network.servers, this.#network.peer])
      await server.check().catch((error: Error) => this.violations.push(error.message));
  }

  async #play(): Promise<void> {
    const { devices } = this.#people;
    await Promise.all(devices.map((device) => device.sync()));
    void this.#watch(devices[this.#plan.watcher]).catch((error) => this.#fail([String(error)]));
    await this.#chat.startPolling();
    for (const [index, step] of this.#plan.steps.entries()) {
      if ("rollsBack" in step) await this.#rollBack(step);
      else {
        const { fault, script } = this.plans.chat.turns[index];
        if (fault) await this.#faults.inject(fault);
        const chatting = this.#await(this.#chat.play(script));
        await Promise.all([this.#take(step), Promise.race([chatting, sleep(STEP_MS)])]);
      }
      const move = this.plans.moves?.[index];
      if (move) await this.#moves.take(move);
      await this.#faults.tick();
    }
    await this.#faults.endAll();
  }

  #take(step: Exclude<Step, Rollback>): Promise<unknown> {
    if ("misdeed" in step) return Promise.race([this.#misbehave(step), sleep(STEP_MS)]);
    if ("fault" in step) return this.#faults.inject(step);
    return Promise.race([this.#start(step), sleep(pauseFor(step))]);
  }

  async #rollBack(step: Rollback): Promise<void> {
    await this.#faults.endAll();
    this.#lostTime = await loseTime(step, {
      network: this.#network,
      people: this.#people,
      start: (action) => this.#start(action),
      settle: () => this.#settle(),
      beforeRollback: async (server, epoch) => {
        if (this.plans.moves) await moveAll(server);
        this.#fail(await this.#audit.check(server));
        this.#audit.loseEpoch(epoch);
      },
    });
    // The rows that came back must find their segments, though these have been rewritten since.
    await readStoredEvents(this.#lostTime.server, this.#roomIds);
    this.#count("fault: databases rolled back");
    this.#count("events acknowledged in lost time", this.#lostTime.eventIds.size);
  }

  async #moveAll(): Promise<void> {
    if (this.plans.moves) await Promise.all(this.#network.servers.map(moveAll));
  }

  /** Nobody has told the server, and yet it must have begun a recovery, which has to end. */
  async #checkRecovery(): Promise<void> {
    if (!this.#lostTime) return;
    const { server, epoch } = this.#lostTime;
    await this.#settle();
    if ((await epochOf(server)) === epoch)
      this.#fail([`Unnoticed: ${server.name} was rolled back`]);
    await untilRecovered(server, PATIENCE_MS);
  }

  async #watch(device: Device): Promise<void> {
    while (this.#watching) await device.sync({ timeout: PATIENCE_MS });
  }

  #start(action: Action): Promise<void> {
    this.#count("actions");
    return this.#await(this.#people.act(action), polls(action) ? 0 : 1);
  }

  #misbehave(step: Misdeed): Promise<void> {
    this.#count(`dishonest peer: ${step.misdeed}`);
    return this.#await(this.#peer.commit(step));
  }

  /** Keeps the servers from counting as settled until the work ends, unless it has no weight. */
  async #await(work: Promise<unknown>, weight = 1): Promise<void> {
    this.#unanswered += weight;
    await work.catch((error) => this.#fail([String(error)]));
    this.#unanswered -= weight;
  }

  #settle(): Promise<string[]> {
    this.#states.clear();
    return this.#network.settle(this.#people.roomIds, () => this.#unanswered > 0);
  }

  /** Checks what the servers owe each other unprompted. Returns the users with a sync waiting. */
  async #checkDelivery(): Promise<string[]> {
    const waiting = await this.#settle();
    await this.#readGraphs();
    for (const [room, graph] of this.graphs.entries())
      this.#fail(invariants.delivered(graph, this.#acknowledgedIn(room), this.#network.users));
    return waiting;
  }

  async #checkWakes(waiting: string[]): Promise<void> {
    this.#watching = false;
    await Promise.all(USERS.map((user) => this.#endPoll(user, waiting)));
    await this.#faults.untilEvicted();
  }

  /** A message to itself ends a client's long poll. Any event that comes with it had woken nobody. */
  async #endPoll(user: number, waiting: string[]): Promise<void> {
    const {
      polling,
      user: { userId, server },
    } = this.#people.devices[user];
    if (!polling) return;
    await this.#people.act({ does: "to-device", user, room: 0, target: user });
    const { events, toDevice } = await polling;
    const tags = this.#people.acknowledged.filter(({ action }) => action.user === user);
    const wasEnded = toDevice.some(({ content }) => content.tag === tags.at(-1)?.tag);
    if (!wasEnded || !waiting.includes(userId) || this.#faults.lostWakes.has(server)) return;
    this.#fail(events.map(({ event_id }) => `Unwoken: ${userId} waited for ${short(event_id)}`));
  }

  /**
   * Matrix merges branches only when somebody speaks. So each server that is out of a room rejoins
   * if it may, each speaks, and the creator speaks last. Returns the ID of that event in each room.
   */
  async #close(): Promise<string[]> {
    const people = this.#people;
    const lasts: string[] = [];
    for (const [room, { creator }] of this.#plan.rooms.entries()) {
      for (let round = 1; ; round++) {
        const others = SERVERS.filter((server) => server !== homeOf(creator));
        await Promise.all(others.map((server) => this.#speakFrom(server, room)));
        await this.#settle();
        lasts[room] = (
          await ok((await people.act({ does: "send", user: creator, room }))!)
        ).event_id;
        await this.#settle();
        const disagreements = await this.#compareServers(room);
        if (round === CLOSING_ROUNDS) this.#fail(disagreements);
        if (round === CLOSING_ROUNDS || disagreements.length === 0) break;
      }
    }
    return lasts;
  }

  async #speakFrom(server: number, room: number): Promise<void> {
    const people = this.#people;
    const via = [homeOf(this.#plan.rooms[room].creator)];
    const users = USERS.filter((user) => homeOf(user) === server);
    const attempts: Action[] = [
      ...users.map((user) => ({ does: "send" as const, user, room })),
      ...users.map((user) => ({ does: "join" as const, user, room, via })),
    ];
    for (const action of attempts) if ((await people.act(action))?.status === 200) return;
  }

  /** The users whom the creator's server has in a room, and its state. */
  async #membersOf(room: number): Promise<{ members: Device[]; state: Map<string, string> }> {
    const { devices } = this.#people;
    const state = await this.#stateFor(devices[this.#plan.rooms[room].creator], room);
    const isJoined = (userId: string) =>
      state.some(({ state_key, content }) => state_key === userId && content.membership === "join");
    return {
      members: devices.filter(({ user }) => isJoined(user.userId)),
      state: stateMapOf(state),
    };
  }

  async #compareServers(room: number): Promise<string[]> {
    const { members, state } = await this.#membersOf(room);
    const found: string[] = [];
    for (const device of members) {
      const theirs = stateMapOf(await this.#stateFor(device, room));
      found.push(...invariants.sameState(`Diverged: ${device.user.server.name}`, theirs, state));
    }
    return found;
  }

  #stateFor({ user }: Device, room: number): Promise<Json[]> {
    const key = `${user.server.name} ${room}`;
    if (!this.#states.has(key)) {
      const reading = user.get(path`/rooms/${this.#people.roomIds[room]}/state`);
      this.#states.set(
        key,
        reading.then((reply) => (reply.status === 403 ? [] : ok(reply))),
      );
    }
    return this.#states.get(key)!;
  }

  async #checkClients(): Promise<void> {
    await Promise.all(this.#people.devices.map((device) => this.#checkState(device)));
  }

  /** Syncs once more, and compares the client's memberships and state with its server's. */
  async #checkState(device: Device): Promise<void> {
    const { user, mirrors, options } = device;
    await device.sync();
    const { joined_rooms } = await ok(user.get("/joined_rooms"));
    for (const [room, roomId] of this.#people.roomIds.entries()) {
      const { membership, state } = mirrors.get(roomId)!;
      const label = `View: ${user.userId} (${options.dialect})`;
      if ((membership === "join") !== joined_rooms.includes(roomId))
        this.#fail([`${label} wrongly takes its membership for ${membership}`]);
      if (membership !== "join") continue;
      const truth = stateMapOf(await this.#stateFor(device, room));
      // `/sync` has no way to say that resolution removed a piece of state outright.
      const sayable = [...state].filter(([key]) => options.dialect === "sliding" || truth.has(key));
      this.#fail(invariants.sameState(label, new Map(sayable), truth));
    }
  }

  /** Compares the client's timeline with its server's, which it returns. */
  async #checkHistory(device: Device, roomId: string): Promise<Json[]> {
    const built = await device.mirrors.get(roomId)!.history((from) => device.scroll(roomId, from));
    const history = (await Array.fromAsync(device.scroll(roomId))).toReversed();
    const [mine, theirs] = [built, history.map(({ event_id }) => event_id)].map((ids) =>
      ids.map(short).join(" "),
    );
    const label = `View: ${device.user.userId} (${device.options.dialect})`;
    if (mine !== theirs) this.#fail([`${label} has the timeline\n  ${mine}, not\n  ${theirs}`]);
    return history;
  }

  async #checkOutcome(lasts: string[]): Promise<void> {
    const people = this.#people;
    const lost = this.#lostTime?.eventIds ?? new Set();
    await this.#checkClients();
    const rooms = [];
    for (const [room, roomId] of people.roomIds.entries()) {
      const { members, state } = await this.#membersOf(room);
      const readers = [];
      for (const device of members)
        readers.push({ user: device.user, history: await this.#checkHistory(device, roomId) });
      rooms.push({ members, state, readers });
    }
    await this.#readGraphs();

    for (const [room, { members, state, readers }] of rooms.entries()) {
      const graph = this.graphs[room];
      const last = graph.events.get(lasts[room])!;
      const resolved = new Map(
        [...last.after.values()].map((id) => [keyOf(graph.events.get(id)!.pdu), id]),
      );
      const home = this.#network.servers[homeOf(this.#plan.rooms[room].creator)];
      const acknowledged = this.#acknowledgedIn(room);
      const inRoom = acknowledged.filter((event) => event === last || last.ancestors.has(event.id));
      this.#fail(
        invariants.storedOnce(
          graph,
          people.acknowledged.filter(({ action }) => action.room === room),
        ),
      );
      this.#fail(invariants.delivered(graph, acknowledged, this.#network.users));
      for (const server of this.#network.servers)
        this.#fail(invariants.oneWriter(graph, server, lost));
      this.#fail(invariants.nothingInvalid(graph, this.#peer.confession));
      this.#fail(
        await Array.fromAsync(invariants.merged(graph, last, home, this.#peer.confession)),
      );
      this.#fail(invariants.sameState(`Misresolved: ${home.name}`, state, resolved));
      for (const reader of readers) this.#fail(invariants.readable(graph, inRoom, reader));
      this.#count("events acknowledged", acknowledged.length);
      this.#count(
        "events acknowledged, but soft-failed and never merged",
        acknowledged.length - inRoom.length,
      );
      this.#countOutcomes(room, members);
    }
    for (const device of people.devices)
      this.#fail(invariants.nothingForbidden(this.graphs, device, lost));
    this.#fail(invariants.toDeviceOnce(people));
    this.#fail(invariants.keysOnce(this.#network.claimedKeys));
    this.#count("dishonest peer: bad answers", this.#peer.badAnswers);
    this.#count("one-time keys claimed", this.#network.claimedKeys.splice(0).length);
    this.#count(
      "to-device messages",
      people.acknowledged.filter(({ action }) => action.does === "to-device").length,
    );
  }

  #countOutcomes(room: number, members: Device[]): void {
    const { devices, roomIds } = this.#people;
    const graph = this.graphs[room];
    const isHonest = (event: GraphEvent | undefined) =>
      !event?.pdu.sender.endsWith(`:${this.#network.peer.name}`);
    for (const [server, copies] of graph.copies) {
      for (const outcome of ["soft-failed", "rejected"]) {
        const refused = [...copies].filter(([, copy]) => copy.outcome === outcome);
        this.#count(`copies ${outcome}`, refused.length);
        const { length } = refused.filter(([id]) => isHonest(graph.events.get(id)));
        if (this.#plan.calm && length > 0)
          this.#fail([`Refused: ${server.name} ${outcome} ${length} events in a calm room`]);
      }
    }
    const copies = [...graph.copies.values()].flatMap((each) => [...each.values()]);
    const backfilled = copies.filter(({ outcome, live }) => outcome === "accepted" && !live);
    this.#count("copies backfilled", backfilled.length);
    const { claims } = this.#peer.confession;
    const onItsWord = [...graph.copies.values()].flatMap((each) =>
      [...each].filter(([id, { outcome }]) => claims.has(id) && outcome === "accepted"),
    );
    this.#count("copies accepted on a false claim of state", onItsWord.length);
    const merges = [...graph.events.values()].filter(({ pdu }) => pdu.prev_events.length > 1);
    this.#count("events that merge branches", merges.length);
    // A server cannot always apply a ban that was made before its join had been heard of.
    const believers = devices.filter(
      ({ mirrors }) => mirrors.get(roomIds[room])!.membership === "join",
    );
    this.#count(
      "users never told that they are out",
      believers.filter((each) => !members.includes(each)).length,
    );
  }

  #acknowledgedIn(room: number): GraphEvent[] {
    return this.#people.acknowledged.flatMap(
      (each) => invariants.eventOf(this.graphs[room], each) ?? [],
    );
  }

  async #readGraphs(): Promise<void> {
    const lost = this.#lostTime?.eventIds ?? new Set();
    const reading = this.#plan.rooms.map(({ version }, room) =>
      Graph.read(
        this.#network.servers,
        { roomId: this.#people.roomIds[room], version, lost },
        this.#peer.confession,
      ),
    );
    this.graphs = await Promise.all(reading);
  }

  #count(what: string, times = 1): void {
    this.counts.set(what, (this.counts.get(what) ?? 0) + times);
  }

  #fail(violations: Iterable<string>): void {
    this.violations.push(...violations);
  }
}

function pauseFor(step: Action & { overlaps: boolean }): number {
  if (step.overlaps || polls(step)) return 2;
  return step.does === "flood" ? 10 * STEP_MS : STEP_MS;
}

const polls = ({ does }: Action): boolean => does === "sync" || does === "lose-sync";
