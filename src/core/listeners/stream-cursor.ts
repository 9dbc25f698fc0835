import pMap from "p-map";

const CALLS_AT_ONCE = 50;
/** Making more calls than this would hold up the replies to the writes that they report. */
const CALLS_BEFORE_REPLYING = 10;
/** A room's cursors together stay well inside one invocation's limits. */
const CALLS_PER_INVOCATION = 500;
/** Planning may ask D1, whose limit is tighter. */
const COST_OF_PLANNING = 5;
/** `reach` waits for the pass that is under way, and for three more. */
const PASSES_TO_REACH = 4;

/** The calls that tell others of every commit up to a position. Each says whether it arrived. */
export interface Pass {
  position: number;
  calls: (() => Promise<boolean>)[];
}

/** The positions that a cursor has yet to cover. `after` is undefined if it has no position. */
export interface PendingRange {
  after: number | undefined;
  upTo: number;
}

interface Host {
  head: () => number;
  plan: (range: PendingRange) => Promise<Pass>;
  /** Asks for another invocation, with a new allowance of calls. */
  resumeSoon: () => Promise<void>;
  onError: (error: unknown) => void;
}

/** Follows a room's commits for one listener. Commits that land during one pass share the next. */
export class StreamCursor {
  /** The position up to which every call has arrived. */
  position: number | undefined;
  readonly #host: Host;
  /** The position up to which every call has been made. */
  #attempted = 0;
  #pass: (Pass & { failed: boolean }) | undefined;
  #running: Promise<void> | undefined;
  #passEnded = Promise.withResolvers<void>();
  #allowance = 0;
  #paused = false;

  constructor(host: Host) {
    this.#host = host;
  }

  /** Whether the cursor stopped only because it had used up its calls for this invocation. */
  get isPaused(): boolean {
    return this.#paused;
  }

  /** Whether a call of the last pass failed. */
  get hasFailed(): boolean {
    return this.#attempted > (this.position ?? 0);
  }

  run(): Promise<void> {
    this.#allowance = CALLS_PER_INVOCATION;
    if (this.#isBehind) this.#running ??= this.#follow();
    return this.#running ?? Promise.resolve();
  }

  /** Like `run`, but also repeats a pass in which a call failed. */
  async retry(): Promise<void> {
    await this.#running;
    if (!this.#pass) this.#attempted = 0;
    await this.run();
  }

  /** Says whether the calls for the commits so far have all arrived, after a few tries. */
  async reach(): Promise<boolean> {
    const head = this.#host.head();
    const hasReached = (): boolean => (this.position ?? 0) >= head;
    for (let passes = 0; passes < PASSES_TO_REACH && !hasReached(); passes++) {
      this.#attempted = 0;
      // In a busy room, a run may never end.
      await Promise.race([this.#passEnded.promise, this.run()]);
    }
    return hasReached();
  }

  get #isBehind(): boolean {
    const reached = Math.max(this.#attempted, this.position ?? 0);
    return this.#pass !== undefined || this.#host.head() > reached;
  }

  /** Other commits land during each await here. */
  async #follow(): Promise<void> {
    try {
      while (this.#isBehind) {
        this.#paused = this.#allowance <= 0;
        if (this.#paused) return await this.#host.resumeSoon();
        this.#pass ??= await this.#plan();
        await this.#callSome(this.#pass);
      }
    } catch (error) {
      this.#host.onError(error);
    } finally {
      this.#running = undefined;
    }
  }

  async #plan(): Promise<Pass & { failed: boolean }> {
    this.#allowance -= COST_OF_PLANNING;
    const pass = await this.#host.plan({ after: this.position, upTo: this.#host.head() });
    if (pass.calls.length > CALLS_BEFORE_REPLYING) await scheduler.wait(0);
    return { ...pass, failed: false };
  }

  async #callSome(pass: Pass & { failed: boolean }): Promise<void> {
    const calls = pass.calls.slice(0, Math.max(this.#allowance, CALLS_AT_ONCE));
    const arrived = await pMap(
      calls,
      (call) => {
        this.#allowance--;
        return call();
      },
      { concurrency: CALLS_AT_ONCE },
    );
    pass.calls.splice(0, calls.length);
    pass.failed ||= arrived.includes(false);
    if (pass.calls.length > 0) return;
    this.#pass = undefined;
    this.#attempted = pass.position;
    if (!pass.failed) this.position = pass.position;
    this.#passEnded.resolve();
    this.#passEnded = Promise.withResolvers();
  }
}
