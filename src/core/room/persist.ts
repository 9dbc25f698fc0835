import type { SignedEvent } from "../../protocol/event-signing.ts";
import type { RoomEvent } from "../../protocol/events.ts";
import type { EventRow, StoredEvent } from "../../store/room/events.ts";
import { applyWaitingRedactions } from "./remote-redactions.ts";
import type { WorkingRoom } from "./working-room.ts";

/** An event needs its JSON only if it is not stored yet. */
export type Persistable = RoomEvent & Partial<Pick<SignedEvent, "json">>;

/**
 * Persists another server's event, or a new outcome for one that is already stored. The caller must
 * have loaded its ID into `room.graph`.
 */
export async function persistEvent(
  room: WorkingRoom,
  event: Persistable,
  fields: Pick<EventRow, "outcome" | "relay" | "before" | "history">,
): Promise<StoredEvent> {
  const { id, roomId } = event;
  const earlier = room.graph.find(id);
  const position = fields.history?.offset === 0 ? fields.history.position : undefined;
  // A slot is taken even if the event has a key, since a commit without one is not made.
  const fresh = position ?? room.takeSlot();
  const key = room.graph.keyOf(id) ?? fresh;
  const json = earlier ? undefined : event.json;
  const stored = room.put({ key, id, roomId, pdu: (earlier ?? event).pdu, json, ...fields });
  if (!earlier && fields.outcome !== "out-of-band") await applyWaitingRedactions(room, stored);
  return { ...stored, pdu: room.graph.findRow(id)?.pdu ?? stored.pdu };
}
