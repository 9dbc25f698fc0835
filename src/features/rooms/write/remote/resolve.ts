import { stateKeyId } from "../../../../protocol/events.ts";
import type { EventId } from "../../../../protocol/identifiers.ts";
import {
  type ResolutionSource,
  resolveState,
} from "../../../../protocol/state-resolution/index.ts";
import { findInAuthChain, listAuthGraph } from "../../../../store/event-graph.ts";
import type { DeltaEntry } from "../../../../store/state-deltas.ts";
import { refTo, type WorkingRoom } from "../working-room.ts";
import { type Difference, type RoomState, type States, withChanges } from "./states.ts";

/** https://spec.matrix.org/v1.19/server-server-api/#room-state-resolution */
export async function resolve(
  room: WorkingRoom,
  states: States,
  forks: readonly RoomState[],
): Promise<RoomState> {
  const [first] = forks;
  if (!first) throw new Error("There is no state to resolve");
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
  await room.graph.load(changed.flatMap(([, winner]) => winner ?? []));
  const changes = changed.flatMap(([id, winner]): DeltaEntry | [] => {
    const event = winner && room.graph.find(winner);
    const ref = event ? refTo(event) : null;
    const key = ref ?? conflicts.get(id);
    return key ? { type: key.type, stateKey: key.stateKey, event: ref } : [];
  });
  return withChanges(first, changes);
}

/** Outside the conflicts every fork is the same, so the first stands for the unconflicted state. */
async function sourceFor(
  room: WorkingRoom,
  states: States,
  { first, conflicts }: { first: RoomState; conflicts: ReadonlyMap<string, Difference> },
): Promise<ResolutionSource> {
  const { db } = room.server;
  await room.load([{ type: "m.room.create", stateKey: "" }]);
  const createEvent = room.state("m.room.create", "");
  if (!createEvent) throw new Error("The room has no create event");
  return {
    createEvent,
    async events(ids) {
      await room.graph.load(ids);
      return ids
        .flatMap((id) => room.graph.find(id) ?? [])
        .map((event) => ({ ...event, rejected: event.outcome === "rejected" }));
    },
    async authGraph(ids) {
      // The event being received is not in D1 yet.
      const pending = room.pending.rows
        .filter(({ id }) => ids.includes(id))
        .map((row) => ({ ...refTo(row), authIds: [...row.authIds] }));
      const stored = await db.run(
        listAuthGraph([...ids, ...pending.flatMap(({ authIds }) => authIds)]),
      );
      return [...new Map([...stored, ...pending].map((node) => [node.id, node])).values()];
    },
    async unconflicted(keys) {
      const lookup = await states.lookUp(first, keys);
      return keys.flatMap(({ type, stateKey }) => lookup(type, stateKey) ?? []);
    },
    async inUnconflictedChain(ids): Promise<Set<EventId>> {
      const whole = await states.list(first);
      const keys = [...whole].flatMap(([id, { key }]) => (conflicts.has(id) ? [] : key));
      return new Set(await db.run(findInAuthChain(keys, [...ids])));
    },
  };
}
