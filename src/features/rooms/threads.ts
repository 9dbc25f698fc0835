import type { Server } from "../../core/server/server.ts";
import { requireRoomAccess } from "../../core/timeline/access.ts";
import { readFirstBundles } from "../../core/timeline/aggregations.ts";
import { shortenPage, takeRows } from "../../core/timeline/pages.ts";
import { formatHistoryToken } from "../../core/timeline/tokens.ts";
import {
  type ClientEvent,
  erase,
  isVisible,
  see,
  toClientEvent,
} from "../../core/timeline/visibility.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { isJsonObject } from "../../protocol/json.ts";
import { relationOf } from "../../protocol/relations.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import { viewThreads } from "../../store/timeline/relation-views.ts";
import type { Page } from "../../store/timeline/timelines.ts";
import { boundsOf } from "./history.ts";

/** How many threads are read to fill a page of those that the user took part in. */
const THREADS_EXAMINED = 200;

/** https://spec.matrix.org/v1.19/client-server-api/#querying-threads-in-a-room */
export async function readThreads(
  server: Server,
  viewer: Viewer,
  roomId: RoomId,
  { include, from, limit }: { include: "all" | "participated"; from?: string; limit: number },
): Promise<{ chunk: ClientEvent[]; next_batch?: string }> {
  const access = await requireRoomAccess(server, viewer, roomId);
  const needs = ["m.thread", "m.replace"] as const;
  const reader = { viewer, ignored: access.ignored, upTo: access.historyUpTo, needs };
  // Only a thread's bundled aggregation says whether the viewer took part, so extra threads are
  // read.
  const page: Page = {
    ...boundsOf({ dir: "b", from }, access),
    direction: "b",
    limit: include === "all" ? limit : Math.max(limit, THREADS_EXAMINED),
    filter: undefined,
  };
  const { rows, ...end } = takeRows(
    page,
    await server.db.run(viewThreads(reader, access.roomKey, page)),
  );
  const roots = rows
    .filter(({ id }, index) => rows.findIndex((row) => row.id === id) === index)
    .map((view) => see(view, viewer.userId))
    .filter((root) => isVisible(root) && !relationOf(root.pdu))
    .map((root) =>
      access.ignored.has(root.pdu.sender) ? { ...root, pdu: erase(root.view, root.pdu) } : root,
    );
  const bundled = await server.db.run(readFirstBundles(reader, roots));
  const read = shortenPage(page, { events: roots, ...end }, bundled);
  const wanted = read.events.filter(({ relations }) => {
    const thread = relations?.["m.thread"];
    return isJsonObject(thread) && (include === "all" || thread.current_user_participated === true);
  });
  const { events, next, hasMore } = shortenPage(
    page,
    { ...read, events: wanted },
    wanted.slice(0, limit),
  );
  return {
    chunk: events.map(toClientEvent),
    next_batch: hasMore ? formatHistoryToken(server.epoch, next) : undefined,
  };
}
