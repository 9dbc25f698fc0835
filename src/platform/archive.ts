// The types that the server and the `myelin` command exchange in a backup or a restore. An archive
// stores many of them unchanged.

/** In an INTEGER column, text is a number too large for JSON. In a BLOB column it is hexadecimal. */
export type Cell = string | number | null;

export type Row = Cell[];

export interface TableShape {
  name: string;
  columns: string[];
  /** The places of the columns in each unique key. The first identifies a row and orders a page. */
  keys: number[][];
}

export interface Origin {
  server_name: string;
  migrations: string[];
}

export interface BackupStart extends Origin {
  backup_id: string;
  /** Each table comes after the tables that it refers to. */
  tables: TableShape[];
  /** For showing progress. */
  totals: { file_bytes: number; database_bytes: number; objects: number };
}

export interface TableChanges {
  table: string;
  /** The changed keys. Each is a unique key's place in `TableShape.keys`, followed by its values. */
  touched: Row[];
  /** Every row that now has one of the changed keys. */
  rows: Row[];
}

export interface ChangesPage {
  tables: TableChanges[];
  next: number;
  /** How many changes follow. */
  behind: number;
}

/** The AUTOINCREMENT counters by table, as decimal text. */
export type Counters = Record<string, string>;

export interface PauseEnd {
  counters: Counters;
  paused_ms: number;
}

/**
 * The kinds of Durable Object, in the order in which messages pass through them. A backup reads
 * them in this order, so that it misses no message in transit.
 */
export const OBJECT_KINDS = ["room", "outbox", "user"] as const;

export type ObjectKind = (typeof OBJECT_KINDS)[number];

export interface ObjectPlace {
  kind: ObjectKind;
  name: string;
  /** Absent on an object's first page. */
  from?: [number, number];
}

export interface ObjectPage extends ObjectPlace {
  data: unknown;
  next?: [number, number];
}

export const RESTORE_KEY_PREFIX = "myr_";

export interface RestoreStart {
  /** Stands in for the operator's token until the restore ends. */
  key: string;
  /** The number of the last record that an earlier attempt loaded. */
  loaded: number;
}

/** How far the end of a restore has got with counting the rows that were loaded. */
export interface Counted {
  table: string;
  /** The key of the table's last row that has been counted, and how many rows that makes. */
  after?: Row;
  rows: number;
}

export interface LoadedPart {
  /** Names the file in the requests for its other parts. */
  upload_id: string;
  etag: string;
}

/** What `myelin keys export` is given. */
export interface KeyExport {
  key_id: string;
  seed: string;
  old_verify_keys: Record<string, { key: string; expired_ts: number }>;
}

/** A segment of moved history or of backed-up keys whose object R2 has lost, and which an archive may have. */
export type LostSegment = { folder: string; problem: "missing" | "damaged" } & (
  | { room_id: string; events: number; earliest_ts: number; latest_ts: number }
  | { user_id: string; keys: number }
);

export interface LostSegmentsPage {
  segments: LostSegment[];
  next_token: string | undefined;
}

const dayOf = (time: number): string => new Date(time).toJSON()?.slice(0, 10) ?? "an unknown day";

export function describeLost(segment: LostSegment): string {
  const { folder, problem } = segment;
  if ("keys" in segment)
    return `${folder} is ${problem}: ${segment.keys} backed-up room keys of ${segment.user_id}.`;
  const { events, room_id, earliest_ts, latest_ts } = segment;
  return `${folder} is ${problem}: ${events} events of ${room_id}, from ${dayOf(earliest_ts)} to ${dayOf(latest_ts)}.`;
}

/** The tables that have rows to read or, until tracking has begun, where to ask again from. */
export type Tracking = { tables: string[] } | { after: number };
