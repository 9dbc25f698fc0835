// What becomes of each table's growth: how it is shared between D1 and R2, and what moving it takes.
import { KEY_SEGMENT_LIMITS } from "../../src/platform/limits/segments.ts";
import { DAYS_BILLED } from "../../src/platform/prices.ts";
import { SEARCH_INDEX, type Size, type Tables } from "./tables.ts";

/** The defaults of `DATABASE_TARGET_MB` and `SEARCH_TARGET_MB`. */
const TARGET_BYTES = 4e9;
const SEARCH_TARGET_BYTES = 8e9;
const D1_LIMIT_BYTES = 10e9;
const LONGEST_MONTHS = 1200;

/** The share of a page that rows use. */
const PAGE_FILL = 0.8;

/** For each event that moves, as `npm run bench:growth -- history` measures them. */
const MOVED = { bytesInD1: 77.2, bytesInR2: 477, rowsWritten: 4.37, segments: 1 / 128 };

/** A segment of keys is between half full and full. The rows are those that a move's statements write. */
const KEY_MOVE = {
  keysPerSegment: 0.75 * KEY_SEGMENT_LIMITS.keys,
  rowsPerKey: 2,
  rowsPerSegment: 11,
};

/** The most days for which a table's rows are kept. */
const EXPIRING: Record<string, number> = { due_wakes: 1, transactions: 7, notifications: 30 };

/** These have rows for each user, server, room or day, and for nothing that a user does again and again. */
const BOUNDED = `account_data activity allowances last_active presence read_positions receipts
  stream_marks sync_leases`.split(/\s+/);

const EVENT_TABLES = ["events", "event_json"];

/** A table that this file does not know is taken to grow for ever. */
export function fateOf(table: string): string {
  if (EVENT_TABLES.includes(table)) return "Moves, but for state";
  if (table === "backup_sessions") return "Moves";
  if (table in EXPIRING) return "Expires";
  return BOUNDED.includes(table) || table === SEARCH_INDEX ? "Bounded" : "Stays";
}

const NOTHING: Size = { rows: 0, bytes: 0 };

const pagesOf = (tables: Tables, names: readonly string[]): number =>
  names.reduce((sum, name) => sum + (tables[name]?.bytes ?? 0), 0) / PAGE_FILL;

/** The main database at the end of a month, and how many keys and messages have left it. */
function settle(month: number, growth: Tables): { bytes: number; keys: number; messages: number } {
  const { events = NOTHING, room_state = NOTHING, backup_sessions = NOTHING } = growth;
  const monthsKept = (name: string): number =>
    fateOf(name) === "Bounded" ? 0 : Math.min(month, (EXPIRING[name] ?? Infinity) / DAYS_BILLED);
  let bytes = Object.keys(growth).reduce(
    (sum, name) => sum + pagesOf(growth, [name]) * monthsKept(name),
    0,
  );
  function move(most: number, freedByEach: number): number {
    const moved = most > 0 ? Math.min(most, Math.max(0, bytes - TARGET_BYTES) / freedByEach) : 0;
    bytes -= moved && moved * freedByEach;
    return moved;
  }
  // A backup has on average half of the keys in D1 that would make it due, in pages that are half empty.
  const { movedForEach } = KEY_SEGMENT_LIMITS;
  const keys = move(
    (backup_sessions.rows * month * movedForEach) / (movedForEach + 1),
    pagesOf(growth, ["backup_sessions"]) / backup_sessions.rows,
  );
  const messages = move(
    (events.rows - room_state.rows) * month,
    pagesOf(growth, EVENT_TABLES) / events.rows - MOVED.bytesInD1,
  );
  return { bytes, keys, messages };
}

export interface History {
  /** The main database, and the search database. */
  d1Gb: number;
  searchGb: number;
  r2Gb: number;
  /** What moving takes in that month. Each segment is written once and read back once. */
  rowsWritten: number;
  segments: number;
}

/** `growth` is what a month adds to each table. */
export function historyIn(month: number, growth: Tables): History {
  const [before, now] = [settle(month - 1, growth), settle(month, growth)];
  const [keys, messages] = [now.keys - before.keys, now.messages - before.messages];
  // Moving a backup's keys rewrites its segments, whose earlier versions stay for a month.
  const rewritten = keys * KEY_SEGMENT_LIMITS.movedForEach;
  const keySegments = (keys + rewritten) / KEY_MOVE.keysPerSegment;
  const { rows, bytes } = growth.backup_sessions ?? NOTHING;
  return {
    d1Gb: Math.min(now.bytes, D1_LIMIT_BYTES) / 1e9,
    searchGb: Math.min(pagesOf(growth, [SEARCH_INDEX]) * month, SEARCH_TARGET_BYTES) / 1e9,
    r2Gb:
      (now.messages * MOVED.bytesInR2 + (rows && ((now.keys + rewritten) * bytes) / rows)) / 1e9,
    rowsWritten:
      messages * MOVED.rowsWritten +
      keys * KEY_MOVE.rowsPerKey +
      keySegments * KEY_MOVE.rowsPerSegment,
    segments: messages * MOVED.segments + keySegments,
  };
}

/** The months in which moving starts, and in which what stays fills D1. Undefined if that takes over a century. */
export function monthsUntil(growth: Tables): Record<"moving" | "full", number | undefined> {
  const months = Array.from({ length: LONGEST_MONTHS }, (_, index) => index + 1);
  return {
    moving: months.find((month) => settle(month, growth).keys + settle(month, growth).messages > 0),
    full: months.find((month) => settle(month, growth).bytes >= D1_LIMIT_BYTES),
  };
}
