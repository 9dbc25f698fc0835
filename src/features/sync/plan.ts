import { allowsRoom } from "../../protocol/filters.ts";
import { positionIn } from "../../store/database/room-positions.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import type { Window } from "../../store/timeline/latest-events.ts";
import { loadsMembersLazily, type SyncRequest } from "./request.ts";

export const SECTIONS = ["join", "invite", "knock", "leave"] as const;

/** Where a room goes in a /sync response, and how much of it must be read. */
export interface RoomPlan {
  room: SyncRoom;
  section: (typeof SECTIONS)[number];
  /** The range of the room's stream to send. Absent if the user was joined for none of it. */
  window: Window | undefined;
  /** The client has none of the room's state, or has asked for it all again. */
  fullState: boolean;
}

/** The position that the client has reached in a room, or 0. */
export const sinceIn = ({ since = 0, roomPositions }: SyncRequest, { roomKey }: SyncRoom): number =>
  positionIn(roomKey, since, roomPositions);

/** Decides each room's section and window. A room with nothing to send is left out. */
export function planRooms(
  request: SyncRequest,
  {
    rooms,
    head,
    ignored,
  }: { rooms: readonly SyncRoom[]; head: number; ignored: ReadonlySet<string> },
): RoomPlan[] {
  return rooms
    .filter((room) => allowsRoom(request.filter.room, room.roomId) && isDue(request, room, ignored))
    .map((room) => {
      const section = room.membership === "ban" ? "leave" : room.membership;
      const since = sinceIn(request, room);
      const upTo = Math.min(room.joinedUntil, head);
      const wasIn = section === "join" || (section === "leave" && !room.forgotten && upTo > since);
      const after = heldFrom(request, room) > since ? 0 : since;
      return {
        room,
        section,
        window: wasIn ? { roomKey: room.roomKey, after, upTo } : undefined,
        fullState: wasIn && (after === 0 || request.fullState),
      };
    });
}

/**
 * The first position at which the client can have had the room. One that wants every member is sent
 * a room with partial state only once that is whole, or the user has left.
 */
function heldFrom(request: SyncRequest, { joinedSince, isPartial, wholeAt }: SyncRoom): number {
  if (loadsMembersLazily(request)) return joinedSince;
  return isPartial ? Infinity : Math.max(joinedSince, wholeAt);
}

function isDue(request: SyncRequest, room: SyncRoom, ignored: ReadonlySet<string>): boolean {
  if (room.membership === "invite") return !ignored.has(room.memberSender);
  if (room.membership === "join") return heldFrom(request, room) < Infinity;
  if (room.membership === "knock") return true;
  // Leaving is sent even for a forgotten room, or the user's other devices would never learn of it.
  if (request.since !== undefined && room.memberPosition > request.since) return true;
  if (room.forgotten) return false;
  const wasRemoved = request.since === undefined && room.memberSender !== request.viewer.userId;
  return wasRemoved || request.wasRolledBack || request.filter.room?.include_leave === true;
}
