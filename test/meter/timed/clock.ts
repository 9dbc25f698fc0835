// Replaces the time of day and `setTimeout` for the Worker and its objects.
import { currentInvocation, type Invocation } from "../ledger.ts";

interface Timer {
  dueAt: number;
  owner: Invocation;
  fire: () => void;
}

const { setTimeout: setRealTimeout, clearTimeout: clearRealTimeout } = globalThis;
const NEVER_MS = 2 ** 31 - 1;

export const timers = new Map<unknown, Timer>();
let now = 0;

export function setClock(time: number): void {
  now = Math.max(now, time);
}

export function fireDueTimers(): void {
  for (const [id, { dueAt, fire }] of timers) {
    if (dueAt > now) continue;
    timers.delete(id);
    fire();
  }
}

function set(callback: (...args: unknown[]) => void, delayMs = 0, ...args: unknown[]): unknown {
  // The runtime cancels a request that has nothing real to wait for.
  const id = setRealTimeout(() => {}, NEVER_MS);
  // A promise takes the callback back into the request that set it.
  const { promise, resolve } = Promise.withResolvers<void>();
  void promise.then(() => {
    clearRealTimeout(id);
    return callback(...args);
  });
  timers.set(id, { dueAt: now + delayMs, owner: currentInvocation(), fire: resolve });
  return id;
}

function clear(id: Parameters<typeof clearRealTimeout>[0]): void {
  timers.delete(id);
  clearRealTimeout(id);
}

Date.now = () => now;
Object.assign(globalThis, { setTimeout: set, clearTimeout: clear });
