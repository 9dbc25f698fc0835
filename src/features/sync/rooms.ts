import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { viewEventsByKey } from "../../store/event-views.ts";
import { known } from "../../store/sql.ts";
import { windowTable } from "../../store/timelines.ts";
import { readBundles } from "../relations/bundles.ts";
import { passesFilter, see, type SeenEvent } from "../rooms/read/seen-events.ts";
import { type AccountDataEvent, readRoomAccountData } from "../user-data/account-data.ts";
import { chunks, roomsPerCall } from "./calls.ts";
import type { RoomPlan } from "./plan.ts";
import { type SyncRequest, timelineLimit, viewerOf } from "./request.ts";
import { chooseState, readStateRows } from "./state.ts";
import { readStrippedState } from "./stripped-state.ts";
import { readHeroes, summaryOf } from "./summary.ts";
import { buildTimeline, byRoom, type LatestRows, readLatest, type Timeline } from "./timeline.ts";

/** All that a sync has read about one room. */
export interface RoomUpdate {
  plan: RoomPlan;
  timeline: Timeline;
  state: SeenEvent[];
  strippedState: JsonObject[];
  summary: JsonObject | undefined;
  /** Only for a room that is new to the client. Changes come with the rest of the account data. */
  accountData: AccountDataEvent[] | undefined;
}

/** What the first batch of a sync found out. */
export interface Known {
  ignored: ReadonlySet<string>;
  /** The timelines of all rooms that the user was in throughout, unless there were too many. */
  ongoing: LatestRows | undefined;
}

const CALLS_AT_ONCE = 6;

export async function readRooms(
  request: SyncRequest,
  plans: readonly RoomPlan[],
  alreadyKnown: Known,
): Promise<RoomUpdate[]> {
  const updates: RoomUpdate[] = [];
  for (const wave of chunks(chunks(plans, roomsPerCall(timelineLimit(request))), CALLS_AT_ONCE)) {
    const read = await Promise.all(wave.map((chunk) => readChunk(request, chunk, alreadyKnown)));
    updates.push(...read.flat());
  }
  return updates;
}

const stateIsDue = ({ room, window, fullState }: RoomPlan): boolean =>
  window !== undefined && (fullState || room.statePosition > window.after);

const summaryIsDue = (plan: RoomPlan): boolean => plan.section === "join" && stateIsDue(plan);

/** Two round trips, and none for rooms that have only new messages and were not cut short. */
async function readChunk(
  request: SyncRequest,
  plans: readonly RoomPlan[],
  { ignored, ongoing }: Known,
): Promise<RoomUpdate[]> {
  const { server, viewer, since } = request;
  const roomsWhere = (test: (plan: RoomPlan) => boolean): RoomPlan["room"][] =>
    plans.filter(test).map(({ room }) => room);
  const isOngoing = (plan: RoomPlan): boolean =>
    ongoing !== undefined && plan.section === "join" && plan.window?.after === since;
  const isNew = (plan: RoomPlan): boolean => plan.fullState && since !== undefined;
  const windows = plans.flatMap((plan) => (isOngoing(plan) ? [] : (plan.window ?? [])));
  const departed = roomsWhere(({ section }) => section === "leave");

  const { latest, heroes, stripped, exits, accountData } = await server.db.batch({
    latest: windows.length > 0 ? readLatest(request, windowTable(windows)) : known(undefined),
    heroes: readHeroes(
      viewer.userId,
      roomsWhere((plan) => summaryIsDue(plan) && !plan.room.namedBy),
    ),
    stripped: readStrippedState(
      viewer,
      roomsWhere(({ section }) => section === "invite" || section === "knock"),
    ),
    exits: viewEventsByKey(
      viewerOf(request),
      new Set(departed.map(({ memberKey }) => memberKey)),
    ).map(byRoom),
    accountData: readRoomAccountData(
      viewer.userKey,
      roomsWhere(isNew).map(({ roomId }) => roomId),
    ),
  });
  const rooms = plans.map((plan) => {
    const source = isOngoing(plan) ? ongoing : latest;
    const rows = source?.events.get(plan.room.roomId) ?? [];
    return {
      plan,
      timeline: buildTimeline(request, plan, { rows, ignored }),
      senders: source?.senders.get(plan.room.roomId) ?? [],
      heroes: heroes.get(plan.room.roomKey) ?? ([] as UserId[]),
    };
  });

  const needs = rooms.flatMap(({ plan, timeline, heroes }) =>
    plan.window && stateIsDue(plan)
      ? { window: plan.window, fullState: plan.fullState, timeline, heroes }
      : [],
  );
  // A client that has been sent every event aggregates for itself.
  const toBundle = rooms.flatMap(({ plan, timeline }) =>
    timeline.limited || plan.window?.after === 0 ? timeline.events : [],
  );
  const upTo = Math.max(...plans.map(({ window }) => window?.upTo ?? 0));
  const [stateRows, bundle] = await server.db.batch([
    readStateRows(request, needs),
    readBundles({ viewer, ignored, upTo }, toBundle),
  ]);

  return rooms.map(({ plan, timeline, senders, heroes }) => {
    const { roomId } = plan.room;
    const rows = [...(stateRows.get(roomId) ?? []), ...senders];
    const bundled = { ...timeline, events: timeline.events.map(bundle) };
    const story = chooseState(request, { rows, timeline: bundled, upTo: plan.window?.upTo ?? 0 });
    const exit = exits.get(roomId)?.[0];
    return {
      plan,
      ...(exit && plan.room.memberPosition > (plan.window?.upTo ?? 0)
        ? withExit(request, story, see(exit, viewer.userId))
        : story),
      strippedState: stripped.get(roomId) ?? [],
      summary: summaryIsDue(plan) ? summaryOf(plan.room, heroes) : undefined,
      accountData: isNew(plan) ? accountData.filter((event) => event.roomId === roomId) : undefined,
    };
  });
}

type Story = Pick<RoomUpdate, "timeline" | "state">;

/** Adds a member event from after the user's stay, such as a rejected invite or a later ban. */
function withExit(request: SyncRequest, { timeline, state }: Story, exit: SeenEvent): Story {
  const inTimeline =
    timelineLimit(request) > 0 && passesFilter(exit, request.filter.room?.timeline);
  const inState = request.stateField !== "state" || !inTimeline;
  const isOwnMember = ({ pdu }: SeenEvent): boolean =>
    pdu.type === "m.room.member" && pdu.state_key === request.viewer.userId;
  return {
    timeline: inTimeline ? { ...timeline, events: [...timeline.events, exit] } : timeline,
    state: inState ? [...state.filter((seen) => !isOwnMember(seen)), exit] : state,
  };
}
