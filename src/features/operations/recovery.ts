// The job that follows a restore or a rollback. It brings Durable Objects, other servers, the
// search index and R2 back into line with the database, under its new epoch.
import type { Job } from "../../core/jobs/job.ts";
import { fanOut } from "../../core/notifier/fan-out.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { type Server, stampOf } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { listNames } from "../../store/database/object-names.ts";
import { listDeviceOwners, forceDeviceListResync } from "../../store/e2ee/device-list-changes.ts";
import { isOwnFile, listOriginals, ORIGINAL } from "../../store/media/media-bucket.ts";
import {
  listFiles,
  listIdsOfFiles,
  releaseUnknownFolders,
} from "../../store/operations/backup-files.ts";
import {
  endRecovery,
  isRecovering,
  listFederatedRooms,
  listRoomPositions,
} from "../../store/operations/recovery.ts";
import { postponeDeletions } from "../../store/operations/segment-audit.ts";
import { wakeEverybody } from "../../store/server/due-wakes.ts";
import { changeDeviceLists } from "../e2ee/device-lists.ts";
import { deleteFiles } from "../media/remove.ts";
import { rearmDelays } from "../rooms/delayed-event-alarm.ts";
import { indexEventsJob } from "../search/update-index.ts";
import { endAbandonedBackup } from "./backup/steps.ts";
import { catchUp } from "./recovery-catch-up.ts";

const OBJECTS_PER_STEP = 100;
const FILES_PER_STEP = 1000;
/** Few rooms are caught up in one step, since each may take many requests. */
const ROOMS_CAUGHT_UP_PER_STEP = 3;

type Progress = { stage: number; after: string };

/**
 * A stage handles the page after a name, and returns the name to continue from if there may be
 * more.
 */
type Stage = (server: Server, after: string) => Promise<string | undefined>;

const restartJobs: Stage = async (server, after) => {
  const names = await server.db.run(listNames("job", after, OBJECTS_PER_STEP));
  await fanOut(names, (name) => objectStub(server, "JOBS", name).start(JSON.parse(name) as Job));
  if (after === "") await rearmDelays(server);
  return names[OBJECTS_PER_STEP - 1];
};

const resumeOutboxes: Stage = async (server, after) => {
  const names = await server.db.run(listNames("outbox", after, OBJECTS_PER_STEP));
  await fanOut(names, (name) => objectStub(server, "OUTBOXES", name).resume(stampOf(server)));
  return names[OBJECTS_PER_STEP - 1];
};

const resumeRooms: Stage = async (server, after) => {
  const rooms = await server.db.run(listRoomPositions(after, OBJECTS_PER_STEP));
  await fanOut(rooms, ({ roomId, position }) =>
    objectStub(server, "ROOMS", roomId).resume(position, stampOf(server)),
  );
  return rooms[OBJECTS_PER_STEP - 1]?.roomId;
};

const republishDevices: Stage = async (server, after) => {
  const users = await server.db.run(listDeviceOwners(after, OBJECTS_PER_STEP));
  const owners = users.flatMap(({ userId, deviceId }) =>
    deviceId === null ? [] : { userId, deviceId },
  );
  await changeDeviceLists(
    server,
    owners.map(({ userId }) => userId),
    forceDeviceListResync(owners),
  );
  return users[OBJECTS_PER_STEP - 1]?.userId;
};

const catchUpRooms: Stage = async (server, after) => {
  const { rooms, next } = await server.db.run(listFederatedRooms(after, ROOMS_CAUGHT_UP_PER_STEP));
  await fanOut(rooms, (room) => catchUp(server, room));
  return next;
};

/**
 * Deletes the media IDs whose files are gone, since a rollback does not restore R2. A row with no
 * file would also make a new upload of the same bytes be dropped as a duplicate.
 */
const forgetLostFiles: Stage = async (server, after) => {
  const files = await server.db.run(listFiles(after, OBJECTS_PER_STEP));
  const lost: string[] = [];
  await fanOut(files, async ({ sha256, folder }) => {
    if (!(await server.env.MEDIA.head(`${folder}/${ORIGINAL}`))) lost.push(sha256);
  });
  const ids = await server.db.run(listIdsOfFiles(lost, OBJECTS_PER_STEP));
  if (ids.length > 0) await deleteFiles(server, ids);
  return ids.length === OBJECTS_PER_STEP ? after : files[OBJECTS_PER_STEP - 1]?.sha256;
};

/**
 * Marks for the sweep the files that have no media ID: those uploaded in the time that was rolled
 * back, or from an archive that was discarded half loaded. They stay for as long as Time Travel
 * could undo the rollback, which would need them again.
 */
const releaseStrayFiles: Stage = async ({ env, db, name }, after) => {
  const { files, next } = await listOriginals(env.MEDIA, { after, limit: FILES_PER_STEP });
  const ours = files.filter(({ label }) => isOwnFile({ env, name }, label));
  const from = Date.now() + BACKUP_LIMITS.timeTravelMs;
  await db.run(
    releaseUnknownFolders(
      ours.map(({ folder }) => folder),
      from,
    ),
  );
  return next;
};

/**
 * Starts rebuilding the search index, which would otherwise wait for the next search or cron run.
 */
const rebuildSearch: Stage = async (server) => {
  await indexEventsJob.start(server);
  return undefined;
};

/**
 * Keeps retired segments for the whole of Time Travel's reach again. The database may have used any of
 * them since it was retired here, in a time that an earlier rollback undid.
 */
const keepRetiredSegments: Stage = async ({ db }, after) => {
  const time = Number(after) || Date.now();
  return (await db.run(postponeDeletions(time, FILES_PER_STEP))) ? String(time) : undefined;
};

const STAGES = [
  restartJobs,
  resumeOutboxes,
  resumeRooms,
  republishDevices,
  rebuildSearch,
  catchUpRooms,
  forgetLostFiles,
  releaseStrayFiles,
  keepRetiredSegments,
];

export async function recover(
  server: Server,
  _: unknown,
  { stage, after }: Progress = { stage: 0, after: "" },
): Promise<Progress | undefined> {
  if (!(await server.db.run(isRecovering()))) return undefined;
  if (stage === 0 && after === "") {
    await writeAndWake(server, wakeEverybody());
    // The database may have gone back to the middle of a backup, whose triggers are still there.
    await endAbandonedBackup(server);
  }
  const last = await STAGES[stage]?.(server, after);
  if (last !== undefined) return { stage, after: last };
  if (stage + 1 < STAGES.length) return { stage: stage + 1, after: "" };
  await server.db.run(endRecovery(server.epoch));
  return undefined;
}
