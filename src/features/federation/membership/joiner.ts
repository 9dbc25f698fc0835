import { MatrixError, type Refusal } from "../../../protocol/errors.ts";
import type { EventId } from "../../../protocol/identifiers.ts";
import { refusalFor } from "../../failures.ts";
import type { Server } from "../../server.ts";
import {
  asRefusal,
  type HandshakeRequest,
  isFinal,
  moreTelling,
  noServerKnown,
} from "./handshake.ts";
import { JoinScratch } from "./join-scratch.ts";
import { type JoinProgress, takeJoinStep } from "./join-steps.ts";

/** The join's event, or nothing if another user's join came first and a local one may now work. */
export type JoinOutcome = { eventId: EventId | undefined } | { refusal: Refusal };

interface State {
  /** Its `via` holds the servers still to try, starting with the one being tried. */
  request: HandshakeRequest;
  progress?: JoinProgress;
  failure?: Refusal;
  faults: number;
}

/** Each invocation has its own limits on time and calls, so a large join moves from one to the next. */
const STEPS_PER_INVOCATION = 10;
const RESUME_AFTER_MS = 30_000;
const FIRST_RETRY_MS = 200;
const MOST_FAULTS = 5;

/** Runs one remote join at a time, in steps that outlive both the client and the object. */
export class Joiner {
  readonly #storage: DurableObjectStorage;
  readonly #openServer: () => Promise<Server>;
  #ended = Promise.withResolvers<JoinOutcome>();
  #running = false;

  constructor(storage: DurableObjectStorage, openServer: () => Promise<Server>) {
    this.#storage = storage;
    this.#openServer = openServer;
  }

  get #state(): State | undefined {
    return this.#storage.kv.get("state");
  }

  /** The outcome of the join under way, if there is one. */
  get current(): Promise<JoinOutcome> | undefined {
    if (!this.#state) return undefined;
    const { promise } = this.#ended;
    void this.run();
    return promise;
  }

  async join(request: HandshakeRequest): Promise<JoinOutcome> {
    for (let state = this.#state; state; state = this.#state) {
      const outcome = await this.current;
      if (outcome && state.request.userId === request.userId) return outcome;
      if (outcome && "eventId" in outcome) return { eventId: undefined };
    }
    this.#storage.kv.put("state", { request, faults: 0 } satisfies State);
    return this.current as Promise<JoinOutcome>;
  }

  /** Never rejects: every failure ends in an outcome or in another alarm. */
  async run(): Promise<void> {
    if (!this.#state) return;
    const alreadyRunning = this.#running;
    this.#running = true;
    await this.#storage.setAlarm(Date.now() + RESUME_AFTER_MS);
    if (alreadyRunning) return;
    const outcome = await this.#takeSteps();
    if (outcome) await this.#storage.deleteAll();
    this.#running = false;
    if (!outcome) return;
    this.#ended.resolve(outcome);
    this.#ended = Promise.withResolvers();
  }

  /** Returns nothing if it has left the rest to an alarm. */
  async #takeSteps(): Promise<JoinOutcome | undefined> {
    let delay = 0;
    for (let steps = 0; steps < STEPS_PER_INVOCATION && delay === 0; steps++) {
      const state = this.#state as State;
      const next = await this.#step(state);
      if (!("request" in next)) return next;
      this.#storage.kv.put("state", next);
      if (next.faults > state.faults) delay = FIRST_RETRY_MS * 4 ** state.faults;
    }
    await this.#storage.setAlarm(Date.now() + delay);
    return undefined;
  }

  async #step(state: State): Promise<State | JoinOutcome> {
    const { request, progress } = state;
    const [destination, ...others] = request.via;
    if (!destination) return { refusal: state.failure ?? noServerKnown().refusal };
    try {
      const joining = {
        server: await this.#openServer(),
        request,
        scratch: new JoinScratch(this.#storage.sql),
      };
      const next = await takeJoinStep(joining, destination, progress).catch(asRefusal);
      if (!(next instanceof MatrixError)) {
        return next.stage === "done" ? { eventId: next.event.id } : { ...state, progress: next };
      }
      const failure = moreTelling(state.failure && new MatrixError(state.failure), next).refusal;
      return {
        ...state,
        request: { ...request, via: isFinal(next) ? [] : others },
        progress: undefined,
        failure,
      };
    } catch (error) {
      const refusal = refusalFor(error, "remote join");
      return state.faults < MOST_FAULTS ? { ...state, faults: state.faults + 1 } : { refusal };
    }
  }
}
