// How a growing history is shared between D1 and R2, and what moving it takes.

/** The default of `DATABASE_TARGET_MB`. */
const TARGET_BYTES = 4e9;
const D1_LIMIT_BYTES = 10e9;

/** For each event that moves, as `npm run bench:growth -- history` measures them. */
const MOVED = { bytesInD1: 77.2, bytesInR2: 477, rowsWritten: 4.37, segments: 1 / 128 };

/** An encrypted message in D1, as `bench:growth -- storage` measures it. Other growth, such as key backups, never moves. */
const EVENT_BYTES = 2300;

/** What a server adds in a month. */
export interface Growth {
  events: number;
  /** In D1, before anything moves. */
  bytes: number;
}

export interface History {
  d1Gb: number;
  r2Gb: number;
  /** What moving takes in that month. Each segment is written once and read back once. */
  rowsWritten: number;
  segments: number;
}

/** The bytes that leave D1 with each event that moves. */
const freedByEach = ({ events, bytes }: Growth): number =>
  Math.min(bytes / events, EVENT_BYTES) - MOVED.bytesInD1;

/** The events that have moved by the end of a month. */
function movedBy(month: number, growth: Growth): number {
  const excess = growth.bytes * month - TARGET_BYTES;
  return excess > 0 ? Math.min(growth.events * month, excess / freedByEach(growth)) : 0;
}

export function historyIn(month: number, growth: Growth): History {
  const moved = movedBy(month, growth);
  const movedInMonth = moved - movedBy(month - 1, growth);
  const freed = moved && moved * freedByEach(growth);
  return {
    d1Gb: Math.min(growth.bytes * month - freed, D1_LIMIT_BYTES) / 1e9,
    r2Gb: (moved * MOVED.bytesInR2) / 1e9,
    rowsWritten: movedInMonth * MOVED.rowsWritten,
    segments: movedInMonth * MOVED.segments,
  };
}

/** When moving starts, and when what cannot move fills D1. */
export const monthsUntil = (growth: Growth): { moving: number; full: number } => ({
  moving: TARGET_BYTES / growth.bytes,
  full: D1_LIMIT_BYTES / (growth.bytes - growth.events * freedByEach(growth)),
});
