import { DurableObject } from "cloudflare:workers";
import type { Job } from "../features/jobs/job.ts";
import type { Env } from "../platform/bindings.ts";

/** One per job. It records the job, and does not run it. */
export class JobObject extends DurableObject<Env> {
  start(job: Job): void {
    this.ctx.storage.kv.put("state", { job });
  }
}
