import type { Job, JobKind } from "../core/jobs/job.ts";
import { wakeSyncs } from "../core/notifier/wake-syncs.ts";
import { wakeSyncsJob } from "../core/notifier/write-and-wake.ts";
import { recoverJob } from "../core/server/epoch.ts";
import { moveHistoryJob } from "../core/segments/move-job.ts";
import type { Server } from "../core/server/server.ts";
import { finishErasuresJob, leaveAllRoomsJob } from "../features/auth/deactivate.ts";
import { autoJoinJob } from "../features/auth/plan-auto-joins.ts";
import { withdrawAddresses, withdrawAddressesJob } from "../features/auth/threepid-bindings.ts";
import { announceDevices } from "../features/e2ee/announce-devices.ts";
import { announceDevicesJob } from "../features/e2ee/device-lists.ts";
import { fetchMembers, fetchMembersJob } from "../features/federation/joins/fetch-members.ts";
import { reachEvent, reachEventJob } from "../features/federation/reach-event.ts";
import { broadcastNotices, broadcastNoticesJob } from "../features/moderation/broadcast-notices.ts";
import { expireMessages, expireMessagesJob } from "../features/moderation/expire-messages.ts";
import { packEvents, packEventsJob } from "../features/moderation/pack-events.ts";
import { purgeHistory, purgeHistoryJob } from "../features/moderation/purge-history.ts";
import { purgeRoom } from "../features/moderation/purge-room.ts";
import { redactOnBan, redactOnBanJob } from "../features/moderation/redact-on-ban.ts";
import { redactUser, redactUserJob } from "../features/moderation/redact-user.ts";
import { purgeRoomJob } from "../features/moderation/start-purge.ts";
import { ringAlarms, ringAlarmsJob } from "../features/operations/doctor/deep-objects.ts";
import { removeProbe, removeProbeJob } from "../features/operations/doctor/deep-storage.ts";
import { keepSnapshots, snapshotsJob } from "../features/operations/backup/snapshot-job.ts";
import { finishErasures } from "../features/operations/finish-erasures.ts";
import { indexFiles, indexFilesJob } from "../features/operations/index-files.ts";
import { moveHistory } from "../core/segments/move-history.ts";
import { recover } from "../features/operations/recovery.ts";
import { sendEmails, sendEmailsJob } from "../features/push/send-emails.ts";
import { autoJoin } from "../features/rooms/auto-join.ts";
import { removeGuestsJob } from "../features/rooms/guest-access.ts";
import { leaveAllRooms } from "../features/rooms/leave-all-rooms.ts";
import { removeGuests } from "../features/rooms/remove-guests.ts";
import { spreadProfile } from "../features/rooms/spread-profile.ts";
import { indexEvents, indexEventsJob } from "../features/search/update-index.ts";
import { spreadProfileJob } from "../features/users/profiles.ts";

/**
 * A step does a bounded amount of work. It returns the progress that the next step is given, or
 * undefined if nothing more is due. If it throws, it is repeated after a back-off. So it must be
 * safe to repeat, and must check for itself that its work is due. The next step runs at once, unless
 * the progress has a `pauseMs`. `scratch` holds what is too large for the progress, until the job ends.
 */
type Step<Input, Progress> = (
  server: Server,
  input: Input,
  progress: Progress | undefined,
  scratch: SqlStorage,
) => Promise<Progress | undefined>;

interface Entry extends Pick<JobKind<never>, "isListed" | "longestRetryMs"> {
  step: Step<Job, { pauseMs?: number }>;
}

/** The compiler checks here that the step takes the input which its job is started with. */
const entry = <Input, Progress extends object>(
  { kind, isListed, longestRetryMs }: JobKind<Input>,
  step: Step<NoInfer<Input>, Progress>,
): [string, Entry] => [kind, { isListed, longestRetryMs, step: step as unknown as Entry["step"] }];

/** Every kind of job, with its step. core/jobs/job.ts says how to add one. */
const STEPS = new Map([
  entry(announceDevicesJob, announceDevices),
  entry(autoJoinJob, autoJoin),
  entry(broadcastNoticesJob, broadcastNotices),
  entry(expireMessagesJob, expireMessages),
  entry(fetchMembersJob, fetchMembers),
  entry(finishErasuresJob, finishErasures),
  entry(indexEventsJob, indexEvents),
  entry(indexFilesJob, indexFiles),
  entry(leaveAllRoomsJob, leaveAllRooms),
  entry(moveHistoryJob, moveHistory),
  entry(packEventsJob, packEvents),
  entry(purgeHistoryJob, purgeHistory),
  entry(purgeRoomJob, purgeRoom),
  entry(reachEventJob, reachEvent),
  entry(recoverJob, recover),
  entry(redactOnBanJob, redactOnBan),
  entry(redactUserJob, redactUser),
  entry(removeGuestsJob, removeGuests),
  entry(removeProbeJob, removeProbe),
  entry(ringAlarmsJob, ringAlarms),
  entry(sendEmailsJob, sendEmails),
  entry(snapshotsJob, keepSnapshots),
  entry(spreadProfileJob, spreadProfile),
  entry(wakeSyncsJob, wakeSyncs),
  entry(withdrawAddressesJob, withdrawAddresses),
]);

export const findStep = ({ kind }: Job): Entry | undefined => STEPS.get(kind);

export function requireStep(job: Job): Entry {
  const found = findStep(job);
  if (!found) throw new Error(`No step for a job of the kind ${job.kind}`);
  return found;
}
