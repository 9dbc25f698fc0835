// The events on each side of a search's results.
import type { RoomId } from "../../protocol/identifiers.ts";
import { each, known, type Query, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { type EventView, viewColumns, type Viewer } from "../timeline/event-views.ts";
import { addMovedEvents, listOverlaps, shareOfSegments } from "../timeline/moved-ranges.ts";
import { type Budgeted, withinBudget } from "../timeline/page-budget.ts";
import { type Direction, type HistoryPoint, inOrderOf, orderOf } from "../timeline/timelines.ts";

/** The byte budget for the context events on one side of all of a page's results. */
const CONTEXT_BYTES_PER_SIDE = 1_000_000;

/** A result, and the last stream position of its room that the searcher may read. */
export interface Centre extends HistoryPoint {
  id: string;
  roomId: RoomId;
  upTo: number;
}

const GAPS = sql`gaps WHERE room_key = c.room_key`;

/** The columns after, after_offset, up_to and up_to_offset, for the range beside a centre `c`. */
const ENDS = {
  b: sql`coalesce((SELECT max(position) FROM ${GAPS} AND position <= c.position), 1) - 1 AS after,
    0 AS after_offset, min(c.position, c.up_to) AS up_to,
    iif(c.position > c.up_to, 0, c.offset - 1) AS up_to_offset`,
  f: sql`c.position AS after, c.offset AS after_offset, min(c.up_to, coalesce(
    (SELECT min(position) - 1 FROM ${GAPS} AND position > c.position), ${FOREVER})) AS up_to,
    0 AS up_to_offset`,
};

/**
 * The context events on one side of each result, the nearest first. They stop at a gap in the
 * history, which pagination fills. If they exceed the byte budget, the nearest are kept.
 */
export function viewNeighbours(
  viewer: Viewer,
  centres: readonly Centre[],
  { direction, limit }: { direction: Direction; limit: number },
): Query<(readonly EventView[])[]> {
  if (centres.length === 0 || limit === 0) return known([]);
  const choices = { direction, limit, segments: shareOfSegments(centres.length) };
  const order = orderOf({ direction });
  const ranges = sql`(
    SELECT name, room_key, ${ENDS[direction]} FROM (
      SELECT value ->> 'id' AS name, room_key, value ->> 'position' AS position,
        value ->> 'offset' AS offset, value ->> 'upTo' AS up_to
      FROM ${each(centres)} CROSS JOIN rooms ON room_id = value ->> 'roomId') AS c
    LIMIT -1)`;
  const candidates = sql`
    SELECT r.name AS centre, e.event_key, row_number() OVER (
      PARTITION BY r.name ORDER BY e.position ${order}, e.backfill_offset ${order}) AS distance
    FROM ${ranges} AS r CROSS JOIN events AS e ON e.event_key IN (
      SELECT t.event_key FROM events AS t
      WHERE t.room_key = r.room_key AND t.position IS NOT NULL
        AND (t.position, t.backfill_offset) > (r.after, r.after_offset)
        AND (t.position, t.backfill_offset) <= (r.up_to, r.up_to_offset)
      ORDER BY t.position ${order}, t.backfill_offset ${order} LIMIT ${limit})`;
  const nearest = withinBudget(candidates, sql`ORDER BY distance`, CONTEXT_BYTES_PER_SIDE);
  return together([
    sql`SELECT centre, overBudget, ${viewColumns(viewer)}
        FROM ${nearest} CROSS JOIN events AS e USING (event_key)`.all<
      EventView & Budgeted & { centre: string }
    >(),
    listOverlaps(ranges, choices),
  ]).andThen(async ([rows, overlaps], db) => {
    const isCut = rows.some(({ overBudget }) => overBudget === 1);
    const found = centres.map((centre) => {
      const events = rows
        .filter((row) => row.centre === centre.id && row.overBudget === 0)
        .sort(inOrderOf(direction));
      // After a cut, D1 may have more, so nothing is known beyond the last event that it gave.
      const { position, offset } = events.at(-1) ?? centre;
      const stop = isCut ? { position, offset: offset + (direction === "f" ? 1 : -1) } : undefined;
      return { events, stop, overlap: overlaps.get(centre.id) };
    });
    return (await addMovedEvents(db, viewer, found, choices)).map(({ events }) => events);
  });
}
