import { randomLetters } from "../../platform/random.ts";
import { type Admin, logAction } from "../../store/admin-log.ts";
import { migrate } from "../../store/migrations.ts";
import { beginEpoch } from "../../store/recovery.ts";
import { forgetAllDeviceLists } from "../../store/remote-device-lists.ts";
import { deleteSingleUseRows } from "../../store/single-use.ts";
import { deleteSnapshot, listTrackers, stopTracking } from "../../store/snapshot.ts";
import { type Query, together } from "../../store/sql.ts";
import { startJob } from "../jobs/start.ts";
import type { Server } from "../server.ts";

/** Other servers will not repeat the device updates that they sent in the lost time. */
export const renewEpoch = (after: "restore" | "rollback"): Query<unknown> =>
  together([beginEpoch(randomLetters(8), after), forgetAllDeviceLists()]);

export async function recoverFromRollback(server: Server, admin: Admin): Promise<void> {
  // The database may have gone back to before an upgrade, which a warm isolate would not notice.
  await migrate(server.db);
  await startJob(server, { kind: "recover" });
  await server.db.batch([
    // The database may have gone back to the middle of a backup.
    stopTracking(await server.db.run(listTrackers())),
    deleteSnapshot(),
    renewEpoch("rollback"),
    deleteSingleUseRows(),
    logAction(admin, { action: "Began a recovery from a rollback" }),
  ]);
}
