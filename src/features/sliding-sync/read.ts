// The two ways to a sliding sync response: from D1, and from rooms' news. They differ only in where
// the first read comes from.
import type { RoomNews } from "../../core/notifier/room-news.ts";
import { see } from "../../core/timeline/visibility.ts";
import { relationOf } from "../../protocol/relations.ts";
import { furthestPosition, NO_ROOM_POSITIONS } from "../../store/database/room-positions.ts";
import type { EventView } from "../../store/timeline/event-views.ts";
import { CACHED_ROOMS, type NewsRead, type Progress, type RoomCache } from "../sync/room-cache.ts";
import { type FirstRead, makeFirstRead, type Sources } from "./first-read.ts";
import { isSelectionUnchanged } from "./lists.ts";
import { roomConfigsOf, type SlidingRequest } from "./request.ts";
import { readResponseData, type ResponseData } from "./respond.ts";
import { stickyInNews } from "./sticky-events.ts";

/** The data for a response, and how far it brings the client. */
export interface SlidingRead {
  data: ResponseData;
  progress: Progress;
}

export const readFromD1 = async (request: SlidingRequest, sources: Sources): Promise<SlidingRead> =>
  finishRead(request, await makeFirstRead(request, sources), sources.cache);

/** Reads the rest of a response from D1, after its first read. */
export async function finishRead(
  request: SlidingRequest,
  firstRead: FirstRead,
  cache: RoomCache,
): Promise<SlidingRead> {
  const data = await readResponseData(request, firstRead);
  remember(cache, data);
  return { data, progress: { since: firstRead.head, roomPositions: NO_ROOM_POSITIONS } };
}

/**
 * Caches the rooms that changed, and the most recently active of the selection if they were read.
 * The others are left out, or a growing range would push the busy rooms out with its idle ones.
 */
function remember(cache: RoomCache, { firstRead, readings }: ResponseData): void {
  const { head, ignored, changes, selection } = firstRead;
  const counts = new Map(changes.unread);
  for (const { plan, unread } of readings) counts.set(plan.room.roomKey, unread);
  const active = (selection?.rooms ?? [])
    .toSorted((a, b) => b.position - a.position)
    .slice(0, CACHED_ROOMS)
    .filter(({ roomKey }) => counts.has(roomKey));
  const rooms = [
    ...new Map([...changes.rooms, ...active].map((room) => [room.roomKey, room])).values(),
  ];
  cache.noteRead({ head, rooms, ignored });
  for (const { roomId, roomKey } of rooms) {
    const unread = counts.get(roomKey);
    if (unread) cache.noteUnread(roomId, unread);
  }
}

/** Answers from news, with no call to D1, or returns undefined. */
export function readFromNews(
  request: SlidingRequest,
  news: readonly RoomNews[] | undefined,
  { cache, typingIn }: Omit<Sources, "watch">,
): Promise<SlidingRead> | undefined {
  const { viewer, config, connection, since } = request;
  if (!news || since === undefined || request.fingerprint !== connection.fingerprint)
    return undefined;
  // A connection that is sent no rooms, as for encryption, has no use for their news.
  const wantsRooms = roomConfigsOf(config).length > 0;
  const read = cache.readNews(
    wantsRooms ? news : [],
    { ...request, since },
    {
      deviceKey: viewer.deviceKey,
      also: wantsRooms ? typingIn : [],
      accepts: (found) =>
        isSelectionUnchanged(request, found) &&
        !mayNeedBundles(request, found) &&
        stickyInNews(request, found).length <= (config.stickyEvents?.limit ?? 0),
    },
  );
  if (!read) return undefined;
  const { accountData, roomPositions, ...changes } = read;
  return readResponseData(request, {
    head: furthestPosition(since, roomPositions),
    ignored: cache.ignored,
    changes,
    selection: undefined,
    accountData,
    missedGlobalData: undefined,
    stickyNews: stickyInNews(request, read),
    // A change to device lists comes as a plain wake, so there has been none.
    deviceLists: config.e2ee ? { changed: [], left: [] } : undefined,
  }).then((data) => ({ data, progress: { since, roomPositions } }));
}

/**
 * A limited timeline has bundled aggregations, and news has none. That matters only if an event of
 * the news has children, and those would be in the news too.
 */
function mayNeedBundles({ viewer, config }: SlidingRequest, { latest }: NewsRead): boolean {
  const limit = Math.min(...roomConfigsOf(config).map((each) => each.timelineLimit || Infinity));
  const hasParent = (views: readonly EventView[]): boolean => {
    const parents = new Set(
      views.map((view) => relationOf(see(view, viewer.userId).pdu)?.parentId),
    );
    return views.some(({ id }) => parents.has(id));
  };
  return latest.events.values().some((views) => views.length > limit && hasParent(views));
}
