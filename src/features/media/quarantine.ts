import { notFound } from "../../protocol/errors.ts";
import { isServerName, type RoomId, type UserId } from "../../protocol/identifiers.ts";
import { formatMxc, isMediaId, type Mxc } from "../../protocol/media.ts";
import { type Admin, logAction } from "../../store/admin-log.ts";
import { listUrlsInRoom } from "../../store/media-views.ts";
import { findMedia, setProtected } from "../../store/media.ts";
import {
  quarantineIds,
  quarantineUploads,
  releaseFromQuarantine,
} from "../../store/quarantined-media.ts";
import type { Server } from "../server.ts";

const IDS_PER_STATEMENT = 1000;

export function readMxc(uri: string): Mxc | undefined {
  const [, origin, mediaId = ""] = /^mxc:\/\/([^/]+)\/(.+)$/.exec(uri) ?? [];
  return isServerName(origin) && isMediaId(mediaId) ? { origin, mediaId } : undefined;
}

export async function listRoomMedia({ db }: Server, roomId: RoomId): Promise<Mxc[]> {
  return (await db.run(listUrlsInRoom(roomId))).flatMap((url) => readMxc(url) ?? []);
}

/** Another server's file need not have been fetched. */
export async function setQuarantine(
  { db }: Server,
  admin: Admin,
  mxc: Mxc,
  { quarantined }: { quarantined: boolean },
): Promise<void> {
  const action = quarantined ? "Quarantined media" : "Released media";
  await db.batch([
    quarantined ? quarantineIds([mxc], admin.userId) : releaseFromQuarantine(mxc),
    logAction(admin, { action, target: formatMxc(mxc) }),
  ]);
}

/** Returns how many files that added. */
export async function quarantineRoomMedia(
  server: Server,
  admin: Admin,
  roomId: RoomId,
): Promise<number> {
  const mxcs = await listRoomMedia(server, roomId);
  const inserts = [];
  while (mxcs.length > 0)
    inserts.push(quarantineIds(mxcs.splice(0, IDS_PER_STATEMENT), admin.userId));
  const entry = logAction(admin, { action: "Quarantined a room’s media", target: roomId });
  const counts = await server.db.batch([...inserts, entry.map(() => 0)]);
  return counts.reduce((sum, count) => sum + count);
}

export async function quarantineUserMedia(
  { db }: Server,
  admin: Admin,
  userId: UserId,
): Promise<number> {
  const [count] = await db.batch([
    quarantineUploads(userId, admin.userId),
    logAction(admin, { action: "Quarantined a user’s media", target: userId }),
  ]);
  return count;
}

export async function setProtection(
  { db }: Server,
  admin: Admin,
  mxc: Mxc,
  { isProtected }: { isProtected: boolean },
): Promise<void> {
  if (!(await db.run(findMedia(mxc)))) throw notFound("No such media");
  const action = isProtected ? "Protected media" : "Unprotected media";
  await db.batch([
    setProtected(mxc, isProtected),
    logAction(admin, { action, target: formatMxc(mxc) }),
  ]);
}
