// Once a partial state is whole, tries again the events that were left out for want of a key, so
// that a server which was down at the join does not stay out of the room.
import { backOff } from "../../../platform/back-off.ts";
import {
  backDateSome,
  type JoinPoint,
  type ReceivedState,
  storeSomeState,
  type StoringProgress,
} from "./received-state.ts";

/** The waits grow fourfold from two seconds, so the last try is some twelve hours after the join. */
const TRIES = 8;
const FIRST_WAIT_MS = 2000;

export interface Retry {
  tries: number;
  /** Undefined between tries. */
  storing?: StoringProgress;
  /** Set once the events are stored: the row after which members are still to be back-dated. */
  after?: number;
  pauseMs?: number;
}

/** The wait for the next try, or nothing if there is none to make. */
export function planRetry({ reply }: ReceivedState, tries: number): Retry | undefined {
  if (tries >= TRIES || !reply.hasUnverifiable()) return undefined;
  return { tries, pauseMs: backOff({ retries: tries, factor: 4, shortestMs: FIRST_WAIT_MS }) };
}

export async function retrySome(
  state: ReceivedState,
  point: JoinPoint,
  { tries, storing, after }: Retry,
): Promise<Retry | undefined> {
  if (after !== undefined) {
    const next = await backDateSome(state, point, after);
    return next === undefined ? planRetry(state, tries + 1) : { tries, after: next };
  }
  if (!storing) state.reply.forgetServers();
  const next = await storeSomeState(
    state,
    storing ?? { stage: "verify", after: 0, askedSince: Date.now(), serversMet: 0, isRetry: true },
  );
  if (next.stage !== "stored") return { tries, storing: next };
  return next.hasVerified ? { tries, after: 0 } : planRetry(state, tries + 1);
}
