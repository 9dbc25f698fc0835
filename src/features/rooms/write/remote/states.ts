import { type StateKey, stateKeyId } from "../../../../protocol/events.ts";
import type { EventId } from "../../../../protocol/identifiers.ts";
import type { Slot } from "../../../../store/commit.ts";
import {
  findStateRefs,
  type GraphEvent,
  type StateRef,
  type StoredState,
} from "../../../../store/event-graph.ts";
import type { StoredEvent } from "../../../../store/events.ts";
import {
  findCurrentState,
  findStateVersions,
  listStateAt,
  listStateBetween,
  type StateVersion,
} from "../../../../store/room-state.ts";
import { type DeltaEntry, findDeltas } from "../../../../store/state-deltas.ts";
import { refTo, type StoredLookup, type WorkingRoom } from "../working-room.ts";

interface Layer {
  /** Its key in state_deltas, once it has one. */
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

/** Readers walk an event's layers for each viewer, so longer chains are merged. */
const MAX_LAYERS = 16;

const idOf = ({ type, stateKey }: StateKey): string => stateKeyId(type, stateKey);

const byId = <Item extends StateKey>(items: readonly Item[]): Map<string, Item> =>
  new Map(items.map((item) => [idOf(item), item]));

const overlaid = ({ layers }: RoomState, id: string): DeltaEntry | undefined =>
  layers.findLast(({ entries }) => entries.has(id))?.entries.get(id);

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

/**
 * Reads, compares and stores the states of a room, at a cost that follows how far they are from
 * each other and not how large they are. All but the current state need D1 to be up to date, so a
 * write that uses them must be the first of its commit.
 */
export class States {
  readonly #room: WorkingRoom;
  readonly #layers = new Map<Slot, Layer>();
  readonly #after = new Map<EventId, RoomState>();

  constructor(room: WorkingRoom) {
    this.#room = room;
  }

  get current(): RoomState {
    return { base: this.#room.statePosition, layers: [] };
  }

  /** The state after each of these events, all of which have a known state before them. */
  async after(events: readonly GraphEvent[]): Promise<RoomState[]> {
    const keys = new Set(events.flatMap(({ state }) => state?.deltas ?? []));
    const missing = [...keys].filter((key) => !this.#layers.has(key));
    for (const { key, entries } of await this.#room.server.db.run(findDeltas(missing))) {
      this.#layers.set(key, { key, entries: byId(entries) });
    }
    return events.map((event) => {
      if (!event.state) throw new Error("The state at an event is unknown");
      const layers = event.state.deltas.flatMap((key) => this.#layers.get(key) ?? []);
      const state =
        this.#after.get(event.id) ?? this.following(event, { base: event.state.base, layers });
      this.#after.set(event.id, state);
      return state;
    });
  }

  following(event: GraphEvent, before: RoomState): RoomState {
    // An outlier has a place only if it was backfilled and failed the checks there.
    const failed = event.outcome === "rejected" || (event.outcome === "outlier" && event.state);
    return failed ? before : withEvent(before, event);
  }

  /** The state that another server says these events make up. Those that we lack are left out. */
  async claimed(ids: readonly EventId[]): Promise<RoomState> {
    const { server, id } = this.#room;
    const [claimed, current] = await server.db.batch([
      findStateRefs(id, ids).map(byId),
      listStateAt(id, this.current.base).map(byId),
    ]);
    const changes = [...new Map<string, StateKey>([...current, ...claimed])]
      .filter(([key]) => claimed.get(key)?.id !== current.get(key)?.id)
      .map(([key, { type, stateKey }]) => ({ type, stateKey, event: claimed.get(key) ?? null }));
    return withChanges(this.current, changes);
  }

  /** Every event of a state, by `stateKeyId`. */
  async list(state: RoomState): Promise<Map<string, StateRef>> {
    const all: Map<string, StateRef> = byId(
      await this.#room.server.db.run(listStateAt(this.#room.id, state.base)),
    );
    for (const [id, { event }] of state.layers.flatMap(({ entries }) => [...entries])) {
      if (event) all.set(id, event);
      else all.delete(id);
    }
    return all;
  }

  /** Fetches some pieces of a state. The lookup answers only for those. */
  async lookUp(state: RoomState, keys: readonly StateKey[]): Promise<StoredLookup> {
    const room = this.#room;
    const inBase = keys.filter((key) => !overlaid(state, idOf(key)));
    let fromBase = room.state;
    if (state.base === room.statePosition) {
      await room.load(inBase);
    } else {
      const found = await room.server.db.run(
        findCurrentState(room.id, state.base === 0 ? [] : inBase, state.base),
      );
      fromBase = (type, stateKey) =>
        found.find(({ pdu }) => pdu.type === type && pdu.state_key === stateKey);
    }
    await room.graph.load(keys.flatMap((key) => overlaid(state, idOf(key))?.event?.id ?? []));
    return (type, stateKey) => {
      const entry = overlaid(state, stateKeyId(type, stateKey));
      if (!entry) return fromBase(type, stateKey);
      return entry.event ? room.graph.find(entry.event.id) : undefined;
    };
  }

  async compare(states: readonly RoomState[]): Promise<Difference[]> {
    const { server, id: roomId } = this.#room;
    const bases = states.map(({ base }) => base);
    const [oldest, newest] = [Math.min(...bases), Math.max(...bases)];
    const isShared = (layer: Layer, depth: number): boolean =>
      states.every(({ layers }) => layers[depth] === layer);
    const layered = new Map(
      states.flatMap(({ layers }) =>
        layers.flatMap((layer, depth) => (isShared(layer, depth) ? [] : [...layer.entries])),
      ),
    );
    const open = [...layered].filter(([id]) => states.some((state) => !overlaid(state, id)));
    const [changed, held] = await server.db.batch([
      listStateBetween(roomId, oldest, newest),
      findStateVersions(
        roomId,
        open.map(([, key]) => key),
        newest,
      ),
    ]);

    const versions = Map.groupBy([...changed, ...held], idOf);
    const valueIn = (state: RoomState, id: string): StateRef | null => {
      const entry = overlaid(state, id);
      if (entry) return entry.event;
      const holds = ({ since, until }: StateVersion): boolean =>
        since <= state.base && state.base < until;
      return versions.get(id)?.find(holds) ?? null;
    };
    return [...new Map<string, StateKey>([...layered, ...byId(changed)])]
      .map(([id, { type, stateKey }]) => ({
        type,
        stateKey,
        values: states.map((state) => valueIn(state, id)),
      }))
      .filter(({ values }) => values.some((value) => value?.id !== values[0]?.id));
  }

  /** Adds to the commit whichever of a state's layers are not stored. */
  store({ base, layers }: RoomState): StoredState {
    const deltas = layers.map((layer) => {
      if (layer.key === undefined) {
        layer.key = this.#room.takeSlot();
        this.#layers.set(layer.key, layer);
        this.#room.pending.deltas.push({ key: layer.key, entries: [...layer.entries.values()] });
      }
      return layer.key;
    });
    return { base, deltas };
  }

  /** Makes a state the room's current one, from a stream position on. */
  adopt(differences: readonly Difference[], position: Slot): void {
    for (const {
      type,
      stateKey,
      values: [from = null, to = null],
    } of differences) {
      this.#room.changeState({ type, stateKey, position, from, to });
      this.#room.sealed = true;
    }
  }
}
