import type { Server } from "../../core/server/server.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { deleteBackups } from "../../store/e2ee/backup-sessions.ts";
import { isRedactingAs } from "../../store/moderation/user-redactions.ts";
import { listRoomsOf } from "../../store/room/shared-rooms.ts";
import { findUser } from "../../store/users/users.ts";
import { changeOwnMemberships, ROOMS_PER_STEP } from "./each-room.ts";

/** The key of the last room that the user has left. */
type Progress = { after: number };

/** Takes a deactivated user out of their rooms, invites and knocks, and deletes their key backups. */
export async function leaveAllRooms(
  server: Server,
  { userId, userKey }: { userId: UserId; userKey: number },
  progress: Progress | undefined,
): Promise<Progress | undefined> {
  const page = { after: progress?.after ?? 0, limit: ROOMS_PER_STEP };
  const [user, isRedacting] = await server.db.batch([findUser(userId), isRedactingAs(userId)]);
  // Other servers apply only a member's redactions. The job that sends them starts this one again.
  if (!user?.deactivated || isRedacting) return undefined;
  const rooms = await listRoomsOf(server.db, userKey, ["join", "invite", "knock"], page);
  const after = await changeOwnMemberships(server, { userId, action: "leave" }, rooms);
  const backupsRemain = await server.db.run(deleteBackups(userKey));
  return after === undefined && !backupsRemain ? undefined : { after: after ?? page.after };
}
