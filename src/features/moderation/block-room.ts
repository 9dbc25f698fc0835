import type { Server } from "../../core/server/server.ts";
import { randomToken } from "../../platform/random.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { deleteBlock, findBlock, insertBlock } from "../../store/room/blocked-rooms.ts";
import { isAwaitingMembers } from "../../store/room/partial-state.ts";
import { fenceRoom, setPublished } from "../../store/room/rooms.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { fetchMembersJob } from "../federation/joins/fetch-members.ts";

/** Makes the room's writer read the room again, and so see that it has been closed or opened. */
export const invalidateRoomWriter = (roomId: RoomId): Query<unknown> =>
  fenceRoom(roomId, randomToken(9));

/** Blocks a room, which need not be one that this server knows. */
export const blockRoom = (admin: Admin, roomId: RoomId): Query<unknown> =>
  together([
    insertBlock(roomId, admin.userId),
    setPublished(roomId, false),
    invalidateRoomWriter(roomId),
    logAction(admin, { action: "Blocked room", target: roomId }),
  ]);

const unblockRoom = (admin: Admin, roomId: RoomId): Query<unknown> =>
  together([
    deleteBlock(roomId),
    invalidateRoomWriter(roomId),
    logAction(admin, { action: "Unblocked room", target: roomId }),
  ]);

/** Blocks or unblocks a room, and says whether that changed anything. If not, nothing is logged. */
export async function setBlock(
  server: Server,
  admin: Admin,
  roomId: RoomId,
  { blocked }: { blocked: boolean },
): Promise<boolean> {
  const { db } = server;
  const [block, isPartial] = await db.batch([findBlock(roomId), isAwaitingMembers(roomId)]);
  if (Boolean(block) === blocked) return false;
  if (!blocked && isPartial) await fetchMembersJob.start(server, { roomId });
  await db.run((blocked ? blockRoom : unblockRoom)(admin, roomId));
  return true;
}
