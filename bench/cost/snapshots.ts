// What the daily snapshot costs: a sample on the scenario's own small database, and a model of what
// a large one adds to that.
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import { CALLS_AT_ONCE } from "../../src/platform/limits/requests.ts";
import { SNAPSHOT_LIMITS } from "../../src/platform/limits/snapshots.ts";
import { DAYS_BILLED } from "../../src/platform/prices.ts";
import { CONTROL_PATH } from "../../test/meter/records.ts";
import { JOBS_ENDING_MS, type Part, runCron } from "./day.ts";
import { fateOf, type History } from "./history.ts";
import type { Tables } from "./tables.ts";
import { DAY, type World } from "./world.ts";

const write = (world: World, ...statements: string[]): Promise<unknown> =>
  world.run(() => world.call({ method: "POST", path: `${CONTROL_PATH}batch`, body: [statements] }));

const RELOAD_SETTINGS = "UPDATE server SET version = hex(randomblob(8))";

/**
 * Adds a snapshot to a day. Its other parts are sampled with snapshots off, or each that passes a
 * night would take one. The sample is of a server's first snapshot, which stores every page.
 */
export async function withSnapshot(
  world: World,
  day: (world: World) => Promise<Part[]>,
): Promise<Part[]> {
  await world.run(() => world.call({ method: "GET", path: "/_matrix/client/v3/login" }));
  await write(
    world,
    "INSERT INTO settings VALUES ('SNAPSHOT_RETENTION_DAYS', '0')",
    RELOAD_SETTINGS,
  );
  const parts = await day(world);
  await write(
    world,
    "DELETE FROM settings WHERE name = 'SNAPSHOT_RETENTION_DAYS'",
    RELOAD_SETTINGS,
  );
  const sample = await world.sample(async () => {
    await runCron(world);
    await world.sleep(JOBS_ENDING_MS);
  });
  if (!sample.tally["R2 reads"]) throw new Error("The server took no snapshot");
  return [...parts, { name: "snapshot", sample: { ...sample, gains: {} }, timesADay: 1 }];
}

/** The default of `SNAPSHOT_RETENTION_DAYS`. */
const DAYS_KEPT = 7;

/** No scenario's database is large enough to measure these. */
const ASSUMED = {
  /** Of D1's size, for each row. */
  rowBytes: 200,
  /** A read of one page, with the rest that follows it and its calls to R2. */
  readMs: 400,
  /** The check that R2 has an unchanged page, of which six are made at once. */
  checkMs: 20 / CALLS_AT_ONCE,
  /** A read goes through up to 5,000 rows four times, to size its page and then to give it. */
  rowsPerRead: 4 * BACKUP_LIMITS.rowsPerPage,
  /** The pages that a day changes hold this many times the bytes that it adds. */
  spread: 4,
  /** Locators are ordered by hash, so a day's moves change all their pages. This is their size beside the segments'. */
  locatorShare: 1 / 6,
  /** What gzip leaves of JSON that is largely ciphertext. */
  packedShare: 0.6,
};

export interface SnapshotUsage {
  awakeMs: number;
  rowsRead: number;
  rowsWritten: number;
  r2Gb: number;
  r2Reads: number;
  r2Writes: number;
}

/** A month of snapshots of a database of this size, beyond the sample. */
export function snapshotsOf({ d1Gb, r2Gb }: History, growth: Tables): SnapshotUsage {
  const growing = Object.entries(growth).filter(([name]) => fateOf(name) !== "Bounded");
  const added = (field: "rows" | "bytes"): number =>
    growing.reduce((sum, [, size]) => sum + size[field], 0);
  const bytes = d1Gb * 1e9;
  const { pageBytes, leastRowBytes, trusted } = SNAPSHOT_LIMITS;
  const pagesPerByte = (1 + leastRowBytes / ASSUMED.rowBytes) / pageBytes;
  const changedOnce = (added("bytes") / DAYS_BILLED) * ASSUMED.spread;
  const changed = Math.min(bytes, changedOnce + r2Gb * 1e9 * ASSUMED.locatorShare);
  const rereadShare = DAY / ((trusted.shortestMs + trusted.longestMs) / 2);
  // These are found the same, on the day after a change or at their time, and so are noted.
  const noted = changedOnce + (bytes - changed) * rereadShare;
  const read = Math.min(bytes, changed + noted);
  const reads =
    read / BACKUP_LIMITS.pageBytes + read / ASSUMED.rowBytes / BACKUP_LIMITS.rowsPerPage;
  const takesMs = reads * ASSUMED.readMs + (bytes - read) * pagesPerByte * ASSUMED.checkMs;
  return {
    awakeMs: DAYS_BILLED * takesMs,
    rowsRead: DAYS_BILLED * (reads * ASSUMED.rowsPerRead + bytes * pagesPerByte),
    // Each read renews the backup's lease twice, and each page that is noted had been
    // forgotten. A trigger notes each row that a large table gains meanwhile.
    rowsWritten: DAYS_BILLED * 2 * (reads + noted * pagesPerByte) + (takesMs / DAY) * added("rows"),
    r2Gb: ((bytes + DAYS_KEPT * changed) * ASSUMED.packedShare) / 1e9,
    r2Reads: DAYS_BILLED * bytes * pagesPerByte,
    r2Writes: DAYS_BILLED * changed * pagesPerByte,
  };
}
