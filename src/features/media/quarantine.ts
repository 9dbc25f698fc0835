// An admin's actions to quarantine and protect media. One that changes nothing is not logged.
import type { Server } from "../../core/server/server.ts";
import { forbidden, type MatrixError, matrixError, notFound } from "../../protocol/errors.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { formatMxc, type Mxc } from "../../protocol/media.ts";
import { tableOfFiles } from "../../store/media/media-views.ts";
import { setProtected } from "../../store/media/media.ts";
import {
  countUnquarantinedUploads,
  findQuarantine,
  listQuarantinable,
  quarantineIds,
  quarantineUploads,
  releaseFromQuarantine,
} from "../../store/media/quarantined-media.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { listRoomMedia } from "./room-media.ts";

const noSuchFile = (mxc: Mxc): MatrixError =>
  notFound(`This server has no file at ${formatMxc(mxc)}`);

export interface QuarantineChange {
  changed: boolean;
  /** A sentence for the admin, if the result is not what they would expect. */
  note: string | undefined;
}

/** Quarantines one media ID. A remote file can be quarantined before it has been fetched. */
export async function quarantineFile(
  { db, name }: Server,
  admin: Admin,
  mxc: Mxc,
): Promise<QuarantineChange> {
  const { isHeld, isListed, isProtected, protectedCopy } = await db.run(findQuarantine(mxc));
  if (isProtected) throw forbidden("That file is protected, so it cannot be quarantined");
  if (!isHeld && !isListed && mxc.origin === name) throw noSuchFile(mxc);
  const unfetched = isHeld ? undefined : "This server has no copy of it, and will fetch none.";
  const note = protectedCopy
    ? `${protectedCopy} has the same bytes and is protected, so it is still served.`
    : unfetched;
  if (isListed) return { changed: false, note };
  await db.batch([
    quarantineIds([mxc], admin.userId),
    logAction(admin, { action: "Quarantined media", target: formatMxc(mxc), detail: note }),
  ]);
  return { changed: true, note };
}

/** Releases one ID. Its bytes stay withheld for as long as another ID of them is in quarantine. */
export async function releaseFile(
  { db, name }: Server,
  admin: Admin,
  mxc: Mxc,
): Promise<QuarantineChange> {
  const { isHeld, isListed, isProtected, quarantinedCopy } = await db.run(findQuarantine(mxc));
  const reason =
    quarantinedCopy && !isProtected
      ? `${quarantinedCopy} has the same bytes and is in quarantine`
      : undefined;
  if (!isListed) {
    if (reason) throw matrixError(409, "M_UNKNOWN", `${reason}. Release that file instead`);
    if (!isHeld && mxc.origin === name) throw noSuchFile(mxc);
    return { changed: false, note: undefined };
  }
  const note = reason && `It is still not served, because ${reason}.`;
  await db.batch([
    releaseFromQuarantine(mxc),
    logAction(admin, { action: "Released media", target: formatMxc(mxc), detail: note }),
  ]);
  return { changed: true, note };
}

/** Quarantines a room's media. The count leaves out protected files, and local IDs with no file. */
export async function quarantineRoomMedia(
  server: Server,
  admin: Admin,
  roomId: RoomId,
): Promise<{ count: number; truncated: boolean }> {
  const { mxcs, truncated } = await listRoomMedia(server, roomId);
  const added = await server.db.run(listQuarantinable(mxcs, server.name));
  if (added.length > 0) {
    const detail = `Files: ${added.length}${truncated ? ", from its latest events only" : ""}`;
    await server.db.batch([
      quarantineIds(added, admin.userId),
      logAction(admin, { action: "Quarantined a room’s media", target: roomId, detail }),
    ]);
  }
  return { count: added.length, truncated };
}

export async function quarantineUserMedia(
  { db }: Server,
  admin: Admin,
  userId: UserId,
  { sparesCopies = false } = {},
): Promise<number> {
  const uploads = { uploader: userId, sparesCopies, table: await tableOfFiles(db, userId) };
  const { count } = await countUnquarantinedUploads(db, uploads);
  if (count === 0) return 0;
  const detail = `Files: ${count}`;
  let [next] = await db.batch([
    quarantineUploads(uploads, admin.userId),
    logAction(admin, { action: "Quarantined a user’s media", target: userId, detail }),
  ]);
  while (next) next = await db.run(quarantineUploads(uploads, admin.userId, next));
  return count;
}

/** A protected file is served whatever else is in quarantine, so protecting must not release one. */
export async function setProtection(
  { db }: Server,
  admin: Admin,
  mxc: Mxc,
  { isProtected }: { isProtected: boolean },
): Promise<void> {
  const file = await db.run(findQuarantine(mxc));
  if (!file.isHeld) throw noSuchFile(mxc);
  if (Boolean(file.isProtected) === isProtected) return;
  const inQuarantine = file.isListed ? formatMxc(mxc) : file.quarantinedCopy;
  if (isProtected && inQuarantine) {
    throw forbidden(`A file in quarantine cannot be protected. Release ${inQuarantine} first`);
  }
  const action = isProtected ? "Protected media" : "Unprotected media";
  await db.batch([
    setProtected(mxc, isProtected),
    logAction(admin, { action, target: formatMxc(mxc) }),
  ]);
}
