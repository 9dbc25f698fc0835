// What an admin does to snapshots, in the console or through the API.
import type { Server } from "../../../core/server/server.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import { logFailure } from "../../../platform/log.ts";
import type { Snapshot, SnapshotProgress } from "../../../platform/snapshots.ts";
import { type MatrixError, notFound } from "../../../protocol/errors.ts";
import { findFile, ORIGINAL } from "../../../store/media/media-bucket.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import {
  readSnapshotState,
  wantSnapshot,
  wantSweep,
  wantVerification,
} from "../../../store/operations/snapshot-state.ts";
import { type Admin, logAction } from "../../../store/server/admin-log.ts";
import { streamArchive } from "./record-writer.ts";
import type { UsedFile } from "./rows.ts";
import { writeSnapshot } from "./snapshot-archive.ts";
import { snapshotsJob } from "./snapshot-job.ts";
import { findManifest } from "./snapshot-pages.ts";
import { conflict, endSilentBackup } from "./steps.ts";

export const noSuchSnapshot = (): MatrixError => notFound("No such snapshot. It may have expired");

export async function requireSnapshot(server: Server, id: string): Promise<Snapshot> {
  const snapshot = (await new SnapshotBucket(server).list()).find((each) => each.id === id);
  if (!snapshot) throw noSuchSnapshot();
  return snapshot;
}

export async function askForSnapshot(server: Server, admin: Admin): Promise<void> {
  if (server.settings.SNAPSHOT_RETENTION_DAYS === 0)
    throw conflict("Snapshots are off, since SNAPSHOT_RETENTION_DAYS is 0");
  const { length } = await new SnapshotBucket(server).list();
  if (length >= SNAPSHOT_LIMITS.mostOnRequest)
    throw conflict(`The server has ${length} snapshots already. Use the latest, or delete some`);
  // The job would wait for an admin's backup, and for over an hour if that has died.
  await endSilentBackup(server);
  await snapshotsJob.start(server);
  await server.db.batch([wantSnapshot(), logAction(admin, { action: "Asked for a snapshot" })]);
}

/** An attempt is followed by a sweep, which is due from the moment that the wish for it is forgotten. */
export async function readProgress({ db }: Server): Promise<SnapshotProgress> {
  const { wanted, sweepsDue, isEmpty, failure } = await db.run(readSnapshotState());
  return { is_pending: !isEmpty && wanted + sweepsDue > 0, failure };
}

export async function askToVerify(server: Server, admin: Admin, id: string): Promise<void> {
  await requireSnapshot(server, id);
  await snapshotsJob.start(server);
  const entry = logAction(admin, { action: "Began to verify a snapshot", target: id });
  await server.db.batch([wantVerification(id), entry]);
}

export async function deleteSnapshot(server: Server, admin: Admin, id: string): Promise<void> {
  await requireSnapshot(server, id);
  await snapshotsJob.start(server);
  await new SnapshotBucket(server).deleteManifests([id]);
  const entry = logAction(admin, { action: "Deleted a snapshot", target: id });
  await server.db.batch([wantSweep(), entry]);
}

export const logDownload = (server: Server, admin: Admin, id: string): Promise<unknown> =>
  server.db.run(logAction(admin, { action: "Downloaded a snapshot", target: id }));

/** Whether one request has the calls, the time and the memory to send it. A page of changes is read twice. */
export function fitsOneRequest({ pages, files, bytes, file_bytes, changes }: Snapshot): boolean {
  const most = SNAPSHOT_LIMITS.download;
  return (
    pages + Math.min(pages, changes) + files <= most.objects &&
    bytes + file_bytes <= most.bytes &&
    changes <= most.changes
  );
}

/** The snapshot as an archive, which is written as it is read. If that fails, the stream does. */
export async function downloadSnapshot(
  server: Server,
  admin: Admin,
  id: string,
): Promise<{ readable: ReadableStream<Uint8Array>; written: Promise<void> }> {
  if (!fitsOneRequest(await requireSnapshot(server, id)))
    throw conflict(`This snapshot is too large. Run: myelin backup FILE --snapshot ${id}`);
  const source = new SnapshotBucket(server);
  const manifest = await findManifest(source, id);
  if (!manifest) throw noSuchSnapshot();
  await logDownload(server, admin, id);

  const { readable, writer: archive, close, abort } = streamArchive();
  const copyFiles = async (files: UsedFile[]): Promise<void> => {
    for (const { folder } of files) {
      const file = await findFile(server.env.MEDIA, folder, ORIGINAL);
      if (!file) throw new Error(`R2 has lost the file ${folder}`);
      await archive.add({ type: "file", folder }, file.size, file.body);
    }
  };
  const written = writeSnapshot(manifest, { source, archive, copyFiles })
    .then(close)
    .catch((error: unknown) => {
      logFailure("sending a snapshot failed", error);
      abort(error);
    });
  return { readable, written };
}
