import { DurableObject } from "cloudflare:workers";
import type { Job, Progress } from "../features/jobs/job.ts";
import { runStep } from "../features/jobs/steps.ts";
import { openCurrentServer } from "../features/server.ts";
import type { Env } from "../platform/bindings.ts";
import { logFailure } from "../platform/log.ts";
import { known } from "../store/sql.ts";

/** These span over two minutes, far longer than D1 lets the write that a job waits for take. */
const IDLE_CHECKS = 7;
const FIRST_DELAY_MS = 25;
const LONGEST_DELAY_MS = 3_600_000;

const backOff = (count: number): number => Math.min(FIRST_DELAY_MS * 4 ** count, LONGEST_DELAY_MS);

interface State {
  job: Job;
  progress?: Progress;
  /** Steps that found nothing more to do since the job was last started. */
  idleChecks: number;
  /** Steps that failed in a row. */
  failures: number;
}

/**
 * One per job. Each alarm runs one step, and all that the object knows is in its storage, so it
 * survives eviction. A job that keeps finding nothing to do is over, and its storage is deleted.
 */
export class JobObject extends DurableObject<Env> {
  async start(job: Job): Promise<void> {
    await this.#schedule({ ...this.#load(), job, idleChecks: 0, failures: 0 }, FIRST_DELAY_MS);
  }

  override async alarm(): Promise<void> {
    const before = this.#load();
    if (!before) return;
    const outcome = await this.#step(before);
    // `start` may have run during the step.
    const state = this.#load() ?? before;
    if (outcome === "failed") {
      const failures = state.failures + 1;
      return this.#schedule({ ...state, failures }, backOff(failures));
    }
    if (outcome) return this.#schedule({ ...state, progress: outcome, failures: 0 }, 0);
    const idleChecks = state.idleChecks + 1;
    if (idleChecks >= IDLE_CHECKS) return this.ctx.storage.deleteAll();
    return this.#schedule({ job: state.job, idleChecks, failures: 0 }, backOff(idleChecks));
  }

  /** Never throws, since the platform gives up on an alarm after a few tries. */
  async #step({ job, progress }: State): Promise<Progress | "failed" | undefined> {
    try {
      const { server } = await openCurrentServer(this.env, known(undefined));
      return await runStep(server, job, progress);
    } catch (error) {
      logFailure("job step failed", error, { job: JSON.stringify(job) });
      return "failed";
    }
  }

  #load(): State | undefined {
    return this.ctx.storage.kv.get("state");
  }

  #schedule(state: State, delayMs: number): Promise<void> {
    this.ctx.storage.kv.put("state", state);
    return this.ctx.storage.setAlarm(Date.now() + delayMs);
  }
}
