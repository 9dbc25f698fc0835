// How a growing history is shared between D1 and R2, and what moving it takes.

/** The default of `DATABASE_TARGET_MB`. */
const TARGET_BYTES = 4e9;
const D1_LIMIT_BYTES = 10e9;

/** For each event that moves, as `npm run bench:growth -- history` measures them. */
const MOVED = { bytesInD1: 77.2, bytesInR2: 477, rowsWritten: 4.37, segments: 1 / 128 };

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

/** The events that have moved by the end of a month. */
function movedBy(month: number, { events, bytes }: Growth): number {
  const excess = bytes * month - TARGET_BYTES;
  return excess > 0 ? Math.min(events * month, excess / (bytes / events - MOVED.bytesInD1)) : 0;
}

export function historyIn(month: number, growth: Growth): History {
  const moved = movedBy(month, growth);
  const movedInMonth = moved - movedBy(month - 1, growth);
  const freed = moved && moved * (growth.bytes / growth.events - MOVED.bytesInD1);
  return {
    d1Gb: (growth.bytes * month - freed) / 1e9,
    r2Gb: (moved * MOVED.bytesInR2) / 1e9,
    rowsWritten: movedInMonth * MOVED.rowsWritten,
    segments: movedInMonth * MOVED.segments,
  };
}

/** When moving starts, and when what it leaves behind fills D1. */
export const monthsUntil = ({ events, bytes }: Growth): { moving: number; full: number } => ({
  moving: TARGET_BYTES / bytes,
  full: D1_LIMIT_BYTES / (events * MOVED.bytesInD1),
});
