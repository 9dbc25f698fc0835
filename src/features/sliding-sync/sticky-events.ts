// The sticky events extension (MSC4480). It covers every joined room, in range or not.
import type { SeenEvent } from "../../core/timeline/visibility.ts";
import {
  type DueStickyEvent,
  listStickyEvents,
  listStickyRooms,
  STICKY_ROOMS_PER_CALL,
  type StickyCursor,
} from "../../store/room/sticky-events.ts";
import { viewFirstEvents } from "../../store/timeline/event-views.ts";
import type { NewsRead } from "../sync/room-cache.ts";
import { notYetSent, seeSticky, stickyCursorIn } from "../sync/sticky-events.ts";
import type { Timeline } from "../sync/timeline.ts";
import type { Extension } from "./extension.ts";
import type { FirstRead } from "./first-read.ts";
import { sinceIn, type SlidingRequest } from "./request.ts";
import { formatEvent } from "./result.ts";

/** The sticky events of one response. */
export interface StickyPage {
  events: SeenEvent[];
  /** The rooms with more, which the next response brings without waiting. */
  behind: StickyCursor[];
}

/** The sticky events in rooms' news, if the extension is enabled. */
export const stickyInNews = (
  { config, viewer }: SlidingRequest,
  { latest }: NewsRead,
): SeenEvent[] =>
  config.stickyEvents ? seeSticky([...latest.events.values()].flat(), viewer.userId) : [];

/** The rooms in which the connection may lack sticky events, and from where. */
async function findCursors(
  request: SlidingRequest,
  { head, changes }: FirstRead,
): Promise<StickyCursor[]> {
  const { server, viewer, connection } = request;
  if (!connection.stickyBehind) return server.db.run(listStickyRooms(viewer.userKey, head));
  const changed = changes.rooms.flatMap((room) =>
    stickyCursorIn(room, sinceIn(request, room.roomKey)),
  );
  const byRoom = Map.groupBy([...connection.stickyBehind, ...changed], ({ roomKey }) => roomKey);
  return Array.from(byRoom, ([roomKey, own]) => ({
    roomKey,
    after: Math.min(...own.map(({ after }) => after)),
  }));
}

/** Lists what is due, and returns a function that reads a page of it once the timelines are known. */
export async function listStickyPage(
  request: SlidingRequest,
  firstRead: FirstRead,
): Promise<((timelines: readonly Timeline[]) => Promise<StickyPage>) | undefined> {
  const { server, viewer, config } = request;
  const { head, ignored, stickyNews = [] } = firstRead;
  if (!config.stickyEvents) return undefined;
  const { limit } = config.stickyEvents;
  const cursors = await findCursors(request, firstRead);
  const listed = await server.db.run(
    listStickyEvents(viewer.userKey, cursors.slice(0, STICKY_ROOMS_PER_CALL), head),
  );
  const news = stickyNews.map((seen) => ({
    seen,
    position: seen.view.position,
    sender: seen.pdu.sender,
  }));
  return async (timelines) => {
    const due = notYetSent(listed, { timelines, ignored });
    const keys = due.slice(0, limit).map(({ key }) => key);
    const { views, done } = await server.db.run(viewFirstEvents(viewer, keys));
    return {
      events: [
        ...seeSticky(views, viewer.userId),
        ...notYetSent(news, { timelines, ignored }).map(({ seen }) => seen),
      ],
      behind: [...cursors.slice(STICKY_ROOMS_PER_CALL), ...cursorsBefore(due.slice(done))],
    };
  };
}

const cursorsBefore = (events: readonly DueStickyEvent[]): StickyCursor[] =>
  Array.from(
    Map.groupBy(events, ({ roomKey }) => roomKey),
    ([roomKey, own]) => ({ roomKey, after: Math.min(...own.map(({ position }) => position)) - 1 }),
  );

/** The connection records what the client has, so the `next_batch` that comes back is not read. */
export function stickyEventsExtension(
  { head }: FirstRead,
  page: StickyPage | undefined,
): Extension | undefined {
  if (!page || page.events.length + page.behind.length === 0) return undefined;
  const rooms = Array.from(
    Map.groupBy(page.events, ({ view }) => view.roomId),
    ([roomId, events]) => [roomId, { events: events.map(formatEvent) }] as const,
  );
  return { body: { next_batch: String(head), rooms: Object.fromEntries(rooms) }, hasNews: true };
}
