// The types that the meter in workerd and the harness in Node exchange.

export const CONTROL_PATH = "/_meter/";
export const READING_HEADER = "x-meter";

export interface Totals {
  /** Round trips: to D1 (a batch is one), KV, R2, an object or another server. */
  calls: number;
  parameterBytes: number;
  /** In D1 and in objects' own storage. */
  rowsRead: number;
  rowsWritten: number;
}

/** What one request had done, in the Worker and in the objects it called, when it replied. */
export interface Reading extends Totals {
  id: number;
  /** The longest chain of calls that waited for one another. */
  sequence: number;
  /** The part of that chain after a WebSocket message last woke the request, if one did. */
  sequenceAfterWake: number | null;
  /** The calls to D1 that the Worker itself made. */
  d1Calls: number;
  /** 1 for a call to an object, 2 if that called another, and so on. */
  depth: number;
}

export interface Call extends Omit<Totals, "calls"> {
  /** `storage` is an object's own, which is no round trip. */
  kind: "d1" | "kv" | "r2" | "object" | "fetch" | "storage";
  binding: string;
  method: string;
  /** A batch's statements are joined by a semicolon and a new line. */
  sql?: string;
  /** The rows that each of a batch's statements wrote. */
  rowsWrittenByStatement?: number[];
  /** The first key of a write to an object's own key-value storage. */
  key?: string;
  /** The object's name, the KV or R2 key, or the URL. */
  target?: string;
  /** The users whom a call to a notifier is for. */
  users?: string[];
  /** The `id` of the request, alarm or socket event that caused the call. */
  cause: number;
  /** The handler that made it. */
  from: string;
  /** Its place in the chain of calls. */
  step: number;
  error?: string;
}

export interface FaultRule {
  /** The source of a regular expression, matched without regard to case. */
  sql?: string;
  binding?: string;
  method?: string;
  /** A call's `target`, or one of its `users`. */
  target?: string;
  /** The source of a regular expression for the handler that makes the call. */
  from?: string;
  /** With `repeat` a call succeeds, and lands a second time when the fault ends. */
  effect: "fail-before" | "fail-after" | "land-late" | "hold" | "hold-reply" | "lose" | "repeat";
  error?: "connection-lost" | "reset" | "overloaded" | "full";
  /** Matching calls to let through first. */
  skip?: number;
  /** Calls to affect; one by default. */
  times?: number | "always";
}

/** What a test pretends of Cloudflare. */
export interface Differences {
  d1Region?: string;
  /** D1 accepts a trigger, and never fires it. */
  triggers?: "silent";
  scrypt?: "capped" | "wrong";
  images?: "exhausted" | "unchanged";
}

export interface ObjectStatus {
  className: string;
  name: string;
  /** Requests and socket events that it is handling. */
  pending: number;
  alarmRunning: boolean;
  webSockets: number;
  /** How often it has been constructed. */
  starts: number;
}

/**
 * By host and port: the loopback origin that stands in for it, or null if the link is cut.
 * A cut link to `*` is one to every host that is not listed, even on loopback.
 */
export type Routes = Record<string, string | null>;

/** Tells a stand-in which URL the server asked for. */
export const ASKED_URL_HEADER = "x-meter-asked-url";
