// A job is long work that a JobObject does in short steps, on alarms. To add one:
//
// 1. Declare it in the feature that starts it. The kind and the input are stored, so keep their names.
//      export const purgeRoomJob = defineJob<{ purgeId: string }>("purge-room");
// 2. Write its step, and pair the two in objects/job-steps.ts, which says what a step must do.
// 3. Start it before the write that makes the work due.
//      await purgeRoomJob.start(server, { purgeId });
import { type Env, objectStub, type Placement } from "../../platform/bindings.ts";
import { canonicalJson } from "../../protocol/canonical-json.ts";
import { Database } from "../../store/database/database.ts";
import { deleteJobName, insertJobName } from "../../store/database/object-names.ts";

/** A job as it is stored: its kind, and the fields of its input. Its canonical JSON names its object. */
export type Job = { kind: string };

export interface JobKind<Input> {
  kind: string;
  /** Whether D1 lists these jobs, so that a recovery from a restore or a rollback restarts them. */
  isListed: boolean;
  /** The longest wait before a step that keeps failing is repeated, if an hour is too long. */
  longestRetryMs: number | undefined;
  /**
   * Once this returns, the job will run. Its step reads D1 to see what there is to do, and keeps
   * looking for about two minutes. Equal jobs share an object, so they never run side by side.
   */
  start: (placement: Placement, input: Input, options?: { delayMs?: number }) => Promise<void>;
}

export const defineJob = <Input extends object | void = void>(
  kind: string,
  { isListed = true, longestRetryMs }: { isListed?: boolean; longestRetryMs?: number } = {},
): JobKind<Input> => ({
  kind,
  isListed,
  longestRetryMs,
  async start(placement, input, { delayMs } = {}) {
    const job: Job = { kind, ...input };
    await objectStub(placement, "JOBS", canonicalJson(job)).start(job, delayMs);
    if (isListed) await listJob(placement.env, job);
  },
});

export async function listJob(env: Env, job: Job): Promise<void> {
  await new Database(env.DB).run(insertJobName(canonicalJson(job)));
}

export async function unlistJob(env: Env, job: Job): Promise<void> {
  await new Database(env.DB).run(deleteJobName(canonicalJson(job)));
}
