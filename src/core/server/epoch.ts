// An epoch is a period in which the database has only moved forwards. A restore, a rollback by D1's
// Time Travel or a takeover begins a new one, which tells tokens and caches from before it apart.

import type { Placement } from "../../platform/bindings.ts";
import { deploymentStub } from "../../platform/deployment.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { randomLetters } from "../../platform/random.ts";
import { type Database, violates } from "../../store/database/database.ts";
import { deleteSingleUseRows } from "../../store/database/single-use.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { readHead, skipUsedPositions } from "../../store/database/stream.ts";
import { forgetAllDeviceLists } from "../../store/e2ee/remote-device-lists.ts";
import { repeatChanges } from "../../store/operations/lasting-changes.ts";
import { beginEpoch, guardEpoch } from "../../store/operations/recovery.ts";
import { abandonSnapshot } from "../../store/operations/backup-tracking.ts";
import { leaseToAll } from "../../store/room/sync-leases.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { endTakeOver, keepEpoch } from "../../store/server/deployment.ts";
import { withDueWakes } from "../../store/server/due-wakes.ts";
import { defineJob } from "../jobs/job.ts";
import { rememberSigningKeys } from "./lasting-changes.ts";
import { exchangePosition } from "./stream-head.ts";

/** Every restore and rollback starts this job, so it need not be listed. */
export const recoverJob = defineJob("recover", { isListed: false });

/**
 * Begins a new epoch. Cached remote device lists are dropped, since other servers will not resend
 * the updates that were lost.
 */
export const renewEpoch = (skippedPositions: number): Query<unknown> =>
  together([
    beginEpoch(randomLetters(8)),
    skipUsedPositions(skippedPositions),
    forgetAllDeviceLists(),
    endTakeOver(),
  ]);

/**
 * Begins a new epoch after a rollback, and starts the recovery job. Many isolates may notice one
 * rollback, so the batch does nothing if the epoch has already changed. `action` is the text for
 * the admin log.
 */
export async function beginRecovery(
  server: Placement & { db: Database; epoch: string },
  admin: Admin,
  action: string,
): Promise<void> {
  const { db } = server;
  await recoverJob.start(server);
  const head = await db.run(readHead());
  const changes = await deploymentStub(server).listChangesAfter(head);
  try {
    await db.batch([
      guardEpoch(server.epoch),
      // The database may have gone back to the middle of a backup.
      abandonSnapshot(),
      keepEpoch(),
      renewEpoch(BACKUP_LIMITS.skippedPositions),
      // The recovery job makes the wakes that these record, and wakes everybody else too.
      withDueWakes(repeatChanges(changes)),
      deleteSingleUseRows(),
      // A sync that is waiting may have lost its lease, and no room would wake it.
      leaseToAll(Date.now() + LIMITS.syncTimeoutMs),
      logAction(admin, { action }),
    ]);
    // The key that has just been made must outlast a second rollback.
    if (changes.some(({ kind }) => kind === "keys")) await rememberSigningKeys(server);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
  }
  await exchangePosition(server);
}
