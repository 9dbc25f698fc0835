import { queueOldKeysForEviction } from "../../core/server-keys/cache.ts";
import type { Server } from "../../core/server/server.ts";
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import { deleteSome, EXPIRED_ROWS } from "../../store/database/expired-rows.ts";
import { markStream } from "../../store/database/stream-marks.ts";
import { sweep, SWEEPS } from "../../store/operations/sweeps.ts";
import { deleteAbandonedDeltas } from "../../store/room/state-deltas.ts";
import { removeEndedAdminLogins } from "../auth/devices.ts";
import { resumeUndoingMemberships } from "../federation/unconfirmed-memberships.ts";
import { expireRemoteMedia, sweepMedia } from "../media/remove.ts";
import { startExpiryIfDue } from "../moderation/expire-messages.ts";
import { freeSpace } from "../moderation/pack-events.ts";
import { resumeHistoryPurges } from "../moderation/purge-history.ts";
import { forgetOldPurges, resumePurges } from "../moderation/start-purge.ts";
import { startEmailsIfDue } from "../push/send-emails.ts";
import { rearmDelays } from "../rooms/delayed-event-alarm.ts";
import { updateIndex } from "../search/update-index.ts";
import { recordActivity } from "./activity.ts";
import { auditSegments, deleteRetiredSegments } from "./audit-segments.ts";
import { startSnapshotsIfDue } from "./backup/snapshot-job.ts";
import { endAbandonedBackup } from "./backup/steps.ts";
import { resumeErasures } from "./finish-erasures.ts";
import { startIndexingFiles } from "./index-files.ts";
import { moveSomeHistory } from "../../core/segments/move-history.ts";
import { tellAdmins } from "./tell-admins.ts";

/**
 * A task does a bounded amount of work, and returns true if it should run again at once. It asks D1
 * whether anything is due before it calls a Durable Object.
 */
export type Task = (server: Server) => Promise<unknown>;

const expiredRows = Object.entries(EXPIRED_ROWS).map(([name, rowsAt]): [string, Task] => [
  name,
  ({ db }) => db.run(deleteSome(rowsAt(Date.now()))),
]);

const sweeps = Object.entries(SWEEPS).map(([name, each]): [string, Task] => [
  name,
  ({ db }) => sweep(db, name, each),
]);

/** What the cron trigger does, in order. Deleting comes first, since a full database allows that. */
export const TASKS: Record<string, Task> = {
  ...Object.fromEntries(expiredRows),
  ...Object.fromEntries(sweeps),
  "abandoned state deltas": ({ db }) => deleteAbandonedDeltas(db),
  "slack in event JSON": freeSpace,
  "ended admin logins": removeEndedAdminLogins,
  "abandoned backup": endAbandonedBackup,
  activity: recordActivity,
  // Later tasks start jobs again, which clears their count of failures.
  "notices to admins": tellAdmins,
  "stream mark": ({ db }) =>
    db.run(markStream(Date.now(), Date.now() - UPKEEP_LIMITS.keptForAbsentClientsMs)),
  // After the stream mark, up to which it looks.
  "emails about missed events": startEmailsIfDue,
  "old server keys": queueOldKeysForEviction,
  "delay alarms": rearmDelays,
  "loose media": sweepMedia,
  "search index": updateIndex,
  "file index": startIndexingFiles,
  "remote media retention": expireRemoteMedia,
  "message retention": startExpiryIfDue,
  "old history": moveSomeHistory,
  "retired segments": deleteRetiredSegments,
  "segment audit": auditSegments,
  "unfinished purges": resumePurges,
  "unfinished history purges": resumeHistoryPurges,
  "unfinished erasures": resumeErasures,
  "old purges": forgetOldPurges,
  "unconfirmed memberships": resumeUndoingMemberships,
  // Last, so that the snapshot has none of what the other tasks delete.
  snapshots: startSnapshotsIfDue,
};
