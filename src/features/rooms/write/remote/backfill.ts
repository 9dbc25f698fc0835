import { sortTopologically } from "../../../../protocol/event-order.ts";
import { prevEventIds } from "../../../../protocol/events.ts";
import type { EventId } from "../../../../protocol/identifiers.ts";
import type { GraphEvent } from "../../../../store/event-graph.ts";
import { findGap, type Gap, putGap } from "../../../../store/gaps.ts";
import { indexRelations } from "../../../relations/record.ts";
import { readersNeeds, type WorkingRoom } from "../working-room.ts";
import { authoriseInPlace, stateKeysFor } from "./judge.ts";
import { redactionEffectOf } from "./redactions.ts";
import { isUnplaced, stateAfterAll, unclaimed } from "./state-before.ts";
import { type RoomState, States } from "./states.ts";
import { storeEvent } from "./store.ts";
import type { BackfillWrite } from "./writes.ts";

/** Bounds a gap's row. A sound graph never has this many branches open at once. */
const LONGEST_FRONTIER = 200;

type Links = ReadonlyMap<EventId, readonly EventId[]>;

/**
 * Gives fetched events their places in a gap, ahead of those that earlier pages brought. They never
 * touch the current state or the extremities, and no sync sees them.
 */
export async function applyBackfill(room: WorkingRoom, write: BackfillWrite): Promise<boolean> {
  const { position, claims } = write;
  const [gap, earlier] = await room.server.db.batch([
    findGap(room.id, position),
    findGap(room.id, position - 1),
  ]);
  if (gap?.position !== position) return true;
  await room.graph.load([...gap.frontier, ...write.page.map(({ id }) => id)]);
  const links: Links = new Map(
    write.page.map(({ id, parents }) => {
      const held = room.graph.find(id);
      return [id, held ? prevEventIds(held.pdu) : parents];
    }),
  );
  await room.graph.load([...links.values()].flat());

  const { events, frontier, older } = walkBack(room, gap, {
    links,
    older: earlier ? write.older : [],
  });
  const parentsOf = ({ pdu }: GraphEvent): EventId[] => bridged(room, links, prevEventIds(pdu));
  await room.graph.load(events.flatMap((event) => room.authIdsOf(event)));
  const edge = new Set(unclaimed([...frontier, ...older], claims));
  const atEdge = events
    .filter((event) => parentsOf(event).some((id) => edge.has(id)))
    .map(({ id }) => id);
  if (unclaimed(atEdge, claims).length > 0) return false;
  if (frontier.length === gap.frontier.length && frontier.every((id) => gap.frontier.includes(id)))
    return false;

  const states = new States(room);
  await room.load(events.flatMap((event) => stateKeysFor(room, event)));
  const filledTo = gap.filledTo - events.length;
  for (const [index, event] of sortTopologically(events, parentsOf).entries()) {
    const parents = parentsOf(event);
    const own = atEdge.includes(event.id) && claims.find(({ eventId }) => eventId === event.id);
    let state: RoomState = { base: 0, layers: [] };
    if (own) state = await states.claimed(own.stateIds);
    else if (parents.length > 0) state = await stateAfterAll(room, states, { parents, claims });
    await placeInGap(room, states, {
      event,
      state,
      history: { position, offset: filledTo + index },
    });
  }

  const reopen = (old: Gap, ids: readonly EventId[]): void => {
    const next = [...new Set(ids)].slice(0, LONGEST_FRONTIER);
    room.pending.statements.push(putGap(room.id, { ...old, frontier: next }));
  };
  room.takeSlot();
  reopen({ ...gap, filledTo }, frontier);
  if (earlier && older.length > 0) reopen(earlier, [...older, ...earlier.frontier]);
  room.pending.statements.push(indexRelations(room.pending.rows.filter(({ history }) => history)));
  return true;
}

interface Walk {
  events: GraphEvent[];
  /** Where the page ran out, and where it led into an earlier gap. */
  frontier: EventId[];
  older: EventId[];
}

/** Follows a page back from a gap's frontier. Any events that this does not reach were not asked for. */
function walkBack(
  room: WorkingRoom,
  gap: Gap,
  { links, older }: { links: Links; older: readonly EventId[] },
): Walk {
  const walk: Walk = { events: [], frontier: [], older: [] };
  const reached = new Set(gap.frontier);
  for (const id of reached) {
    if (!isUnplaced(room, id)) continue;
    const event = room.graph.find(id);
    const parents = links.get(id);
    if (older.includes(id)) {
      walk.older.push(id);
    } else if (!parents) {
      walk.frontier.push(id);
    } else {
      if (event) walk.events.push(event);
      for (const parent of parents) reached.add(parent);
    }
  }
  return walk;
}

/** Parents, with each that could not be verified replaced by its own, so a dead server blocks nothing. */
function bridged(room: WorkingRoom, links: Links, parents: readonly EventId[]): EventId[] {
  const reached = new Set(parents);
  const isBridge = (id: EventId): boolean => links.has(id) && !room.graph.find(id);
  for (const id of reached)
    if (isBridge(id)) for (const parent of links.get(id) ?? []) reached.add(parent);
  return [...reached].filter((id) => !isBridge(id));
}

async function placeInGap(
  room: WorkingRoom,
  states: States,
  {
    event,
    state,
    history,
  }: { event: GraphEvent; state: RoomState; history: { position: number; offset: number } },
): Promise<void> {
  const lookup = await states.lookUp(state, stateKeysFor(room, event));
  const before = { ...states.store(state), ...readersNeeds(event.pdu, lookup) };
  if (event.outcome === "rejected" || !authoriseInPlace(room, event, lookup).allowed) {
    // The state may rest on a claim, which is no ground for rejecting all that cite this event.
    await storeEvent(room, event, { outcome: event.outcome, before });
    return;
  }
  const redaction = await redactionEffectOf(room, event, [lookup]);
  await storeEvent(room, event, {
    outcome: "accepted",
    before,
    history: redaction.withheld ? undefined : history,
  });
  await redaction.apply(event.key);
}
