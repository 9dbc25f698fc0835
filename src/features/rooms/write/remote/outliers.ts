import type { WorkingRoom } from "../working-room.ts";
import { authoriseByAuthEvents, missingAuthEvents } from "./judge.ts";
import { storeEvent } from "./store.ts";
import { fromWire, type OutliersWrite } from "./writes.ts";

/** Stores events that no client or state refers to yet. One whose auth chain is broken is left out. */
export async function applyOutliers(room: WorkingRoom, write: OutliersWrite): Promise<undefined> {
  const events = write.events.map((event) => fromWire(room.id, event));
  await room.load([{ type: "m.room.create", stateKey: "" }]);
  await room.graph.load(events.flatMap((event) => [event.id, ...room.authIdsOf(event)]));
  const create = room.state("m.room.create", "");
  for (const event of events) {
    if (room.graph.find(event.id) || room.graph.isElsewhere(event.id)) continue;
    if (missingAuthEvents(room, event).length > 0) continue;
    // A room has one beginning, and its events must not be judged by another version's rules.
    const { type, content } = event.pdu;
    if (
      type === "m.room.create" &&
      (create || (content.room_version ?? "1") !== room.rules.version)
    )
      continue;
    const { allowed } = authoriseByAuthEvents(room, event);
    await storeEvent(room, event, { outcome: allowed ? "outlier" : "rejected" });
  }
}
