import { JobRunner, type StepResult } from "../../../core/jobs/runner.ts";
import { actingFor, type Server } from "../../../core/server/server.ts";
import { JOIN_LIMITS } from "../../../platform/limits/federation.ts";
import { MatrixError, type Refusal, unavailable } from "../../../protocol/errors.ts";
import type { EventId } from "../../../protocol/identifiers.ts";
import {
  toClientError,
  type HandshakeRequest,
  isFinal,
  moreInformative,
  noServerKnown,
} from "../handshake.ts";
import { JoinReplyStore } from "./join-reply-store.ts";
import { type JoinProgress, takeJoinStep } from "./join-steps.ts";
import { concludeJoin } from "../unconfirmed-memberships.ts";

/**
 * `eventId` is undefined if another user's join came first, so that this join can now be made
 * locally.
 */
export type JoinOutcome = { eventId: EventId | undefined } | { refusal: Refusal };

interface State {
  /** `via` holds the servers still to try, starting with the one being tried. */
  request: HandshakeRequest;
  progress?: JoinProgress;
  /** What to tell the client if no other server lets the user in. */
  failure?: Refusal;
}

/** The first release saved progress in another form. A join that it left starts its handshake again. */
const progressOf = ({ progress }: State): JoinProgress | undefined =>
  progress && "storing" in progress ? progress : undefined;

/**
 * Cloudflare limits the time and calls of each invocation, so a large join is spread over several
 * alarms.
 */
const STEPS_PER_INVOCATION = 10;

/** Runs a room's remote joins, one at a time. A join is a job, so it outlives the client's request. */
export class Joiner {
  readonly #storage: DurableObjectStorage;
  readonly #openServer: () => Promise<Server>;
  readonly #runner: JobRunner<State, JoinOutcome>;
  /** What the present invocation has done so far. */
  #spent = { steps: 0, serversMet: 0 };
  /** The work that `betweenJoins` is running, which no join may overlap. */
  #exclusiveWork: Promise<unknown> | undefined;

  constructor(storage: DurableObjectStorage, openServer: () => Promise<Server>) {
    this.#storage = storage;
    this.#openServer = openServer;
    this.#runner = new JobRunner<State, JoinOutcome>(storage, {
      step: (state, invocation) => this.#step(state, invocation),
      describe: ({ request }) => `join ${request.roomId}`,
      firstRetryMs: 200,
      giveUp: {
        afterAttempts: 6,
        outcome: { refusal: unavailable("The join kept failing here. Try again").refusal },
      },
      beforeEnd: async ({ request }) => concludeJoin(await openServer(), request),
      // This alarm makes the object undo any join that was sent but did not finish.
      afterEnd: () => storage.setAlarm(Date.now()),
    });
  }

  get isJoining(): boolean {
    return this.#runner.state !== undefined;
  }

  /** The outcome of the join under way, if there is one. */
  get current(): Promise<JoinOutcome> | undefined {
    return this.isJoining ? this.#runner.waitForOutcome() : undefined;
  }

  /**
   * Joins the room, after waiting for any earlier join, whose outcome may make this one
   * unnecessary.
   */
  async join(request: HandshakeRequest): Promise<JoinOutcome> {
    while (this.isJoining || this.#exclusiveWork) {
      const earlier = this.#runner.state?.request;
      if (!earlier) {
        await this.#exclusiveWork;
        continue;
      }
      const outcome = await this.#runner.waitForOutcome();
      if (earlier.userId === request.userId) return outcome;
      if ("eventId" in outcome) return { eventId: undefined };
    }
    return this.#runner.startAndWait({ request });
  }

  /** Runs `work` unless a join is under way. A join that is requested meanwhile waits for it. */
  async betweenJoins<Result>(work: () => Promise<Result>): Promise<Result | undefined> {
    if (this.isJoining || this.#exclusiveWork) return undefined;
    const working = work().finally(() => (this.#exclusiveWork = undefined));
    this.#exclusiveWork = Promise.allSettled([working]);
    return working;
  }

  /** The alarm handler, while a join is under way. */
  run(): Promise<void> {
    return this.#runner.run();
  }

  /** Advances the join, and leaves the next step to an alarm once this invocation has done enough. */
  async #step(
    before: State,
    { isFirstStep }: { isFirstStep: boolean },
  ): Promise<StepResult<State, JoinOutcome>> {
    const result = await this.#advance(before);
    if ("outcome" in result) return result;
    const { progress } = result.state;
    if (isFirstStep) this.#spent = { steps: 0, serversMet: 0 };
    const spent = this.#spent;
    spent.steps++;
    if (progress)
      spent.serversMet +=
        progress.storing.serversMet - (progressOf(before)?.storing.serversMet ?? 0);
    const hasDoneEnough =
      spent.steps >= STEPS_PER_INVOCATION || spent.serversMet >= JOIN_LIMITS.newServersPerStep;
    return hasDoneEnough ? { ...result, waitMs: 0 } : result;
  }

  /** Takes one step through the first server in `via`, and moves on to the next if that one fails. */
  async #advance(state: State): Promise<StepResult<State, JoinOutcome>> {
    const { request } = state;
    const [destination, ...others] = request.via;
    if (!destination) return { outcome: { refusal: state.failure ?? noServerKnown().refusal } };
    const context = {
      server: actingFor(await this.#openServer(), request.userId, request),
      request,
      reply: new JoinReplyStore(this.#storage.sql),
    };
    const next = await takeJoinStep(context, destination, progressOf(state)).catch(toClientError);
    if (next instanceof MatrixError) {
      const failure = moreInformative(
        state.failure && new MatrixError(state.failure),
        next,
      ).refusal;
      return { state: { request: { ...request, via: isFinal(next) ? [] : others }, failure } };
    }
    if (next.isDone) return { outcome: { eventId: next.event.id } };
    return { state: { ...state, progress: next } };
  }
}
