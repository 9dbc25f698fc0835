import { type Query, sql } from "./sql.ts";

/** The latest stream position. After `advanceStream` in a batch, the last one that it took. */
export const HEAD = sql`(SELECT position FROM stream)`;

/** A position later than any that is handed out. */
export const FOREVER = Number.MAX_SAFE_INTEGER;

/** Takes the next positions, for the rest of the same batch to use, and returns the last. */
export const advanceStream = (count = 1): Query<number> =>
  sql`UPDATE stream SET position = position + ${count} RETURNING position`
    .first<{ position: number }>()
    .map((row) => row?.position ?? 0);

export const readHead = (): Query<number> =>
  sql`SELECT position FROM stream`.first<{ position: number }>().map((row) => row?.position ?? 0);
