import type { Watch } from "../../core/notifier/watch.ts";
import type { SeenEvent } from "../../core/timeline/visibility.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { furthestPosition } from "../../store/database/room-positions.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import type { DeviceLists } from "../../store/sync/device-list-views.ts";
import { finishListing, type RoomChoice, type SyncRoom } from "../../store/sync/sync-rooms.ts";
import { type AccountDataEvent, readIgnoredUsers } from "../../store/users/account-data.ts";
import { type Changes, type ReadAhead, readChanges } from "../sync/changes.ts";
import { readDeviceLists } from "../sync/device-lists.ts";
import type { RoomCache } from "../sync/room-cache.ts";
import { readAccountDataForSync } from "../users/account-data.ts";
import { readMissedGlobalData } from "./account-data.ts";
import { positionOf, unknownPosition } from "./connection.ts";
import type { Extension } from "./extension.ts";
import { readSelection, type Selection, isSelectionUnchanged } from "./lists.ts";
import { readProfiles, type ReadProfiles } from "./profiles.ts";
import { roomConfigsOf, type SlidingRequest } from "./request.ts";
import { isLazy } from "./required-state.ts";
import { readThreadSubscriptions } from "./thread-subscriptions.ts";

/** What the first batch of a sliding sync finds. Later batches read no further than its head. */
export interface FirstRead {
  head: number;
  ignored: ReadonlySet<string>;
  /** What happened after `since` in any of the user's rooms, selected or not. */
  changes: ReadAhead & { rooms: SyncRoom[] };
  /** The selected rooms, or undefined if the connection's lists are unchanged. */
  selection: Selection | undefined;
  /** The account data that changed after `since`, and any global data missed before that. */
  accountData: AccountDataEvent[];
  missedGlobalData: AccountDataEvent[] | undefined;
  deviceLists: DeviceLists | undefined;
  /** Absent if news stands in for this read, since a change of profile is never news. */
  finishProfiles?: ReadProfiles;
  /** Absent too, since a change of subscription is a plain wake. */
  threadSubscriptions?: Extension | undefined;
  /** The sticky events in the news that stands in for this read, if news does. */
  stickyNews?: SeenEvent[];
}

/** Where a read of D1 is made, and what the connection knows beforehand. */
export interface Sources {
  watch: Pick<Watch<unknown>, "read">;
  cache: RoomCache;
  /** The rooms whose typing is to be sent. */
  typingIn: readonly RoomId[];
}

/**
 * Takes one round trip, or two if the lists may have changed, or more for a user with many rooms.
 */
export async function makeFirstRead(request: SlidingRequest, sources: Sources): Promise<FirstRead> {
  if (request.fingerprint === request.connection.fingerprint) {
    const firstRead = await readFirstBatch(request, sources, known(undefined));
    const { changes, accountData } = firstRead;
    if (isSelectionUnchanged(request, { rooms: changes.rooms, accountData })) return firstRead;
  }
  return readFirstBatch(request, sources, readSelection(request));
}

async function readFirstBatch(
  request: SlidingRequest,
  { watch, cache, typingIn }: Sources,
  select: Query<((head: number) => Promise<Selection>) | undefined>,
): Promise<FirstRead> {
  const { server, viewer, config, connection, since, roomPositions } = request;
  const devicesAfter = positionOf(connection.deviceLists, since) ?? since;
  const choice = { userKey: viewer.userKey, since, roomPositions, also: typingIn };
  const missed = readMissedGlobalData(request);
  const { head, result } = await watch.read(
    together({
      ignored: readIgnoredUsers(viewer.userKey),
      changes: findChanges(request, choice),
      finishSelection: select,
      finishProfiles: readProfiles(request),
      threadSubscriptions: readThreadSubscriptions(request),
      finishData: since === undefined ? known(undefined) : readAccountDataForSync(viewer, since),
      // It may be all of a user's entries, which leave no room in a batch for the lists of changes.
      missedGlobalData: since === undefined ? missed : known(undefined),
      finishDeviceLists:
        config.e2ee && devicesAfter !== undefined
          ? readDeviceLists(request, devicesAfter)
          : known(undefined),
    }),
  );
  const { ignored, changes, finishSelection, finishDeviceLists, finishData } = result;
  // A token of the current epoch can be ahead of the stream only if the database was rolled back.
  if (since !== undefined && furthestPosition(since, roomPositions) > head) throw unknownPosition();
  const [rooms, selection, deviceLists, accountData = [], missedGlobalData] = await Promise.all([
    finishListing(server.db, choice, { listing: changes.listing, head }),
    finishSelection?.(head),
    finishDeviceLists?.(head),
    finishData?.(server.db),
    since === undefined ? result.missedGlobalData : server.db.run(missed),
  ]);
  return {
    head,
    ignored,
    changes: { ...changes, rooms },
    selection,
    deviceLists,
    finishProfiles: result.finishProfiles,
    threadSubscriptions: result.threadSubscriptions,
    accountData: cache.withoutSentMarkers(accountData),
    missedGlobalData,
  };
}

function findChanges(
  { viewer, config }: SlidingRequest,
  { since, ...choice }: RoomChoice,
): Query<Changes> {
  const roomConfigs = roomConfigsOf(config);
  if (since === undefined || roomConfigs.length === 0)
    return known({ listing: { rooms: [], next: undefined } });
  return readChanges(
    viewer,
    { ...choice, since },
    {
      limit: Math.max(...roomConfigs.map(({ timelineLimit }) => timelineLimit)),
      filter: undefined,
      withSenders: roomConfigs.some(({ requiredState }) => requiredState.some(isLazy)),
    },
  );
}
