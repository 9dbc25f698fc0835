import { invalidParam } from "../../protocol/errors.ts";
import type { RoomEvent } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { authoriseByAuthEvents, missingAuthEvents } from "./auth-checks.ts";
import { persistEvent } from "./persist.ts";
import { fillInIfWithheld } from "./withheld-content.ts";
import type { WorkingRoom } from "./working-room.ts";
import { fromWire, type OutliersWrite } from "./writes.ts";

/**
 * Persists outliers: events outside the timeline that a state or an auth chain needs. An event
 * whose auth chain is broken is left out, as is one that a missing or damaged segment holds.
 */
export async function applyOutliers(room: WorkingRoom, write: OutliersWrite): Promise<undefined> {
  const sent = write.events.map((event) => fromWire(room.id, event));
  const idsReadFor = (event: RoomEvent): EventId[] => [event.id, ...room.authIdsOf(event)];
  await room.load([{ type: "m.room.create", stateKey: "" }]);
  await room.graph.load(sent.flatMap(idsReadFor));
  const events = sent.filter((event) => !idsReadFor(event).some((id) => room.graph.isLost(id)));
  const create = (): RoomEvent | undefined => room.state("m.room.create", "");
  // A room's events must not be checked by another room version's rules.
  const fitsRules = ({ pdu }: RoomEvent): boolean =>
    (pdu.content.room_version ?? "1") === room.rules.version;
  const known = create();
  if (room.hasNoTimeline && known && !fitsRules(known))
    throw invalidParam("The room has another version");

  await fillInIfWithheld(room, events);
  for (const event of events) {
    if (room.graph.find(event.id) || room.graph.isElsewhere(event.id)) continue;
    if (missingAuthEvents(room, event).length > 0) continue;
    const isCreate = event.pdu.type === "m.room.create";
    if (isCreate && (create() || event.pdu.state_key !== "" || !fitsRules(event))) continue;
    const { allowed } = authoriseByAuthEvents(room, event);
    const stored = await persistEvent(room, event, { outcome: allowed ? "outlier" : "rejected" });
    // A room has one create event. A second, even as an outlier, could authorise anything.
    if (isCreate && allowed) room.applyToState(stored, room.takeSlot());
  }
}
