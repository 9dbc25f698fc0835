// Keeps the room's forward extremities when its graph forks, and resolves their states into one.
import { DUMMY_EVENT, prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import { type EventId, serverNameOf } from "../../protocol/identifiers.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import { sampleLocalMembers } from "../../store/room/memberships.ts";
import { MOST_EXTREMITIES } from "../../store/room/rooms.ts";
import { buildEvent } from "./build.ts";
import { resolve } from "./resolve.ts";
import type { RoomState, States } from "./states.ts";
import type { WorkingRoom } from "./working-room.ts";

/** Beyond this many, a forward extremity is dropped if another has the same state. */
const FEW_EXTREMITIES = 9;
const LONGEST_WALK = 50;
/** A forward extremity is stale at this `lag`. Until then, other servers have time to merge it. */
const STALE_LAG = 10;
/** Telling whether a stale extremity can go takes a resolution, so one event tries only a few. */
const STALE_TRIES = 2;
/** A branch that nobody merges costs more with each change beside it, so at this `lag` we merge it. */
const COSTLY_LAG = 5000;
/** How many events an extremity's `afterOurs` lists. */
const KNOWN_AFTER_OURS = 4;

const isOurs = (room: WorkingRoom, { pdu }: RoomEvent): boolean =>
  serverNameOf(pdu.sender) === room.server.name;

/** The `afterOurs` of an event that is about to become a forward extremity. */
export function afterOursOf(
  room: WorkingRoom,
  event: RoomEvent,
  followed: ReadonlySet<EventId>,
): EventId[] | undefined {
  if (isOurs(room, event) && room.extremities.every(({ id }) => followed.has(id)))
    return [event.id];
  const line = room.extremities.find(({ afterOurs }) => afterOurs?.some((id) => followed.has(id)));
  return line?.afterOurs && [...line.afterOurs, event.id].slice(-KNOWN_AFTER_OURS);
}

/** The newest extremity that follows our latest event. It stays, so that our next event does too. */
const keeperOfOurs = ({ extremities }: WorkingRoom): EventId | undefined =>
  extremities.findLast(({ afterOurs }) => afterOurs)?.id;

/** The parents of an event that was soft-failed or rejected, which lead on past it. */
export function parentsIfFailed(room: WorkingRoom, id: EventId): EventId[] {
  const event = room.graph.find(id);
  return event?.state && event.outcome !== "accepted" ? prevEventIds(event.pdu) : [];
}

/** Loads these events, and further ancestors through any that was soft-failed or rejected. */
export async function loadPastFailed(
  room: WorkingRoom,
  ids: readonly EventId[],
): Promise<Set<EventId>> {
  const followed = new Set<EventId>();
  let next = ids;
  for (let step = 0; next.length > 0 && step < LONGEST_WALK; step++) {
    await room.graph.load(next);
    for (const id of next) followed.add(id);
    next = next.flatMap((id) => parentsIfFailed(room, id)).filter((id) => !followed.has(id));
  }
  return followed;
}

interface Arrival {
  event: RoomEvent;
  before: RoomState;
}

/**
 * The forward extremities that an event follows only through soft-failed or rejected events, and
 * whose state it does not reflect. They must stay: the state at such an event may be another
 * server's claim, which could have left out a ban.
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

/**
 * Tells `states` that the forward extremities resolve to the current state, which saves a
 * resolution.
 */
export async function rememberCurrent(room: WorkingRoom, states: States): Promise<void> {
  const ids = room.extremities.map(({ id }) => id);
  await room.graph.load(ids);
  const forks = await states.after(ids.flatMap((id) => room.graph.find(id) ?? []));
  states.remember(forks, states.current);
}

/** A message whose only parent is an extremity takes its place, and leaves every branch's state as it is. */
export function prolongsBranch({ extremities }: WorkingRoom, { pdu }: RoomEvent): boolean {
  const [parent, ...others] = new Set(prevEventIds(pdu));
  const isMessage = pdu.state_key === undefined;
  return isMessage && others.length === 0 && extremities.some(({ id }) => id === parent);
}

/** A forward extremity, and the state after it. */
interface Branch {
  event: RoomEvent;
  state: RoomState;
}

/** The forward extremities that an event would replace, and those that would stay. */
export interface Branching {
  followed: Set<EventId>;
  retired: Set<EventId>;
  others: Branch[];
  /**
   * The room has as many branches as it may. The event is soft-failed, since dropping a branch with
   * a state of its own could undo a ban.
   */
  crowded: boolean;
}

export async function branchingOf(
  room: WorkingRoom,
  states: States,
  arrival: Arrival,
): Promise<Branching> {
  const followed = await loadPastFailed(room, prevEventIds(arrival.event.pdu));
  const retired = new Set(followed);
  for (const id of await overlookedBy(room, states, { ...arrival, followed })) retired.delete(id);
  const ids = room.extremities.map(({ id }) => id).filter((id) => !retired.has(id));
  await room.graph.load(ids);
  const staying = ids.flatMap((id) => room.graph.find(id) ?? []);
  const after = await states.after(staying);

  if (staying.length > FEW_EXTREMITIES) {
    const differences = await states.compare(after);
    const fingerprints = staying.map((_, fork) =>
      differences.map(({ values }) => values[fork]?.key).join(),
    );
    const redundant = staying.filter(
      ({ id }, fork) =>
        id !== keeperOfOurs(room) && fingerprints.lastIndexOf(fingerprints[fork] ?? "") > fork,
    );
    for (const { id } of redundant.slice(0, staying.length - FEW_EXTREMITIES)) retired.add(id);
  }
  const others = staying
    .map((event, fork) => ({ event, state: after[fork] as RoomState }))
    .filter(({ event }) => !retired.has(event.id));
  return { followed, retired, others, crowded: others.length >= MOST_EXTREMITIES };
}

/**
 * Resolves the state after the newest forward extremity with the states after the others. A stale
 * extremity is dropped if the result is the same without it. Our own events stay, so that our next
 * event cites them.
 */
export async function resolveExtremities(
  room: WorkingRoom,
  states: States,
  { latest, others }: { latest: RoomState; others: readonly Branch[] },
): Promise<RoomState> {
  const forksOf = (branches: readonly Branch[]): RoomState[] => [
    latest,
    ...branches.map(({ state }) => state),
  ];
  const remembered = states.recall(forksOf(others));
  if (remembered) return remembered;
  const resolved = await resolve(room, states, forksOf(others));

  const differences = await states.compare([...forksOf(others), resolved]);
  const holders = differences.map(({ values }) =>
    values.slice(0, -1).map((value) => value?.id === values.at(-1)?.id),
  );
  const measured = others.map((branch, index) => {
    const fork = index + 1;
    const earlier = room.extremities.find(({ id }) => id === branch.event.id)?.lag ?? 0;
    const lag = earlier + holders.filter((holds) => !holds[fork]).length;
    const winsAlone = holders.some((holds) => holds.every((has, each) => has === (each === fork)));
    const keepsOurs = isOurs(room, branch.event) || branch.event.id === keeperOfOurs(room);
    return { ...branch, lag, mayGo: lag >= STALE_LAG && !winsAlone && !keepsOurs };
  });

  let staying = measured;
  const stale = measured.filter(({ mayGo }) => mayGo).toSorted((a, b) => a.lag - b.lag);
  for (const branch of stale.slice(0, STALE_TRIES)) {
    const rest = staying.filter((each) => each !== branch);
    const without = await resolve(room, states, forksOf(rest));
    if ((await states.compare([resolved, without])).length === 0) staying = rest;
  }
  room.extremities = room.extremities.flatMap((extremity) => {
    const branch = measured.find(({ event }) => event.id === extremity.id);
    if (!branch) return extremity;
    return staying.includes(branch) ? { ...extremity, lag: branch.lag } : [];
  });
  return resolved;
}

/**
 * Merges the branches with an empty event that follows them all, if there is no room for another or
 * one has grown costly, and if a local user may send one. Says whether it did. The room's create
 * event and power levels have been loaded.
 */
export async function mergeIfNeeded(room: WorkingRoom): Promise<boolean> {
  const isCostly = room.extremities.some(({ lag = 0 }) => lag >= COSTLY_LAG);
  if (room.extremities.length < MOST_EXTREMITIES && !isCostly) return false;
  const power = readPowerLevels(room.state, room.rules);
  const members = await room.server.db.run(sampleLocalMembers(room.id, power.namedUsers()));
  const sender = members.find((member) => power.user(member) >= power.toSend(DUMMY_EVENT, false));
  if (!sender) return false;
  room.append(await buildEvent(room, { type: DUMMY_EVENT, sender, content: {} }));
  return true;
}
