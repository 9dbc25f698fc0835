import { backOff } from "../../platform/back-off.ts";
import { logFailure } from "../../platform/log.ts";

/**
 * A step either ends the job with an outcome, or returns the state to save. The next step then runs
 * on an alarm after `waitMs`, or at once in the same invocation if there is no `waitMs`.
 */
export type StepResult<State, Outcome> = { state: State; waitMs?: number } | { outcome: Outcome };

/** What a JobRunner runs, and how it retries. */
export interface Work<State, Outcome> {
  /** Does a bounded amount of work. If it throws, it is repeated after a back-off. */
  step(state: State, invocation: { isFirstStep: boolean }): Promise<StepResult<State, Outcome>>;
  /** Names the job in the log. */
  describe(state: State): string;
  firstRetryMs: number;
  longestRetryMs?(state: State): number | undefined;
  /**
   * Set this if a client waits for the outcome. A step is then given up after so many attempts,
   * counting those that crash the object. Otherwise a step is tried for ever.
   */
  giveUp?: { afterAttempts: number; outcome: Outcome };
  /** Runs before the object's storage is deleted. The job ends even if this throws. */
  beforeEnd?(state: State): Promise<void>;
  /** Runs once the object's storage, and its alarm, have been deleted. */
  afterEnd?(): Promise<void>;
}

/** `failures` counts the attempts at the next step that have not succeeded. */
type Saved<State> = State & { failures?: number };

const KEY = "state";
const RETRY_FACTOR = 4;
const LONGEST_RETRY_MS = 3_600_000;
/** How soon an alarm resumes a job that a client waits for, if the object crashes. */
const RESUME_AFTER_MS = 30_000;

/**
 * Runs one job at a time in a Durable Object, whose storage and alarm it uses. It saves the job's
 * state after each step, so the job survives eviction, and deletes the storage when the job ends.
 */
export class JobRunner<State extends object, Outcome> {
  readonly #storage: DurableObjectStorage;
  readonly #work: Work<State, Outcome>;
  #ended = Promise.withResolvers<Outcome>();
  /** `idle` means that this instance has not taken the job up, as after a crash. */
  #status: "idle" | "running" | "waiting-for-alarm" = "idle";

  constructor(storage: DurableObjectStorage, work: Work<State, Outcome>) {
    this.#storage = storage;
    this.#work = work;
  }

  /** Undefined if no job is under way. */
  get state(): Saved<State> | undefined {
    return this.#storage.kv.get(KEY);
  }

  /** Starts a job, or starts it again, on an alarm. */
  start(state: State, delayMs: number): Promise<void> {
    this.#save(state, 0);
    return this.#setAlarm(delayMs);
  }

  /** Starts a job in this invocation, and waits for its outcome. */
  startAndWait(state: State): Promise<Outcome> {
    this.#save(state, 0);
    return this.waitForOutcome();
  }

  /** A job must be under way. After a crash, this resumes it without waiting for the alarm. */
  waitForOutcome(): Promise<Outcome> {
    if (this.#status === "idle") void this.run();
    return this.#ended.promise;
  }

  /** The alarm handler. A step's failure is caught, since the platform retries an alarm only briefly. */
  async run(): Promise<void> {
    if (!this.state) return;
    const wasRunning = this.#status === "running";
    this.#status = "running";
    if (this.#work.giveUp) await this.#setAlarm(RESUME_AFTER_MS);
    if (wasRunning) return;

    let result = await this.#takeStep({ isFirstStep: true });
    while ("state" in result && result.waitMs === undefined)
      result = await this.#takeStep({ isFirstStep: false });
    if ("outcome" in result) return this.#end(result.outcome);
    await this.#setAlarm(result.waitMs ?? 0);
    this.#status = "waiting-for-alarm";
  }

  async #takeStep(invocation: { isFirstStep: boolean }): Promise<StepResult<State, Outcome>> {
    const { giveUp, firstRetryMs } = this.#work;
    const before = this.state as Saved<State>;
    if (giveUp) {
      const { failures = 0 } = before;
      if (failures >= giveUp.afterAttempts) return { outcome: giveUp.outcome };
      // The attempt is saved as a failure until it succeeds, so that a crash counts too.
      this.#save(before, failures + 1);
      await this.#storage.sync();
    }
    try {
      const result = await this.#work.step(before, invocation);
      if ("state" in result) this.#save(result.state, 0);
      return result;
    } catch (error) {
      logFailure("job step failed", error, { job: this.#work.describe(before) });
      // `start` may have run during the step.
      const state = this.state as Saved<State>;
      const failures = (state.failures ?? 0) + (giveUp ? 0 : 1);
      if (giveUp && failures >= giveUp.afterAttempts) return { outcome: giveUp.outcome };
      this.#save(state, failures);
      const waitMs = backOff({
        retries: failures - 1,
        factor: RETRY_FACTOR,
        shortestMs: firstRetryMs,
        longestMs: this.#work.longestRetryMs?.(state) ?? LONGEST_RETRY_MS,
      });
      return { state, waitMs };
    }
  }

  async #end(outcome: Outcome): Promise<void> {
    const state = this.state as State;
    if (this.#work.beforeEnd) {
      await this.#work.beforeEnd(state).catch((error: unknown) => {
        logFailure("ending a job failed", error, { job: this.#work.describe(state) });
      });
    }
    await this.#storage.deleteAll();
    await this.#work.afterEnd?.();
    this.#status = "idle";
    this.#ended.resolve(outcome);
    this.#ended = Promise.withResolvers();
  }

  #save(state: State, failures: number): void {
    this.#storage.kv.put(KEY, { ...state, failures });
  }

  #setAlarm(delayMs: number): Promise<void> {
    return this.#storage.setAlarm(Date.now() + delayMs);
  }
}
