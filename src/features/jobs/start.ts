import { objectStub, type Placement } from "../../platform/bindings.ts";
import { canonicalJson } from "../../protocol/canonical-json.ts";
import type { Job } from "./job.ts";

/**
 * Once this returns, the job will run. Call it before the write that makes the work due: the job
 * reads D1 to see what there is to do, and keeps looking for about two minutes. Equal jobs share an
 * object, so they never run side by side.
 */
export async function startJob(placement: Placement, job: Job): Promise<void> {
  await objectStub(placement, "JOBS", canonicalJson(job)).start(job);
}
