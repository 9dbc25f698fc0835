import { prevEventIds, type RoomEvent } from "../../../../protocol/events.ts";
import type { EventId } from "../../../../protocol/identifiers.ts";
import { readPowerLevels } from "../../../../protocol/power-levels.ts";
import { sampleLocalMembers } from "../../../../store/memberships.ts";
import { buildEvent } from "../build.ts";
import type { WorkingRoom } from "../working-room.ts";
import { resolve } from "./resolve.ts";
import type { RoomState, States } from "./states.ts";

/** Past this many, extremities that add nothing to the state are let go. */
const FEW = 9;
/** The most `prev_events` that an event may have. Our next event must be able to cite them all. */
const MOST = 20;
const LONGEST_WALK = 50;

/** The events that an event follows: its parents, and theirs where a parent is no extremity itself. */
async function followedBy(room: WorkingRoom, { pdu }: RoomEvent): Promise<Set<EventId>> {
  const followed = new Set<EventId>();
  let next = prevEventIds(pdu);
  for (let step = 0; next.length > 0 && step < LONGEST_WALK; step++) {
    await room.graph.load(next);
    for (const id of next) followed.add(id);
    next = next
      .flatMap((id) => room.graph.find(id) ?? [])
      .filter(({ outcome, state }) => state && outcome !== "accepted")
      .flatMap((hidden) => prevEventIds(hidden.pdu))
      .filter((id) => !followed.has(id));
  }
  return followed;
}

interface Arrival {
  event: RoomEvent;
  before: RoomState;
}

/**
 * The extremities that an event follows only through hidden events, and that its state does not
 * account for. A hidden event's state may rest on a claim, which could have left out a ban.
 */
async function overlookedBy(
  room: WorkingRoom,
  states: States,
  { event, before, followed }: Arrival & Pick<Branching, "followed">,
): Promise<EventId[]> {
  const parents = prevEventIds(event.pdu);
  const distant = room.extremities
    .filter(({ id }) => followed.has(id) && !parents.includes(id))
    .flatMap(({ id }) => room.graph.find(id) ?? []);
  if (distant.length === 0) return [];
  const resolved = await resolve(room, states, [before, ...(await states.after(distant))]);
  return (await states.compare([before, resolved])).length > 0 ? distant.map(({ id }) => id) : [];
}

/** The extremities that an event would retire, and the states after those that would stay. */
export interface Branching {
  followed: Set<EventId>;
  retired: Set<EventId>;
  others: RoomState[];
  /** There is no room for another branch. Dropping one with a state of its own could undo a ban. */
  crowded: boolean;
}

export async function branchingOf(
  room: WorkingRoom,
  states: States,
  arrival: Arrival,
): Promise<Branching> {
  const followed = await followedBy(room, arrival.event);
  const retired = new Set(followed);
  for (const id of await overlookedBy(room, states, { ...arrival, followed })) retired.delete(id);
  const ids = room.extremities.map(({ id }) => id).filter((id) => !retired.has(id));
  await room.graph.load(ids);
  const staying = ids.flatMap((id) => room.graph.find(id) ?? []);
  const after = await states.after(staying);

  if (staying.length > FEW) {
    const differences = await states.compare(after);
    const prints = staying.map((_, fork) =>
      differences.map(({ values }) => values[fork]?.key).join(),
    );
    const redundant = staying.filter((_, fork) => prints.lastIndexOf(prints[fork] ?? "") > fork);
    for (const { id } of redundant.slice(0, staying.length - FEW)) retired.add(id);
  }
  const others = after.filter((_, fork) => !retired.has(staying[fork]?.id as EventId));
  return { followed, retired, others, crowded: others.length >= MOST };
}

/** The type that Synapse uses for the same purpose, and hides from its clients. */
const MERGE_TYPE = "org.matrix.dummy_event";

/**
 * Makes room for more branches with an empty event that follows them all, if a local user may send
 * one. Says whether it did. The room's create event and power levels have been loaded.
 */
export async function mergeIfCrowded(room: WorkingRoom): Promise<boolean> {
  if (room.extremities.length < MOST) return false;
  const power = readPowerLevels(room.state, room.rules);
  const members = await room.server.db.run(sampleLocalMembers(room.id, power.namedUsers()));
  const sender = members.find((member) => power.user(member) >= power.toSend(MERGE_TYPE, false));
  if (!sender) return false;
  room.append(await buildEvent(room, { type: MERGE_TYPE, sender, content: {} }));
  return true;
}
