// Reads the next chunk of events for `GET /events`, as many as fit in a page.
import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { see, seeTimeline, toClientEvent } from "../../core/timeline/visibility.ts";
import { keepEarliest, listEarliest, type StreamEvent } from "../../store/sync/event-stream.ts";
import { viewFirstEvents } from "../../store/timeline/event-views.ts";
import type { Window } from "../../store/timeline/latest-events.ts";
import type { Chunk } from "./event-stream-poll.ts";

const EVENTS_PER_CHUNK = 100;

interface ChunkRange {
  windows: readonly Window[];
  /** The viewer's own member events, which are sent whatever the room's history visibility. */
  outside: readonly StreamEvent[];
  ignored: ReadonlySet<string>;
  upTo: number;
}

export async function readChunk(
  { db }: Server,
  viewer: Requester,
  { windows, outside, ignored, upTo }: ChunkRange,
): Promise<Chunk> {
  const inside = await listEarliest(db, windows, EVENTS_PER_CHUNK);
  const { events: earliest, completeTo } = keepEarliest(
    { ...inside, events: [...inside.events, ...outside] },
    EVENTS_PER_CHUNK,
  );
  const keys = earliest.map(({ key }) => key);
  const moved = earliest.flatMap((event) => event.moved ?? []);
  const { views, done } = await db.run(viewFirstEvents(viewer, keys, moved));
  const reached = done < earliest.length ? earliest[done - 1]?.position : completeTo;
  const own = new Set(outside.map(({ key }) => key));
  const events = views.flatMap((view) =>
    own.has(view.key)
      ? see(view, viewer.userId)
      : seeTimeline(view.inHistory ? [view] : [], {
          viewer: viewer.userId,
          ignored,
          filter: undefined,
        }),
  );
  const position = Math.min(reached ?? upTo, upTo);
  return { events: events.map(toClientEvent), position, hasMore: position < upTo };
}
