import { sortTopologically } from "../../protocol/event-order.ts";
import { prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { findHistoryPoint } from "../../store/moderation/history-purges.ts";
import type { GraphEvent } from "../../store/room/event-graph.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import {
  deleteUnverified,
  findGap,
  type Gap,
  insertUnverified,
  LONGEST_FRONTIER,
  putGap,
} from "../../store/timeline/gaps.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";
import { authoriseByStateBefore } from "./auth-checks.ts";
import { stateKeysOf } from "./build.ts";
import { loadPastFailed, parentsIfFailed } from "./extremities.ts";
import { persistEvent } from "./persist.ts";
import { redactionEffectOf } from "./remote-redactions.ts";
import {
  hasPartialState,
  lacksState,
  stateAfterAll,
  unclaimed,
  parentsLackingState,
} from "./state-before.ts";
import { type RoomState, States } from "./states.ts";
import { summariseStateBefore, type WorkingRoom } from "./working-room.ts";
import type { BackfillWrite, ReverifiedWrite } from "./writes.ts";

/** The parents of each event in a page of history. */
type Links = ReadonlyMap<EventId, readonly EventId[]>;

/**
 * Puts a page of backfilled events into a gap in the timeline, before those that earlier pages
 * brought. They never touch the current state or the forward extremities, and no sync sees them.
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
  const loaded = await loadPastFailed(room, [...gap.frontier, ...links.values()].flat());

  const { events, unverified, frontier, older } = walkBack(room, gap, {
    links,
    loaded,
    older: earlier ? write.older : [],
  });
  const parentsOf = ({ pdu }: GraphEvent): EventId[] =>
    skipUnverified(room, links, prevEventIds(pdu));
  await room.graph.load(events.flatMap((event) => room.authIdsOf(event)));
  // Backfilled events get no recheck, so a state that may lack members needs a claim too.
  const partial = events.flatMap(parentsOf).filter((id) => hasPartialState(room, id));
  const edge = new Set(unclaimed([...frontier, ...older, ...partial], claims));
  const atEdge = events
    .filter((event) => parentsOf(event).some((id) => edge.has(id)))
    .map(({ id }) => id);
  if (unclaimed(atEdge, claims).length > 0) return false;
  if (frontier.length === gap.frontier.length && frontier.every((id) => gap.frontier.includes(id)))
    return false;

  const states = new States(room);
  await room.load(events.flatMap((event) => stateKeysOf(room, event.pdu)));
  const evasions = await findBanEvasions(room, { events, links, position });
  const sorted = sortTopologically(events, parentsOf);
  const order = withUnverified(sorted, unverified, links);
  const filledTo = gap.filledTo - order.length;
  const pointOf = (id: EventId): HistoryPoint => ({
    position,
    offset: filledTo + order.indexOf(id),
  });
  for (const event of sorted) {
    const parents = parentsOf(event);
    const own = atEdge.includes(event.id) && claims.find(({ eventId }) => eventId === event.id);
    let state: RoomState = { base: 0, layers: [] };
    if (own) state = await states.claimed(own);
    else if (parents.length > 0) state = await stateAfterAll(room, states, { parents, claims });
    await persistInGap(room, states, {
      event,
      state,
      history: pointOf(event.id),
      evadesBan: evasions.has(event.id),
    });
  }

  const reopen = (old: Gap, ids: readonly EventId[]): void => {
    const next = [...new Set(ids)].slice(0, LONGEST_FRONTIER);
    room.pending.statements.push(putGap(room.id, { ...old, frontier: next }));
  };
  room.takeSlot();
  reopen({ ...gap, filledTo }, frontier);
  if (earlier && older.length > 0) reopen(earlier, [...older, ...earlier.frontier]);
  room.pending.statements.push(
    insertUnverified(
      room.id,
      unverified.map((id) => ({ id, ...pointOf(id) })),
    ),
  );
  return true;
}

/**
 * Puts events that backfill could not verify at first into the history positions that were kept for
 * them.
 */
export async function applyReverified(room: WorkingRoom, write: ReverifiedWrite): Promise<boolean> {
  const { position, claims } = write;
  const places = new Map(write.places.map(({ id, offset }) => [id, { position, offset }]));
  await room.graph.load([...places.keys()]);
  const events = [...places.keys()]
    .flatMap((id) => room.graph.find(id) ?? [])
    .filter(({ state }) => !state);
  await room.graph.load(
    events.flatMap((event) => [...prevEventIds(event.pdu), ...room.authIdsOf(event)]),
  );
  await room.load(events.flatMap((event) => stateKeysOf(room, event.pdu)));

  const states = new States(room);
  const evasions = await findBanEvasions(room, { events, links: new Map(), position });
  for (const event of sortTopologically(events, ({ pdu }) => prevEventIds(pdu))) {
    const parents = prevEventIds(event.pdu);
    const claim = claims.find(({ eventId }) => eventId === event.id);
    if (!claim && (parents.length === 0 || parentsLackingState(room, event).length > 0)) continue;
    const state = claim
      ? await states.claimed(claim)
      : await stateAfterAll(room, states, { parents, claims: [] });
    const history = places.get(event.id);
    await persistInGap(room, states, { event, state, history, evadesBan: evasions.has(event.id) });
  }

  const settled = write.places.filter(({ id }) => !lacksState(room, id));
  if (settled.length === 0) return false;
  room.takeSlot();
  room.pending.statements.push(deleteUnverified(room.id, settled));
  return true;
}

interface Walk {
  events: GraphEvent[];
  unverified: EventId[];
  /** The events at which the page ran out, and at which it led into an earlier gap. */
  frontier: EventId[];
  older: EventId[];
}

/** Follows a page back from a gap's frontier. Any events that this does not reach were not asked for. */
function walkBack(
  room: WorkingRoom,
  gap: Gap,
  {
    links,
    loaded,
    older,
  }: { links: Links; loaded: ReadonlySet<EventId>; older: readonly EventId[] },
): Walk {
  const walk: Walk = { events: [], unverified: [], frontier: [], older: [] };
  const reached = new Set(gap.frontier);
  for (const id of reached) {
    // An event that came late and was soft-failed opened no gap, so its parents stay in this one.
    for (const parent of parentsIfFailed(room, id)) if (loaded.has(parent)) reached.add(parent);
    if (!lacksState(room, id)) continue;
    const event = room.graph.find(id);
    const parents = links.get(id);
    if (older.includes(id)) {
      walk.older.push(id);
    } else if (!parents) {
      walk.frontier.push(id);
    } else {
      if (event) walk.events.push(event);
      else walk.unverified.push(id);
      for (const parent of parents) reached.add(parent);
    }
  }
  return walk;
}

/**
 * An event's parents, with each unverified one replaced by its own parents, so that a dead server
 * blocks no history.
 */
function skipUnverified(room: WorkingRoom, links: Links, parents: readonly EventId[]): EventId[] {
  const reached = new Set(parents);
  const isUnverified = (id: EventId): boolean => links.has(id) && !room.graph.find(id);
  for (const id of reached)
    if (isUnverified(id)) for (const parent of links.get(id) ?? []) reached.add(parent);
  return [...reached].filter((id) => !isUnverified(id));
}

/** The IDs of sorted events, with each unverified one put between its parents and its children. */
function withUnverified(
  sorted: readonly GraphEvent[],
  unverified: readonly EventId[],
  links: Links,
): EventId[] {
  const order: EventId[] = [];
  const waiting = new Set(unverified);
  function add(id: EventId): void {
    for (const parent of links.get(id) ?? []) if (waiting.delete(parent)) add(parent);
    order.push(id);
  }
  for (const { id } of sorted) add(id);
  for (const id of unverified) if (waiting.delete(id)) add(id);
  return order;
}

interface Backfilled {
  event: GraphEvent;
  state: RoomState;
  history: HistoryPoint | undefined;
  evadesBan: boolean;
}

async function persistInGap(
  room: WorkingRoom,
  states: States,
  { event, state, history, evadesBan }: Backfilled,
): Promise<void> {
  const lookup = await states.lookUp(state, stateKeysOf(room, event.pdu));
  const before = { ...(await states.store(state)), ...summariseStateBefore(event.pdu, lookup) };
  if (event.outcome === "rejected" || !authoriseByStateBefore(room, event, lookup).allowed) {
    // The state may be another server's claim, which is no ground for rejecting every event that
    // cites this one. The event keeps its outcome, and stays out of the timeline.
    await persistEvent(room, event, { outcome: event.outcome, before });
    return;
  }
  if (evadesBan) {
    await persistEvent(room, event, { outcome: "soft-failed", before });
    return;
  }
  const redaction = await redactionEffectOf(room, event, [lookup]);
  await persistEvent(room, event, {
    outcome: "accepted",
    before,
    history: redaction.withheld ? undefined : history,
  });
  await redaction.apply(event.key);
}

/**
 * Finds the backfilled events that were sent on a branch beside their sender's ban, and so would
 * have been soft-failed had they arrived live. An ancestor of the ban was sent before it, and is
 * ordinary history. https://spec.matrix.org/v1.19/server-server-api/#soft-failure
 */
async function findBanEvasions(
  room: WorkingRoom,
  { events, links, position }: { events: readonly RoomEvent[]; links: Links; position: number },
): Promise<Set<EventId>> {
  const { db } = room.server;
  const bySender = Map.groupBy(events, ({ pdu }): string => pdu.sender);
  const keys = Array.from(bySender.keys(), (stateKey) => ({ type: "m.room.member", stateKey }));
  const members = await db.run(findCurrentState(room.id, keys, position));
  const bans = members.filter(({ pdu }) => pdu.content.membership === "ban");
  const places = await db.batch(bans.map(({ id }) => findHistoryPoint(room.id, id)));

  const evasions = bans.flatMap((ban, index) => {
    const followed = new Set([ban.id]);
    for (const id of followed) for (const parent of links.get(id) ?? []) followed.add(parent);
    const isBeforeGap = (places[index]?.position ?? position) < position;
    const isAllFollowed =
      links.has(ban.id) && [...followed].every((id) => links.has(id) || !lacksState(room, id));
    // Where the page does not show all that the ban follows, a shallower event may be part of that.
    const depths = events.filter(({ id }) => followed.has(id)).map(({ pdu }) => pdu.depth);
    const doubtfulUpTo = isBeforeGap || isAllFollowed ? -1 : Math.min(ban.pdu.depth, ...depths);
    const sent = bySender.get(ban.pdu.state_key ?? "") ?? [];
    return sent.filter(({ id, pdu }) => !followed.has(id) && pdu.depth > doubtfulUpTo);
  });
  return new Set(evasions.map(({ id }) => id));
}
