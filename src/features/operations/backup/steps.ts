// The server's side of a backup. The `myelin backup` command takes it through these steps, and so
// does the job that takes snapshots.
import { rewriteRecalled } from "../../../core/segments/move-history.ts";
import type { Server } from "../../../core/server/server.ts";
import type {
  BackupStart,
  ChangesPage,
  PauseEnd,
  Row,
  Tracking,
} from "../../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";
import { randomLetters } from "../../../platform/random.ts";
import { type MatrixError, matrixError, notFound } from "../../../protocol/errors.ts";
import { type Database, violates } from "../../../store/database/database.ts";
import { countObjects } from "../../../store/database/object-names.ts";
import { known, type Query, together } from "../../../store/database/sql.ts";
import { findFile, ORIGINAL, type StoredFile } from "../../../store/media/media-bucket.ts";
import { readDatabaseBytes } from "../../../store/operations/activity.ts";
import { isFileListed, measureFiles } from "../../../store/operations/backup-files.ts";
import { isSegmentKnown } from "../../../store/operations/segment-audit.ts";
import {
  abandonSnapshot,
  beginSnapshot,
  type Change,
  continueSnapshot,
  deleteSnapshot,
  dropChanges,
  findSnapshot,
  guardSnapshot,
  isTracking,
  listChanges,
  listTrackers,
  resumeWrites,
  SCHEDULED_PREFIX,
  startTracking,
} from "../../../store/operations/backup-tracking.ts";
import {
  hasRows,
  measureTouched,
  readCounters,
  readPage,
  readTouched,
} from "../../../store/operations/table-rows.ts";
import {
  dropTriggers,
  findTable,
  listAppliedMigrations,
  listTables,
  shapeOf,
  type Table,
} from "../../../store/operations/table-shapes.ts";
import { type Admin, logAction } from "../../../store/server/admin-log.ts";

export interface Backup {
  server: Server;
  id: string;
}

export const conflict = (message: string): MatrixError => matrixError(409, "M_CONFLICT", message);

/** Turns the failure of a guard into a refusal. */
export const unlessStale = <Result>(batch: Promise<Result>, message: string): Promise<Result> =>
  batch.catch((error: unknown) => {
    throw violates(error, "stale") ? conflict(message) : error;
  });

const ANOTHER_BACKUP = `Another backup is running. If it has died, try again in ${BACKUP_LIMITS.givesWayMs / 1000} seconds`;
const BACKUP_EXPIRED =
  "This backup has lapsed: its pause ran out, the server was upgraded or rolled back, or another backup took over";

/** Runs a query only if the backup is still the current one, and renews its lease. */
export async function runInBackup<Result>(
  { server, id }: Backup,
  query: Query<Result>,
): Promise<Result> {
  const [, result] = await unlessStale(
    server.db.batch([continueSnapshot(id), query]),
    BACKUP_EXPIRED,
  );
  return result;
}

/**
 * Drops the triggers that track changes. That takes several calls, so the backup must be done with
 * them.
 */
async function stopTracking(db: Database, id: string): Promise<void> {
  const trackers = await db.run(listTrackers());
  while (trackers.length > 0) {
    const some = trackers.splice(0, BACKUP_LIMITS.triggersPerCall);
    await db.batch([guardSnapshot(id), dropTriggers(some)]);
  }
  await db.batch([guardSnapshot(id), dropChanges()]);
}

async function begin<Extra>(
  { db, name }: Server,
  id: string,
  alongside: Query<Extra>,
): Promise<[Omit<BackupStart, "totals">, Extra]> {
  const [, migrations, tables, extra] = await unlessStale(
    db.batch([beginSnapshot(id), listAppliedMigrations(), listTables(), alongside]),
    ANOTHER_BACKUP,
  );
  await unlessStale(stopTracking(db, id), BACKUP_EXPIRED);
  return [{ backup_id: id, server_name: name, migrations, tables: tables.map(shapeOf) }, extra];
}

export async function beginBackup(server: Server, admin: Admin): Promise<BackupStart> {
  const [start, [, totals]] = await begin(
    server,
    randomLetters(16),
    together([
      logAction(admin, { action: "Began a backup" }),
      together({
        file_bytes: measureFiles(),
        database_bytes: readDatabaseBytes(),
        objects: countObjects(),
      }),
    ]),
  );
  return { ...start, totals };
}

export const beginScheduledBackup = async (server: Server): Promise<Omit<BackupStart, "totals">> =>
  (await begin(server, SCHEDULED_PREFIX + randomLetters(16), known(undefined)))[0];

/**
 * Opens a media file or, with no hash, a segment. Throws 410 if it has been deleted, and 404 if D1
 * lists it but R2 lacks it.
 */
export async function readFile(
  backup: Backup,
  { sha256, folder }: { sha256?: string; folder: string },
): Promise<StoredFile> {
  const isListed = sha256 === undefined ? isSegmentKnown(folder) : isFileListed(sha256, folder);
  const deleted = matrixError(410, "M_NOT_FOUND", "The file has been deleted");
  if (!(await runInBackup(backup, isListed))) throw deleted;
  const file = await findFile(backup.server.env.MEDIA, folder, ORIGINAL);
  if (file) return file;
  if (!(await runInBackup(backup, isListed))) throw deleted;
  throw notFound("The file is missing from storage");
}

/**
 * Starts tracking changes to some tables, or to all, and names those that have rows to read. Any rows
 * that the others gain will be among the changes.
 */
export async function trackTables(backup: Backup, names?: readonly string[]): Promise<string[]> {
  const all = await runInBackup(backup, listTables());
  const tables = all.filter(({ name }) => names?.includes(name) ?? true);
  const [, filled] = await runInBackup(
    backup,
    together([startTracking(tables), together(tables.map(hasRows))]),
  );
  return tables.filter((_, index) => filled[index]).map(({ name }) => name);
}

/**
 * Rewrites some segments with recalled events, and says where to go on from unless none is left. A
 * backup does this first, or it would have the text of moved messages that have been redacted.
 */
export async function rewriteSegments(backup: Backup, after: number): Promise<number | undefined> {
  await runInBackup(backup, known(undefined));
  return rewriteRecalled(backup.server, after);
}

export async function trackChanges(backup: Backup, rewrittenTo: number): Promise<Tracking> {
  const after = await rewriteSegments(backup, rewrittenTo);
  return after === undefined ? { tables: await trackTables(backup) } : { after };
}

const notTracking = (): MatrixError => conflict("This backup is not tracking changes");

export async function readRows(backup: Backup, name: string, after?: Row): Promise<Row[]> {
  const [table, tracking] = await runInBackup(backup, together([findTable(name), isTracking()]));
  if (!tracking) throw notTracking();
  if (!table) throw notFound("A backup holds no such table");
  return backup.server.db.run(readPage(table, after));
}

type Touched = { table: Table; touched: Row[] }[];

/**
 * Groups the changed keys by table. A key with a null in it is not unique, so it displaces no row.
 */
const byTable = (tables: readonly Table[], changes: readonly Change[]): Touched =>
  tables.flatMap((table) => {
    const keys = changes.flatMap((change) => (change.table === table.name ? change.touched : []));
    const distinct = new Map(keys.map((key) => [JSON.stringify(key), key]));
    const touched = [...distinct.values()].filter((key) => !key.includes(null));
    return touched.length > 0 ? { table, touched } : [];
  });

/** The rows that the next changes touched, as they are now. */
export async function readChanges(backup: Backup, after: number): Promise<ChangesPage> {
  const { db } = backup.server;
  if (!(await runInBackup(backup, isTracking()))) throw notTracking();
  const listed = await db.run(listChanges(after));
  let { changes } = listed;
  const tables = changes.length > 0 ? await db.run(listTables()) : [];
  while (changes.length > 1) {
    const sizes = await db.batch(
      byTable(tables, changes).map(({ table, touched }) => measureTouched(table, touched)),
    );
    if (sizes.reduce((sum, size) => sum + size, 0) <= BACKUP_LIMITS.pageBytes) break;
    changes = changes.slice(0, changes.length / 2);
  }
  const next = changes.at(-1)?.place ?? after;
  const pages = byTable(tables, changes).map(({ table, touched }) =>
    readTouched(table, touched).map((rows) => ({ table: table.name, touched, rows })),
  );
  return { tables: await db.batch(pages), next, behind: listed.last - next };
}

/** Ends the pause, provided that its lease has held and every change has been read. */
export async function endPause(backup: Backup, lastRead: number): Promise<PauseEnd> {
  const [before, trackers] = await runInBackup(backup, together([findSnapshot(), listTrackers()]));
  if (before?.pausedFor === null) {
    if (trackers.length === 0) throw notTracking();
    await runInBackup(backup, resumeWrites(lastRead));
  }
  await unlessStale(stopTracking(backup.server.db, backup.id), BACKUP_EXPIRED);
  // Counters only rise, so ones that are read a moment later do as well.
  const [after, counters] = await runInBackup(backup, together([findSnapshot(), readCounters()]));
  return { counters, paused_ms: after?.pausedFor ?? 0 };
}

/** Ends a backup at any stage. It does nothing to one that has taken its place. */
export async function endBackup({
  server: { db },
  id,
}: {
  server: Pick<Server, "db">;
  id: string;
}): Promise<void> {
  try {
    await db.batch([guardSnapshot(id), abandonSnapshot()]);
    await stopTracking(db, id);
    await db.batch([guardSnapshot(id), deleteSnapshot()]);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
  }
}

export async function endAbandonedBackup(server: Pick<Server, "db">): Promise<void> {
  const snapshot = await server.db.run(findSnapshot());
  if (snapshot && snapshot.silentMs >= BACKUP_LIMITS.abandonedMs)
    await endBackup({ server, id: snapshot.backupId });
}

/** Ends an admin's backup that has gone silent, as a new one would. Throws if it is still running. */
export async function endSilentBackup(server: Server): Promise<void> {
  const snapshot = await server.db.run(findSnapshot());
  if (!snapshot || snapshot.backupId.startsWith(SCHEDULED_PREFIX)) return;
  if (snapshot.silentMs < BACKUP_LIMITS.givesWayMs) throw conflict(ANOTHER_BACKUP);
  await endBackup({ server, id: snapshot.backupId });
}
