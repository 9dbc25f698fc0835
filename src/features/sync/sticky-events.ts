// The sticky events (MSC4354) that a sync's timelines leave out. Both syncs use this.
import { see, type SeenEvent } from "../../core/timeline/visibility.ts";
import { stickyMsLeft } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import {
  type DueStickyEvent,
  listStickyEvents,
  STICKY_ROOMS_PER_CALL,
  type StickyCursor,
} from "../../store/room/sticky-events.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import { type EventView, viewFirstEvents } from "../../store/timeline/event-views.ts";
import { sinceIn } from "./plan.ts";
import { type SyncRequest, viewerOf } from "./request.ts";
import type { FirstRead } from "./section.ts";
import type { Timeline } from "./timeline.ts";

/**
 * A cursor for a room that may have sticky events for a client which has reached a position in it.
 * A user who has joined since then is due them all.
 */
export function stickyCursorIn(room: SyncRoom, reached: number): StickyCursor | [] {
  const after = room.joinedSince > reached ? 0 : reached;
  const isDue =
    room.membership === "join" && room.stickyPosition > after && room.stickyUntil > Date.now();
  return isDue ? { roomKey: room.roomKey, after } : [];
}

/** Leaves out the events that ignored users sent, and those that the response's timelines bring. */
export function notYetSent<Event extends Pick<DueStickyEvent, "position" | "sender">>(
  events: readonly Event[],
  { timelines, ignored }: { timelines: readonly Timeline[]; ignored: ReadonlySet<string> },
): Event[] {
  const sent = new Set(timelines.flatMap((one) => one.events.map(({ view }) => view.position)));
  return events.filter(({ position, sender }) => !sent.has(position) && !ignored.has(sender));
}

/**
 * The events that are still sticky as a viewer sees them, which a redacted or erased one is not.
 * History visibility does not apply to them.
 */
export const seeSticky = (views: readonly EventView[], viewer: UserId): SeenEvent[] =>
  views.map((view) => see(view, viewer)).filter(({ pdu }) => stickyMsLeft(pdu) > 0);

/** Lists what is due in the rooms of a /sync, by room key. Most syncs make no call for it. */
export async function listDueStickyEvents(
  request: SyncRequest,
  { plans, head }: Pick<FirstRead, "plans" | "head">,
): Promise<Map<number, DueStickyEvent[]>> {
  const { server, viewer } = request;
  const cursors = plans.flatMap(({ room, fullState }) =>
    stickyCursorIn(room, fullState ? 0 : sinceIn(request, room)),
  );
  const due: DueStickyEvent[] = [];
  for (const page of pagesOf(cursors, STICKY_ROOMS_PER_CALL))
    due.push(...(await server.db.run(listStickyEvents(viewer.userKey, page, head))));
  return Map.groupBy(due, ({ roomKey }) => roomKey);
}

/** Reads the events a page at a time, as the reply is sent. */
export async function* readStickyEvents(
  request: SyncRequest,
  due: readonly DueStickyEvent[],
): AsyncGenerator<SeenEvent> {
  for (let keys = due.map(({ key }) => key); keys.length > 0;) {
    const { views, done } = await request.server.db.run(viewFirstEvents(viewerOf(request), keys));
    yield* seeSticky(views, request.viewer.userId);
    keys = keys.slice(done);
  }
}
