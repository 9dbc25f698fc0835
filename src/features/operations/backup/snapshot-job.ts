// One job takes, verifies and expires snapshots, so that no two of those overlap.
import { defineJob } from "../../../core/jobs/job.ts";
import type { Server } from "../../../core/server/server.ts";
import { DAY_MS } from "../../../platform/durations.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import type { Snapshot } from "../../../platform/snapshots.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import {
  forgetAttempts,
  readSnapshotState,
  type SnapshotState,
  wantSweep,
} from "../../../store/operations/snapshot-state.ts";
import { continueSweeping, expiredAmong, type Sweeping } from "./expire-snapshots.ts";
import { beginTaking, continueTaking, type Taking } from "./take-snapshot.ts";
import { endWatch } from "./unchanged-pages.ts";
import { continueVerifying, type Verifying } from "./verify-snapshot.ts";

/** It is not listed, since upkeep starts it again whenever it has work. */
export const snapshotsJob = defineJob("snapshots", { isListed: false });

interface Progress {
  taking?: Taking;
  verifying?: Verifying;
  sweeping?: Sweeping;
}

function isSnapshotDue(state: SnapshotState, latest: Snapshot | undefined): boolean {
  const { dueAtMs, afterFailureMs, apartMs } = SNAPSHOT_LIMITS;
  const now = Date.now();
  const dueSince = now - ((now - dueAtMs) % DAY_MS);
  const latestAt = latest?.started_at ?? 0;
  const soonest = (state.attemptAt ?? latestAt) + (state.failure ? afterFailureMs : apartMs);
  return state.wanted === 1 || (latestAt < dueSince && now >= soonest);
}

/** The job's next piece of work, as a function that begins it. */
async function findWork(server: Server): Promise<(() => Promise<Progress>) | undefined> {
  const { db, settings } = server;
  const state = await db.run(readSnapshotState());
  // An empty database may stand in for one that was lost, whose snapshots are about to be needed.
  if (state.isEmpty) return undefined;
  const bucket = new SnapshotBucket(server);
  const snapshots = await bucket.list();
  const [latest] = snapshots;
  const isOn = settings.SNAPSHOT_RETENTION_DAYS > 0;
  const expired = expiredAmong(server, snapshots);
  if (expired.length > 0 || (!isOn && (state.attemptAt !== null || state.isWatching))) {
    return async () => {
      if (!isOn) await endWatch(db);
      await db.batch(isOn ? [wantSweep()] : [wantSweep(), forgetAttempts()]);
      await bucket.deleteManifests(expired.map(({ id }) => id));
      return {};
    };
  }
  const { toVerify, sweepsDue } = state;
  if (toVerify) return async () => ({ verifying: { id: toVerify, index: 0, entry: 0 } });
  if (isOn && !state.isBusy && isSnapshotDue(state, latest))
    return async () => ({ taking: await beginTaking(server, latest) });
  if (sweepsDue > 0) return async () => ({ sweeping: { after: "", sweepsDue } });
  return undefined;
}

export async function keepSnapshots(
  server: Server,
  _: unknown,
  { taking, verifying, sweeping }: Progress = {},
): Promise<Progress | undefined> {
  if (taking) return { taking: await continueTaking(server, taking) };
  if (verifying) return { verifying: await continueVerifying(server, verifying) };
  if (sweeping) return { sweeping: await continueSweeping(server, sweeping) };
  return (await findWork(server))?.();
}

export async function startSnapshotsIfDue(server: Server): Promise<void> {
  if (await findWork(server)) await snapshotsJob.start(server);
}
