// The meter's record of calls. Local workerd runs a Worker and its objects in one isolate, so they
// share it.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Call, Totals } from "./records.ts";

/** One run of a handler, in the Worker or in an object. */
export interface Invocation {
  label: string;
  /** Shared with every invocation that this one causes. */
  trace: Totals & { id: number; depth: number };
  depth: number;
  /** The length of the longest chain of calls that has returned here. */
  clock: number;
  clockAtWake?: number;
  clockAtReply?: number;
  /** The names of the objects to which it has a WebSocket open. A notifier goes by its user's. */
  sockets: Set<string>;
  spent: { subrequests: number; d1: number; kv: number };
  host?: Host;
  /** The object whose code it runs. Its work may go on after another has taken that one's place. */
  tenure?: { replaced: boolean };
}

/** One instance of an object. */
export interface Host {
  open: Invocation[];
  newest?: Invocation;
}

const noTotals = (): Totals => ({ calls: 0, parameterBytes: 0, rowsRead: 0, rowsWritten: 0 });
const context = new AsyncLocalStorage<Invocation>();
let lastId = 0;

export const ledger = {
  totals: noTotals(),
  log: [] as Call[],
  logLength: 20_000,
  /** Calls ever logged, of which `log` keeps the newest. */
  logged: 0,
  inFlight: new Map<Call, Invocation>(),
  /** The Worker's requests that have not replied yet. */
  requests: new Set<Invocation>(),
  problems: [] as string[],
  /** While this is set, what objects send on their sockets never reaches the Worker. */
  socketsAreStalled: false,
  /** Set while a test measures a span. */
  span: undefined as symbol | undefined,
};

export function newInvocation(label: string, caller?: Invocation): Invocation {
  return {
    label,
    trace: caller?.trace ?? { ...noTotals(), id: ++lastId, depth: 0 },
    depth: caller ? caller.depth + 1 : 0,
    clock: 0,
    sockets: new Set(),
    spent: { subrequests: 0, d1: 0, kv: 0 },
  };
}

export const within = <T>(invocation: Invocation, run: () => T): T => context.run(invocation, run);

export const currentInvocation = (): Invocation =>
  context.getStore() ?? newInvocation("an event listener");

export const isIdle = (invocation: Invocation): boolean =>
  ![...ledger.inFlight.values()].includes(invocation);

export type CallDetails = Pick<
  Call,
  "kind" | "binding" | "method" | "sql" | "key" | "target" | "users"
>;

export interface Entry {
  call: Call;
  add: (amounts: Partial<Totals>) => void;
}

/** Logs a call. What is added to the entry also counts towards its request and the grand total. */
export function record(invocation: Invocation, details: CallDetails): Entry {
  const call: Call = {
    ...details,
    cause: invocation.trace.id,
    from: invocation.label,
    step: invocation.clock + (details.kind === "storage" ? 0 : 1),
    parameterBytes: 0,
    rowsRead: 0,
    rowsWritten: 0,
  };
  ledger.logged++;
  if (ledger.log.push(call) > 2 * ledger.logLength) ledger.log.splice(0, ledger.logLength);

  function add({ calls = 0, parameterBytes = 0, rowsRead = 0, rowsWritten = 0 }): void {
    invocation.trace.calls += calls;
    ledger.totals.calls += calls;
    for (const account of [call, invocation.trace, ledger.totals]) {
      account.parameterBytes += parameterBytes;
      account.rowsRead += rowsRead;
      account.rowsWritten += rowsWritten;
    }
  }
  return { call, add };
}

/** The bytes that a value carries, leaving out framing. A stream counts as nothing. */
export function sizeOf(value: unknown): number {
  if (typeof value === "string") return Buffer.byteLength(value);
  if (value === null || value === undefined) return 0;
  if (typeof value !== "object") return 8;
  if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return value.byteLength;
  const parts = value instanceof Map || value instanceof Set ? [...value] : Object.values(value);
  return parts.reduce((sum: number, part) => sum + sizeOf(part), 0);
}
