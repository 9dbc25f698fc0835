import { readHeroes, summaryOf } from "../../core/timeline/heroes.ts";
import { readOwnMembers, readStrippedState } from "../../core/timeline/stripped-state.ts";
import { passesFilter, see, type SeenEvent } from "../../core/timeline/visibility.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import { known } from "../../store/database/sql.ts";
import type { UnreadCount } from "../../store/push/notifications.ts";
import { NOTHING_UNREAD } from "../../store/push/unread-counts.ts";
import { listEarlierStays } from "../../store/sync/sync-rooms.ts";
import { windowTable } from "../../store/timeline/latest-events.ts";
import { type AccountDataEvent, readRoomAccountData } from "../users/account-data.ts";
import type { ReadAhead } from "./changes.ts";
import { readLargeState } from "./large-state.ts";
import { readOmittedSenders } from "./omitted-senders.ts";
import { type RoomPlan, sinceIn } from "./plan.ts";
import { readReceipts, type ReceiptUpdate } from "./receipts.ts";
import { loadsMembersLazily, type SyncRequest, timelineLimit, viewerOf } from "./request.ts";
import type { RoomCache } from "./room-cache.ts";
import { readRoomGroups, roomsPerCall } from "./room-groups.ts";
import type { FirstRead } from "./section.ts";
import { chooseState, readStateRows } from "./state.ts";
import { listDueStickyEvents, notYetSent, readStickyEvents } from "./sticky-events.ts";
import {
  buildTimeline,
  readLargeTimeline,
  readLatestRows,
  readTimelineBundles,
  type Timeline,
  timelineOptionsOf,
} from "./timeline.ts";
import { readUnread } from "./unread.ts";

/** All that a sync has read about one room. */
export interface RoomUpdate extends ReceiptUpdate {
  plan: RoomPlan;
  timeline: Timeline;
  state: SeenEvent[];
  /** For a large room, the rest of its state section, which is read as the reply is sent. */
  moreState: AsyncIterable<SeenEvent> | undefined;
  strippedState: JsonObject[];
  summary: JsonObject | undefined;
  /**
   * All of the room's account data, read only if the room is new to the client. Changes come with
   * the user's other account data.
   */
  accountData: AccountDataEvent[] | undefined;
  unread: UnreadCount[];
  /** The sticky events that the timeline lacks, if any. They are read as the reply is sent. */
  sticky: AsyncIterable<SeenEvent> | undefined;
}

type RoomEvents = Omit<RoomUpdate, keyof ReceiptUpdate | "unread" | "sticky">;

/** Yields the rooms in the order of their plans, reading a few calls ahead of the caller. */
export async function* readRooms(
  request: SyncRequest,
  firstRead: FirstRead,
  { ahead, cache }: { ahead: ReadAhead; cache?: RoomCache },
): AsyncGenerator<RoomUpdate> {
  const read = (plans: readonly RoomPlan[], isLarge: boolean): Promise<RoomEvents[]> =>
    readRoomGroup(request, { ...firstRead, plans }, { ahead, isLarge });
  const rooms = readRoomGroups(pagesOf(firstRead.plans, roomsPerCall(timelineLimit(request))), {
    read: (plans) => read(plans, false),
    readLarge: async (plan) => (await read([plan], true))[0] as RoomEvents,
    readExtras: (plans) =>
      Promise.all([
        readReceipts(request, { ...firstRead, plans }, ahead.receipts),
        readUnread(request, plans, { head: firstRead.head, ahead }).then((unread) => {
          for (const { room } of plans)
            cache?.noteUnread(room.roomId, unread.get(room.roomKey) ?? NOTHING_UNREAD);
          return unread;
        }),
        listDueStickyEvents(request, { head: firstRead.head, plans }),
      ]),
  });
  for await (const [update, [receipts, unread, sticky]] of rooms) {
    const { roomId, roomKey } = update.plan.room;
    const due = sticky.get(roomKey);
    const { ignored } = firstRead;
    const lacking = due ? notYetSent(due, { timelines: [update.timeline], ignored }) : [];
    yield {
      ...update,
      receipts: [],
      ...receipts.get(roomId),
      unread: unread.get(roomKey)?.counts ?? [],
      sticky: lacking.length > 0 ? readStickyEvents(request, lacking) : undefined,
    };
  }
}

const stateIsDue = ({ room, window, fullState }: RoomPlan): boolean =>
  window !== undefined && (fullState || room.statePosition > window.after);

const summaryIsDue = (plan: RoomPlan): boolean => plan.section === "join" && stateIsDue(plan);

/** Whether the client was sent the room with partial state, which is now whole. */
const hasBecomeWhole = ({ room, window, section }: RoomPlan): boolean =>
  section === "join" && !!window?.after && room.wholeAt > window.after;

/**
 * Reads a group of rooms in two round trips: timelines, then state and bundled aggregations. Rooms
 * whose only news is messages, in a timeline that is not limited, need neither.
 */
async function readRoomGroup(
  request: SyncRequest,
  { plans, ignored }: FirstRead,
  { ahead, isLarge }: { ahead: ReadAhead; isLarge: boolean },
): Promise<RoomEvents[]> {
  const { server, viewer, since } = request;
  const { db } = server;
  const roomsWhere = (test: (plan: RoomPlan) => boolean): RoomPlan["room"][] =>
    plans.filter(test).map(({ room }) => room);
  const isOngoing = (plan: RoomPlan): boolean =>
    ahead.latest !== undefined &&
    plan.section === "join" &&
    plan.window?.after === sinceIn(request, plan.room);
  const isNew = (plan: RoomPlan): boolean => plan.fullState && since !== undefined;
  const windows = plans.flatMap((plan) => (isOngoing(plan) ? [] : (plan.window ?? [])));
  const wanted = {
    ...timelineOptionsOf(request),
    windows: windowTable(windows),
    rooms: windows.length,
  };
  const readTimelines = isLarge ? readLargeTimeline : readLatestRows;

  const { latest, heroes, stripped, laterMembers, accountData, earlierStays } = await db.batch({
    latest: windows.length > 0 ? readTimelines(viewerOf(request), wanted) : known(undefined),
    heroes: readHeroes(
      viewer.userId,
      roomsWhere((plan) => summaryIsDue(plan) && !plan.room.namedBy),
    ),
    stripped: readStrippedState(
      viewer,
      roomsWhere(({ section }) => section === "invite" || section === "knock"),
    ),
    laterMembers: readOwnMembers(
      viewerOf(request),
      roomsWhere(({ section }) => section === "leave"),
    ),
    accountData: readRoomAccountData(
      viewer.userKey,
      roomsWhere(isNew).map(({ roomId }) => roomId),
    ),
    // A client that synced across a leave and a rejoin has kept its earlier list of members.
    earlierStays: listEarlierStays(viewer.userId, roomsWhere(hasBecomeWhole)),
  });
  const rooms = plans.map((plan) => {
    const source = isOngoing(plan) ? ahead.latest : latest;
    return {
      plan,
      timeline: buildTimeline(request, plan, { latest: source, ignored }),
      senders: source?.senders.get(plan.room.roomId) ?? [],
      heroes: heroes.get(plan.room.roomKey) ?? [],
    };
  });

  const needs = rooms.flatMap(({ plan, timeline, heroes }) =>
    plan.window && (isLarge || stateIsDue(plan))
      ? {
          window: plan.window,
          fullState: plan.fullState,
          timeline,
          heroes,
          changedAfter: earlierStays.get(plan.room.roomKey) ?? since,
        }
      : [],
  );
  // Aggregations are bundled only after a gap. A client that has every event computes its own.
  const toBundle = rooms.flatMap(({ plan, timeline }) =>
    timeline.limited || plan.window?.after === 0 ? timeline.events : [],
  );
  const upTo = Math.max(...plans.map(({ window }) => window?.upTo ?? 0));
  const [stateRows, large, bundle] = await Promise.all([
    db.run(readStateRows(request, isLarge ? [] : needs)),
    isLarge && needs[0] ? readLargeState(request, needs[0]) : undefined,
    db.run(readTimelineBundles({ viewer, ignored, upTo }, toBundle, plans.length)),
  ]);

  const read = rooms.map(async ({ plan, timeline, senders, heroes }) => {
    const { roomId, isPartial } = plan.room;
    const rows = [...(large?.rows ?? stateRows.get(roomId) ?? []), ...senders];
    if (isPartial && loadsMembersLazily(request))
      rows.push(
        ...(await readOmittedSenders({ db, viewer: viewerOf(request) }, timeline.events, rows)),
      );
    const bundled = { ...timeline, events: timeline.events.map(bundle) };
    const chosen = chooseState(request, { rows, timeline: bundled, upTo: plan.window?.upTo ?? 0 });
    const laterMember = laterMembers.get(roomId)?.[0];
    return {
      plan,
      ...(laterMember && plan.room.memberPosition > (plan.window?.upTo ?? 0)
        ? withLaterMember(request, chosen, see(laterMember, viewer.userId))
        : chosen),
      moreState: large?.rest,
      strippedState: stripped.get(roomId) ?? [],
      summary: summaryIsDue(plan) ? summaryOf(plan.room, heroes) : undefined,
      accountData: isNew(plan) ? accountData.filter((event) => event.roomId === roomId) : undefined,
    };
  });
  return Promise.all(read);
}

type TimelineAndState = Pick<RoomUpdate, "timeline" | "state">;

/** Adds a member event from after the user was joined, such as a rejected invite or a later ban. */
function withLaterMember(
  request: SyncRequest,
  { timeline, state }: TimelineAndState,
  laterMember: SeenEvent,
): TimelineAndState {
  const inTimeline =
    timelineLimit(request) > 0 && passesFilter(laterMember, request.filter.room?.timeline);
  const inState = request.stateField !== "state" || !inTimeline;
  const isOwnMember = ({ pdu }: SeenEvent): boolean =>
    pdu.type === "m.room.member" && pdu.state_key === request.viewer.userId;
  return {
    timeline: inTimeline ? { ...timeline, events: [...timeline.events, laterMember] } : timeline,
    state: inState ? [...state.filter((seen) => !isOwnMember(seen)), laterMember] : state,
  };
}
