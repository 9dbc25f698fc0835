// https://spec.matrix.org/v1.19/server-server-api/#checks-performed-on-receipt-of-a-pdu
import {
  authorise,
  authoriseAuthEvents,
  type Verdict,
} from "../../protocol/authorisation/index.ts";
import { reject } from "../../protocol/authorisation/verdict.ts";
import { authEventIds, type RoomEvent, type StateLookup } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { hasShortFields } from "../../protocol/pdu-checks.ts";
import type { WorkingRoom } from "./working-room.ts";

export const missingAuthEvents = (room: WorkingRoom, event: RoomEvent): EventId[] =>
  room.authIdsOf(event).filter((id) => !room.graph.findAnywhere(id));

/** The state that an event's own auth events make up. */
export function authStateOf(room: WorkingRoom, event: RoomEvent): StateLookup {
  const events = room.authIdsOf(event).flatMap((id) => room.graph.find(id) ?? []);
  return (type, stateKey) =>
    events.find(
      ({ pdu, outcome }) =>
        pdu.type === type && pdu.state_key === stateKey && outcome !== "rejected",
    );
}

/** Check 4: authorises an event by its own auth events, all of which must have been loaded. */
export function authoriseByAuthEvents(room: WorkingRoom, event: RoomEvent): Verdict {
  if (!hasShortFields(event.pdu)) return reject("field-too-long");
  const cited = authEventIds(event.pdu)
    .flatMap((id) => room.graph.findAnywhere(id) ?? [])
    .map((found) => ({ ...found, rejected: found.outcome === "rejected" }));
  const verdict = authoriseAuthEvents(event, cited, room.rules);
  return verdict.allowed ? authorise(event, authStateOf(room, event), room.rules) : verdict;
}

/** Check 4, and then check 5: authorises the event by the state before it. */
export function authoriseByStateBefore(
  room: WorkingRoom,
  event: RoomEvent,
  before: StateLookup,
): Verdict {
  const verdict = authoriseByAuthEvents(room, event);
  return verdict.allowed ? authorise(event, before, room.rules) : verdict;
}
