// The two ways to a /sync response: from D1, and from rooms' news. They differ only in where the
// first batch's rows come from.
import type { RoomTyping } from "../../core/notifier/typing-lists.ts";
import type { Watch } from "../../core/notifier/watch.ts";
import {
  furthestPosition,
  NO_ROOM_POSITIONS,
  positionIn,
} from "../../store/database/room-positions.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { finishListing, listSyncRooms, type RoomChoice } from "../../store/sync/sync-rooms.ts";
import { readIgnoredUsers } from "../../store/users/account-data.ts";
import { type AccountDataEvent, readAccountDataForSync } from "../users/account-data.ts";
import { type Changes, type ReadAhead, readChanges } from "./changes.ts";
import { deviceListsSection } from "./device-lists.ts";
import { planRooms, SECTIONS } from "./plan.ts";
import { presenceSection, wantsPresence } from "./presence.ts";
import { profilesSection } from "./profiles.ts";
import { type SyncRequest, viewerOf } from "./request.ts";
import { formatAccountData, formatRooms, streamSections } from "./response.ts";
import type { Progress, RoomCache } from "./room-cache.ts";
import { readRooms } from "./rooms.ts";
import type { FirstRead, SectionResult } from "./section.ts";
import { type LatestRows, selectFromNews, timelineOptionsOf } from "./timeline.ts";
import { typingEvents } from "./typing.ts";

/** A response, and how far it brings the client. */
interface SyncResult extends Progress {
  /** The response. Its `rooms` is a stream, which reads most rooms only as the reply is sent. */
  body: Record<string, unknown>;
  hasNews: boolean;
}

interface Sources {
  watch: Watch<unknown>;
  cache: RoomCache;
  typing: readonly RoomTyping[];
}

const findRooms = (request: SyncRequest, { since, ...choice }: RoomChoice): Query<Changes> =>
  since === undefined
    ? together({ listing: listSyncRooms({ ...choice, since }) })
    : readChanges(viewerOf(request), { ...choice, since }, timelineOptionsOf(request));

/**
 * Reads the parts of a /sync response that D1 holds. The first batch fixes the head of the stream,
 * and is enough by itself when the only news is messages or typing. Later batches read no further
 * than that head.
 */
export async function readSync(request: SyncRequest, sources: Sources): Promise<SyncResult> {
  const { server, viewer, since, fullState, roomPositions } = request;
  const choice = {
    userKey: viewer.userKey,
    since: fullState ? undefined : since,
    roomPositions,
    also: sources.typing.map(({ roomId }) => roomId),
  };
  const { head, result } = await sources.watch.read(
    together({
      changes: findRooms(request, choice),
      ignored: readIgnoredUsers(viewer.userKey),
      readData: readAccountDataForSync(viewer, choice.since),
      followUps: together([deviceListsSection(request), presenceSection(request)]),
      finishProfiles: profilesSection(request),
    }),
  );
  const { changes, ignored, readData, followUps, finishProfiles } = result;
  // A token of the current epoch can be ahead of the stream only if the database was rolled back.
  if (since !== undefined && furthestPosition(since, roomPositions) > head)
    return readSync(
      { ...request, since: undefined, roomPositions: NO_ROOM_POSITIONS, wasRolledBack: true },
      sources,
    );

  const rooms = await finishListing(server.db, choice, { listing: changes.listing, head });
  const data = await readData(server.db);
  const accountData = choice.since === undefined ? data : sources.cache.withoutSentMarkers(data);
  sources.cache.noteRead({ head, rooms, ignored });
  const plans = planRooms(request, { rooms, head, ignored }).sort(
    (a, b) => SECTIONS.indexOf(a.section) - SECTIONS.indexOf(b.section),
  );
  const firstRead = { head, plans, ignored };
  const response = await respond(request, sources, {
    firstRead,
    ahead: changes,
    accountData,
    sections: Promise.all([
      ...followUps.map((followUp) => followUp(firstRead)),
      finishProfiles(rooms, ignored),
    ]),
  });
  return { ...response, since: head, roomPositions: NO_ROOM_POSITIONS };
}

/** Answers from the news that the watch has, with no call to D1, or returns undefined. */
export function syncFromNews(
  request: SyncRequest,
  sources: Sources,
): Promise<SyncResult> | undefined {
  const { watch, cache, typing } = sources;
  const { viewer, since } = request;
  const news = watch.takeNews();
  if (!news || since === undefined) return undefined;
  let latest: LatestRows | undefined;
  const read = cache.readNews(
    news,
    { ...request, since },
    {
      deviceKey: viewer.deviceKey,
      also: typing.map(({ roomId }) => roomId),
      accepts(found) {
        latest = selectFromNews(request, found.latest);
        return latest !== undefined;
      },
    },
  );
  if (!read) return undefined;

  const { ignored } = cache;
  const { roomPositions, accountData } = read;
  const plans = read.rooms.flatMap((room) =>
    planRooms(request, {
      rooms: [room],
      head: positionIn(room.roomKey, since, roomPositions),
      ignored,
    }),
  );
  // A change to device lists, presence or wanted profiles sends a sync to D1, so there has been none.
  const fields = {
    device_lists: { changed: [], left: [] },
    presence: wantsPresence(request) ? { events: [] } : undefined,
  };
  return respond(request, sources, {
    firstRead: { head: furthestPosition(since, roomPositions), plans, ignored },
    ahead: { ...read, latest },
    accountData,
    sections: Promise.resolve([{ fields }]),
  }).then((response) => ({ ...response, since, roomPositions }));
}

interface Found {
  firstRead: FirstRead;
  ahead: ReadAhead;
  accountData: readonly AccountDataEvent[];
  sections: Promise<SectionResult[]>;
}

async function respond(
  request: SyncRequest,
  { cache, typing }: Sources,
  { firstRead, ahead, accountData, ...found }: Found,
): Promise<Pick<SyncResult, "body" | "hasNews">> {
  const told = formatRooms(request, readRooms(request, firstRead, { ahead, cache }), {
    accountData,
    typing: typingEvents(typing, firstRead),
  });
  const [first, sections] = await Promise.all([told.next(), found.sections]);
  const globalData = formatAccountData(
    accountData.filter(({ roomId }) => roomId === undefined),
    request.filter.account_data,
  );
  return {
    body: {
      rooms: streamSections(first, told),
      account_data: { events: globalData },
      ...sections.reduce<object>((all, { fields }) => Object.assign(all, fields), {}),
    },
    hasNews:
      request.since === undefined ||
      globalData.length > 0 ||
      sections.some(({ hasNews }) => hasNews) ||
      !first.done,
  };
}
