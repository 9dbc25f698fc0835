// Turns the rows of a page of history into its events, and the point where the next page starts.
import type { Viewer } from "../../store/timeline/event-views.ts";
import { type PageRow, type PageRows, pointOf } from "../../store/timeline/history-pages.ts";
import type { HistoryPoint, Page } from "../../store/timeline/timelines.ts";
import type { RoomAccess } from "./access.ts";
import { justBefore } from "./tokens.ts";
import { type SeenEvent, seeTimeline } from "./visibility.ts";

export interface PageResult {
  events: SeenEvent<PageRow>[];
  /** Where the next page in the same direction starts, and whether there is anything there. */
  next: HistoryPoint;
  hasMore: boolean;
}

/** The point from which a page would begin with the event at this point. */
const startingAt = ({ direction }: Page, { position, offset }: HistoryPoint): HistoryPoint =>
  direction === "f" ? justBefore({ position, offset }) : { position, offset };

/** The point from which a page would continue after this row. */
function startingAfter(page: Page, row: PageRow | undefined): HistoryPoint {
  if (page.direction === "f") return row ? pointOf(row) : page.after;
  return row ? justBefore(pointOf(row)) : page.upTo;
}

/**
 * Takes the rows of a page, and says where it ends. A scan that stopped early gives a short page.
 */
export function takeRows(
  page: Page,
  { rows: found, stop }: PageRows,
): Omit<PageResult, "events"> & { rows: PageRow[] } {
  const rows = found.slice(0, page.limit);
  const hasMore = stop !== undefined || rows.length < found.length;
  return stop && rows.length < page.limit
    ? { rows, next: startingAt(page, stop), hasMore }
    : { rows, next: startingAfter(page, rows.at(-1)), hasMore };
}

export function toPageResult(
  { userId }: Viewer,
  { ignored }: RoomAccess,
  page: Page,
  found: PageRows,
): PageResult {
  const { rows, ...end } = takeRows(page, found);
  return { events: seeTimeline(rows, { viewer: userId, ignored, filter: page.filter }), ...end };
}

/**
 * Shortens a page to `events`, which must be its first events. The next page starts with the rest.
 */
export const shortenPage = (
  page: Page,
  result: PageResult,
  events: PageResult["events"],
): PageResult =>
  events.length === result.events.length
    ? { ...result, events }
    : { events, next: startingAfter(page, events.at(-1)?.view), hasMore: true };
