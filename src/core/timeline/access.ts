import { forbidden, notFound } from "../../protocol/errors.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Query } from "../../store/database/sql.ts";
import { findReadAccess } from "../../store/rooms/read-access.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import type { Server } from "../server/server.ts";
import { waitForMembers } from "./whole-state.ts";

/** How much of a room a user may read. Each event must still pass the visibility filter. */
export interface RoomAccess {
  roomKey: number;
  joined: boolean;
  /** The room has partial state, and its members are still to come. */
  awaitsMembers: boolean;
  /** The last stream position of the history that the user may read. */
  historyUpTo: number;
  /** The stream positions between which the user may read the room's state. */
  stateFrom: number;
  stateUpTo: number;
  ignored: ReadonlySet<string>;
}

/** A room can be read by its members, by former members, and by anyone if it is world-readable. */
export const readRoomAccess = ({ userKey, oversees }: Viewer, roomId: RoomId): Query<RoomAccess> =>
  findReadAccess(userKey, roomId).map((row) => {
    const awaitsMembers = row?.awaitsMembers === 1;
    if (oversees) {
      if (!row) throw notFound("No such room");
      const whole = { historyUpTo: row.head, stateFrom: 0, stateUpTo: row.head };
      return { roomKey: row.roomKey, joined: false, awaitsMembers, ...whole, ignored: new Set() };
    }
    if (!row || !(row.joinedUntil > 0 || row.worldReadable))
      throw forbidden("You are not in this room, and it is not open to previews");
    const { head, roomKey, membership, joinedSince, joinedUntil, worldReadable, ignored } = row;
    const stateUpTo = joinedUntil > 0 ? Math.min(joinedUntil, head) : head;
    return {
      roomKey,
      joined: membership === "join",
      awaitsMembers,
      historyUpTo: worldReadable ? head : stateUpTo,
      stateFrom: joinedUntil > 0 ? joinedSince : head,
      stateUpTo,
      ignored,
    };
  });

export const requireRoomAccess = (
  { db }: Server,
  viewer: Viewer,
  roomId: RoomId,
): Promise<RoomAccess> => db.run(readRoomAccess(viewer, roomId));

/** Like `requireRoomAccess`, for a read of a room's members, or of only one. It waits for them. */
export async function requireAccessToMembers(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
  only?: UserId,
): Promise<RoomAccess> {
  const access = await requireRoomAccess(server, viewer, roomId);
  if (!access.awaitsMembers) return access;
  await waitForMembers(server.db, roomId, only);
  return requireRoomAccess(server, viewer, roomId);
}
