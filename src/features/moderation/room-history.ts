// An admin may read any room through the code that serves its members. Erasure still hides what it
// hides from somebody who was never there.
import type { Server } from "../../core/server/server.ts";
import { noSuchEvent, see } from "../../core/timeline/visibility.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { listRoomsThatMayHold } from "../../store/moderation/room-statistics.ts";
import { type Admin, isRecentlyLogged, logAction } from "../../store/server/admin-log.ts";
import { viewEvent, type Viewer } from "../../store/timeline/event-views.ts";

/** The viewer to give `readEventsAround` and the like. The caller must have admitted an admin. */
export const asOverseer = <Admin extends Pick<Viewer, "userId" | "userKey">>(
  admin: Admin,
): Admin & Viewer => ({ deviceKey: 0, ...admin, oversees: true });

/** Records that an admin read a room's messages. Paging through a room makes one entry an hour. */
export async function logReading({ db }: Server, admin: Admin, roomId: RoomId): Promise<void> {
  const entry = { action: "Read a room’s messages", target: roomId };
  if (!(await db.run(isRecentlyLogged(admin, entry)))) await db.run(logAction(admin, entry));
}

/** Reads the whole PDU of an event in the timeline of any room. */
export async function fetchEvent(
  server: Server,
  viewer: Viewer,
  eventId: EventId,
): Promise<object> {
  const { db } = server;
  for (const roomId of await db.run(listRoomsThatMayHold(eventId))) {
    const view = await db.run(viewEvent({ ...viewer, wantsWholePdus: true }, roomId, eventId));
    if (!view) continue;
    await logReading(server, viewer, roomId);
    return { ...see(view, viewer.userId).pdu, event_id: eventId, room_id: roomId };
  }
  throw noSuchEvent();
}
