import { exactJson } from "../../protocol/canonical-json.ts";
import { referenceTo, type SignedEvent } from "../../protocol/event-signing.ts";
import {
  authEventIds,
  isMembership,
  type Pdu,
  prevEventIds,
  type RoomEvent,
  type StateKey,
  stateKeyId,
  stateKeyIdOf,
} from "../../protocol/events.ts";
import {
  type EventId,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import { redact } from "../../protocol/redaction.ts";
import type { RoomRules } from "../../protocol/room-versions.ts";
import { historyVisibilityOf } from "../../protocol/visibility.ts";
import { EVENTS_PER_CALL, readInPages } from "../../store/database/in-pages.ts";
import type { Query, Sql } from "../../store/database/sql.ts";
import type { PendingMarker } from "../../store/ephemeral/read-markers.ts";
import type { Slot } from "../../store/room/commit.ts";
import type { StateRef } from "../../store/room/event-graph.ts";
import {
  type EventRow,
  type Redaction,
  type StateBefore,
  type StoredEvent,
} from "../../store/room/events.ts";
import type { MembershipChange } from "../../store/room/memberships.ts";
import { insertProvisional } from "../../store/room/provisional-events.ts";
import type { ServerChange } from "../../store/room/room-servers.ts";
import { findCurrentState, type StateChange } from "../../store/room/room-state.ts";
import type { Extremity, RoomHead } from "../../store/room/rooms.ts";
import type { Delta } from "../../store/room/state-deltas.ts";
import type { Transaction } from "../../store/room/transactions.ts";
import type { FoundEvent } from "../../store/segments/recall.ts";
import { type Gap, putGap } from "../../store/timeline/gaps.ts";
import type { Server } from "../server/server.ts";
import type { CommitHook } from "./commit-hook.ts";
import { EventGraph } from "./event-graph.ts";

/** Pieces of state by `stateKeyId`, with null where the room is known not to have one. */
export type StateEntries = Map<string, StoredEvent | null>;

export type StoredLookup = (type: string, stateKey: string) => StoredEvent | undefined;

/** A forward extremity, as the room's row stores it in JSON. */
interface ForwardExtremity extends Extremity {
  /** A gap has been opened, and no event that clients see has followed it yet. */
  hidesGap?: boolean;
  /** How many pieces of its state have lost to the current state, summed over all resolutions. */
  lag?: number;
  /**
   * Set if the branch follows our latest event: the last few events that are known to, ending with
   * the extremity. A branch that forks from one of them follows ours too.
   */
  afterOurs?: EventId[];
  /**
   * The key of a state delta with the changes that later commits must still make. See adoption.ts.
   */
  unadopted?: number;
}

/** What a commit will write. */
export interface Pending {
  /** How many stream positions the commit takes. With none, there is nothing to commit. */
  slots: number;
  /** The moved events that the commit changes or refers to. It first brings them back to D1. */
  recalled: Map<EventId, FoundEvent>;
  /** Every event, whatever its outcome. */
  rows: EventRow[];
  /** The events at the end of the timeline, which syncs will bring. */
  events: StoredEvent[];
  /** Older events that backfill has put in the timeline, or whose withheld content has arrived. */
  lateEvents: StoredEvent[];
  /**
   * An event that was built for this commit. If the reply from D1 is lost, it shows whether the
   * commit landed.
   */
  probeEventId: EventId | undefined;
  deltas: Delta[];
  stateChanges: StateChange[];
  memberships: MembershipChange[];
  servers: ServerChange[];
  joinedChange: number;
  invitedChange: number;
  /** Set if the commit ends a partial state, which began at `since`. */
  becameWhole: { since: number; position: Slot } | undefined;
  redactions: Redaction[];
  transactions: { transaction: Transaction; key: Slot }[];
  /** Receipts and fully read markers. */
  markers: PendingMarker[];
  /** What must hold before the commit writes anything. They share one guard with its revision. */
  conditions: Sql[];
  /**
   * Further statements, such as the commit hooks'. They run after the events are stored, and may
   * use slots.
   */
  statements: Query<unknown>[];
}

const emptyPending = (): Pending => ({
  slots: 0,
  recalled: new Map(),
  rows: [],
  events: [],
  lateEvents: [],
  probeEventId: undefined,
  deltas: [],
  stateChanges: [],
  memberships: [],
  servers: [],
  joinedChange: 0,
  invitedChange: 0,
  becameWhole: undefined,
  redactions: [],
  transactions: [],
  markers: [],
  conditions: [],
  statements: [],
});

export const HISTORY_VISIBILITY: StateKey = { type: "m.room.history_visibility", stateKey: "" };

/** A room at one revision, with the changes that the next commit will make to it. */
export class WorkingRoom {
  readonly server: Server;
  readonly id: RoomId;
  readonly rules: RoomRules;
  readonly hooks: readonly CommitHook[];
  /** Undefined for a room whose row this commit makes. */
  readonly revision: string | undefined;
  /** The room has no timeline here yet, so its version may rest on another server's word alone. */
  readonly hasNoTimeline: boolean;
  readonly hasSegments: boolean;
  extremities: readonly ForwardExtremity[];
  statePosition: Slot;
  /** While the state lacks members, the position at which it was adopted. See partial-state.ts. */
  partialSince: Slot | null;
  partialBefore: Slot;
  joinedCount: number;
  localJoined: number;
  /** The current state that has been loaded or changed. The next commit starts from it. */
  readonly entries: StateEntries;
  /**
   * The state has changed in ways that `entries` does not show, so the commit takes no more writes.
   */
  takesNoMoreWrites = false;
  readonly pending = emptyPending();
  readonly graph: EventGraph;
  /** The next event that clients see follows a gap, and must say so to make their syncs limited. */
  #hidesGap: boolean;

  constructor(
    server: Server,
    room: {
      id: RoomId;
      rules: RoomRules;
      hooks: readonly CommitHook[];
      head: RoomHead | undefined;
      entries: StateEntries;
    },
  ) {
    this.server = server;
    this.id = room.id;
    this.rules = room.rules;
    this.hooks = room.hooks;
    this.revision = room.head?.revision;
    this.extremities = room.head?.extremities ?? [];
    this.#hidesGap = this.extremities.some(({ hidesGap }) => hidesGap);
    this.hasNoTimeline = this.extremities.length === 0;
    this.hasSegments = room.head?.hasSegments ?? false;
    this.statePosition = room.head?.statePosition ?? 0;
    this.partialSince = room.head?.partialSince ?? null;
    this.partialBefore = room.head?.partialBefore ?? 0;
    this.joinedCount = room.head?.joinedCount ?? 0;
    this.localJoined = room.head?.localJoined ?? 0;
    this.entries = room.entries;
    this.graph = new EventGraph(server.db, room.id);
  }

  /**
   * Whether our copy of the room is up to date: a local user is in it, or was the last to leave.
   */
  get isCurrent(): boolean {
    const isEmpty = this.joinedCount === 0 && this.partialSince === null;
    return this.localJoined > 0 || (this.extremities.length > 0 && isEmpty);
  }

  /** Reads from D1 any of these pieces of current state that are not yet in `entries`. */
  async load(keys: readonly StateKey[]): Promise<void> {
    const missing = missingFrom(this.entries, keys);
    if (missing.length === 0) return;
    const isNew = this.revision === undefined;
    const found = isNew
      ? []
      : await readInPages(
          this.server.db,
          missing,
          (page) => findCurrentState(this.id, page),
          EVENTS_PER_CALL,
        );
    remember(this.entries, missing, found);
  }

  /** Throws for state that was never loaded, which must not pass for state that is absent. */
  readonly state: StoredLookup = (type, stateKey) => {
    const entry = this.entries.get(stateKeyId(type, stateKey));
    if (entry === undefined) throw new Error("Room state was read before it was loaded");
    return entry ?? undefined;
  };

  membershipOf(userId: string): unknown {
    return this.state("m.room.member", userId)?.pdu.content.membership ?? "leave";
  }

  async findEvent(id: EventId): Promise<StoredEvent | undefined> {
    const pending = this.pending.rows.find((event) => event.id === id);
    if (pending) return pending;
    await this.graph.load([id]);
    const event = this.graph.findRow(id);
    return event?.roomId === this.id ? event : undefined;
  }

  /** Has the commit bring an event back to D1, if it was loaded from a segment. */
  recall(id: EventId): void {
    const copy = this.graph.movedCopyOf(id);
    if (copy) this.pending.recalled.set(id, copy);
  }

  /** Takes the next stream position, which also makes the room count as changed. */
  takeSlot(): Slot {
    return -++this.pending.slots;
  }

  /** An event's auth events, with the create event where the room's ID stands in for it. */
  authIdsOf({ pdu }: RoomEvent): EventId[] {
    const implied = this.rules.roomIdIsCreateHash && pdu.type !== "m.room.create";
    return implied ? [...authEventIds(pdu), `$${this.id.slice(1)}` as EventId] : authEventIds(pdu);
  }

  /** Adds an event that was built and authorised here to the end of the timeline. */
  append(event: SignedEvent): StoredEvent {
    const key = this.takeSlot();
    const stored = this.put({
      ...event,
      key,
      outcome: "accepted",
      relay: true,
      before: {
        base: this.statePosition,
        deltas: [],
        ...summariseStateBefore(event.pdu, this.state),
      },
      history: { position: key, offset: 0 },
    });
    this.pending.probeEventId = event.id;
    this.noteIfProvisional(event.id);
    this.advance(stored, new Set(prevEventIds(event.pdu)), [event.id]);
    this.applyToState(stored, key);
    return stored;
  }

  /** Lists the event that was just put for a recheck, if the state that authorised it is partial. */
  noteIfProvisional(id: EventId): void {
    if (this.partialSince === null) return;
    const arrival = -this.pending.slots;
    this.pending.statements.push(insertProvisional(this.id, "unchecked", [{ id, arrival }]));
  }

  /**
   * Adds an event to the commit. Every event comes through here, whatever its origin and outcome.
   */
  put(row: Omit<EventRow, "authIds">): StoredEvent {
    const { key, id, roomId, pdu, outcome, before } = row;
    const event = { key, id, roomId, pdu };
    let { history } = row;
    if (history?.offset === 0 && this.#hidesGap) {
      history = { ...history, followsGap: true };
      this.#hidesGap = false;
    }
    this.recall(id);
    this.pending.rows.push({ ...row, history, authIds: this.authIdsOf(event) });
    if (history?.offset === 0) this.pending.events.push(event);
    else if (history) this.pending.lateEvents.push(event);
    this.graph.add({ ...event, outcome, state: before });
    return event;
  }

  /**
   * Records that history is missing before an event that is about to be put at this position.
   * `frontier` lists the missing parents, and if it is empty there is no gap.
   */
  openGap({ pdu }: RoomEvent, gap: Pick<Gap, "position" | "frontier">): void {
    if (gap.frontier.length === 0) return;
    const opened = { ...gap, filledTo: 0, ceiling: pdu.depth, openedAt: Date.now() };
    this.pending.statements.push(putGap(this.id, opened));
    this.#hidesGap = true;
  }

  /** The forward extremities as the commit stores them. */
  get extremitiesToStore(): ForwardExtremity[] {
    return this.extremities.map((each) => ({ ...each, hidesGap: this.#hidesGap || undefined }));
  }

  /** Makes an event a forward extremity in place of those that it follows. */
  advance(event: RoomEvent, retired: ReadonlySet<EventId>, afterOurs?: EventId[]): void {
    const reference = this.rules.eventIdInPdu ? referenceTo(event, this.rules) : undefined;
    this.extremities = [
      ...this.extremities.filter(({ id }) => !retired.has(id)),
      { id: event.id, depth: event.pdu.depth, reference, afterOurs },
    ];
  }

  /** Updates the current state for an event that was built on it. */
  applyToState(event: StoredEvent, position: Slot): void {
    const { type, state_key: stateKey } = event.pdu;
    if (stateKey === undefined) return;
    const replaced = this.state(type, stateKey);
    this.changeState({
      type,
      stateKey,
      position,
      from: replaced ? refTo(replaced) : null,
      to: refTo(event),
    });
    this.entries.set(stateKeyId(type, stateKey), event);
  }

  changeState(change: StateChange): void {
    this.pending.stateChanges.push(change);
    this.statePosition = change.position;
    this.countMember(change);
  }

  /** Keeps the room's counts, its servers and its local memberships in step with its state. */
  countMember({ type, stateKey, position, from, to }: StateChange): void {
    const eventKey = (to ?? from)?.key;
    if (type !== "m.room.member" || eventKey === undefined) return;

    const serverName = serverNameOf(stateKey as UserId);
    const shift = (kind: string): number =>
      Number(to?.membership === kind) - Number(from?.membership === kind);
    const joined = shift("join");
    this.joinedCount += joined;
    this.pending.joinedChange += joined;
    this.pending.invitedChange += shift("invite");
    if (joined !== 0) this.pending.servers.push({ serverName, change: joined, position });
    if (serverName !== this.server.name) return;
    this.localJoined += joined;
    const membership = to?.membership ?? "leave";
    this.pending.memberships.push({ userId: stateKey, membership, eventKey, position });
  }

  /** Erases an event's content, here and in D1. Later events are authorised by what is left. */
  async redact(target: StoredEvent, by: Slot): Promise<void> {
    const pdu = redact(target.pdu, this.rules);
    this.recall(target.id);
    this.pending.redactions.push({ key: target.key, json: exactJson(pdu), by });
    this.graph.replacePdu(target.id, pdu);
    if (pdu.state_key === undefined) return;
    await this.load([{ type: pdu.type, stateKey: pdu.state_key }]);
    const current = this.state(pdu.type, pdu.state_key);
    if (current?.id === target.id)
      this.entries.set(stateKeyId(pdu.type, pdu.state_key), { ...current, pdu });
  }
}

export function refTo({ key, id, pdu: { type, state_key = "", content } }: StoredEvent): StateRef {
  const membership =
    type === "m.room.member" && isMembership(content.membership) ? content.membership : null;
  return { key, id, type, stateKey: state_key, membership };
}

/**
 * The parts of the state before an event that its row keeps, so that reading it needs no look-up.
 */
export const summariseStateBefore = (
  pdu: Pdu,
  before: StoredLookup,
): Omit<StateBefore, "base" | "deltas"> => ({
  visibility: historyVisibilityOf(before(HISTORY_VISIBILITY.type, "")?.pdu.content),
  senderMember: before("m.room.member", pdu.sender)?.key,
  replaces: pdu.state_key === undefined ? undefined : before(pdu.type, pdu.state_key)?.key,
});

export function missingFrom(entries: StateEntries, keys: readonly StateKey[]): StateKey[] {
  const byId = new Map(keys.map((key) => [stateKeyId(key.type, key.stateKey), key]));
  return [...byId].filter(([id]) => !entries.has(id)).map(([, key]) => key);
}

export function remember(
  entries: StateEntries,
  asked: readonly StateKey[],
  found: readonly StoredEvent[],
): void {
  for (const { type, stateKey } of asked) entries.set(stateKeyId(type, stateKey), null);
  for (const event of found) entries.set(stateKeyIdOf(event), event);
}
