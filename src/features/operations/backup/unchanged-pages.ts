// Lets a snapshot name the pages that no write has touched, without reading their rows.
import { isDeepStrictEqual } from "node:util";
import { pMapIterable } from "p-map";
import type { Server } from "../../../core/server/server.ts";
import type { BackupStart, Row } from "../../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";
import { CALLS_AT_ONCE } from "../../../platform/limits/requests.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import type { Database } from "../../../store/database/database.ts";
import {
  deleteRangesOfOthers,
  listRanges,
  listWatchers,
  type Range,
  watchersOf,
} from "../../../store/operations/page-ranges.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import { dropTriggers, type Table } from "../../../store/operations/table-shapes.ts";
import { hashOf } from "./snapshot-pages.ts";

const RANGES_PER_READ = 100;

/** The tables whose writes have been watched without a break. */
export interface Watch {
  /** Names the triggers. A migration, a restore or a rollback changes it, so that all is read again. */
  era: string;
  tables: string[];
}

export async function resumeWatch(
  { db, epoch }: Server,
  { migrations, tables: shapes }: Pick<BackupStart, "migrations" | "tables">,
): Promise<Watch> {
  const era = hashOf(JSON.stringify([epoch, migrations, shapes])).slice(0, 16);
  const found = await db.run(listWatchers());
  const tables = shapes
    .map(({ name }) => name)
    .filter((name) => watchersOf(era, name).every((watcher) => found.includes(watcher)));
  await narrowWatch(db, { era, tables });
  return { era, tables };
}

export const endWatch = (db: Database): Promise<void> => narrowWatch(db, { era: "", tables: [] });

/** Stops watching any other table. Its ranges go first, since they are true only while it has triggers. */
async function narrowWatch(db: Database, { era, tables }: Watch): Promise<void> {
  const kept = tables.flatMap((table) => watchersOf(era, table));
  const [, found] = await db.batch([deleteRangesOfOthers(tables), listWatchers()]);
  const stale = found.filter((watcher) => !kept.includes(watcher));
  while (stale.length > 0)
    await db.run(dropTriggers(stale.splice(0, BACKUP_LIMITS.triggersPerCall)));
}

/** Each page is read again at a time of its own, in case a change has somehow been missed. */
export function newRereadTime(): number {
  const { shortestMs, longestMs } = SNAPSHOT_LIMITS.trusted;
  return Math.round(Date.now() + shortestMs + Math.random() * (longestMs - shortestMs));
}

export interface Ahead {
  /** The next pages, if they need not be read. */
  unchanged: Required<Range>[];
  /** Otherwise, the key at which to stop reading, since an unchanged page may follow it. */
  until?: Row;
}

/** `stored` is the key at which the snapshot's pages end so far, and `read` the last that it has read. */
export async function lookAhead(
  server: Server,
  table: Table,
  { stored, read }: Record<"stored" | "read", Row | undefined>,
): Promise<Ahead> {
  const ranges = await server.db.run(listRanges(table, read, RANGES_PER_READ));
  const isTrusted = (range: Range): range is Required<Range> =>
    (range.page?.rereadAt ?? 0) > Date.now();
  const bucket = new SnapshotBucket(server);
  // A sweep, or a verification that found it damaged, may have deleted a page.
  const checked = pMapIterable(
    ranges,
    async (range, index) =>
      isTrusted(range) &&
      isDeepStrictEqual(range.page.after, ranges[index - 1]?.last ?? stored) &&
      (await bucket.hasPage(range.page.hash)) &&
      range,
    { concurrency: CALLS_AT_ONCE },
  );
  const unchanged: Required<Range>[] = [];
  for await (const range of checked) {
    if (!range) break;
    unchanged.push(range);
  }
  const next = ranges.findIndex((range, index) => index > 0 && isTrusted(range));
  return { unchanged, until: ranges[next - 1]?.last };
}
