import { notFound } from "../../../protocol/errors.ts";
import type { RoomEventFilter } from "../../../protocol/filters.ts";
import type { EventId, RoomId } from "../../../protocol/identifiers.ts";
import {
  type EventView,
  viewEvent,
  viewEventsByKey,
  type Viewer,
} from "../../../store/event-views.ts";
import type { Query } from "../../../store/sql.ts";
import {
  type Direction,
  type HistoryPoint,
  type Page,
  viewPage,
} from "../../../store/timelines.ts";
import type { Server } from "../../server.ts";
import {
  formatHistoryToken,
  justBefore,
  parseHistoryToken,
  streamPositionAt,
} from "../../tokens.ts";
import { requireRoomAccess, type RoomAccess } from "./access.ts";
import {
  type ClientEvent,
  isVisible,
  passesFilter,
  see,
  type SeenEvent,
  seeTimeline,
  toClientEvent,
} from "./seen-events.ts";
import { readStateParts, WHOLE_STATE } from "./state.ts";

const BEGINNING: HistoryPoint = { position: 0, offset: 0 };

const endOf = ({ historyUpTo }: RoomAccess): HistoryPoint => ({ position: historyUpTo, offset: 0 });

interface Stretch {
  events: SeenEvent[];
  /** Where the next page in the same direction starts, and whether there is anything there. */
  next: HistoryPoint;
  hasMore: boolean;
}

function readStretch(
  viewer: Viewer,
  roomId: RoomId,
  access: RoomAccess,
  page: Page,
): Query<Stretch> {
  const upTo = page.upTo.position > access.historyUpTo ? endOf(access) : page.upTo;
  return viewPage(viewer, roomId, { ...page, upTo, limit: page.limit + 1 }).map((found) => {
    const views = found.slice(0, page.limit);
    const last = views.at(-1);
    const choices = { viewer: viewer.userId, ignored: access.ignored, filter: page.filter };
    return {
      events: seeTimeline(views, choices),
      next: page.direction === "f" ? (last ?? page.after) : last ? justBefore(last) : upTo,
      hasMore: found.length > views.length,
    };
  });
}

/** The member event that each sender had at their earliest of these events. */
async function readSenders(
  { db }: Server,
  viewer: Viewer,
  oldestFirst: readonly SeenEvent[],
): Promise<SeenEvent[]> {
  const keys = new Map<string, number>();
  for (const { pdu, view } of oldestFirst) {
    if (view.senderMember !== null && !keys.has(pdu.sender))
      keys.set(pdu.sender, view.senderMember);
  }
  const views = await db.run(viewEventsByKey(viewer, new Set(keys.values())));
  return views.map((view) => see(view, viewer.userId));
}

export interface PageRequest {
  dir: Direction;
  from?: string;
  to?: string;
  limit: number;
  filter?: RoomEventFilter;
}

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3roomsroomidmessages */
export async function readMessages(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
  { dir, from, to, limit, filter }: PageRequest,
): Promise<{ chunk: ClientEvent[]; start: string; end?: string; state?: ClientEvent[] }> {
  const access = await requireRoomAccess(server, viewer, roomId);
  const [earlier, later] = dir === "f" ? [from, to] : [to, from];
  const after = earlier ? parseHistoryToken(earlier) : BEGINNING;
  const upTo = later ? parseHistoryToken(later) : endOf(access);
  const { events, next, hasMore } = await server.db.run(
    readStretch(viewer, roomId, access, { after, upTo, direction: dir, limit, filter }),
  );
  const senders = filter?.lazy_load_members
    ? await readSenders(server, viewer, dir === "f" ? events : events.toReversed())
    : undefined;
  return {
    chunk: events.map(toClientEvent),
    start: from || formatHistoryToken(server.epoch, dir === "f" ? after : upTo),
    end: hasMore ? formatHistoryToken(server.epoch, next) : undefined,
    state: senders?.map(toClientEvent),
  };
}

function requireVisible(view: EventView | undefined, { userId }: Viewer): SeenEvent {
  const seen = view && see(view, userId);
  if (!seen || !isVisible(seen)) throw notFound("There is no such event, or you may not see it");
  return seen;
}

export async function readEvent(
  { db }: Server,
  viewer: Viewer,
  { roomId, eventId }: { roomId: RoomId; eventId: EventId },
): Promise<ClientEvent> {
  return toClientEvent(requireVisible(await db.run(viewEvent(viewer, roomId, eventId)), viewer));
}

/** https://spec.matrix.org/v1.19/client-server-api/#event-context */
export async function readContext(
  server: Server,
  viewer: Viewer,
  { roomId, eventId }: { roomId: RoomId; eventId: EventId },
  { limit, filter }: Pick<PageRequest, "limit" | "filter">,
): Promise<object> {
  const access = await requireRoomAccess(server, viewer, roomId);
  const event = requireVisible(await server.db.run(viewEvent(viewer, roomId, eventId)), viewer);
  const half = Math.floor(limit / 2);
  const stretch = (page: Omit<Page, "filter">): Query<Stretch> =>
    readStretch(viewer, roomId, access, { ...page, filter });
  const [before, after] = await server.db.batch([
    stretch({ after: BEGINNING, upTo: justBefore(event.view), direction: "b", limit: half }),
    stretch({ after: event.view, upTo: endOf(access), direction: "f", limit: limit - half }),
  ]);

  const lazy = filter?.lazy_load_members;
  const at = Math.min(streamPositionAt((after.events.at(-1) ?? event).view), access.historyUpTo);
  const state = await Promise.all([
    readStateParts(server, viewer, {
      roomKey: access.roomKey,
      at,
      parts: lazy ? [null] : WHOLE_STATE,
    }),
    readSenders(
      server,
      viewer,
      lazy ? [...before.events.toReversed(), event, ...after.events] : [],
    ),
  ]);
  return {
    event: toClientEvent(event),
    events_before: before.events.map(toClientEvent),
    events_after: after.events.map(toClientEvent),
    start: formatHistoryToken(server.epoch, before.next),
    end: formatHistoryToken(server.epoch, after.next),
    state: state
      .flat()
      .filter((seen) => passesFilter(seen, filter))
      .map(toClientEvent),
  };
}
