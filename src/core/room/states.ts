// The state of a room at any event, held as its difference from the current state at some position.
import { type StateKey, stateKeyId, stateKeyIdOf } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { EVENTS_PER_CALL, readInPages } from "../../store/database/in-pages.ts";
import type { Slot } from "../../store/room/commit.ts";
import {
  findStateRefs,
  type GraphEvent,
  type StateRef,
  type StoredState,
} from "../../store/room/event-graph.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import {
  findCurrentState,
  findStateVersions,
  readStateBetween,
  type StateVersion,
} from "../../store/room/room-state.ts";
import {
  type DeltaEntry,
  findDeltas,
  keepDelta,
  stageDelta,
} from "../../store/room/state-deltas.ts";
import { refTo, type StoredLookup, type WorkingRoom } from "./working-room.ts";
import type { ClaimedState } from "./writes.ts";

interface Layer {
  /** The layer's key in state_deltas, once it is stored. */
  key?: Slot;
  entries: ReadonlyMap<string, DeltaEntry>;
}

/** A state of a room: its current state as of some position, with layers of changes over it. */
export interface RoomState {
  base: Slot;
  layers: readonly Layer[];
}

/** A piece of state on which some states disagree, and what each of them has. */
export interface Difference extends StateKey {
  values: (StateRef | null)[];
}

/** Each layer costs every reader of an event a look-up, so more layers than this are merged. */
const MAX_LAYERS = 16;
/** A state that differs from the current one in no more pieces than this is stored as that difference. */
const NEAR = 20;
/** Deltas beyond this many entries are stored ahead of the commit, in calls of their own. */
const DELTA_ENTRIES_PER_COMMIT = 4000;

const idOf = ({ type, stateKey }: StateKey): string => stateKeyId(type, stateKey);

const byId = <Item extends StateKey>(items: readonly Item[]): Map<string, Item> =>
  new Map(items.map((item) => [idOf(item), item]));

/** The entries that a state's layers override, by `stateKeyId`. Its base gives all the others. */
export const overlaid = ({ layers }: RoomState, id: string): DeltaEntry | undefined =>
  layers.findLast(({ entries }) => entries.has(id))?.entries.get(id);

/** The change that leads from the first of two compared states to the second. */
export const toEntry = ({ type, stateKey, values }: Difference): DeltaEntry => ({
  type,
  stateKey,
  event: values[1] ?? null,
});

export function withChanges(state: RoomState, changes: readonly DeltaEntry[]): RoomState {
  if (changes.length === 0) return state;
  const layers = [...state.layers, { entries: byId(changes) }];
  if (layers.length <= MAX_LAYERS) return { ...state, layers };
  // The first layer may be a large one that many events share.
  const merged = new Map(layers.slice(1).flatMap(({ entries }) => [...entries]));
  return { ...state, layers: [...layers.slice(0, 1), { entries: merged }] };
}

export function withEvent(state: RoomState, event: StoredEvent): RoomState {
  if (event.pdu.state_key === undefined) return state;
  const ref = refTo(event);
  return withChanges(state, [{ type: ref.type, stateKey: ref.stateKey, event: ref }]);
}

/** The versions of the pieces of state that changed between two positions, by `stateKeyId`. */
interface Changes {
  after: number;
  upTo: number;
  versions: Map<string, StateVersion[]>;
}

/**
 * Reads, compares and stores the states of a room, at a cost that follows how far they are from
 * each other and not how large they are. All but the current state are read from D1, so a write
 * that uses them must not follow a change of state in the same commit.
 */
export class States {
  readonly #room: WorkingRoom;
  readonly #layers = new Map<Slot, Layer>();
  readonly #after = new Map<EventId, RoomState>();
  /** What `compare` has read: the latest range of changes, and single versions by position and ID. */
  #changes: Changes | undefined;
  readonly #versions = new Map<string, StateVersion | undefined>();
  readonly #layerNames = new Map<Layer, string>();
  /** By the name of the state that was given. */
  readonly #simplified = new Map<string, RoomState>();
  readonly #resolutions: { forks: readonly RoomState[]; resolved: RoomState }[] = [];

  constructor(room: WorkingRoom) {
    this.#room = room;
  }

  get current(): RoomState {
    return { base: this.#room.statePosition, layers: [] };
  }

  async #loadLayers(events: readonly GraphEvent[]): Promise<void> {
    const keys = new Set(events.flatMap(({ state }) => state?.deltas ?? []));
    const missing = [...keys].filter((key) => !this.#layers.has(key));
    for (const { key, entries } of await findDeltas(this.#room.server.db, missing)) {
      this.#layers.set(key, { key, entries: byId(entries) });
    }
  }

  #storedBefore({ state }: GraphEvent): RoomState {
    if (!state) throw new Error("The state at an event is unknown");
    return { base: state.base, layers: state.deltas.flatMap((key) => this.#layers.get(key) ?? []) };
  }

  /** The state that is stored for an event. */
  async before(event: GraphEvent): Promise<RoomState> {
    await this.#loadLayers([event]);
    return this.#storedBefore(event);
  }

  /** The state after each of these events, all of which have a known state before them. */
  async after(events: readonly GraphEvent[]): Promise<RoomState[]> {
    await this.#loadLayers(events);
    return events.map((event) => {
      const state = this.#after.get(event.id) ?? this.following(event, this.#storedBefore(event));
      this.#after.set(event.id, state);
      return state;
    });
  }

  following(event: GraphEvent, before: RoomState): RoomState {
    // An outlier has a state only if it was backfilled and failed the auth checks there.
    const failed = event.outcome === "rejected" || (event.outcome === "outlier" && event.state);
    return failed ? before : withEvent(before, event);
  }

  /** The state that another server says a room had. The events that we lack are left out. */
  async claimed({ base, added, removed }: Omit<ClaimedState, "eventId">): Promise<RoomState> {
    const { server, id: roomId } = this.#room;
    const refs = await readInPages(server.db, [...removed, ...added], (ids) =>
      findStateRefs(roomId, ids),
    );
    const isAdded = new Set(added);
    const changes = refs.map((ref) => ({
      type: ref.type,
      stateKey: ref.stateKey,
      event: isAdded.has(ref.id) ? ref : null,
    }));
    return withChanges({ base, layers: [] }, changes);
  }

  /**
   * The same state as its difference from the current one, where that is small or much shorter.
   * A branch that runs beside another would otherwise gather a layer for each of its changes.
   */
  async simplify(state: RoomState): Promise<RoomState> {
    const { base, layers } = state;
    const isStored = layers.every(({ key }) => key !== undefined);
    if (base === this.current.base && layers.length <= 1 && isStored) return state;
    const name = this.#nameOf(state);
    const known = this.#simplified.get(name);
    if (known) return known;

    const differences = await this.compare([this.current, state]);
    const size = layers.reduce((sum, { entries }) => sum + entries.size, 0);
    const isShorter = differences.length <= Math.max(NEAR, size / 2);
    const simple = isShorter ? withChanges(this.current, differences.map(toEntry)) : state;
    this.#simplified.set(name, simple);
    return simple;
  }

  /**
   * A cache key: states with the same name are equal. A small layer is named by its entries, and a
   * large one by its identity.
   */
  #nameOf({ base, layers }: RoomState): string {
    const names = layers.map((layer) => {
      let name = this.#layerNames.get(layer);
      name ??=
        layer.entries.size > NEAR
          ? String(this.#layerNames.size)
          : JSON.stringify(
              Array.from(layer.entries, ([id, { event }]) => `${event?.key} ${id}`).toSorted(),
            );
      this.#layerNames.set(layer, name);
      return name;
    });
    return [base, ...names].join();
  }

  remember(forks: readonly RoomState[], resolved: RoomState): void {
    this.#resolutions.push({ forks, resolved });
  }

  /** A remembered resolution of these states. Neither their order nor a repeat can change it. */
  recall(forks: readonly RoomState[]): RoomState | undefined {
    const namesOf = (states: readonly RoomState[]): Set<string> =>
      new Set(states.map((each) => this.#nameOf(this.#simplified.get(this.#nameOf(each)) ?? each)));
    const wanted = namesOf(forks);
    return this.#resolutions.find(
      (each) => namesOf(each.forks).symmetricDifference(wanted).size === 0,
    )?.resolved;
  }

  /** Fetches some pieces of a state. The lookup answers only for those. */
  async lookUp(state: RoomState, keys: readonly StateKey[]): Promise<StoredLookup> {
    const room = this.#room;
    const inBase = keys.filter((key) => !overlaid(state, idOf(key)));
    let fromBase = room.state;
    if (state.base === room.statePosition) {
      await room.load(inBase);
    } else {
      const found = await readInPages(
        room.server.db,
        state.base === 0 ? [] : inBase,
        (page) => findCurrentState(room.id, page, state.base),
        EVENTS_PER_CALL,
      );
      const events = new Map(found.map((event) => [stateKeyIdOf(event), event]));
      fromBase = (type, stateKey) => events.get(stateKeyId(type, stateKey));
    }
    await room.graph.load(keys.flatMap((key) => overlaid(state, idOf(key))?.event?.id ?? []));
    return (type, stateKey) => {
      const entry = overlaid(state, stateKeyId(type, stateKey));
      if (!entry) return fromBase(type, stateKey);
      return entry.event ? room.graph.find(entry.event.id) : undefined;
    };
  }

  /** The IDs of the events that some pieces of a state hold. */
  async idsIn(state: RoomState, keys: readonly StateKey[]): Promise<EventId[]> {
    const held = await this.#versionsAt(
      state.base,
      keys.filter((key) => !overlaid(state, idOf(key))),
    );
    return keys.flatMap(
      (key) => (overlaid(state, idOf(key))?.event ?? held.get(idOf(key)))?.id ?? [],
    );
  }

  async compare(states: readonly RoomState[]): Promise<Difference[]> {
    const isShared = (layer: Layer, depth: number): boolean =>
      states.every(({ layers }) => layers[depth] === layer);
    const layered = new Map(
      states.flatMap(({ layers }) =>
        layers.flatMap((layer, depth) => (isShared(layer, depth) ? [] : [...layer.entries])),
      ),
    );
    const { upTo, versions } = await this.#changesAmong(states.map(({ base }) => base));
    const unchanged = [...layered]
      .filter(([id]) => !versions.has(id) && states.some((state) => !overlaid(state, id)))
      .map(([, key]) => key);
    const held = await this.#versionsAt(upTo, unchanged);

    const valueIn = (state: RoomState, id: string): StateRef | null => {
      const entry = overlaid(state, id);
      if (entry) return entry.event;
      const holds = ({ since, until }: StateVersion): boolean =>
        since <= state.base && state.base < until;
      return versions.get(id)?.find(holds) ?? held.get(id) ?? null;
    };
    return [...new Map<string, StateKey>([...layered, ...byId([...versions.values()].flat())])]
      .map(([id, { type, stateKey }]) => ({
        type,
        stateKey,
        values: states.map((state) => valueIn(state, id)),
      }))
      .filter(({ values }) => values.some((value) => value?.id !== values[0]?.id));
  }

  /** The changes in a range that covers all these positions. */
  async #changesAmong(positions: readonly number[]): Promise<Changes> {
    const range = { after: Math.min(...positions), upTo: Math.max(...positions) };
    if (range.after === range.upTo) return { ...range, versions: new Map() };
    const known = this.#changes;
    if (known && known.after <= range.after && range.upTo <= known.upTo) return known;
    const changed = await Array.fromAsync(
      readStateBetween(this.#room.server.db, this.#room.id, range),
    );
    this.#changes = { ...range, versions: Map.groupBy(changed.flat(), idOf) };
    return this.#changes;
  }

  async #versionsAt(at: number, keys: readonly StateKey[]): Promise<Map<string, StateVersion>> {
    const { server, id: roomId } = this.#room;
    const nameOf = (key: StateKey): string => `${at} ${idOf(key)}`;
    const missing = keys.filter((key) => !this.#versions.has(nameOf(key)));
    const found = await readInPages(server.db, missing, (page) =>
      findStateVersions(roomId, page, at),
    );
    for (const key of missing) this.#versions.set(nameOf(key), undefined);
    for (const version of found) this.#versions.set(nameOf(version), version);
    return byId(keys.flatMap((key) => this.#versions.get(nameOf(key)) ?? []));
  }

  /**
   * Adds a state's unstored layers to the commit, and returns how an event's row refers to that
   * state.
   */
  async store({ base, layers }: RoomState): Promise<StoredState> {
    const deltas: Slot[] = [];
    for (const layer of layers) {
      layer.key ??= await this.#storeDelta([...layer.entries.values()]);
      this.#layers.set(layer.key, layer);
      deltas.push(layer.key);
    }
    return { base, deltas };
  }

  async #storeDelta(entries: readonly DeltaEntry[]): Promise<Slot> {
    const { pending } = this.#room;
    const total = pending.deltas.reduce((sum, each) => sum + each.entries.length, entries.length);
    if (total <= DELTA_ENTRIES_PER_COMMIT || entries.length <= NEAR) {
      const key = this.#room.takeSlot();
      pending.deltas.push({ key, entries });
      return key;
    }
    const isPending = ({ event }: DeltaEntry): boolean => event !== null && event.key < 0;
    const key = await this.stage(entries.filter((entry) => !isPending(entry)));
    pending.deltas.push({ key, entries: entries.filter(isPending) });
    return key;
  }

  /** Stores a delta ahead of the commit. It expires unless the commit succeeds. */
  async stage(entries: readonly DeltaEntry[]): Promise<number> {
    const key = await stageDelta(this.#room.server.db, entries);
    this.#room.pending.statements.push(keepDelta(key));
    return key;
  }

  /** Makes a state the room's current one, from a stream position on. */
  adopt(differences: readonly Difference[], position: Slot): void {
    for (const {
      type,
      stateKey,
      values: [from = null, to = null],
    } of differences) {
      this.#room.changeState({ type, stateKey, position, from, to });
      this.#room.takesNoMoreWrites = true;
    }
  }
}

const shared = new WeakMap<WorkingRoom, States>();

/** All the PDUs in a commit share one `States`, since one may rest on another's new deltas. */
export function statesOf(room: WorkingRoom): States {
  const states = shared.get(room) ?? new States(room);
  shared.set(room, states);
  return states;
}
