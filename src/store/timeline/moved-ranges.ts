// Completes ranges of history that were read from D1 with the events that have moved to segments.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { matchesFilter, type RoomEventFilter } from "../../protocol/filters.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import type { MovedEvent } from "../segments/format.ts";
import type { SegmentUnreadable } from "../segments/read.ts";
import {
  type Segment,
  SEGMENT_COLUMNS,
  type SegmentRow,
  segmentsIn,
  toSegment,
} from "../segments/segments.ts";
import { type EventView, type Viewer, viewMoved } from "./event-views.ts";
import { type Contents, fillInJson, readFolders, Unread, untilUnread } from "./moved-json.ts";
import { type Direction, type HistoryPoint, inOrderOf, narrows } from "./timelines.ts";

/** A range of one room's history, and its first segments in the direction of the read. */
export interface Overlap {
  after: HistoryPoint;
  upTo: HistoryPoint;
  segments: readonly Segment[];
}

/** What one read takes from each of its ranges. */
export interface Choices {
  direction: Direction;
  limit: number;
  filter?: RoomEventFilter | undefined;
  /** The most segments to read. An `Overlap` lists one more, which marks where reading stops. */
  segments: number;
}

/** The first events of a range, in order. If they stop short, `stop` is the first point not read. */
export interface Reading<Event = EventView> {
  events: readonly Event[];
  stop?: HistoryPoint | undefined;
  /** Why they stop, unless it is for a bound on reading. */
  error?: SegmentUnreadable | undefined;
}

/**
 * Lists the overlaps of those ranges that have segments, by name. `ranges` is a table with the
 * columns name, room_key, after, after_offset, up_to and up_to_offset.
 */
export function listOverlaps(
  ranges: Sql,
  { direction, segments }: Pick<Choices, "direction" | "segments">,
): Query<Map<string, Overlap>> {
  const ends = { start: sql`r.after, r.after_offset`, end: sql`r.up_to, r.up_to_offset` };
  const order = inOrderOf(direction);
  return sql`
    SELECT r.name, r.after, r.after_offset AS afterOffset, r.up_to AS upTo,
      r.up_to_offset AS upToOffset, ${SEGMENT_COLUMNS}
    FROM ${ranges} AS r CROSS JOIN segments AS s
      ON s.segment_key IN (${segmentsIn(sql`r.room_key`, { ...ends, direction }, segments + 1)})`
    .all<SegmentRow & { name: string } & Record<`${"after" | "upTo"}${"" | "Offset"}`, number>>()
    .map((rows) => {
      const overlaps = new Map<string, Overlap>();
      for (const row of rows) {
        const listed = [...(overlaps.get(row.name)?.segments ?? []), toSegment(row)];
        overlaps.set(row.name, {
          after: { position: row.after, offset: row.afterOffset },
          upTo: { position: row.upTo, offset: row.upToOffset },
          segments: listed.sort((a, b) => order(a.first, b.first)),
        });
      }
      return overlaps;
    });
}

/** The point at which a read comes to a segment. */
const edgeOf = ({ first, last }: Segment, direction: Direction): HistoryPoint =>
  direction === "f" ? first : last;

const oldestFirst = inOrderOf("f");

const covers = ({ after, upTo }: Overlap, point: HistoryPoint): boolean =>
  oldestFirst(after, point) < 0 && oldestFirst(point, upTo) <= 0;

/** The segments that can hold a range's first events, given what D1 has found. */
function segmentsNeeded(
  overlap: Overlap,
  found: Reading<HistoryPoint>,
  choices: Choices,
): Segment[] {
  const { direction, limit, filter } = choices;
  const horizon = found.events[limit - 1] ?? found.stop;
  const needed: Segment[] = [];
  let certain = 0;
  for (const segment of overlap.segments.slice(0, choices.segments)) {
    const isBeyond = horizon && inOrderOf(direction)(edgeOf(segment, direction), horizon) > 0;
    if (isBeyond || certain >= limit) break;
    needed.push(segment);
    if (!narrows(filter) && covers(overlap, segment.first) && covers(overlap, segment.last))
      certain += segment.messages;
  }
  return needed;
}

export type PlacedEvent = MovedEvent & HistoryPoint;

const passes = ({ type, sender, contains_url }: MovedEvent, filter?: RoomEventFilter): boolean =>
  matchesFilter(filter, { type, sender, content: contains_url ? { url: "" } : {} });

function takeMoved(
  overlap: Overlap,
  { needed, contents }: { needed: readonly Segment[]; contents: Contents },
  { direction, limit, filter }: Choices,
): Reading<PlacedEvent> {
  const events: PlacedEvent[] = [];
  for (const segment of overlap.segments) {
    const held = needed.includes(segment) ? contents.get(segment.folder) : undefined;
    if (!Array.isArray(held)) return { events, stop: edgeOf(segment, direction), error: held };
    for (const event of direction === "f" ? held : held.toReversed()) {
      if (event.position === null) continue;
      const point = { position: event.position, offset: event.backfill_offset ?? 0 };
      if (!covers(overlap, point) || !passes(event, filter)) continue;
      if (events.length === limit) return { events, stop: point };
      events.push({ ...event, ...point });
    }
  }
  return { events };
}

/** What D1 has found of a range, and the range's segments if it has any. */
export interface Range<Event = EventView> extends Reading<Event> {
  overlap: Overlap | undefined;
}

/** Reads each range's first moved events. Every range gets one segment before any gets another. */
export async function findMovedEvents(
  db: Database,
  ranges: readonly Range<HistoryPoint>[],
  choices: Choices,
): Promise<Reading<PlacedEvent>[]> {
  const needs = ranges.map((range) =>
    range.overlap ? segmentsNeeded(range.overlap, range, choices) : [],
  );
  const folders = needs
    .flatMap((needed) => [...needed.entries()])
    .sort(([a], [b]) => a - b)
    .map(([, { folder }]) => folder);
  const contents = await readFolders(db, folders);
  return ranges.map(({ overlap }, index) =>
    overlap
      ? takeMoved(overlap, { needed: needs[index] ?? [], contents }, choices)
      : { events: [] },
  );
}

/** Joins readings of one range. The events are complete only as far as the first stop. */
export function merge(
  readings: readonly Reading[],
  { direction, limit }: Pick<Choices, "direction" | "limit">,
): Reading {
  const order = inOrderOf(direction);
  const [{ stop, error } = {}] = readings
    .flatMap(({ stop, error }) => (stop ? { stop, error } : []))
    .sort((a, b) => order(a.stop, b.stop));
  const events = readings
    .flatMap((reading) => reading.events)
    .filter((event) => !stop || order(event, stop) < 0)
    .sort(order);
  return events.length >= limit ? { events: events.slice(0, limit) } : { events, stop, error };
}

/**
 * Gives each range its first events, wherever they are. The events that D1 found must be in order.
 * Ranges that meet no segment cost no call, and the others share one to R2 and one to D1.
 */
export async function addMovedEvents(
  db: Database,
  viewer: Viewer,
  ranges: readonly Range[],
  choices: Choices,
): Promise<Reading[]> {
  const moved = await findMovedEvents(db, ranges, choices);
  const lacking = ranges.map(({ events }, index) => {
    const found = new Set(events.map(({ id }) => id));
    return moved[index]?.events.filter(({ event_id }) => !found.has(event_id)) ?? [];
  });
  const views = await db.run(viewMoved(viewer, lacking.flat()));
  const byKey = new Map(views.filter((view) => view.inHistory).map((view) => [view.key, view]));
  const merged = ranges.map((range, index) => {
    const events = lacking[index]?.flatMap(({ event_key }) => byKey.get(event_key) ?? []) ?? [];
    return merge([range, { ...moved[index], events }], choices);
  });

  const selected = merged.flatMap(({ events }) => events);
  const filled = await fillInJson(db, selected);
  const byId = new Map(filled.map((row) => [row instanceof Unread ? row.row.id : row.id, row]));
  return merged.map((reading) => {
    const { rows, unread } = untilUnread(reading.events.flatMap(({ id }) => byId.get(id) ?? []));
    return { ...reading, events: rows, ...(unread && { stop: unread.row, error: unread.error }) };
  });
}

/** How many segments each of some ranges may read. */
export const shareOfSegments = (ranges: number): number =>
  Math.max(3, Math.floor(PAGE_LIMITS.segmentsPerRead / Math.max(2, ranges)));
