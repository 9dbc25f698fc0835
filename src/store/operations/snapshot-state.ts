import { MINUTE_MS } from "../../platform/durations.ts";
import type { Database } from "../database/database.ts";
import { type Query, sql } from "../database/sql.ts";
import { IS_SCHEDULED } from "./backup-tracking.ts";
import { IS_EMPTY } from "./restoration.ts";
import { SnapshotBucket } from "./snapshot-bucket.ts";

/** Each flag is 0 or 1. The table's migration explains its columns. */
export interface SnapshotState {
  wanted: number;
  firstAttemptAt: number | null;
  attemptAt: number | null;
  failedAt: number | null;
  failure: string | null;
  sweepsDue: number;
  toVerify: string | null;
  verifiedId: string | null;
  verifiedAt: number | null;
  damage: string | null;
  isTaking: number;
  /** A recovery, or an admin's own backup, is under way. */
  isBusy: number;
  isEmpty: number;
  isWatching: number;
}

export const readSnapshotState = (): Query<SnapshotState> =>
  sql`SELECT wanted, first_attempt_at AS firstAttemptAt, attempt_at AS attemptAt,
        failed_at AS failedAt, failure, sweeps_due AS sweepsDue, to_verify AS toVerify,
        verified_id AS verifiedId, verified_at AS verifiedAt, damage,
        EXISTS (SELECT 1 FROM snapshot WHERE ${IS_SCHEDULED}) AS isTaking,
        EXISTS (SELECT 1 FROM snapshot WHERE NOT ${IS_SCHEDULED})
          OR (SELECT recovering FROM server) AS isBusy,
        ${IS_EMPTY} AS isEmpty, EXISTS (SELECT 1 FROM snapshot_pages) AS isWatching
      FROM snapshot_state`
    .first<SnapshotState>()
    .map((row) => row as SnapshotState);

export const wantSnapshot = (): Query<unknown> =>
  sql`UPDATE snapshot_state SET wanted = 1`.changes();

/** An attempt that fails leaves pages that nothing uses. */
export const noteAttempt = (now: number): Query<unknown> =>
  sql`UPDATE snapshot_state SET wanted = 0, attempt_at = ${now},
        first_attempt_at = coalesce(first_attempt_at, ${now}), sweeps_due = sweeps_due + 1`.changes();

export const noteFailure = (reason: string, now: number): Query<unknown> =>
  sql`UPDATE snapshot_state SET failed_at = ${now}, failure = ${reason}`.changes();

export const forgetAttempts = (): Query<unknown> =>
  sql`UPDATE snapshot_state
      SET first_attempt_at = NULL, attempt_at = NULL, failed_at = NULL, failure = NULL`.changes();

export const wantSweep = (): Query<unknown> =>
  sql`UPDATE snapshot_state SET sweeps_due = sweeps_due + 1`.changes();

/** Another sweep stays due if one was asked for after this one began. */
export const noteSwept = (sweepsDue: number): Query<unknown> =>
  sql`UPDATE snapshot_state SET sweeps_due = 0 WHERE sweeps_due = ${sweepsDue}`.changes();

export const wantVerification = (id: string): Query<unknown> =>
  sql`UPDATE snapshot_state SET to_verify = ${id}`.changes();

export const noteVerified = (id: string, damage: string | undefined, now: number): Query<unknown> =>
  sql`UPDATE snapshot_state SET to_verify = nullif(to_verify, ${id}), verified_id = ${id},
        verified_at = ${now}, damage = ${damage}`.changes();

/** R2's clock is not the Worker's, and a release is timed just before the write that makes it. */
const MARGINS = { uploadMs: MINUTE_MS, releaseMs: 5000 };

/** A snapshot can need a file only if it was uploaded up to one time, and released from another on. */
interface Holds {
  uploadedUntil: number;
  releasedFrom: number;
}

/** D1 is read first, since a snapshot's manifest is in R2 before D1 says that it has ended. */
export async function readHolds(server: {
  db: Database;
  env: { MEDIA: R2Bucket };
  name: string;
}): Promise<Holds> {
  const { isTaking, attemptAt } = await server.db.run(readSnapshotState());
  const spans = [
    ...(await new SnapshotBucket(server).list()),
    ...(isTaking ? [{ started_at: attemptAt ?? 0, taken_at: Infinity }] : []),
  ];
  return {
    uploadedUntil: Math.max(0, ...spans.map(({ taken_at }) => taken_at + MARGINS.uploadMs)),
    releasedFrom: Math.min(
      Date.now(),
      ...spans.map(({ started_at }) => started_at - MARGINS.releaseMs),
    ),
  };
}
