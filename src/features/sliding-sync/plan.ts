import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import type { RoomPlan } from "../sync/plan.ts";
import { positionOf, type SentRoom } from "./connection.ts";
import type { FirstRead } from "./first-read.ts";
import { type RoomConfig, type Scope, sinceIn, type SlidingRequest } from "./request.ts";
import { mayMatchMembers, notCoveredBy, type StatePattern, unionOf } from "./required-state.ts";

/** Rooms beyond either limit are deferred to the next response, which is then sent at once. */
const ROOMS_PER_RESPONSE = 1000;
const LOOKUPS_PER_RESPONSE = 25_000;

/** A selected room, with the configs of all the lists and subscriptions that select it combined. */
interface Match extends RoomConfig {
  room: SyncRoom;
  lists: string[];
  subscribed: boolean;
}

/** How a room differs from what the client holds, and so what must be read for it. */
export interface SlidingPlan extends RoomPlan, Match {
  /** What the client was sent before. Undefined if the room is to be sent as `initial`. */
  sent: SentRoom | undefined;
  /** The stream position up to which the client has the room. */
  after: number;
  isDirect: boolean;
  /** The client wants more timeline events than it has. `addedState` is newly required state. */
  expands: boolean;
  addedState: StatePattern[];
  /** The room's unread counts or `is_dm` changed, which must be sent even if there is no event. */
  metadataChanged: boolean;
  /** The position after which to read the room's receipts. Undefined if the first read has them. */
  receiptsAfter: number | undefined;
  /** Whether the room may have anything to send. */
  isDue: boolean;
}

export const inScope = (scope: Scope | undefined, { room, lists, subscribed }: Match): boolean =>
  scope !== undefined &&
  (lists.some((name) => scope.lists?.includes(name) ?? true) ||
    (subscribed && (scope.rooms?.includes(room.roomId) ?? true)));

/** Plans the selected rooms, and defers those that do not fit in one response. */
export function planRooms(
  request: SlidingRequest,
  firstRead: FirstRead,
): { plans: SlidingPlan[]; deferred: SlidingPlan[] } {
  const plans: SlidingPlan[] = [];
  const deferred: SlidingPlan[] = [];
  let rooms = 0;
  let lookups = 0;
  for (const match of matchRooms(request, firstRead)) {
    if (awaitsMembers(request, match)) continue;
    const plan = planRoom(request, firstRead, match);
    if (plan.isDue) {
      if (rooms >= ROOMS_PER_RESPONSE || lookups >= LOOKUPS_PER_RESPONSE) {
        deferred.push(plan);
        continue;
      }
      rooms++;
      lookups += plan.timelineLimit + plan.requiredState.length;
    }
    plans.push(plan);
  }
  return { plans, deferred };
}

/** A client that requires other members is sent a room with partial state only once that is whole. */
const awaitsMembers = ({ viewer }: SlidingRequest, { room, requiredState }: Match): boolean =>
  room.isPartial === 1 &&
  room.membership === "join" &&
  requiredState.some((pattern) => mayMatchMembers(pattern) && pattern[1] !== viewer.userId);

function matchRooms({ config, connection }: SlidingRequest, firstRead: FirstRead): Match[] {
  const { lists: windows, rooms } = firstRead.selection ?? {
    lists: connection.lists,
    rooms: firstRead.changes.rooms,
  };
  const listed = [...config.lists].map(([name, roomConfig]) => ({
    name,
    roomConfig,
    keys: new Set(windows.get(name)?.rooms),
  }));
  const combined = new Map<string, RoomConfig>();
  return rooms.flatMap((room) => {
    const own = listed.filter(({ keys }) => keys.has(room.roomKey));
    const subscription = config.subscriptions.get(room.roomId);
    const roomConfigs = [
      ...own.map(({ roomConfig }) => roomConfig),
      ...(subscription ? [subscription] : []),
    ];
    if (roomConfigs.length === 0) return [];
    const lists = own.map(({ name }) => name);
    const key = JSON.stringify([lists, subscription && room.roomId]);
    const roomConfig = combined.get(key) ?? {
      timelineLimit: Math.max(...roomConfigs.map(({ timelineLimit }) => timelineLimit)),
      requiredState: unionOf(roomConfigs.map(({ requiredState }) => requiredState)),
    };
    combined.set(key, roomConfig);
    return { ...roomConfig, room, lists, subscribed: subscription !== undefined };
  });
}

function planRoom(request: SlidingRequest, firstRead: FirstRead, match: Match): SlidingPlan {
  const { room } = match;
  const section = room.membership === "ban" ? "leave" : room.membership;
  const held = request.connection.rooms.get(room.roomKey);
  const reached = sinceIn(request, room.roomKey);
  const heldUpTo = positionOf(held?.events, reached) ?? 0;
  const continues = held?.inside === true && room.joinedSince <= heldUpTo;
  const stayed = room.joinedSince > heldUpTo || continues;
  const inside = section === "join" || (section === "leave" && !room.forgotten && stayed);
  const isInitial = inside ? !continues : section !== "leave" && room.memberPosition > heldUpTo;
  const sent = isInitial ? undefined : held;
  const after = sent ? heldUpTo : 0;

  const isDirect = firstRead.selection?.direct.has(room.roomId) ?? held?.isDirect ?? false;
  const expands = inside && sent !== undefined && match.timelineLimit > sent.depth;
  const addedState = inside && sent ? notCoveredBy(match.requiredState, sent.requiredState) : [];
  const { receipts } = firstRead.changes;
  const hasRead = (): boolean =>
    sent?.events === "live" && receipts
      ? (receipts.get(room.roomId) ?? []).some(({ userId }) => userId === request.viewer.userId)
      : room.position > after;
  const recountedTo = sent?.recounts ?? positionOf(sent?.events, request.since) ?? 0;
  const isRecounted = section === "join" && (room.recountPosition > recountedTo || hasRead());
  const metadataChanged = isDirect !== sent?.isDirect || isRecounted;
  const changedAt = Math.max(
    room.memberPosition,
    section === "join" ? Math.max(room.eventPosition, room.statePosition) : 0,
  );
  const upTo = Math.min(room.joinedUntil, firstRead.head);
  const hasReceiptsTo = expands ? 0 : (positionOf(sent?.receipts, reached) ?? 0);
  const lacksReceipts =
    section === "join" &&
    inScope(request.config.receipts, match) &&
    room.position > hasReceiptsTo &&
    (expands || sent?.receipts !== "live" || !receipts);
  return {
    ...match,
    section,
    window: inside ? { roomKey: room.roomKey, after, upTo } : undefined,
    fullState: inside && !sent,
    sent,
    after,
    isDirect,
    expands,
    addedState,
    metadataChanged,
    receiptsAfter: lacksReceipts ? hasReceiptsTo : undefined,
    isDue:
      changedAt > after || expands || addedState.length > 0 || metadataChanged || lacksReceipts,
  };
}

/** Changes a plan to send the room again as `initial`, when its changes are too many to compute. */
export const asInitial = (plan: SlidingPlan): SlidingPlan =>
  plan.window
    ? {
        ...plan,
        window: { ...plan.window, after: 0 },
        fullState: true,
        sent: undefined,
        after: 0,
        expands: false,
        addedState: [],
        metadataChanged: true,
      }
    : plan;
