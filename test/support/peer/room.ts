import { authEventKeys } from "../../../src/protocol/authorisation/selection.ts";
import { contentHash, referenceTo, signEvent } from "../../../src/protocol/event-signing.ts";
import { authEventIds, prevEventIds, stateKeyId } from "../../../src/protocol/events.ts";
import { parseEvent } from "../../../src/protocol/pdu-checks.ts";
import { redact } from "../../../src/protocol/redaction.ts";
import { findRoomRules, type RoomRules } from "../../../src/protocol/room-versions.ts";
import { type SigningKey, signJson } from "../../../src/protocol/signing.ts";
import type { Json } from "../client.ts";
import type { Peer } from "./peer.ts";

export interface PeerEvent {
  id: string;
  roomId: string;
  pdu: Json;
}

/** An event, or the ID of one that the room knows. */
type Named = PeerEvent | string;

export interface Draft {
  /** `m.room.message` by default. */
  type?: string;
  /** The room's `user` by default. */
  sender?: string;
  stateKey?: string;
  content?: object;
  /** The room's tips by default. */
  prev?: Named[];
  /** By default, what the spec selects from the state after `prev`. */
  auth?: Named[];
  /** Laid over the PDU before it is hashed: `depth`, `origin_server_ts`, `redacts`, ... */
  fields?: object;
  /** The peer's own by default. */
  key?: SigningKey;
}

type State = Map<string, PeerEvent>;

export function rulesOf(version: string): RoomRules {
  const rules = findRoomRules(version);
  if (!rules) throw new Error(`No such room version: ${version}`);
  return rules;
}

export function toPeerEvent(pdu: Json, rules: RoomRules): PeerEvent {
  const parsed = parseEvent(pdu, rules);
  if ("problem" in parsed) throw new Error(`The peer got a bad PDU: ${parsed.problem}`);
  return { id: parsed.event.id, roomId: parsed.event.roomId, pdu: parsed.event.pdu };
}

const byDepth = (a: PeerEvent, b: PeerEvent) => a.pdu.depth - b.pdu.depth;

const toState = (events: PeerEvent[]): State =>
  new Map(events.map((event) => [stateKeyId(event.pdu.type, event.pdu.state_key), event]));

/**
 * A room as a scripted peer sees it. It authorises nothing, so that a test can build what an honest
 * server would not, and where branches merge the deeper of two state events wins.
 */
export class PeerRoom {
  readonly rules: RoomRules;
  /** Who sends an event unless its draft says otherwise. */
  readonly user: string;
  readonly events = new Map<string, PeerEvent>();
  /** The forward extremities. */
  tips: PeerEvent[] = [];
  /** Empty until the create event of a room that is named after it. */
  id: string;
  /** Whether the peer honours `omit_members` in a join to this room. */
  omitsMembers = false;
  readonly #peer: Peer;
  readonly #stateBefore = new Map<string, State>();

  constructor(peer: Peer, { id, version, user }: { id: string; version: string; user: string }) {
    this.#peer = peer;
    this.id = id;
    this.rules = rulesOf(version);
    this.user = user;
  }

  event(named: Named): PeerEvent {
    const event = typeof named === "string" ? this.events.get(named) : named;
    if (!event) throw new Error(`The peer does not have ${named as string}`);
    return event;
  }

  /** The current event for a piece of state. */
  state(type: string, stateKey = ""): PeerEvent {
    const event = this.#stateAfter(this.tips).get(stateKeyId(type, stateKey));
    if (!event) throw new Error(`The peer's room has no ${type} for "${stateKey}"`);
    return event;
  }

  currentState(): PeerEvent[] {
    return [...this.#stateAfter(this.tips).values()];
  }

  stateBefore(named: Named): PeerEvent[] {
    return [...(this.#stateBefore.get(this.event(named).id)?.values() ?? [])];
  }

  authChain(events: PeerEvent[]): PeerEvent[] {
    const chain = new Set(events.flatMap(({ pdu }) => this.#known(authEventIds(pdu))));
    // From version 12 the create event is an auth event of every other, though none names it.
    const create = this.events.get(`$${this.id.slice(1)}`);
    if (create && events.some(({ id }) => id !== create.id)) chain.add(create);
    for (const { pdu } of chain) for (const next of this.#known(authEventIds(pdu))) chain.add(next);
    return [...chain].toSorted(byDepth);
  }

  /** These events and those before them, deepest first, going no further than any in `stopAt`. */
  history(from: string[], stopAt: string[] = []): PeerEvent[] {
    const follow = (ids: string[]) => this.#known(ids.filter((id) => !stopAt.includes(id)));
    const found = new Set(follow(from));
    for (const { pdu } of found) for (const next of follow(prevEventIds(pdu))) found.add(next);
    return [...found].toSorted(byDepth).toReversed();
  }

  /** A PDU without its hash and signature. */
  template({ type = "m.room.message", sender = this.user, stateKey, ...draft }: Draft): Json {
    const { content = { msgtype: "m.text", body: "Hello" } } = draft;
    const prev = (draft.prev ?? this.tips).map((named) => this.event(named));
    const core: Json = {
      type,
      sender,
      content,
      ...(stateKey !== undefined && { state_key: stateKey }),
    };
    const state = this.#stateAfter(prev);
    const auth =
      draft.auth ??
      authEventKeys(core, this.rules).flatMap(
        (key) => state.get(stateKeyId(key.type, key.stateKey)) ?? [],
      );
    const refer = (named: Named) => referenceTo(this.event(named) as Json, this.rules);
    return {
      ...core,
      ...(this.id && { room_id: this.id }),
      origin_server_ts: Date.now(),
      depth: Math.max(0, ...prev.map(({ pdu }) => pdu.depth)) + 1,
      prev_events: prev.map(refer),
      auth_events: auth.map(refer),
      ...draft.fields,
    };
  }

  /** Signs an event that the peer then knows and serves, but does not build on unless told to. */
  build(draft: Draft = {}): PeerEvent {
    const { id, roomId, pdu } = signEvent(
      this.template(draft),
      this.rules,
      draft.key ?? this.#peer.key,
    );
    this.id ||= roomId;
    return this.learn({ id, roomId, pdu });
  }

  /** Like `build`, for an event with a field too long for Myelin's own code to sign it. */
  forge(draft: Draft): PeerEvent {
    const unhashed = this.template(draft);
    const pdu = { ...unhashed, hashes: { sha256: contentHash(unhashed) } };
    const { signatures } = signJson(redact(pdu, this.rules), this.#peer.key);
    return this.learn(toPeerEvent({ ...pdu, signatures }, this.rules));
  }

  /** Builds an event and makes it a tip. Nothing is sent. */
  add(draft: Draft = {}): PeerEvent {
    return this.accept(this.build(draft));
  }

  /** Adds a text message. */
  say(body: string, draft: Draft = {}): PeerEvent {
    return this.add({ content: { msgtype: "m.text", body }, ...draft });
  }

  /** Adds a member event, sent by that user unless the draft says otherwise. */
  setMembership(userId: string, membership: string, draft: Draft = {}): PeerEvent {
    const content = { membership, ...draft.content };
    return this.add({ type: "m.room.member", sender: userId, stateKey: userId, ...draft, content });
  }

  /** Stores an event. If its `prev_events` are unknown, it is taken to follow the current state. */
  learn(event: PeerEvent, stateBefore?: PeerEvent[]): PeerEvent {
    this.events.set(event.id, event);
    const ids = prevEventIds(event.pdu);
    const prev = this.#known(ids);
    const state = stateBefore
      ? toState(stateBefore)
      : this.#stateAfter(prev.length < ids.length ? this.tips : prev);
    this.#stateBefore.set(event.id, state);
    return event;
  }

  /** Stores an event and makes it a tip, in place of its `prev_events`. */
  accept(event: PeerEvent): PeerEvent {
    if (!this.events.has(event.id)) this.learn(event);
    const replaced: string[] = [event.id, ...prevEventIds(event.pdu)];
    this.tips = [...this.tips.filter(({ id }) => !replaced.includes(id)), event];
    return event;
  }

  #known(ids: string[]): PeerEvent[] {
    return ids.flatMap((id) => this.events.get(id) ?? []);
  }

  #stateAfter(events: PeerEvent[]): State {
    const states = events.map((event) => {
      const before = this.#stateBefore.get(event.id) ?? new Map();
      return event.pdu.state_key === undefined ? before : new Map([...before, ...toState([event])]);
    });
    if (states.length === 1) return states[0]!;
    return toState(states.flatMap((state) => [...state.values()]).toSorted(byDepth));
  }
}
