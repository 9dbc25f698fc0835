import type { Server } from "../../../core/server/server.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import type { Snapshot } from "../../../platform/snapshots.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import { readSnapshotState } from "../../../store/operations/snapshot-state.ts";

interface Fault {
  at: number;
  reason: string;
}

export interface SnapshotStatus {
  isOn: boolean;
  /** Those that are kept, the latest first. */
  snapshots: Snapshot[];
  latest?: { id: string; takenAt: number; bytes: number };
  /** One is being taken, or has been asked for. */
  isUnderWay: boolean;
  /** Why the last attempt failed, until one succeeds. */
  failure?: Fault;
  isOverdue: boolean;
  /** The ID of the snapshot that is being verified. */
  verifying?: string;
  /** The last one to be verified, if it is still kept, and what was wrong with it. */
  verified?: { id: string; at: number };
  damage?: Fault;
}

export async function readSnapshotStatus(server: Server): Promise<SnapshotStatus> {
  const state = await server.db.run(readSnapshotState());
  const snapshots = await new SnapshotBucket(server).list();
  const [latest] = snapshots;
  const isOn = server.settings.SNAPSHOT_RETENTION_DAYS > 0;
  const waitedMs = Date.now() - (latest?.taken_at ?? state.firstAttemptAt ?? Date.now());
  const checked = snapshots.find(({ id }) => id === state.verifiedId);
  const verified = checked && { id: checked.id, at: state.verifiedAt ?? 0 };
  return {
    isOn,
    snapshots,
    latest: latest && { id: latest.id, takenAt: latest.taken_at, bytes: latest.bytes },
    isUnderWay: isOn && Boolean(state.isTaking || state.wanted),
    failure: isOn && state.failure ? { at: state.failedAt ?? 0, reason: state.failure } : undefined,
    isOverdue: isOn && waitedMs > SNAPSHOT_LIMITS.overdueMs,
    verifying: state.toVerify ?? undefined,
    verified,
    damage: verified && state.damage ? { at: verified.at, reason: state.damage } : undefined,
  };
}
