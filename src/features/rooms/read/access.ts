import { forbidden } from "../../../protocol/errors.ts";
import type { RoomId } from "../../../protocol/identifiers.ts";
import { historyVisibilityOf } from "../../../protocol/visibility.ts";
import { readIgnoredUsers } from "../../../store/account-data.ts";
import type { Viewer } from "../../../store/event-views.ts";
import { findMembership } from "../../../store/memberships.ts";
import { findCurrentState } from "../../../store/room-state.ts";
import { findRoomKey } from "../../../store/rooms.ts";
import { readHead } from "../../../store/stream.ts";
import type { Server } from "../../server.ts";

/** How much of a room a user may read. Each event must still pass the visibility filter. */
export interface RoomAccess {
  roomKey: number;
  joined: boolean;
  /** The last stream position of the history that is open to them. */
  historyUpTo: number;
  /** The stream positions between which the room's state is open to them. */
  stateFrom: number;
  stateUpTo: number;
  ignored: ReadonlySet<string>;
}

/** A room is open to its members, to those who were members, and to all if it is world-readable. */
export async function requireRoomAccess(
  { db }: Server,
  { userKey }: Viewer,
  roomId: RoomId,
): Promise<RoomAccess> {
  const { head, roomKey, member, state, ignored } = await db.batch({
    head: readHead(),
    roomKey: findRoomKey(roomId),
    member: findMembership(userKey, roomId),
    state: findCurrentState(roomId, [{ type: "m.room.history_visibility", stateKey: "" }]),
    ignored: readIgnoredUsers(userKey),
  });
  const worldReadable = historyVisibilityOf(state[0]?.pdu.content) === "world_readable";
  const stay = member && member.joinedUntil > 0 && !member.forgotten ? member : undefined;
  if (roomKey === undefined || !(stay || worldReadable)) {
    throw forbidden("You are not in this room, and it is not open to previews");
  }
  const stateUpTo = Math.min(stay?.joinedUntil ?? head, head);
  return {
    roomKey,
    joined: member?.membership === "join",
    historyUpTo: worldReadable ? head : stateUpTo,
    stateFrom: stay?.joinedSince ?? head,
    stateUpTo,
    ignored,
  };
}
