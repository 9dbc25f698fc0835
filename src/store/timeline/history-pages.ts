// A page of events in history order, bounded in the rows that it reads and the bytes that it holds.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Database } from "../database/database.ts";
import { either, type Query, type Sql, sql, together } from "../database/sql.ts";
import { HAS_ALL_FILES } from "../room/file-events.ts";
import { listSegmentsIn } from "../segments/segments.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { fillInFirst } from "./moved-json.ts";
import { addMovedEvents, type Reading, shareOfSegments } from "./moved-ranges.ts";
import { withinBudget } from "./page-budget.ts";
import { filterCondition, type HistoryPoint, isOnPage, orderOf, type Page } from "./timelines.ts";

export interface PageRow extends EventView {
  /**
   * The history position by which the row is ordered on the page. It is usually the event's own.
   */
  sortPosition: number;
  sortOffset: number;
}

/** A page's rows, up to one more than its limit. If they stop short, `stop` is the next point. */
export interface PageRows {
  rows: PageRow[];
  stop: HistoryPoint | undefined;
}

export const pointOf = ({ sortPosition, sortOffset }: PageRow): HistoryPoint => ({
  position: sortPosition,
  offset: sortOffset,
});

/** A bounded search through rows that an index gives in the page's order. */
export interface Scan {
  /** A FROM clause and its WHERE. Its table `place` has a position and a backfill_offset. */
  from: Sql;
  /** What to select of each row: `event_key`, and whatever `wanted` tests. */
  columns: Sql;
  /** A condition on those columns, as a row `t`. */
  wanted: Sql;
  /** The most rows that the scan may examine. */
  rows: number;
}

/**
 * Selects the first wanted rows, up to one more than the page's limit, to show whether there are
 * more. If the scan reaches its bound first, the next unexamined row is added as `unscanned`.
 */
export function scanPage({ from, columns, wanted, rows }: Scan, page: Page): Sql {
  const order = orderOf(page);
  const ordered = sql`
    SELECT place.position, place.backfill_offset, ${columns}
    FROM ${from} AND ${isOnPage(sql`place.position, place.backfill_offset`, page)}
    ORDER BY place.position ${order}, place.backfill_offset ${order}`;
  return sql`
    SELECT event_key, position, backfill_offset, 0 AS unscanned
    FROM (${ordered} LIMIT ${rows}) AS t WHERE ${wanted}
    UNION ALL
    SELECT event_key, position, backfill_offset, 1 FROM (${ordered} LIMIT 1 OFFSET ${rows})
    LIMIT ${page.limit + 1}`;
}

/** Selects the events of rows such as `scanPage` gives, as many as fit in a page. */
function selectPageRows(
  viewer: Viewer,
  roomKey: Sql,
  candidates: Sql,
  page: Page,
): Query<PageRows> {
  const order = sql`ORDER BY position ${orderOf(page)}, backfill_offset ${orderOf(page)}`;
  const sign = page.direction === "f" ? 1 : -1;
  return sql`
    SELECT page.position AS sortPosition, page.backfill_offset AS sortOffset,
      page.unscanned OR page.overBudget AS stops, ${viewColumns(viewer, roomKey)}
    FROM ${withinBudget(candidates, order)} AS page CROSS JOIN events AS e USING (event_key)`
    .all<PageRow & { stops: number }>()
    .map((rows) => {
      rows.sort((a, b) => sign * (a.sortPosition - b.sortPosition || a.sortOffset - b.sortOffset));
      const stop = rows.find(({ stops }) => stops === 1);
      return { rows: rows.slice(0, stop && rows.indexOf(stop)), stop: stop && pointOf(stop) };
    });
}

async function fillInPage(selected: PageRows, db: Database): Promise<PageRows> {
  const { rows, next } = await fillInFirst(db, selected.rows);
  return { rows, stop: next ? pointOf(next) : selected.stop };
}

/** Reads a page of one room's events that have rows in D1 even when they have moved. */
export const viewPageRows = (
  viewer: Viewer,
  roomKey: Sql,
  candidates: Sql,
  page: Page,
): Query<PageRows> => selectPageRows(viewer, roomKey, candidates, page).andThen(fillInPage);

/** A room's history, with the columns that a filter is matched against. */
export const historyOf = (roomKey: Sql): Pick<Scan, "from" | "columns"> => ({
  from: sql`events AS place WHERE place.room_key = ${roomKey} AND place.position IS NOT NULL`,
  columns: sql`event_key, type, sender, contains_url`,
});

/** Reads a page of a room's events between two points, in the page's direction. */
export function viewPage(viewer: Viewer, roomKey: Sql, page: Page): Query<PageRows> {
  const search = { wanted: filterCondition(page.filter), rows: PAGE_LIMITS.rowsScanned };
  if (page.filter?.contains_url) return viewFiles(viewer, roomKey, search, page);

  const choices = { ...page, limit: page.limit + 1, segments: shareOfSegments(1) };
  return together([
    selectPageRows(viewer, roomKey, scanPage({ ...historyOf(roomKey), ...search }, page), page),
    listSegmentsIn(roomKey, page, choices.segments + 1),
  ]).andThen(async ([{ rows, stop }, segments], db) => {
    if (segments.length === 0) return fillInPage({ rows, stop }, db);
    const range = { events: rows, stop, overlap: { ...page, segments } };
    const [read] = (await addMovedEvents(db, viewer, [range], choices)) as [Reading];
    if (read.error && read.events.length === 0 && page.limit > 0) throw read.error;
    return {
      rows: read.events.map((view) => ({
        ...view,
        sortPosition: view.position,
        sortOffset: view.offset,
      })),
      stop: read.stop,
    };
  });
}

function viewFiles(
  viewer: Viewer,
  roomKey: Sql,
  search: Pick<Scan, "wanted" | "rows">,
  page: Page,
): Query<PageRows> {
  const files: Scan = {
    ...search,
    from: sql`file_events AS place CROSS JOIN events USING (event_key) WHERE place.room_key = ${roomKey}`,
    columns: sql`event_key, type, sender, contains_url`,
    rows: PAGE_LIMITS.rowsScanned / 2,
  };
  // The history is scanned instead while `file_events` is still being filled. That scan leaves the
  // rest of the filter to the caller, since D1 cannot bind the whole filter twice.
  const history: Scan = { ...search, ...historyOf(roomKey), wanted: sql`t.contains_url` };
  const candidates = either(HAS_ALL_FILES, scanPage(files, page), scanPage(history, page));
  return viewPageRows(viewer, roomKey, candidates, page);
}
