import { type Bundler, readBundles, readFirstBundles } from "../../core/timeline/aggregations.ts";
import { formatHistoryToken, justBefore } from "../../core/timeline/tokens.ts";
import { passesFilter, see, type SeenEvent, seeTimeline } from "../../core/timeline/visibility.ts";
import { stickyMsLeft } from "../../protocol/events.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { TooMuch } from "../../store/timeline/bounded-reads.ts";
import type { Reader } from "../../store/timeline/child-groups.ts";
import { byRoom, type EventView, type Viewer } from "../../store/timeline/event-views.ts";
import {
  addMovedToLatest,
  type LatestQuery,
  listMovedWindows,
  listUnfinished,
  maySyncReadSegments,
  viewLatest,
  viewLatestSenders,
  viewLatestThatFit,
  viewSendersOf,
} from "../../store/timeline/latest-events.ts";
import type { StateView } from "../../store/timeline/state-views.ts";
import { type RoomPlan, sinceIn } from "./plan.ts";
import { loadsMembersLazily, type SyncRequest, timelineLimit, viewerOf } from "./request.ts";

/**
 * The newest events of some windows, and their senders' member events for lazy loading, by room ID.
 */
export interface LatestRows {
  events: Map<string, EventView[]>;
  senders: Map<string, StateView[]>;
  /** The rooms whose read stopped before reaching either the limit or the window's start. */
  cut: ReadonlySet<string>;
}

export interface TimelineOptions extends Pick<LatestQuery, "limit" | "filter"> {
  withSenders: boolean;
}

/** Reading one more event than the limit shows whether the timeline is `limited`. */
const withOneMore = (latest: LatestQuery): LatestQuery => ({ ...latest, limit: latest.limit + 1 });

/**
 * Reads the timelines of several rooms. It fails with `TooMuch` rather than cut short a timeline
 * that the client is following.
 */
export function readLatestRows(
  viewer: Viewer,
  wanted: LatestQuery & TimelineOptions,
): Query<LatestRows> {
  const latest = withOneMore(wanted);
  return together({
    views: viewLatest(viewer, latest),
    senders: (wanted.withSenders ? viewLatestSenders(viewer, latest) : known([])).map(byRoom),
    stops: listUnfinished(latest),
    moved: listMovedWindows(latest),
  }).andThen(async ({ senders, ...found }, db) => {
    if (found.stops.some(({ after }) => after > 0)) throw new TooMuch();
    const followed = [...found.moved].filter(([, { after }]) => after.position > 0);
    const { events, cut } = await addMovedToLatest(db, viewer, latest, found);
    if (followed.some(([roomId]) => cut.has(roomId)) && maySyncReadSegments(db))
      throw new TooMuch();
    const sent = (wanted.withSenders ? followed : []).flatMap(([roomId, { after }]) =>
      (events.get(roomId) ?? []).map((view) => ({
        roomId,
        after: after.position,
        sender: see(view, viewer.userId).pdu.sender,
      })),
    );
    const ofMoved = byRoom(await db.run(viewSendersOf(viewer, sent)));
    return { events, senders: new Map([...senders, ...ofMoved]), cut };
  });
}

/** Reads one room's timeline, cut short if it is too large. It reads no senders' member events. */
export function readLargeTimeline(viewer: Viewer, wanted: LatestQuery): Query<LatestRows> {
  const latest = withOneMore(wanted);
  return together([
    viewLatestThatFit(viewer, latest),
    listUnfinished(latest),
    listMovedWindows(latest),
  ]).andThen(async ([rows, unfinished, moved], db) => {
    const views = rows.filter(({ overBudget }) => overBudget === 0);
    const stops = [...unfinished, ...rows.filter(({ overBudget }) => overBudget === 1)];
    const read = await addMovedToLatest(db, viewer, latest, { views, stops, moved });
    return { ...read, senders: new Map() };
  });
}

export const timelineOptionsOf = (request: SyncRequest): TimelineOptions => ({
  limit: timelineLimit(request),
  filter: request.filter.room?.timeline,
  withSenders: loadsMembersLazily(request) && request.since !== undefined,
});

/**
 * Selects from rooms' news the rows that `readLatestRows` would give. It returns undefined if D1
 * must be read: news has no whole PDUs, and none of the aggregations that a limited timeline needs.
 * A sticky event that the filter leaves out is read from D1 too.
 */
export function selectFromNews(request: SyncRequest, news: LatestRows): LatestRows | undefined {
  const { limit, filter, withSenders } = timelineOptionsOf(request);
  const { userId, wantsWholePdus } = viewerOf(request);
  const selected: LatestRows = { events: new Map(), senders: new Map(), cut: news.cut };
  for (const [roomId, views] of news.events) {
    const all = views.map((view) => see(view, userId));
    const events = all.filter((seen) => passesFilter(seen, filter));
    if (all.some((seen) => stickyMsLeft(seen.pdu) > 0 && !events.includes(seen))) return undefined;
    if (events.length > (wantsWholePdus ? 0 : limit)) return undefined;
    const senders = new Set(events.map(({ pdu }) => pdu.sender as string));
    const members = withSenders ? (news.senders.get(roomId) ?? []) : [];
    selected.events.set(
      roomId,
      events.map(({ view }) => view),
    );
    selected.senders.set(
      roomId,
      members.filter((member) => senders.has(see(member, userId).pdu.state_key ?? "")),
    );
  }
  return selected;
}

/**
 * Reads the bundled aggregations of events that come from `rooms` rooms. If there are too many, a
 * read of several rooms fails with `TooMuch`, and a read of one leaves its oldest events without.
 */
export function readTimelineBundles(
  { viewer, ignored, upTo }: Reader,
  events: readonly SeenEvent[],
  rooms: number,
): Query<Bundler> {
  // No lost segment may stop a sync.
  const reader = { viewer, ignored, upTo, needs: [] };
  if (rooms === 1) return readBundles(reader, events.toReversed());
  return readFirstBundles(reader, events).map((bundled) => {
    if (bundled.length < events.length) throw new TooMuch();
    const byId = new Map(bundled.map((seen) => [seen.view.id, seen]));
    return (seen) => byId.get(seen.view.id) ?? seen;
  });
}

export interface Timeline {
  /** Oldest first. */
  events: SeenEvent[];
  limited: boolean;
}

/**
 * Takes the newest events that have no gap between them, oldest first, and says if there are more.
 */
export function takeLatest(
  rows: readonly EventView[],
  limit: number,
): { taken: EventView[]; limited: boolean } {
  const newestFirst = rows.toSorted((a, b) => b.position - a.position || b.offset - a.offset);
  // Events from before a gap, backfilled or not, are left for /messages.
  const gap = newestFirst.findIndex(({ followsGap, offset }) => followsGap === 1 || offset < 0);
  const taken = newestFirst
    .slice(0, Math.min(limit, gap < 0 ? Infinity : gap + 1))
    .filter(({ offset }) => offset === 0);
  return { taken: taken.toReversed(), limited: gap >= 0 || taken.length < rows.length };
}

export function buildTimeline(
  request: SyncRequest,
  plan: RoomPlan,
  { latest, ignored }: { latest: LatestRows | undefined; ignored: ReadonlySet<string> },
): Timeline {
  const { roomId } = plan.room;
  const { taken, limited } = takeLatest(latest?.events.get(roomId) ?? [], timelineLimit(request));
  const isCut = latest?.cut.has(roomId) === true;
  const events = seeTimeline(taken, {
    viewer: request.viewer.userId,
    ignored,
    filter: request.filter.room?.timeline,
  });
  // After a rejoin the client may still hold the room's old timeline, and must not append to it.
  const repeats =
    plan.window?.after === 0 &&
    taken.some(({ position }) => position <= sinceIn(request, plan.room));
  return { events, limited: limited || isCut || repeats || request.wasRolledBack };
}

/** A timeline's oldest event. It is the first, unless `withoutSupersededState` reordered them. */
const oldestIn = ({ events }: Timeline): EventView | undefined =>
  events.map(({ view }) => view).toSorted((a, b) => a.position - b.position)[0];

export function prevBatchOf(epoch: string, timeline: Timeline, upTo: number): string {
  const oldest = oldestIn(timeline);
  return formatHistoryToken(epoch, oldest ? justBefore(oldest) : { position: upTo, offset: 0 });
}

/** The stream position just before a timeline's oldest event. */
export function startOf(timeline: Timeline, upTo: number): number {
  const oldest = oldestIn(timeline);
  return oldest ? oldest.position - 1 : upTo;
}
