// Reads a room's history for a client: /messages, /event and /context.
import type { Requester } from "../../core/requester/authenticate.ts";
import { checkIfRecalled } from "../../core/requester/check-caller.ts";
import type { Server } from "../../core/server/server.ts";
import { readRoomAccess, requireRoomAccess, type RoomAccess } from "../../core/timeline/access.ts";
import { readBundles, readFirstBundles } from "../../core/timeline/aggregations.ts";
import { shortenPage, type PageResult, toPageResult } from "../../core/timeline/pages.ts";
import { stateEvents, WHOLE_STATE } from "../../core/timeline/state.ts";
import {
  formatHistoryToken,
  justBefore,
  parseHistoryToken,
  pointIn,
  streamPositionAt,
} from "../../core/timeline/tokens.ts";
import {
  type ClientEvent,
  passesFilter,
  requireVisible,
  see,
  type SeenEvent,
  toClientEvent,
} from "../../core/timeline/visibility.ts";
import { waitForMembers } from "../../core/timeline/whole-state.ts";
import type { RoomEventFilter } from "../../protocol/filters.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { type JsonStream, streamArray, streamObject } from "../../protocol/json-stream.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { keyOfRoom } from "../../store/room/commit.ts";
import { keyIfJoined } from "../../store/rooms/read-access.ts";
import { viewEvent, viewFirstEvents, type Viewer } from "../../store/timeline/event-views.ts";
import { readMissing } from "../../store/timeline/gaps.ts";
import { viewPage } from "../../store/timeline/history-pages.ts";
import { type Direction, type HistoryPoint, type Page } from "../../store/timeline/timelines.ts";
import { readIgnoredUsers } from "../../store/users/account-data.ts";
import { readAcrossGaps } from "../federation/fill-gaps.ts";

/** The most senders on one page whose member events are lazy-loaded. */
const MAX_LAZY_LOADED_MEMBERS = 200;

const UNKNOWN_ROOM_KEY = -1;
const BEGINNING: HistoryPoint = { position: 0, offset: 0 };

type ReadLimit = Pick<RoomAccess, "historyUpTo">;

const endOf = ({ historyUpTo }: ReadLimit): HistoryPoint => ({ position: historyUpTo, offset: 0 });

const clampToReadable = (access: ReadLimit, point: HistoryPoint): HistoryPoint =>
  point.position > access.historyUpTo ? endOf(access) : point;

const readPageResult = (
  viewer: Viewer,
  roomId: RoomId,
  access: RoomAccess,
  page: Page,
): Query<PageResult> =>
  viewPage(viewer, keyOfRoom(roomId), page).map((found) =>
    toPageResult(viewer, access, page, found),
  );

/** Senders' member events, by their keys. */
type Members = ReadonlyMap<number | null, SeenEvent>;

/**
 * Adds bundled aggregations to events and, for lazy loading, reads their senders' member events. If
 * all that would exceed a page's byte budget, only the first events are returned.
 */
function completeEvents<Event extends SeenEvent>(
  viewer: Viewer,
  { ignored, historyUpTo }: RoomAccess,
  events: readonly Event[],
  filter: RoomEventFilter | undefined,
): Query<{ events: Event[]; members: Members }> {
  const senders = filter?.lazy_load_members
    ? events.flatMap(({ view }) => view.senderMember ?? [])
    : [];
  const keys = [...new Set(senders)];
  return together([
    readFirstBundles({ viewer, ignored, upTo: historyUpTo }, events),
    viewFirstEvents(viewer, keys.slice(0, MAX_LAZY_LOADED_MEMBERS)),
  ]).map(([bundled, { views, done }]) => {
    const firstWithout = events.findIndex(({ view }) => view.senderMember === keys[done]);
    return {
      events: firstWithout < 0 ? bundled : bundled.slice(0, firstWithout),
      members: new Map(views.map((view) => [view.key, see(view, viewer.userId)])),
    };
  });
}

/** The member event that each sender had at their earliest of these events. */
function sendersOf(oldestFirst: readonly SeenEvent[], members: Members): SeenEvent[] {
  const senders = new Map<string, SeenEvent>();
  for (const { pdu, view } of oldestFirst) {
    const member = members.get(view.senderMember);
    if (member && !senders.has(pdu.sender)) senders.set(pdu.sender, member);
  }
  return [...senders.values()];
}

export interface PageRequest {
  dir: Direction;
  from?: string;
  to?: string;
  limit: number;
  filter?: RoomEventFilter;
}

/** The range of history between a request's tokens, cut to what the user may read. */
export function boundsOf(
  { dir, from, to }: Pick<PageRequest, "dir" | "from" | "to">,
  access: ReadLimit & Pick<RoomAccess, "roomKey">,
): Pick<Page, "after" | "upTo"> {
  const [earlier, later] = dir === "f" ? [from, to] : [to, from];
  const pointOf = (token: string): HistoryPoint =>
    pointIn(access.roomKey, parseHistoryToken(token));
  return {
    after: earlier ? pointOf(earlier) : BEGINNING,
    upTo: later ? clampToReadable(access, pointOf(later)) : endOf(access),
  };
}

/** https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3roomsroomidmessages */
export async function readMessages(
  server: Server,
  viewer: Requester,
  roomId: RoomId,
  { dir, from, to, limit, filter }: PageRequest,
): Promise<{ chunk: ClientEvent[]; start: string; end?: string; state?: ClientEvent[] }> {
  // A joined user may read up to the room's end, so their page is read in the same batch as the
  // access check. That page is of no use if a sync token has a position for this room's key.
  const asked = boundsOf({ dir, from, to }, { historyUpTo: FOREVER, roomKey: UNKNOWN_ROOM_KEY });
  const choices = { direction: dir, limit, filter };
  const [, access, membersRows, missing] = await server.db.batch([
    checkIfRecalled(server, viewer),
    readRoomAccess(viewer, roomId),
    viewPage(viewer, keyIfJoined(viewer.userKey, roomId), { ...asked, ...choices }),
    readMissing(roomId, { ...asked, ...choices }),
  ]);
  const { after, upTo } = boundsOf({ dir, from, to }, access);
  const page = { after, upTo, ...choices };
  const isAsAsked = after.position === asked.after.position && upTo.position <= asked.upTo.position;
  const result = await readAcrossGaps(server, roomId, {
    page,
    read: readPageResult(viewer, roomId, access, page),
    first:
      access.joined && isAsAsked
        ? [toPageResult(viewer, access, page, membersRows), missing]
        : undefined,
  });
  const complete = await server.db.run(completeEvents(viewer, access, result.events, filter));
  const { events, next, hasMore } = shortenPage(page, result, complete.events);
  const senders = sendersOf(dir === "f" ? events : events.toReversed(), complete.members);
  return {
    chunk: events.map(toClientEvent),
    start: from || formatHistoryToken(server.epoch, dir === "f" ? after : upTo),
    // Clients expect a token with every page that has events, unless it reaches the create event.
    end:
      hasMore ||
      (events.length > 0 && !(dir === "b" && events.at(-1)?.pdu.type === "m.room.create"))
        ? formatHistoryToken(server.epoch, next)
        : undefined,
    state: filter?.lazy_load_members ? senders.map(toClientEvent) : undefined,
  };
}

export async function readEvent(
  { db }: Server,
  viewer: Viewer,
  { roomId, eventId }: { roomId: RoomId; eventId: EventId },
): Promise<ClientEvent> {
  const [view, ignored] = await db.batch([
    viewEvent(viewer, roomId, eventId),
    readIgnoredUsers(viewer.userKey),
  ]);
  const event = requireVisible(view, viewer);
  const bundle = await db.run(readBundles({ viewer, ignored, upTo: FOREVER }, [event]));
  return toClientEvent(bundle(event));
}

interface Context {
  access: RoomAccess;
  event: SeenEvent;
  /** The nearest event comes first in each. */
  before: PageResult;
  after: PageResult;
  members: Members;
}

export async function readEventsAround(
  server: Server,
  viewer: Viewer,
  { roomId, eventId }: { roomId: RoomId; eventId: EventId },
  { limit, filter }: Pick<PageRequest, "limit" | "filter">,
): Promise<Context> {
  const access = await requireRoomAccess(server, viewer, roomId);
  const view = await server.db.run(viewEvent(viewer, roomId, eventId));
  const event = requireVisible(view, viewer);
  const half = Math.floor(limit / 2);
  const upTo = clampToReadable(access, justBefore(event.view));
  const earlier: Page = { after: BEGINNING, upTo, direction: "b", limit: half, filter };
  const later: Page = {
    after: event.view,
    upTo: endOf(access),
    direction: "f",
    limit: limit - half,
    filter,
  };
  const read = (page: Page): Query<PageResult> => readPageResult(viewer, roomId, access, page);
  const [firstBefore, firstAfter] = await server.db.batch([
    together([read(earlier), readMissing(roomId, earlier)]),
    together([read(later), readMissing(roomId, later)]),
  ]);
  const results = await Promise.all([
    readAcrossGaps(server, roomId, { page: earlier, read: read(earlier), first: firstBefore }),
    readAcrossGaps(server, roomId, { page: later, read: read(later), first: firstAfter }),
  ]);

  // If they do not all fit, the events nearest to the one that was asked for are kept.
  const nearestFirst = results
    .flatMap(({ events }) => [...events.entries()])
    .sort(([a], [b]) => a - b)
    .map(([, seen]) => seen);
  const complete = await server.db.run(
    completeEvents<SeenEvent>(viewer, access, [event, ...nearestFirst], filter),
  );
  const kept = new Map(complete.events.map(({ view, relations }) => [view.id, relations]));
  const bundle = <Event extends SeenEvent>(seen: Event): Event => ({
    ...seen,
    relations: kept.get(seen.view.id),
  });
  const cut = (page: Page, result: PageResult): PageResult =>
    shortenPage(page, result, result.events.filter((seen) => kept.has(seen.view.id)).map(bundle));
  const [before, after] = [cut(earlier, results[0]), cut(later, results[1])];
  return { access, event: bundle(event), before, after, members: complete.members };
}

/** https://spec.matrix.org/v1.19/client-server-api/#event-context */
export async function readContext(
  server: Server,
  viewer: Viewer,
  target: { roomId: RoomId; eventId: EventId },
  choices: Pick<PageRequest, "limit" | "filter">,
): Promise<JsonStream> {
  const { filter } = choices;
  const { access, event, before, after, members } = await readEventsAround(
    server,
    viewer,
    target,
    choices,
  );
  if (access.awaitsMembers && !filter?.lazy_load_members)
    await waitForMembers(server.db, target.roomId);
  const state = stateEvents(server, viewer, {
    roomKey: access.roomKey,
    at: Math.min(streamPositionAt((after.events.at(-1) ?? event).view), access.historyUpTo),
    parts: filter?.lazy_load_members ? [null] : WHOLE_STATE,
  });
  const senders = sendersOf([...before.events.toReversed(), event, ...after.events], members);
  return streamObject({
    event: toClientEvent(event),
    events_before: before.events.map(toClientEvent),
    events_after: after.events.map(toClientEvent),
    start: formatHistoryToken(server.epoch, before.next),
    end: formatHistoryToken(server.epoch, after.next),
    state: streamArray(filteredEvents(filter, [state, senders])),
  });
}

async function* filteredEvents(
  filter: RoomEventFilter | undefined,
  lists: readonly (AsyncIterable<SeenEvent> | SeenEvent[])[],
): AsyncGenerator<ClientEvent> {
  for (const list of lists) {
    for await (const seen of list) if (passesFilter(seen, filter)) yield toClientEvent(seen);
  }
}
