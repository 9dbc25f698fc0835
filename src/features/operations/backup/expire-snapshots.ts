// Deletes the snapshots that are past their retention, and then the pages that no other uses.
import type { Server } from "../../../core/server/server.ts";
import { DAY_MS } from "../../../platform/durations.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import type { Snapshot } from "../../../platform/snapshots.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import { noteSwept } from "../../../store/operations/snapshot-state.ts";
import { findManifest, readIndex, SnapshotDamaged } from "./snapshot-pages.ts";

/** Each gives up to 1,000 pages, which a step holds in memory. */
const LISTINGS_PER_STEP = 20;

/** The latest is kept whatever its age, so that a run of failures does not leave none. */
export function expiredAmong({ settings }: Server, snapshots: readonly Snapshot[]): Snapshot[] {
  const days = settings.SNAPSHOT_RETENTION_DAYS;
  const isExpired = ({ started_at }: Snapshot, place: number): boolean =>
    place >= SNAPSHOT_LIMITS.mostKept || (place > 0 && started_at <= Date.now() - days * DAY_MS);
  return snapshots.filter((snapshot, place) => days === 0 || isExpired(snapshot, place));
}

export interface Sweeping {
  /** The last hash that has been swept. */
  after: string;
  sweepsDue: number;
}

/** A snapshot that has lost an index can never be restored, so the pages that it listed may go. */
function unlessDamaged(error: unknown): undefined {
  if (!(error instanceof SnapshotDamaged)) throw error;
}

/** No snapshot may be under way, since no manifest names its pages yet. */
export async function continueSweeping(
  server: Server,
  { after, sweepsDue }: Sweeping,
): Promise<Sweeping | undefined> {
  const bucket = new SnapshotBucket(server);
  const unused = new Set<string>();
  let next: string | undefined = after;
  for (let listings = 0; next !== undefined && listings < LISTINGS_PER_STEP; listings++) {
    const listed = await bucket.listPages(next);
    for (const hash of listed.hashes) unused.add(hash);
    next = listed.next;
  }
  for (const { id } of await bucket.list()) {
    const manifest = await findManifest(bucket, id).catch(unlessDamaged);
    for (const index of manifest?.indexes ?? []) {
      unused.delete(index);
      const entries = await readIndex(bucket, index).catch(unlessDamaged);
      for (const { hash } of entries ?? []) unused.delete(hash);
    }
  }
  await bucket.deletePages([...unused]);
  if (next !== undefined) return { after: next, sweepsDue };
  await server.db.run(noteSwept(sweepsDue));
  return undefined;
}
