// Cuts a list of events at a number of bytes, before their JSON leaves D1.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { either, type Sql, sql } from "../database/sql.ts";
import { bytesOf } from "../room/event-json.ts";

export interface Budgeted {
  /** 1 on the first row that does not fit. It is the last row, and shows that there are more. */
  overBudget: number;
}

/**
 * The size of an event's view, which includes the state event that it replaced and its redaction.
 */
const BYTES_OF_VIEW = sql`(
  SELECT total(${bytesOf(sql`sized.event_key`)} + coalesce(${bytesOf(sql`sized.replaces`)}, 0)
    + coalesce(${bytesOf(sql`sized.redacted_by`)}, 0))
  FROM events AS sized WHERE sized.event_key = candidate.event_key)`;

/**
 * A table of the first `candidates` that fit in a budget, and the one after, with their columns and
 * `overBudget`. The very first always fits, so that paging makes progress.
 *
 * `candidates` selects a bounded number of rows with an `event_key`. `order` is an ORDER BY over
 * those rows' columns. With a PARTITION BY before it, each partition has a budget of its own.
 */
export function withinBudget(candidates: Sql, order: Sql, bytes: number = PAGE_LIMITS.bytes): Sql {
  // A running total would add a third to the work of an ordinary page, which fits whole.
  const totals = either(
    sql`(SELECT total(size) FROM measured) <= ${bytes}`,
    sql`SELECT *, size AS spent, size AS first_size FROM measured`,
    sql`SELECT *, sum(size) OVER running, first_value(size) OVER running FROM measured
        WINDOW running AS (${order} ROWS UNBOUNDED PRECEDING)`,
  );
  return sql`(
    WITH measured AS MATERIALIZED (SELECT *, ${BYTES_OF_VIEW} AS size FROM (${candidates}) AS candidate)
    SELECT *, spent > max(${bytes}, first_size) AS overBudget FROM (${totals})
    WHERE spent - size <= max(${bytes}, first_size))`;
}

/** Takes the rows that fit both the budget and a limit, from rows read with that limit plus one. */
export function takePage<Row extends Budgeted>(
  rows: readonly Row[],
  limit: number,
): { taken: Row[]; hasMore: boolean } {
  const taken = rows.slice(0, limit).filter(({ overBudget }) => overBudget === 0);
  return { taken, hasMore: taken.length < rows.length };
}
