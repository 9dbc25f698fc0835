import { stateKeyId } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import {
  reachableFrom,
  type ResolutionSource,
  resolveState,
} from "../../protocol/state-resolution/index.ts";
import { type CitingEvent, ensureAuthEdges, walkAuthEdges } from "../../store/room/auth-edges.ts";
import type { AuthNode } from "../../store/room/event-graph.ts";
import type { DeltaEntry } from "../../store/room/state-deltas.ts";
import { type Difference, overlaid, type RoomState, type States, withChanges } from "./states.ts";
import { refTo, type WorkingRoom } from "./working-room.ts";

/** Up to this many pieces of state are read whole, since the room has often cached them. */
const FEW_KEYS = 50;

/** https://spec.matrix.org/v1.19/server-server-api/#room-state-resolution */
export async function resolve(
  room: WorkingRoom,
  states: States,
  forks: readonly RoomState[],
): Promise<RoomState> {
  const [first] = forks;
  if (!first) throw new Error("There is no state to resolve");
  const remembered = forks.length > 1 && states.recall(forks);
  if (remembered) return remembered;
  const differences = await states.compare(forks);
  if (differences.length === 0) return first;

  const conflicts = new Map(
    differences.map((each) => [stateKeyId(each.type, each.stateKey), each]),
  );
  const resolved = await resolveState(
    room.rules,
    forks.map(
      (_, fork) => new Map([...conflicts].map(([id, { values }]) => [id, values[fork]?.id])),
    ),
    await sourceFor(room, states, { first, conflicts }),
  );

  const changed = [...resolved].filter(
    ([id, winner]) => winner !== conflicts.get(id)?.values[0]?.id,
  );
  const winners = await room.graph.loadEssentials(changed.flatMap(([, winner]) => winner ?? []));
  const refs = new Map(winners.map((event) => [event.id, refTo(event)]));
  const changes = changed.flatMap(([id, winner]): DeltaEntry | [] => {
    const ref = (winner && refs.get(winner)) ?? null;
    const key = ref ?? conflicts.get(id);
    return key ? { type: key.type, stateKey: key.stateKey, event: ref } : [];
  });
  const state = withChanges(first, changes);
  states.remember(forks, state);
  return state;
}

/** Outside the conflicts every fork is the same, so the first stands for the unconflicted state. */
async function sourceFor(
  room: WorkingRoom,
  states: States,
  { first, conflicts }: { first: RoomState; conflicts: ReadonlyMap<string, Difference> },
): Promise<ResolutionSource> {
  await room.load([{ type: "m.room.create", stateKey: "" }]);
  const createEvent = room.state("m.room.create", "");
  if (!createEvent) throw new Error("The room has no create event");
  const nodes = new Map<EventId, AuthNode>();
  return {
    createEvent,
    async events(ids) {
      const events = await room.graph.loadEssentials(ids);
      return events.map((event) => ({ ...event, rejected: event.outcome === "rejected" }));
    },
    async authGraph(ids) {
      // The event being received is not in D1 yet.
      const wanted = new Set(ids);
      const pending = room.pending.rows
        .filter(({ id, json }) => wanted.has(id) && json !== undefined)
        .map((row) => ({ ...refTo(row), authIds: [...row.authIds] }));
      for (const { id } of pending) wanted.delete(id);
      const stored = await room.graph.loadAuthGraph([
        ...wanted,
        ...pending.flatMap(({ authIds }) => authIds),
      ]);
      for (const node of stored) nodes.set(node.id, node);
      return [...stored, ...pending];
    },
    async unconflicted(keys) {
      if (keys.length > FEW_KEYS) return room.graph.loadEssentials(await states.idsIn(first, keys));
      const lookup = await states.lookUp(first, keys);
      return keys.flatMap(({ type, stateKey }) => lookup(type, stateKey) ?? []);
    },
    async inUnconflictedChain(ids): Promise<Set<EventId>> {
      const candidates = ids.flatMap((id) => nodes.get(id) ?? []);
      const found = await findAuthAncestors(room, {
        candidates: candidates.map(({ key }) => key),
        position: first.base,
        isInState({ key, type, stateKey, wasInForce }) {
          const id = stateKeyId(type, stateKey);
          const entry = overlaid(first, id);
          return !conflicts.has(id) && (entry ? entry.event?.key === key : wasInForce);
        },
      });
      return new Set(candidates.filter(({ key }) => found.has(key)).map(({ id }) => id));
    },
  };
}

/** Most searches end within a few steps, so the first call is short and each later one longer. */
const STEPS_PER_START = 4;
/** A step reads about ten rows. */
const MOST_STEPS = 3000;

const EXHAUSTED = Infinity;

interface Search {
  /** The keys of stored events. */
  candidates: readonly number[];
  /** The stream position for which citing events say whether they were in force. */
  position: number;
  isInState: (event: CitingEvent) => boolean;
}

/**
 * Finds which of the candidates are in the auth chain of a state. The search runs from each
 * candidate towards the events that cite it, and ends at the first that is in the state, so it
 * never reads the whole state.
 */
async function findAuthAncestors(
  room: WorkingRoom,
  { candidates, position, isInState }: Search,
): Promise<Set<number>> {
  const { db } = room.server;
  await ensureAuthEdges(db, room.id);
  const citedBy = new Map<number, Set<number>>();
  const cites = new Map<number, Set<number>>();
  const readUpTo = new Map<number, number>();
  const inState = new Set<number>();

  for (let limit = 0; ;) {
    const ancestors = reachableFrom(inState, (key) => cites.get(key) ?? []);
    const undecided = candidates.filter((key) => !ancestors.has(key));
    const from = [...reachableFrom(undecided, (key) => citedBy.get(key) ?? [])]
      .map((authKey) => ({ authKey, after: readUpTo.get(authKey) ?? 0 }))
      .filter(({ after }) => after !== EXHAUSTED)
      .slice(0, MOST_STEPS / STEPS_PER_START);
    if (from.length === 0) return ancestors.intersection(new Set(candidates));

    limit = Math.min(MOST_STEPS, STEPS_PER_START * Math.max(limit, from.length));
    const edges = await db.run(walkAuthEdges(room.id, { from, limit, position }));
    for (const { authKey, citing } of edges) {
      readUpTo.set(authKey, Math.max(readUpTo.get(authKey) ?? 0, citing?.key ?? EXHAUSTED));
      if (!citing) continue;
      citedBy.set(authKey, (citedBy.get(authKey) ?? new Set()).add(citing.key));
      cites.set(citing.key, (cites.get(citing.key) ?? new Set()).add(authKey));
      if (isInState(citing)) inState.add(citing.key);
    }
  }
}
