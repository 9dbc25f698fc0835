import type { RoomId } from "../../protocol/identifiers.ts";
import { type AccountDataEvent, readIgnoredUsers } from "../../store/account-data.ts";
import { type DeviceLists, readDeviceLists } from "../../store/device-list-views.ts";
import { joinedRoomsChangedSince } from "../../store/joined-rooms.ts";
import { countUnread, type UnreadCount } from "../../store/notifications.ts";
import { listReceiptsSince, type RoomReceipts } from "../../store/receipts.ts";
import { known, type Query, together } from "../../store/sql.ts";
import { FOREVER, readHead } from "../../store/stream.ts";
import { listSyncRooms, ongoingWindows, type SyncRoom } from "../../store/sync-rooms.ts";
import { isStillAdmitted, unknownToken } from "../accounts/authenticate.ts";
import { roomsPerCall } from "../sync/calls.ts";
import { type LatestRows, readLatestRows } from "../sync/timeline.ts";
import { readAccountDataForSync } from "../user-data/account-data.ts";
import { readMissedGlobalData } from "./account-data.ts";
import { positionOf, unknownPosition } from "./connection.ts";
import { readSelection, type Selection, selectionStands } from "./lists.ts";
import type { SlidingRequest } from "./request.ts";
import { isLazy } from "./required-state.ts";

/** What happened after `since` in any of the user's rooms, selected or not. */
interface Changes {
  rooms: SyncRoom[];
  receipts: RoomReceipts;
  /** The timelines and counts of those rooms, read in the hope that nothing else is needed. */
  latest: LatestRows | undefined;
  unread: Map<RoomId, UnreadCount[]>;
}

/** What the first batch of a read finds. Later batches stop at its head. */
export interface Survey {
  head: number;
  ignored: ReadonlySet<string>;
  changes: Changes;
  /** Undefined if the connection's lists are as they were. */
  selection: Selection | undefined;
  /** The account data that changed after `since`, and any global data missed before that. */
  accountData: AccountDataEvent[];
  missedGlobalData: AccountDataEvent[] | undefined;
  deviceLists: DeviceLists | undefined;
}

/** One round trip, or two if it turns out that the lists may have changed. */
export async function takeSurvey(
  request: SlidingRequest,
  typingIn: readonly RoomId[],
): Promise<Survey> {
  if (request.fingerprint === request.connection.fingerprint) {
    const survey = await surveyWith(request, typingIn, known(undefined));
    const { changes, accountData } = survey;
    if (selectionStands(request, { rooms: changes.rooms, accountData })) return survey;
    request = { ...request, poll: known(undefined) };
  }
  return surveyWith(request, typingIn, readSelection(request));
}

async function surveyWith(
  request: SlidingRequest,
  typingIn: readonly RoomId[],
  selection: Query<Selection | undefined>,
): Promise<Survey> {
  const { server, viewer, wishes, connection, since } = request;
  const devicesAfter = positionOf(connection.deviceLists, since) ?? since;
  const { loggedIn, poll, ...survey } = await server.db.batch({
    loggedIn: isStillAdmitted(server, viewer),
    poll: request.poll,
    head: readHead(),
    ignored: readIgnoredUsers(viewer.userKey),
    changes: readChanges(request, typingIn),
    selection,
    accountData: since === undefined ? known([]) : readAccountDataForSync(viewer, since),
    missedGlobalData: readMissedGlobalData(request),
    deviceLists:
      wishes.e2ee && devicesAfter !== undefined
        ? readDeviceLists(viewer, { after: devicesAfter })
        : known(undefined),
  });
  if (!loggedIn) throw unknownToken();
  // Only a database that was rolled back can be behind a token of its own epoch.
  if (since !== undefined && since > survey.head) throw unknownPosition();
  return survey;
}

function readChanges(
  { viewer, wishes, since }: SlidingRequest,
  typingIn: readonly RoomId[],
): Query<Changes> {
  const { userId, userKey } = viewer;
  const rules = [...wishes.lists.values(), ...wishes.subscriptions.values()];
  if (since === undefined || rules.length === 0)
    return known({ rooms: [], receipts: new Map(), latest: undefined, unread: new Map() });

  const limit = Math.max(...rules.map(({ timelineLimit }) => timelineLimit));
  const quickRooms = roomsPerCall(limit);
  const changed = joinedRoomsChangedSince(userKey, since);
  return together({
    rooms: listSyncRooms(userKey, since, typingIn),
    receipts: listReceiptsSince(userId, changed, since),
    latest: readLatestRows(viewer, {
      windows: ongoingWindows(userKey, since, quickRooms),
      limit,
      filter: undefined,
      withSenders: rules.some(({ requiredState }) => requiredState.some(isLazy)),
    }),
    unread: countUnread(userKey, changed, FOREVER),
  }).map((found) => (found.rooms.length <= quickRooms ? found : { ...found, latest: undefined }));
}
