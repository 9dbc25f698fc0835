import { DurableObject } from "cloudflare:workers";
import { type Job, listJob, unlistJob } from "../core/jobs/job.ts";
import { JobRunner, type StepResult } from "../core/jobs/runner.ts";
import { openCurrentServer, openServer } from "../core/server/server.ts";
import {
  exportFiles,
  exportRooms,
  type FileTask,
  type RoomTask,
  type Step,
} from "../features/auth/export-steps.ts";
import { backOff } from "../platform/back-off.ts";
import type { Env } from "../platform/bindings.ts";
import { known } from "../store/database/sql.ts";
import type { Viewer } from "../store/timeline/event-views.ts";
import { findStep, requireStep } from "./job-steps.ts";

/**
 * A job's first step waits this long, since a job is started before the write that makes it due.
 */
const FIRST_DELAY_MS = 25;
/**
 * How many times a job finds nothing to do before it ends. The checks span over two minutes, far
 * longer than D1 allows the write that the job waits for.
 */
const IDLE_CHECKS = 7;

interface State {
  job: Job;
  progress?: object;
  /** The epoch in which that progress was made. */
  epoch?: string;
  /** Steps that found nothing more to do since the job was last started. */
  idleChecks: number;
}

/**
 * One per job. Each alarm runs one step, and all that the object knows is in its storage, so it
 * survives eviction. A job that keeps finding nothing to do is over, and its storage is deleted.
 * An export of a user's data is driven by its download instead, and stores nothing.
 */
export class JobObject extends DurableObject<Env> {
  readonly #runner: JobRunner<State, "done"> = new JobRunner(this.ctx.storage, {
    step: (state) => this.#step(state),
    describe: ({ job }) => JSON.stringify(job),
    firstRetryMs: 100,
    longestRetryMs: ({ job }) => findStep(job)?.longestRetryMs,
  });

  /** An alarm that is due sooner stays, so a job that is started all the time still runs. */
  async start(job: Job, delayMs = 0): Promise<void> {
    const untilAlarmMs = ((await this.ctx.storage.getAlarm()) ?? Infinity) - Date.now();
    const waitMs = Math.max(0, Math.min(Math.max(delayMs, FIRST_DELAY_MS), untilAlarmMs));
    await this.#runner.start({ ...this.#runner.state, job, idleChecks: 0 }, waitMs);
  }

  /** `failures` counts the latest steps that threw. Undefined if no job is under way. */
  status(): { failures: number; idleChecks: number } | undefined {
    const { state } = this.#runner;
    return state && { failures: state.failures ?? 0, idleChecks: state.idleChecks };
  }

  async exportRooms(viewer: Viewer, rooms: RoomTask[], stamp: string): Promise<Step<RoomTask>> {
    return exportRooms(await openServer(this.env, stamp), viewer, rooms);
  }

  async exportFiles(files: FileTask[], stamp: string): Promise<Step<FileTask>> {
    return exportFiles(await openServer(this.env, stamp), files);
  }

  override alarm(): Promise<void> {
    return this.#runner.run();
  }

  async #step({ job, ...saved }: State): Promise<StepResult<State, "done">> {
    const { step, isListed } = requireStep(job);
    const { server } = await openCurrentServer(this.env, known(undefined));
    const { epoch } = server;
    // A database that has gone back in time may have lost the work that was done.
    const before = saved.epoch === epoch ? saved.progress : undefined;
    const progress = await step(server, job, before, this.ctx.storage.sql);
    if (progress)
      return { state: { ...this.#state, progress, epoch }, waitMs: progress.pauseMs ?? 0 };

    const idleChecks = this.#state.idleChecks + 1;
    if (idleChecks < IDLE_CHECKS) {
      const waitMs = backOff({ retries: idleChecks, factor: 4, shortestMs: FIRST_DELAY_MS });
      return { state: { job, idleChecks }, waitMs };
    }
    if (isListed) await unlistJob(this.env, job);
    if (this.#state.idleChecks > 0) return { outcome: "done" };
    // The job was started again while it was being taken off the list.
    await listJob(this.env, job);
    return { state: this.#state, waitMs: FIRST_DELAY_MS };
  }

  /** Read this afresh after each await, during which `start` may have run. */
  get #state(): State {
    return this.#runner.state as State;
  }
}
