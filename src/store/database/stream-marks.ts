// Marks that map times to stream positions, so that old rows can be found by position.

import { DAY_MS } from "../../platform/durations.ts";
import { type Query, type Sql, sql, together } from "./sql.ts";
import { HEAD } from "./stream.ts";

/** A position such that everything up to it had happened by this time. */
export const positionAt = (time: number | Sql): Sql => sql`coalesce((
  SELECT position FROM stream_marks WHERE marked_at <= ${time} ORDER BY marked_at DESC LIMIT 1), 0)`;

/** Of the marks from before `thinBefore`, only each day's last is kept. */
export const markStream = (now: number, thinBefore: number): Query<unknown> =>
  together([
    sql`DELETE FROM stream_marks WHERE marked_at < ${thinBefore} AND marked_at NOT IN (
          SELECT max(marked_at) FROM stream_marks GROUP BY CAST(marked_at / ${DAY_MS} AS INTEGER))`.changes(),
    sql`INSERT OR IGNORE INTO stream_marks (marked_at, position)
        SELECT ${now}, ${HEAD} WHERE ${HEAD} > ${positionAt(now)}`.changes(),
  ]);
