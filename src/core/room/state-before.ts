// Works out the state before an event, from the states after its parents or from another server's
// claim.
import { prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { findGap } from "../../store/timeline/gaps.ts";
import { resolve } from "./resolve.ts";
import type { RoomState, States } from "./states.ts";
import type { WorkingRoom } from "./working-room.ts";
import type { ClaimedState } from "./writes.ts";

export const lacksState = (room: WorkingRoom, id: EventId): boolean => !room.graph.find(id)?.state;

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
 * never stored as the parent's own, where it would mislead us about other servers' events.
 */
export async function stateAfterAll(
  room: WorkingRoom,
  states: States,
  { parents, claims }: { parents: readonly EventId[]; claims: readonly ClaimedState[] },
): Promise<RoomState> {
  const held = [...new Set(parents)].flatMap((id) => room.graph.find(id) ?? []);
  const forks = await states.after(held.filter(({ state }) => state));
  for (const claim of claims) {
    const { eventId } = claim;
    if (!parents.includes(eventId) || !lacksState(room, eventId)) continue;
    const claimed = await states.claimed(claim);
    const parent = room.graph.find(eventId);
    forks.push(parent ? states.following(parent, claimed) : claimed);
  }
  return resolve(room, states, forks);
}
