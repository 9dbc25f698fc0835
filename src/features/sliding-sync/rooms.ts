import { readHeroes } from "../../core/timeline/heroes.ts";
import { readOwnMembers, readStrippedState } from "../../core/timeline/stripped-state.ts";
import { see, type SeenEvent, seeTimeline } from "../../core/timeline/visibility.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { StateKey } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { Receipt } from "../../protocol/receipts.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import { known, together } from "../../store/database/sql.ts";
import { listEarliestReceipts } from "../../store/ephemeral/receipts.ts";
import { NOTHING_UNREAD, type RoomUnread } from "../../store/push/unread-counts.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import { byRoom, type EventView } from "../../store/timeline/event-views.ts";
import { windowTable } from "../../store/timeline/latest-events.ts";
import { listRemovedState, searchState, type StateView } from "../../store/timeline/state-views.ts";
import { readOmittedSenders } from "../sync/omitted-senders.ts";
import { readRoomGroups, roomsPerCall } from "../sync/room-groups.ts";
import {
  readLargeTimeline,
  readLatestRows,
  readTimelineBundles,
  takeLatest,
  type Timeline,
} from "../sync/timeline.ts";
import type { FirstRead } from "./first-read.ts";
import { readLargeState } from "./large-state.ts";
import { asInitial, type SlidingPlan } from "./plan.ts";
import type { SlidingRequest } from "./request.ts";
import { isLazy, MEMBER } from "./required-state.ts";
import { readExtras, type RoomExtras } from "./room-extras.ts";
import {
  loadsLazily,
  searchesForMembers,
  searchesForRequired,
  stateChanged,
  usersShownIn,
} from "./state.ts";

/** All that a sliding sync has read about one room. */
export interface RoomData {
  plan: SlidingPlan;
  timeline: Timeline;
  /** The users whose member events a lazy-loading client needs. */
  shown: Set<string>;
  /** The state that was read. `chooseState` picks from it what the client lacks. */
  state: SeenEvent<StateView>[];
  /** For a large room, the rest of its required state, which is read as the reply is sent. */
  moreState: AsyncIterable<SeenEvent> | undefined;
  removed: StateKey[];
  heroes: UserId[] | undefined;
  strippedState: JsonObject[] | undefined;
  /** A member event from after the user was joined, such as a rejected invite or a later ban. */
  laterMember: SeenEvent | undefined;
  unread: RoomUnread;
  /** The receipts after the plan's `receiptsAfter`. */
  receipts: Receipt[];
  /** If they are too many for one response, the position from which the next goes on. */
  receiptsCutAt: number | undefined;
}

export type RoomEvents = Omit<RoomData, "receipts" | "receiptsCutAt" | "unread">;

/** The most timeline events that are read in the same call as required state. */
const EVENTS_BESIDE_STATE = 40;

/** About how many bytes a receipt adds to a response. */
const RECEIPT_BYTES = 200;

/** About how many bytes a room adds to a response. A large room fills a page by itself. */
export function sizeOf({
  plan,
  timeline,
  state,
  laterMember,
  moreState,
  ...reading
}: RoomData): number {
  if (moreState) return PAGE_LIMITS.bytes;
  const lengthOf = ({ view, relations }: SeenEvent): number =>
    view.json.length +
    (view.replaced?.length ?? 0) +
    (view.redaction?.length ?? 0) +
    (relations ? JSON.stringify(relations).length : 0);
  return [...timeline.events, ...state, ...(laterMember ? [laterMember] : [])].reduce(
    (sum, seen) => sum + lengthOf(seen),
    JSON.stringify(reading.strippedState ?? []).length + reading.receipts.length * RECEIPT_BYTES,
  );
}

/**
 * Yields the rooms, reading a few calls ahead of the caller. The rooms of one call share a timeline
 * limit.
 */
export async function* readRooms(
  request: SlidingRequest,
  firstRead: FirstRead,
  { plans, ahead }: { plans: readonly SlidingPlan[]; ahead: Promise<Partial<RoomExtras>> },
): AsyncGenerator<RoomData> {
  const roomGroups = [...Map.groupBy(plans, ({ timelineLimit }) => timelineLimit)].flatMap(
    ([limit, group]) => pagesOf(group, roomsPerCall(limit)),
  );
  const rooms = readRoomGroups(roomGroups, {
    read: async (roomGroup) =>
      completeRooms(
        request,
        firstRead,
        await beginRooms(request, firstRead, { plans: roomGroup, isLarge: false }),
      ),
    async readLarge(plan) {
      const begun = await beginRooms(request, firstRead, {
        plans: [asInitial(plan)],
        isLarge: true,
      });
      const [reading] = (await withBundles(request, firstRead, begun)) as [RoomEvents];
      return { ...reading, ...(await readLargeState(request, reading)) };
    },
    readExtras: async (roomGroup) =>
      readExtras(request, firstRead, { plans: roomGroup, ahead: await ahead }),
  });
  for await (const [reading, { receipts, unread }] of rooms) {
    const { roomId, roomKey } = reading.plan.room;
    const { receipts: latest = [], earlier } = receipts.get(roomId) ?? {};
    const page =
      earlier &&
      (await request.server.db.run(listEarliestReceipts(request.viewer.userId, earlier)));
    yield {
      ...reading,
      state: await withOmittedSenders(request, reading),
      receipts: [...(page?.receipts ?? []), ...latest],
      receiptsCutAt: page?.rest?.after,
      unread: unread.get(roomKey) ?? NOTHING_UNREAD,
    };
  }
}

async function withOmittedSenders(
  { server: { db }, viewer }: SlidingRequest,
  { plan, timeline, state }: RoomEvents,
): Promise<RoomEvents["state"]> {
  if (!plan.room.isPartial || !loadsLazily(plan)) return state;
  const held = state.map(({ view }) => view);
  const omitted = await readOmittedSenders({ db, viewer }, timeline.events, held);
  return [...state, ...omitted.map((view) => see(view, viewer.userId))];
}

/**
 * Whether events that the client already has must be read again: to expand its timeline, or for
 * their senders if it has just asked for lazy loading.
 */
const looksBack = ({ expands, addedState }: SlidingPlan): boolean =>
  expands || addedState.some(isLazy);

const isInFirstRead = ({ changes }: FirstRead, plan: SlidingPlan): boolean =>
  changes.latest !== undefined &&
  plan.section === "join" &&
  plan.sent?.events === "live" &&
  !looksBack(plan);

/**
 * The first of two steps: timelines, heroes and required state. Neither step runs a statement for
 * rooms whose only news is messages.
 */
async function beginRooms(
  { server: { db }, viewer }: SlidingRequest,
  firstRead: FirstRead,
  { plans, isLarge }: { plans: readonly SlidingPlan[]; isLarge: boolean },
): Promise<RoomEvents[]> {
  const { changes } = firstRead;
  const roomsWhere = (test: (plan: SlidingPlan) => boolean): SyncRoom[] =>
    plans.filter(test).map(({ room }) => room);
  const limit = plans[0]?.timelineLimit ?? 0;
  const windows = plans.flatMap((plan) =>
    plan.window && limit > 0 && !isInFirstRead(firstRead, plan)
      ? { ...plan.window, after: looksBack(plan) ? 0 : plan.after }
      : [],
  );
  const withLaterMembers = roomsWhere(
    ({ section, room, window }) => section === "leave" && room.memberPosition > (window?.upTo ?? 0),
  );
  const needsHeroes = (plan: SlidingPlan): boolean =>
    plan.section === "join" && plan.room.namedBy !== "name" && stateChanged(plan);

  const readTimelines = isLarge ? readLargeTimeline : readLatestRows;
  const wanted = { windows: windowTable(windows), rooms: windows.length, limit, filter: undefined };

  // Building either query can throw `TooMuch`, so both are built before either runs.
  const ofEvents = together({
    latest:
      windows.length > 0
        ? readTimelines(viewer, { ...wanted, withSenders: false })
        : known(undefined),
    heroes: readHeroes(viewer.userId, roomsWhere(needsHeroes)),
    stripped: readStrippedState(
      viewer,
      roomsWhere(({ section, sent }) => !sent && (section === "invite" || section === "knock")),
    ),
    laterMembers: readOwnMembers(viewer, withLaterMembers),
    removed: listRemovedState(
      plans.flatMap((plan) => (plan.sent && plan.window && stateChanged(plan) ? plan.window : [])),
    ),
  });
  const ofState = searchState(viewer, isLarge ? [] : plans.flatMap(searchesForRequired)).map(
    byRoom,
  );
  // Either may read much of what one call may, unless the rooms are new and have few events.
  const sharesCall =
    plans.length * (limit + 1) <= EVENTS_BESIDE_STATE && plans.every(({ sent }) => !sent);
  const [{ latest, heroes, stripped, laterMembers, removed }, state] = await (sharesCall
    ? db.batch([ofEvents, ofState])
    : Promise.all([db.run(ofEvents), db.run(ofState)]));

  return plans.map((plan) => {
    const { roomId, roomKey } = plan.room;
    const rows =
      (isInFirstRead(firstRead, plan) ? changes.latest : latest)?.events.get(roomId) ?? [];
    const timelineOf = (views: readonly EventView[]): Timeline =>
      buildTimeline(views, { viewer: viewer.userId, ignored: firstRead.ignored, limit });
    const timeline = timelineOf(
      plan.expands ? rows : rows.filter(({ position }) => position > plan.after),
    );
    const laterMember = laterMembers.get(roomId)?.[0];
    return {
      plan,
      timeline: latest?.cut.has(roomId) ? { ...timeline, limited: true } : timeline,
      shown: usersShownIn(
        loadsLazily(plan) ? (looksBack(plan) ? timelineOf(rows) : timeline).events : [],
      ),
      state: (state.get(roomId) ?? []).map((view) => see(view, viewer.userId)),
      moreState: undefined,
      removed: removed.filter((key) => key.roomKey === roomKey),
      heroes: needsHeroes(plan) ? (heroes.get(roomKey) ?? []) : undefined,
      strippedState: stripped.get(roomId),
      laterMember: laterMember && see(laterMember, viewer.userId),
    };
  });
}

function buildTimeline(
  rows: readonly EventView[],
  { limit, ...choices }: { viewer: UserId; ignored: ReadonlySet<string>; limit: number },
): Timeline {
  const { taken, limited } = takeLatest(rows, limit);
  const events = seeTimeline(taken, { ...choices, filter: undefined });
  return { events, limited: limited && limit > 0 };
}

/**
 * The second step: the member events and bundled aggregations that the timelines and heroes need.
 */
async function completeRooms(
  request: SlidingRequest,
  firstRead: FirstRead,
  readings: readonly RoomEvents[],
): Promise<RoomEvents[]> {
  const { server, viewer } = request;
  // The first read has the senders as they were at `since`, which is enough if no state changed.
  const hasSenders = (plan: SlidingPlan): boolean =>
    isInFirstRead(firstRead, plan) && !stateChanged(plan);
  const searches = readings.flatMap(
    ({ plan, timeline: { limited }, shown, heroes = [], state }) => {
      if (hasSenders(plan)) return [];
      const users = new Set([...shown, ...heroes]);
      for (const { pdu } of state) if (pdu.type === MEMBER) users.delete(pdu.state_key ?? "");
      return searchesForMembers(plan, { users, limited });
    },
  );
  const [members, bundled] = await Promise.all([
    server.db.run(searchState(viewer, searches).map(byRoom)),
    withBundles(request, firstRead, readings),
  ]);
  return bundled.map((reading) => {
    const { plan, state } = reading;
    const source = hasSenders(plan) ? firstRead.changes.latest?.senders : members;
    const views = source?.get(plan.room.roomId) ?? [];
    return { ...reading, state: [...state, ...views.map((view) => see(view, viewer.userId))] };
  });
}

async function withBundles(
  { server, viewer }: SlidingRequest,
  { ignored, head }: FirstRead,
  readings: readonly RoomEvents[],
): Promise<RoomEvents[]> {
  // Aggregations are bundled only after a gap. A client that has every event computes its own.
  const events = readings.flatMap(({ plan, timeline }) =>
    timeline.limited || plan.fullState || plan.expands ? timeline.events : [],
  );
  const bundle = await server.db.run(
    readTimelineBundles({ viewer, ignored, upTo: head }, events, readings.length),
  );
  return readings.map((reading) => ({
    ...reading,
    timeline: { ...reading.timeline, events: reading.timeline.events.map(bundle) },
  }));
}
