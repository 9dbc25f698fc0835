// Checks segments against R2's list of objects, and deletes the objects that nothing can need.
import pMap from "p-map";
import type { Server } from "../../core/server/server.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { CALLS_AT_ONCE } from "../../platform/limits/requests.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { isOwnFile } from "../../store/media/media-bucket.ts";
import {
  type AuditedSegment,
  forgetRetired,
  listRetiredBefore,
  listSegmentsFrom,
  listStrays,
  listUnused,
  markProblem,
} from "../../store/operations/segment-audit.ts";
import { readHolds } from "../../store/operations/snapshot-state.ts";
import { readSweep, saveSweep } from "../../store/operations/sweeps.ts";
import {
  deleteObjects,
  findLabel,
  listObjects,
  objectKeyOf,
  segmentKeyOf,
} from "../../store/segments/objects.ts";
import { readContents, SegmentUnreadable } from "../../store/segments/read.ts";
import { retireFolders } from "../../store/segments/retirement.ts";

/** The most that R2 lists or deletes in one call. */
const OBJECTS_PER_CALL = 1000;
/** The most suspects that are read at one time, which a lost bucket would otherwise make endless. */
export const SUSPECTS_READ = 50;
/** An object's time is noted before the write that retires it lands. */
const KEPT_MS = BACKUP_LIMITS.timeTravelMs + 3_600_000;
/** Each stray takes a call, and any more wait for the next audit. */
const STRAYS_CHECKED = 200;
const SWEEP = "segments";

interface AuditPage {
  /** Segments whose objects are not listed as they were written, or that were found unreadable. */
  suspects: AuditedSegment[];
  /** The folders of the objects that no segment on the page uses. */
  unused: string[];
  /** The object key after which the next page begins. */
  next: string | undefined;
}

/** Compares a page of segments with a page of objects. Both are in the order of segments' keys. */
export async function auditPage({ db, env }: Server, after: string): Promise<AuditPage> {
  const rows = await db.run(listSegmentsFrom(segmentKeyOf(after), OBJECTS_PER_CALL));
  const { objects, lastKey } = await listObjects(env.MEDIA, { after, limit: OBJECTS_PER_CALL });
  const lastRow = rows[OBJECTS_PER_CALL - 1];
  const ends = [lastKey, lastRow && objectKeyOf(lastRow.folder)];
  const [next] = ends.filter((end): end is string => end !== undefined && end > after).toSorted();
  const isOnPage = ({ folder }: { folder: string }): boolean =>
    objectKeyOf(folder) > after && (next === undefined || objectKeyOf(folder) <= next);
  const etags = new Map(objects.map(({ folder, etag }) => [folder, etag]));
  const used = new Set(rows.map(({ folder }) => folder));
  return {
    suspects: rows.filter(
      (row) => isOnPage(row) && (row.problem !== null || etags.get(row.folder) !== row.md5),
    ),
    unused: objects
      .filter(isOnPage)
      .map(({ folder }) => folder)
      .filter((folder) => !used.has(folder)),
    next,
  };
}

/** Reads segments, and gives each the problem that it has now, if any. */
export const examineSegments = (
  { env }: Server,
  segments: readonly AuditedSegment[],
): Promise<AuditedSegment[]> =>
  pMap(
    segments,
    async (segment) => {
      try {
        await readContents(env.MEDIA, segment.folder);
        return { ...segment, problem: null };
      } catch (error) {
        if (!(error instanceof SegmentUnreadable)) throw error;
        return { ...segment, problem: error.problem };
      }
    },
    { concurrency: CALLS_AT_ONCE },
  );

/** Notes the problems that `examineSegments` found to have come or gone. */
export const markChanges = (
  before: readonly AuditedSegment[],
  examined: readonly AuditedSegment[],
): Query<unknown> =>
  together(
    examined.filter(({ problem }, index) => problem !== before[index]?.problem).map(markProblem),
  );

/**
 * Nothing stops two servers from sharing a bucket. A move that is under way has strays too, so
 * deletion checks again that each is unused.
 */
async function listOwnStrays(
  { db, env, name }: Server,
  unused: readonly string[],
): Promise<string[]> {
  if (unused.length === 0) return [];
  const strays = (await db.run(listStrays(unused))).slice(0, STRAYS_CHECKED);
  const labels = await pMap(strays, (folder) => findLabel(env.MEDIA, folder), {
    concurrency: CALLS_AT_ONCE,
  });
  return strays.filter((_, index) => isOwnFile({ env, name }, labels[index]));
}

/** Audits the next page for upkeep, and returns true unless it was the last. */
export async function auditSegments(server: Server): Promise<boolean> {
  const { db } = server;
  const saved = await db.run(readSweep(SWEEP));
  const { suspects, unused, next } = await auditPage(server, String(saved?.[0] ?? ""));
  const examined = await examineSegments(server, suspects.slice(0, SUSPECTS_READ));
  const strays = await listOwnStrays(server, unused);
  await db.batch([
    markChanges(suspects, examined),
    strays.length > 0 ? retireFolders(strays, Date.now()) : known(undefined),
    saveSweep(SWEEP, saved, next === undefined ? undefined : [next]),
  ]);
  return next !== undefined;
}

/** Deletes objects that have been out of use for longer than Time Travel or any snapshot reaches back. */
export async function deleteRetiredSegments(server: Server): Promise<boolean> {
  const { db, env } = server;
  const pastTimeTravel = Date.now() - KEPT_MS;
  if ((await db.run(listRetiredBefore(pastTimeTravel, 1))).length === 0) return false;
  const time = Math.min(pastTimeTravel, (await readHolds(server)).releasedFrom);
  const folders = await db.run(listRetiredBefore(time, OBJECTS_PER_CALL));
  if (folders.length === 0) return false;
  await deleteObjects(env.MEDIA, await db.run(listUnused(folders)));
  await db.run(forgetRetired(folders, time));
  return folders.length === OBJECTS_PER_CALL;
}
