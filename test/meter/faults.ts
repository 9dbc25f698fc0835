import type { Call, FaultRule } from "./records.ts";

interface Fault extends FaultRule {
  matches: number;
  hits: number;
  released: boolean;
  late: (() => Promise<unknown>)[];
}

// https://developers.cloudflare.com/d1/observability/debug-d1/
const D1_ERRORS = {
  "connection-lost": "D1_ERROR: Network connection lost.",
  reset: "D1_ERROR: D1 DB reset because its code was updated.",
  overloaded: "D1_ERROR: D1 DB is overloaded. Requests queued for too long.",
  full: "D1_ERROR: Exceeded maximum DB size",
};

// https://developers.cloudflare.com/durable-objects/best-practices/error-handling/
const OBJECT_ERRORS = {
  "connection-lost": { message: "Network connection lost.", retryable: true },
  reset: { message: "Durable Object reset because its code was updated.", retryable: true },
  overloaded: {
    message: "Durable Object is overloaded. Requests queued for too long.",
    overloaded: true,
  },
  full: { message: "database or disk is full: SQLITE_FULL" },
};

const faults = new Map<number, Fault>();
let lastId = 0;

export function addFault(rule: FaultRule): number {
  faults.set(++lastId, { ...rule, matches: 0, hits: 0, released: false, late: [] });
  return lastId;
}

export const faultHits = (id: number): number => faults.get(id)?.hits ?? 0;

/** Ends a fault. Held calls go on and late ones land; returns the errors of those that could not. */
export async function releaseFault(id: number): Promise<string[]> {
  const fault = faults.get(id);
  if (!fault) return [];
  fault.released = true;
  const errors: string[] = [];
  for (const land of fault.late.splice(0)) await land().catch((e) => errors.push(String(e)));
  return errors;
}

export function clearFaults(): void {
  for (const fault of faults.values()) fault.released = true;
  faults.clear();
}

function strikes(fault: Fault, call: Call): boolean {
  if (fault.released || fault.hits === (fault.times ?? 1)) return false;
  if (fault.sql && !(call.sql && new RegExp(fault.sql, "is").test(call.sql))) return false;
  if (fault.from && !new RegExp(fault.from).test(call.from)) return false;
  const targets = [call.target, ...(call.users ?? [])];
  if (fault.target !== undefined && !targets.includes(fault.target)) return false;
  for (const field of ["binding", "method"] as const) {
    if (fault[field] !== undefined && fault[field] !== call[field]) return false;
  }
  return ++fault.matches > (fault.skip ?? 0);
}

function errorFor({ error = "connection-lost" }: Fault, { kind, method }: Call): Error {
  if (kind === "d1") return new Error(D1_ERRORS[error]);
  if (kind === "object") {
    const { message, ...flags } = OBJECT_ERRORS[error];
    return Object.assign(new Error(message), flags);
  }
  if (kind === "kv")
    return new Error(`KV ${method.toUpperCase()} failed: 500 Internal Server Error`);
  if (kind === "r2") {
    return new Error(`${method}: We encountered an internal error. Please try again. (10001)`);
  }
  return new Error("Network connection lost.");
}

// Polls, because workerd cancels a request that waits only on another request's promise.
async function untilReleased(fault: Fault): Promise<void> {
  while (!fault.released) await scheduler.wait(5);
}

/** Makes a call, subject to the first fault that matches. A late call runs in another request. */
export async function withFaults<T>(call: Call, run: (late: boolean) => Promise<T>): Promise<T> {
  const fault = faults.values().find((candidate) => strikes(candidate, call));
  if (!fault) return run(false);
  fault.hits++;
  switch (fault.effect) {
    case "lose":
      return undefined as T;
    case "hold":
      await untilReleased(fault);
      return run(false);
    case "hold-reply":
      return run(false).finally(() => untilReleased(fault));
    case "repeat":
      fault.late.push(() => run(true));
      return run(false);
    case "land-late":
      fault.late.push(() => run(true));
      break;
    case "fail-after":
      await run(false);
      break;
    case "fail-before":
      break;
  }
  throw errorFor(fault, call);
}
