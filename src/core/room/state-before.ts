// Works out the state before an event, from the states after its parents or from another server's
// claim.
import { prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { mayLackMembers } from "../../store/room/partial-state.ts";
import { findGap } from "../../store/timeline/gaps.ts";
import { resolve } from "./resolve.ts";
import type { RoomState, States } from "./states.ts";
import type { WorkingRoom } from "./working-room.ts";
import type { ClaimedState } from "./writes.ts";

export const lacksState = (room: WorkingRoom, id: EventId): boolean => !room.graph.find(id)?.state;

export function hasPartialState(room: WorkingRoom, id: EventId): boolean {
  const state = room.graph.find(id)?.state;
  return state !== undefined && mayLackMembers(room, state);
}

/** An event's parents whose state we do not know, because we lack them or hold them as outliers. */
export const parentsLackingState = (room: WorkingRoom, { pdu }: RoomEvent): EventId[] =>
  prevEventIds(pdu).filter((id) => lacksState(room, id));

export const unclaimed = (ids: readonly EventId[], claims: readonly ClaimedState[]): EventId[] =>
  ids.filter((id) => !claims.some(({ eventId }) => eventId === id));

/**
 * Of these events, the ones with no known state that the room's latest gap does not already list.
 */
export async function newlyMissing(room: WorkingRoom, ids: Iterable<EventId>): Promise<EventId[]> {
  const lacking = [...ids].filter((id) => lacksState(room, id));
  if (lacking.length === 0) return [];
  const earlier = await room.server.db.run(findGap(room.id));
  return lacking.filter((id) => !earlier?.frontier.includes(id));
}

/**
 * Resolves the states after an event's parents. A claimed state is used for this event alone. It is
 * never stored as the parent's own, where it would mislead us about other servers' events. It
 * also stands in for a parent's state that may lack members.
 */
export async function stateAfterAll(
  room: WorkingRoom,
  states: States,
  { parents, claims }: { parents: readonly EventId[]; claims: readonly ClaimedState[] },
): Promise<RoomState> {
  const held = [...new Set(parents)].flatMap((id) => room.graph.find(id) ?? []);
  const needed = claims.filter(
    ({ eventId: id }) =>
      parents.includes(id) && (lacksState(room, id) || hasPartialState(room, id)),
  );
  const forks = await states.after(
    held.filter(({ id, state }) => state && !needed.some(({ eventId }) => eventId === id)),
  );
  for (const claim of needed) {
    const { eventId } = claim;
    const claimed = await states.claimed(claim);
    const parent = room.graph.find(eventId);
    forks.push(parent ? states.following(parent, claimed) : claimed);
  }
  return resolve(room, states, forks);
}
