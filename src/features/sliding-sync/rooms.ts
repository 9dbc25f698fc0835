import type { StateKey } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { type EventView, viewEventsByKey } from "../../store/event-views.ts";
import { joinedRoomsAmong } from "../../store/joined-rooms.ts";
import { countUnread, type UnreadCount } from "../../store/notifications.ts";
import { known, type Query, together } from "../../store/sql.ts";
import { listRemovedState, searchState, type StateView } from "../../store/state-views.ts";
import type { SyncRoom } from "../../store/sync-rooms.ts";
import { windowTable } from "../../store/timelines.ts";
import { readBundles } from "../relations/bundles.ts";
import { see, type SeenEvent, seeTimeline } from "../rooms/read/seen-events.ts";
import { chunks, roomsPerCall } from "../sync/calls.ts";
import { readStrippedState } from "../sync/stripped-state.ts";
import { readHeroes } from "../sync/summary.ts";
import { byRoom, readLatestRows, takeLatest, type Timeline } from "../sync/timeline.ts";
import type { SlidingPlan } from "./plan.ts";
import type { SlidingRequest } from "./request.ts";
import { isLazy, MEMBER } from "./required-state.ts";
import {
  loadsLazily,
  searchesForMembers,
  searchesForRequired,
  stateChanged,
  usersShownIn,
} from "./state.ts";
import type { Survey } from "./survey.ts";

/** All that a sliding sync has read about one room. */
export interface RoomReading {
  plan: SlidingPlan;
  timeline: Timeline;
  /** The users that a lazy client needs member events for. */
  shown: Set<string>;
  /** More than the client lacks: `chooseState` picks from it. */
  state: SeenEvent<StateView>[];
  removed: StateKey[];
  heroes: UserId[] | undefined;
  strippedState: JsonObject[] | undefined;
  /** A member event from after the user's stay, such as a rejected invite or a later ban. */
  exit: SeenEvent | undefined;
  unread: UnreadCount[];
}

/** Groups rooms into calls. Those in one call have the same timeline limit. */
export const shareOut = (plans: readonly SlidingPlan[]): SlidingPlan[][] =>
  [...Map.groupBy(plans, ({ timelineLimit }) => timelineLimit)].flatMap(([limit, group]) =>
    chunks(group, roomsPerCall(limit)),
  );

/** A client that has just turned lazy needs the senders of the events that it already has. */
const looksBack = ({ expands, addedState }: SlidingPlan): boolean =>
  expands || addedState.some(isLazy);

const wasSurveyed = ({ changes }: Survey, plan: SlidingPlan): boolean =>
  changes.latest !== undefined &&
  plan.section === "join" &&
  plan.sent?.events === "live" &&
  !looksBack(plan);

/** The first of two steps. Neither has a statement for rooms whose only news is messages. */
export function readRooms(
  request: SlidingRequest,
  survey: Survey,
  plans: readonly SlidingPlan[],
): Query<RoomReading[]> {
  const { viewer } = request;
  const { changes, head } = survey;
  const roomsWhere = (test: (plan: SlidingPlan) => boolean): SyncRoom[] =>
    plans.filter(test).map(({ room }) => room);
  const limit = plans[0]?.timelineLimit ?? 0;
  const windows = plans.flatMap((plan) =>
    plan.window && limit > 0 && !wasSurveyed(survey, plan)
      ? { ...plan.window, after: looksBack(plan) ? 0 : plan.after }
      : [],
  );
  const uncounted = roomsWhere(
    ({ section, room }) => section === "join" && !changes.unread.has(room.roomId),
  ).map(({ roomKey }) => roomKey);
  const exited = roomsWhere(
    ({ section, room, window }) => section === "leave" && room.memberPosition > (window?.upTo ?? 0),
  );
  const needsHeroes = (plan: SlidingPlan): boolean =>
    plan.section === "join" && plan.room.namedBy !== "name" && stateChanged(plan);

  return together({
    latest:
      windows.length > 0
        ? readLatestRows(viewer, {
            windows: windowTable(windows),
            limit,
            filter: undefined,
            withSenders: false,
          })
        : known(undefined),
    state: searchState(viewer, plans.flatMap(searchesForRequired)).map(byRoom),
    removed: listRemovedState(
      plans.flatMap((plan) => (plan.sent && plan.window && stateChanged(plan) ? plan.window : [])),
    ),
    heroes: readHeroes(viewer.userId, roomsWhere(needsHeroes)),
    stripped: readStrippedState(
      viewer,
      roomsWhere(({ section, sent }) => !sent && (section === "invite" || section === "knock")),
    ),
    exits: viewEventsByKey(viewer, new Set(exited.map(({ memberKey }) => memberKey))).map(byRoom),
    unread:
      uncounted.length > 0
        ? countUnread(viewer.userKey, joinedRoomsAmong(viewer.userKey, uncounted), head)
        : known(undefined),
  }).map(({ latest, state, removed, heroes, stripped, exits, unread }) =>
    plans.map((plan) => {
      const { roomId, roomKey } = plan.room;
      const rows = (wasSurveyed(survey, plan) ? changes.latest : latest)?.events.get(roomId) ?? [];
      const timelineOf = (views: readonly EventView[]): Timeline =>
        buildTimeline(views, { viewer: viewer.userId, ignored: survey.ignored, limit });
      const timeline = timelineOf(
        plan.expands ? rows : rows.filter(({ position }) => position > plan.after),
      );
      const exit = exits.get(roomId)?.[0];
      return {
        plan,
        timeline,
        shown: usersShownIn(
          loadsLazily(plan) ? (looksBack(plan) ? timelineOf(rows) : timeline).events : [],
        ),
        state: (state.get(roomId) ?? []).map((view) => see(view, viewer.userId)),
        removed: removed.filter((key) => key.roomKey === roomKey),
        heroes: needsHeroes(plan) ? (heroes.get(roomKey) ?? []) : undefined,
        strippedState: stripped.get(roomId),
        exit: exit && see(exit, viewer.userId),
        unread: changes.unread.get(roomId) ?? unread?.get(roomId) ?? [],
      };
    }),
  );
}

function buildTimeline(
  rows: readonly EventView[],
  { limit, ...choices }: { viewer: UserId; ignored: ReadonlySet<string>; limit: number },
): Timeline {
  const { taken, limited } = takeLatest(rows, limit);
  const events = seeTimeline(taken, { ...choices, filter: undefined });
  return { events, limited: limited && limit > 0 };
}

/** The second step: the members and the aggregations that the timelines and heroes call for. */
export function completeRooms(
  { viewer }: SlidingRequest,
  survey: Survey,
  readings: readonly RoomReading[],
): Query<RoomReading[]> {
  // The survey has the senders as they were at `since`, which will do if no state has changed.
  const hasSenders = (plan: SlidingPlan): boolean =>
    wasSurveyed(survey, plan) && !stateChanged(plan);
  const searches = readings.flatMap(
    ({ plan, timeline: { limited }, shown, heroes = [], state }) => {
      if (hasSenders(plan)) return [];
      const users = new Set([...shown, ...heroes]);
      for (const { pdu } of state) if (pdu.type === MEMBER) users.delete(pdu.state_key ?? "");
      return searchesForMembers(plan, { users, limited });
    },
  );
  // A client that has been sent every event aggregates for itself.
  const toBundle = readings.flatMap(({ plan, timeline }) =>
    timeline.limited || plan.fullState || plan.expands ? timeline.events : [],
  );
  return together([
    searchState(viewer, searches).map(byRoom),
    readBundles({ viewer, ignored: survey.ignored, upTo: survey.head }, toBundle),
  ]).map(([members, bundle]) =>
    readings.map((reading) => {
      const { plan, timeline, state } = reading;
      const source = hasSenders(plan) ? survey.changes.latest?.senders : members;
      const views = source?.get(plan.room.roomId) ?? [];
      return {
        ...reading,
        timeline: { ...timeline, events: timeline.events.map(bundle) },
        state: [...state, ...views.map((view) => see(view, viewer.userId))],
      };
    }),
  );
}
