// The stream position: one counter in D1 that orders everything which a client can sync.

import { type Query, sql } from "./sql.ts";

/** The latest stream position. After `advanceStream` in a batch, the last one that it took. */
export const HEAD = sql`(SELECT position FROM stream)`;

/** A position later than any that is handed out. */
export const FOREVER = Number.MAX_SAFE_INTEGER;

/**
 * The highest position that this isolate knows D1 to have reached. The head never falls, even from
 * one epoch to the next, so a lower head means that D1 has been rolled back. Each query compares
 * with the value from before it was sent, since replies may overtake each other.
 */
let highest = 0;
let isInDoubt = false;

export const highestPosition = (): number => highest;

/** For a position that came from D1, directly or through an object. A client's token is no proof. */
export function notePosition(position: number): number {
  highest = Math.max(highest, position);
  return position;
}

/**
 * Whether a read has seen signs of a rollback since the last call. Calling this clears the flag.
 */
export function takeRollbackSuspicion(): boolean {
  const was = isInDoubt;
  isInDoubt = false;
  return was;
}

/** The constraint that `advanceStream` breaks if D1 has been rolled back. */
export const STREAM_BEHIND = "stream.position";

/** Takes the next positions, for the rest of the same batch to use, and returns the last. */
export const advanceStream = (count = 1): Query<number> =>
  sql`UPDATE stream SET position = iif(position < ${highest}, NULL, position + ${count})
      RETURNING position`
    .first<{ position: number }>()
    .map((row) => notePosition(row?.position ?? 0));

/** Goes before a read of the head. The function that it returns checks and notes what was read. */
export function expectHead(): (head: number) => number {
  const expected = highest;
  return (head) => {
    isInDoubt ||= head < expected;
    return notePosition(head);
  };
}

export const readHead = (): Query<number> =>
  sql`SELECT position FROM stream`
    .first<{ position: number }>()
    .map((row) => row?.position ?? 0)
    .map(expectHead());

/** Moves the head past every position known to have been handed out, and then `margin` more. */
export const skipUsedPositions = (margin: number): Query<unknown> =>
  sql`UPDATE stream SET position = max(position, ${highest}) + ${margin} RETURNING position`
    .first<{ position: number }>()
    .map((row) => notePosition(row?.position ?? 0));
