// Takes the server through the steps of a backup, as `myelin backup` does, but a little at a time
// and into R2. docs/contributing/snapshots.md explains the design.
import pMap from "p-map";
import type { Server } from "../../../core/server/server.ts";
import {
  type ChangesPage,
  type Counters,
  OBJECT_KINDS,
  type ObjectPlace,
  type Row,
  type TableShape,
} from "../../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import { logFailure } from "../../../platform/log.ts";
import {
  type IndexEntry,
  type Manifest,
  type PageSummary,
  type RowsPage,
  type Snapshot,
  SNAPSHOT_FORMAT,
  snapshotIdAt,
  type SnapshotTotals,
} from "../../../platform/snapshots.ts";
import { MatrixError } from "../../../protocol/errors.ts";
import { listNames } from "../../../store/database/object-names.ts";
import { known, type Query, together } from "../../../store/database/sql.ts";
import { pauseWrites, readLastChange } from "../../../store/operations/backup-tracking.ts";
import {
  canWatch,
  deleteRangesAfter,
  putRange,
  startWatching,
} from "../../../store/operations/page-ranges.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import {
  forgetAttempts,
  noteAttempt,
  noteFailure,
} from "../../../store/operations/snapshot-state.ts";
import { readPage } from "../../../store/operations/table-rows.ts";
import { findTable, type Table } from "../../../store/operations/table-shapes.ts";
import { readObject } from "./objects.ts";
import { pack } from "./record-writer.ts";
import { filesIn, keyOf } from "./rows.ts";
import { cutPages, findManifest, hashOf } from "./snapshot-pages.ts";
import {
  type Backup,
  beginScheduledBackup,
  endBackup,
  endPause,
  readChanges,
  rewriteSegments,
  runInBackup,
  trackTables,
} from "./steps.ts";
import {
  type Ahead,
  lookAhead,
  newRereadTime,
  resumeWatch,
  type Watch,
} from "./unchanged-pages.ts";

const READS_PER_STEP = 20;
const PUTS_AT_ONCE = 4;
/** After a read, D1 is left alone for this many times as long as the read took. */
const REST_PER_READ = 2;
const ATTEMPTS_PER_STEP = 4;
const RETRY_MS = 1100;
const LONGEST_REASON = 300;

/** All that a snapshot under way remembers between steps. */
export interface Taking {
  backupId: string;
  startedAt: number;
  migrations: string[];
  tables: TableShape[];
  watch: Watch;
  stage: StageName;
  /** The attempts at the next step that have failed. */
  failures: number;
  rewrittenTo: number;
  /** The groups of tables that are still to be tracked, and the tracked ones still to be read. */
  untracked: string[][];
  unread: string[];
  /** The key of the last row that has been stored of the first unread table. */
  afterRow?: Row;
  round: number;
  lastChange: number;
  pause?: { at: number; counters: Counters };
  /** Which kind of object is being listed, from which name, and the pages that are still to be read. */
  objects: { kind: number; after: string; waiting: ObjectPlace[] };
  /** The entries that are in none of the stored indexes yet. */
  entries: IndexEntry[];
  indexes: string[];
  tableBytes: Record<string, number>;
  totals: SnapshotTotals;
}

/**
 * A table's changes cost writes from the moment that it is tracked. So the large tables are tracked
 * and read one by one, and the small ones, which take most of a server's writes, come last.
 */
function groupsToTrack(tables: readonly TableShape[], sizes: Record<string, number>): string[][] {
  const sizeOf = (name: string): number => sizes[name] ?? 0;
  const names = tables.map(({ name }) => name).toSorted((a, b) => sizeOf(b) - sizeOf(a));
  const large = names.filter((name) => sizeOf(name) > BACKUP_LIMITS.pageBytes);
  return [...large.map((name) => [name]), names.slice(large.length)];
}

export async function beginTaking(
  server: Server,
  latest: Snapshot | undefined,
): Promise<Taking | undefined> {
  const startedAt = Date.now();
  await server.db.run(noteAttempt(startedAt));
  // The sizes only set an order, so a damaged snapshot must not stop the next.
  const earlier =
    latest && (await findManifest(new SnapshotBucket(server), latest.id).catch(() => undefined));
  try {
    const { backup_id: backupId, migrations, tables } = await beginScheduledBackup(server);
    return {
      backupId,
      startedAt,
      migrations,
      tables,
      watch: await resumeWatch(server, { migrations, tables }),
      stage: "rewrite",
      failures: 0,
      rewrittenTo: 0,
      untracked: groupsToTrack(tables, earlier?.table_bytes ?? {}),
      unread: [],
      round: 0,
      lastChange: 0,
      objects: { kind: 0, after: "", waiting: [] },
      entries: [],
      indexes: [],
      tableBytes: {},
      totals: { pages: 0, bytes: 0, added_bytes: 0, changes: 0, files: 0, file_bytes: 0 },
    };
  } catch (error) {
    await report(server, error);
    return undefined;
  }
}

/** Another backup, an upgrade or a rollback has taken the snapshot's place. That is no fault. */
const hasLapsed = (error: unknown): boolean =>
  error instanceof MatrixError && error.refusal.status === 409;

async function report({ db }: Server, error: unknown): Promise<void> {
  if (hasLapsed(error)) return;
  logFailure("a snapshot failed", error);
  const reason = error instanceof Error ? error.message : String(error);
  await db.run(noteFailure(reason.slice(0, LONGEST_REASON).toWellFormed(), Date.now()));
}

/**
 * Takes a step, and returns undefined once the snapshot is whole or has been given up. It gives up
 * soon, since every write pays for the triggers while it lasts.
 */
export async function continueTaking(server: Server, saved: Taking): Promise<Taking | undefined> {
  const backup = { server, id: saved.backupId };
  const taking = { ...structuredClone(saved), failures: 0 };
  try {
    const stage = await STAGES[taking.stage](backup, taking);
    if (stage !== "done") return { ...taking, stage };
    await server.db.run(forgetAttempts());
  } catch (error) {
    const failures = saved.failures + 1;
    // A pause cannot be taken twice, and must not be left to run out.
    if (failures < ATTEMPTS_PER_STEP && saved.stage !== "pause" && !hasLapsed(error)) {
      await scheduler.wait(RETRY_MS * failures);
      return { ...saved, failures };
    }
    await endBackup(backup);
    await report(server, error);
    return undefined;
  }
  await endBackup(backup);
  return undefined;
}

interface Stored extends PageSummary {
  /** No earlier snapshot had the page. */
  isNew: boolean;
}

/** Stores a page unless R2 has it. */
async function store({ server }: Backup, { totals }: Taking, page: object): Promise<Stored> {
  const bucket = new SnapshotBucket(server);
  const json = JSON.stringify(page);
  const hash = hashOf(json);
  const isNew = !(await bucket.hasPage(hash));
  if (isNew) {
    const packed = await pack(json);
    await bucket.putPage(hash, packed);
    totals.added_bytes += packed.length;
  }
  return { hash, bytes: json.length, files: 0, file_bytes: 0, isNew };
}

function count({ totals }: Taking, page: PageSummary): void {
  totals.pages++;
  for (const total of ["bytes", "files", "file_bytes"] as const) totals[total] += page[total];
}

async function storeIndex(backup: Backup, taking: Taking): Promise<void> {
  const index = await store(backup, taking, taking.entries.splice(0));
  count(taking, index);
  taking.indexes.push(index.hash);
}

/** Makes a stored page part of the snapshot. */
async function addPage(
  backup: Backup,
  taking: Taking,
  page: PageSummary,
  { table, round }: Omit<IndexEntry, "hash"> = {},
): Promise<void> {
  count(taking, page);
  if (table) taking.tableBytes[table] = (taking.tableBytes[table] ?? 0) + page.bytes;
  taking.entries.push({ hash: page.hash, table, round });
  if (taking.entries.length >= SNAPSHOT_LIMITS.entriesPerIndex) await storeIndex(backup, taking);
}

const shapeNamed = ({ tables }: Taking, name: string): TableShape =>
  tables.find((table) => table.name === name) as TableShape;

/** Stores pages of rows, and makes them part of the snapshot. */
async function addRows(
  backup: Backup,
  taking: Taking,
  pages: readonly RowsPage[],
  round?: number,
): Promise<{ page: RowsPage; summary: Stored }[]> {
  const storeRows = async (page: RowsPage): Promise<{ page: RowsPage; summary: Stored }> => {
    const files = filesIn(shapeNamed(taking, page.table), page.rows);
    const file_bytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
    const stored = await store(backup, taking, page);
    return { page, summary: { ...stored, files: files.length, file_bytes } };
  };
  const added = await pMap(pages, storeRows, { concurrency: PUTS_AT_ONCE });
  for (const { page, summary } of added) {
    taking.totals.changes += page.touched?.length ?? 0;
    await addPage(backup, taking, summary, { table: page.table, round });
  }
  return added;
}

/** Leaves most of D1's one thread to others, and more of it the busier they keep it. */
async function gently<Result>(read: () => Promise<Result>): Promise<Result> {
  const began = Date.now();
  const result = await read();
  await scheduler.wait((Date.now() - began) * REST_PER_READ);
  return result;
}

/** A stage changes `taking`, and names the stage of the next step. */
type Stage = (backup: Backup, taking: Taking) => Promise<StageName | "done">;

type StageName = "rewrite" | "tables" | "catchUp" | "pause" | "objects" | "finish";

const rewrite: Stage = async (backup, taking) => {
  const after = await rewriteSegments(backup, taking.rewrittenTo);
  if (after === undefined) return "tables";
  taking.rewrittenTo = after;
  return "rewrite";
};

/** How far a step has got with a table. The next step reads again any rows that this one carries. */
interface Reading {
  table: Table;
  /** The backup's last change before any of these rows were read. */
  since: number;
  /** The key up to which the table has been read, and the rows that follow the last cut. */
  readTo: Row | undefined;
  carried: Row[];
}

const isLarge = (read: readonly Row[]): boolean =>
  read.length === BACKUP_LIMITS.rowsPerPage ||
  JSON.stringify(read).length > SNAPSHOT_LIMITS.pageBytes;

/** Takes a table's next unchanged pages, or else reads some rows. Returns whether the table has ended. */
async function copySome(backup: Backup, taking: Taking, reading: Reading): Promise<boolean> {
  const { table, readTo } = reading;
  const { watch } = taking;
  const { name } = table;
  const wasWatched = watch.tables.includes(name);
  const { unchanged, until }: Ahead = wasWatched
    ? await lookAhead(backup.server, table, { stored: taking.afterRow, read: readTo })
    : { unchanged: [] };
  for (const { page, last } of unchanged) {
    await addPage(backup, taking, page, { table: name });
    [reading.readTo, reading.carried, taking.afterRow] = [last, [], last];
  }
  if (unchanged.length > 0) return false;

  const shape = shapeNamed(taking, name);
  const lastKeyOf = (rows: Row[]): Row => keyOf(shape, rows.at(-1) as Row);
  const read = await gently(() => runInBackup(backup, readPage(table, readTo, until)));
  const { pages, rest } = cutPages(shape, [...reading.carried, ...read]);
  [reading.readTo, reading.carried] = [read.length > 0 ? lastKeyOf(read) : until, rest];
  if (!reading.readTo) {
    // New rows join the last page, so it is never watched.
    if (rest.length > 0) await addRows(backup, taking, [{ table: name, rows: rest }]);
    if (wasWatched) await runInBackup(backup, deleteRangesAfter(table, taking.afterRow));
    return true;
  }

  if (!wasWatched && canWatch(table) && isLarge(read)) {
    await runInBackup(backup, startWatching(watch.era, table));
    watch.tables.push(name);
  }
  const cut = pages.map((rows) => ({ table: name, rows }));
  const ranges: Query<unknown>[] = [];
  for (const { page, summary } of await addRows(backup, taking, cut)) {
    const { isNew: isNewPage, ...kept } = summary;
    const stored = { ...kept, after: taking.afterRow, rereadAt: newRereadTime() };
    taking.afterRow = lastKeyOf(page.rows);
    const range = { last: taking.afterRow, page: stored };
    if (watch.tables.includes(name))
      ranges.push(putRange(table, range, { readSince: reading.since, isNewPage }));
  }
  if (ranges.length > 0) await runInBackup(backup, together(ranges));
  return false;
}

const copyTables: Stage = async (backup, taking) => {
  let reading: Reading | undefined;
  for (let reads = 0; reads < READS_PER_STEP; reads++) {
    const [name] = taking.unread;
    if (name === undefined) {
      const group = taking.untracked.shift();
      if (!group) return "catchUp";
      const filled = await trackTables(backup, group);
      // A table that has been emptied still has ranges to delete.
      taking.unread = group.filter((each) => [...filled, ...taking.watch.tables].includes(each));
      continue;
    }
    if (!reading) {
      const [table, since] = await runInBackup(
        backup,
        together([findTable(name), readLastChange()]),
      );
      reading = { table: table as Table, since, readTo: taking.afterRow, carried: [] };
    }
    if (await copySome(backup, taking, reading)) {
      [reading, taking.afterRow] = [undefined, undefined];
      taking.unread.shift();
    }
  }
  return "tables";
};

const OUTRUN = "Writes came faster than the snapshot could read them";

async function readRound(backup: Backup, taking: Taking): Promise<ChangesPage> {
  const page = await readChanges(backup, taking.lastChange);
  taking.lastChange = page.next;
  return page;
}

/** Returns whether it has read every change. */
async function readRounds(backup: Backup, taking: Taking): Promise<boolean> {
  for (let reads = 0; reads < READS_PER_STEP; reads++) {
    if (taking.round >= SNAPSHOT_LIMITS.rounds) throw new Error(OUTRUN);
    const { tables, behind } = await readRound(backup, taking);
    await addRows(backup, taking, tables, ++taking.round);
    if (behind === 0) return true;
  }
  return false;
}

const catchUp: Stage = async (backup, taking) =>
  (await readRounds(backup, taking)) ? "pause" : "catchUp";

/** The whole pause is in one step, since an alarm may be late. Nothing in it waits for R2. */
const pause: Stage = async (backup, taking) => {
  if (!(await readRounds(backup, taking))) return "catchUp";
  const rounds: ChangesPage[] = [];
  await runInBackup(backup, pauseWrites());
  try {
    while (rounds.at(-1)?.behind !== 0) {
      if (rounds.length === SNAPSHOT_LIMITS.roundsInPause) throw new Error(OUTRUN);
      rounds.push(await readRound(backup, taking));
    }
    const { counters } = await endPause(backup, taking.lastChange);
    taking.pause = { at: Date.now(), counters };
  } catch (cause) {
    // Writes may have waited for the whole lease, so even a lapse counts as a failure.
    throw new Error(`The pause failed: ${(cause as Error).message}`, { cause });
  }
  for (const { tables } of rounds) await addRows(backup, taking, tables, ++taking.round);
  return "objects";
};

const copyObjects: Stage = async (backup, taking) => {
  const { objectsPerRequest } = BACKUP_LIMITS;
  const { objects } = taking;
  for (let reads = 0; reads < READS_PER_STEP; reads++) {
    if (objects.waiting.length === 0) {
      const kind = OBJECT_KINDS[objects.kind];
      if (!kind) return "finish";
      const names = await runInBackup(backup, listNames(kind, objects.after, objectsPerRequest));
      objects.waiting = names.map((name) => ({ kind, name }));
      objects.after = names[objectsPerRequest - 1] ?? "";
      if (objects.after === "") objects.kind++;
      if (names.length === 0) continue;
    }
    const pages = await Promise.all(objects.waiting.map((at) => readObject(backup.server, at)));
    objects.waiting = pages.flatMap(({ kind, name, next }) =>
      next ? { kind, name, from: next } : [],
    );
    await addPage(backup, taking, await store(backup, taking, { pages }));
  }
  return "objects";
};

const finish: Stage = async (backup, taking) => {
  const { server } = backup;
  const { migrations, tables, indexes, totals } = taking;
  const { at: taken_at, counters } = taking.pause as NonNullable<Taking["pause"]>;
  await storeIndex(backup, taking);
  const origin = { server_name: server.name, taken_at };
  const manifest: Manifest = {
    format: SNAPSHOT_FORMAT,
    ...origin,
    migrations,
    tables,
    counters,
    indexes,
    table_bytes: taking.tableBytes,
  };
  const packed = await pack(JSON.stringify(manifest));
  // The files that the rows use have been spared only for as long as this backup has been current.
  await runInBackup(backup, known(undefined));
  await new SnapshotBucket(server).putManifest(
    { id: snapshotIdAt(taken_at), ...origin, started_at: taking.startedAt, ...totals },
    packed,
  );
  return "done";
};

const STAGES: Record<StageName, Stage> = {
  rewrite,
  tables: copyTables,
  catchUp,
  pause,
  objects: copyObjects,
  finish,
};
