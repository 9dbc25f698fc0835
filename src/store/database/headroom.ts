// In `rooms` and `account_data`, the indexed `position` is only an upper bound on `changed_at`, the
// stream position of the row's latest change. SQLite rewrites an index whenever a statement sets its
// column, so a change that fits in the `headroom` between the two writes one row instead of two.
import { type Sql, sql } from "./sql.ts";

/** Holds for a row that changed after a position. The first term is the one that an index serves. */
export const changedAfter = (since: number): Sql =>
  sql`position > ${since} AND changed_at > ${since}`;

/** The assignments that record a change at a position, and keep whatever headroom is left. */
export const changeAt = (at: Sql): Sql =>
  sql`position = max(position, ${at}), headroom = max(position - ${at}, 0)`;
