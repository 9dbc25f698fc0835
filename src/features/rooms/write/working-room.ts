import {
  isMembership,
  type StateKey,
  type StateLookup,
  stateKeyId,
} from "../../../protocol/events.ts";
import type { SignedEvent } from "../../../protocol/event-signing.ts";
import type { EventId, RoomId } from "../../../protocol/identifiers.ts";
import type { RoomRules } from "../../../protocol/room-versions.ts";
import { canonicalJson } from "../../../protocol/canonical-json.ts";
import { redact } from "../../../protocol/redaction.ts";
import { historyVisibilityOf } from "../../../protocol/visibility.ts";
import {
  findEvents,
  type NewEvent,
  type Redaction,
  type StoredEvent,
} from "../../../store/events.ts";
import type { Slot } from "../../../store/commit.ts";
import { findCurrentState, type StateChange } from "../../../store/room-state.ts";
import type { Extremity, RoomHead } from "../../../store/rooms.ts";
import type { Query } from "../../../store/sql.ts";
import type { Transaction } from "../../../store/transactions.ts";
import type { Server } from "../../server.ts";

/** Pieces of state by `stateKeyId`, with null where the room is known not to have one. */
export type StateEntries = Map<string, StoredEvent | null>;

/** What a commit will write. */
export interface Pending {
  /** How many stream positions it takes. */
  slots: number;
  /** Runs first, and is for rows that the rest depend on or that must commit with them. */
  preamble: Query<unknown>[];
  events: NewEvent[];
  stateChanges: StateChange[];
  redactions: Redaction[];
  transactions: { transaction: Transaction; key: number }[];
  /** Runs after the events are in, for tables that follow the room. It may use slots. */
  statements: Query<unknown>[];
  joinedChange: number;
  invitedChange: number;
}

export const HISTORY_VISIBILITY: StateKey = { type: "m.room.history_visibility", stateKey: "" };

/** A room at one revision, with the changes that the next commit will make to it. */
export class WorkingRoom {
  readonly server: Server;
  readonly id: RoomId;
  readonly rules: RoomRules;
  /** Undefined for a room that this commit creates. */
  readonly revision: string | undefined;
  extremities: readonly Extremity[];
  /** The state that has been loaded or changed. The next commit starts from it. */
  readonly entries: StateEntries;
  readonly pending: Pending = {
    slots: 0,
    statements: [],
    preamble: [],
    events: [],
    stateChanges: [],
    redactions: [],
    transactions: [],
    joinedChange: 0,
    invitedChange: 0,
  };

  constructor(
    server: Server,
    room: { id: RoomId; rules: RoomRules; head: RoomHead | undefined; entries: StateEntries },
  ) {
    this.server = server;
    this.id = room.id;
    this.rules = room.rules;
    this.revision = room.head?.revision;
    this.extremities = room.head?.extremities ?? [];
    this.entries = room.entries;
  }

  /** Fetches whichever of these pieces of state are not yet in hand. */
  async load(keys: readonly StateKey[]): Promise<void> {
    const missing = missingFrom(this.entries, keys);
    if (missing.length === 0) return;
    const isNew = this.revision === undefined;
    const found = isNew ? [] : await this.server.db.run(findCurrentState(this.id, missing));
    remember(this.entries, missing, found);
  }

  /** Throws for state that was never loaded, which must not pass for state that is absent. */
  readonly state = ((type: string, stateKey: string): StoredEvent | undefined => {
    const entry = this.entries.get(stateKeyId(type, stateKey));
    if (entry === undefined) throw new Error("Room state was read before it was loaded");
    return entry ?? undefined;
  }) satisfies StateLookup;

  membershipOf(userId: string): unknown {
    return this.state("m.room.member", userId)?.pdu.content.membership ?? "leave";
  }

  async findEvent(id: EventId): Promise<StoredEvent | undefined> {
    const pending = this.pending.events.find((event) => event.id === id);
    return pending ?? (await this.server.db.run(findEvents(this.id, [id])))[0];
  }

  /** Takes the next stream position, which also makes the room count as changed. */
  takeSlot(): Slot {
    return -++this.pending.slots;
  }

  /** Adds an authorised event to the end of the timeline. */
  append({ id, pdu, json }: SignedEvent): StoredEvent {
    const key = this.takeSlot();
    const event = { key, id, roomId: this.id, pdu };
    const replaced = pdu.state_key === undefined ? undefined : this.state(pdu.type, pdu.state_key);
    this.pending.events.push({
      ...event,
      json,
      visibility: historyVisibilityOf(this.state(HISTORY_VISIBILITY.type, "")?.pdu.content),
      senderMember: this.state("m.room.member", pdu.sender)?.key,
      replaces: replaced?.key,
    });
    this.extremities = [
      ...this.extremities.filter((extremity) => !pdu.prev_events.includes(extremity.id)),
      { id, depth: pdu.depth },
    ];
    if (pdu.state_key !== undefined) this.#setState(event, pdu.state_key, replaced);
    return event;
  }

  #setState(event: StoredEvent, stateKey: string, replaced: StoredEvent | undefined): void {
    const { type, content } = event.pdu;
    const membership =
      type === "m.room.member" && isMembership(content.membership) ? content.membership : undefined;
    if (membership) {
      const before = replaced?.pdu.content.membership;
      this.pending.joinedChange += Number(membership === "join") - Number(before === "join");
      this.pending.invitedChange += Number(membership === "invite") - Number(before === "invite");
    }
    const { key } = event;
    this.pending.stateChanges.push({ type, stateKey, position: key, eventKey: key, membership });
    this.entries.set(stateKeyId(type, stateKey), event);
  }

  /** Erases an event's content, here and in D1. Later events are authorised by what is left. */
  async redact(target: StoredEvent, by: StoredEvent): Promise<void> {
    const pdu = redact(target.pdu, this.rules);
    this.pending.redactions.push({ key: target.key, json: canonicalJson(pdu), by: by.key });
    if (pdu.state_key === undefined) return;
    await this.load([{ type: pdu.type, stateKey: pdu.state_key }]);
    if (this.state(pdu.type, pdu.state_key)?.id === target.id) {
      this.entries.set(stateKeyId(pdu.type, pdu.state_key), { ...target, pdu });
    }
  }
}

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
  for (const event of found)
    entries.set(stateKeyId(event.pdu.type, event.pdu.state_key ?? ""), event);
}
