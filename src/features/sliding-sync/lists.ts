// Which rooms a request's lists and subscriptions select.
import { SLIDING_LIMITS } from "../../platform/limits/sliding-sync.ts";
import type { AccountDataEvent } from "../../store/account-data.ts";
import { listDirectRooms, listSubscribedRooms, readRoomList } from "../../store/room-lists.ts";
import { type Query, together } from "../../store/sql.ts";
import type { SyncRoom } from "../../store/sync-rooms.ts";
import type { SentList } from "./connection.ts";
import type { List, SlidingRequest } from "./request.ts";

export interface Selection {
  lists: Map<string, SentList>;
  /** Subscriptions first, then each list in order. */
  rooms: SyncRoom[];
  direct: ReadonlySet<string>;
}

export function readSelection({ viewer, wishes, connection }: SlidingRequest): Query<Selection> {
  const keysWhere = (departed: boolean): number[] =>
    [...connection.rooms].flatMap(([key, room]) => (room.departed === departed ? key : []));
  const held = { current: keysWhere(false), departed: keysWhere(true) };
  const share = Math.floor(SLIDING_LIMITS.listedRooms / wishes.lists.size);
  const pages = [...wishes.lists].map(([name, { ranges, filters }]) => {
    const offset = Math.min(...ranges.map(([first]) => first), Number.MAX_SAFE_INTEGER);
    const end = Math.max(...ranges.map(([, last]) => last + 1), offset);
    const inRange = (index: number): boolean =>
      ranges.some(([first, last]) => first <= index && index <= last);
    return readRoomList(viewer, held, {
      filters,
      offset,
      limit: Math.min(end - offset, share),
    }).map(({ count, rooms }) => ({
      name,
      count,
      rooms: rooms.filter((_, at) => inRange(offset + at)),
    }));
  });
  return together({
    lists: together(pages),
    subscribed: listSubscribedRooms(viewer, held, [...wishes.subscriptions.keys()]),
    direct: listDirectRooms(viewer.userKey),
  }).map(({ lists, subscribed, direct }) => {
    const all = [...subscribed, ...lists.flatMap(({ rooms }) => rooms)];
    return {
      lists: new Map(
        lists.map(({ name, count, rooms }) => [
          name,
          { count, rooms: rooms.map(({ roomKey }) => roomKey).sort((a, b) => a - b) },
        ]),
      ),
      rooms: [...new Map(all.map((room) => [room.roomKey, room])).values()],
      direct,
    };
  });
}

const LISTING_TYPES = new Set([
  "m.direct",
  "m.tag",
  "m.ignored_user_list",
  "m.invite_permission_config",
]);

/**
 * Whether a request that is the same as the last would select the same rooms, judging only by what
 * changed. This is what spares an ordinary poll from going through all of the user's rooms.
 */
export function selectionStands(
  { wishes, connection, since = 0 }: SlidingRequest,
  { rooms, accountData }: { rooms: readonly SyncRoom[]; accountData: readonly AccountDataEvent[] },
): boolean {
  const leavesAlone = (room: SyncRoom, list: List, sent: SentList | undefined): boolean => {
    const { filters, ranges } = list;
    const goesByState = filters.is_encrypted !== undefined || filters.spaces !== undefined;
    if (!sent || (goesByState && room.statePosition > since)) return false;
    if (room.eventPosition <= since || sent.rooms.length === sent.count) return true;
    // A room that is already among the first few only changes places with the others there.
    return ranges.length === 1 && ranges[0]?.[0] === 0 && sent.rooms.includes(room.roomKey);
  };
  // Only the lists can say whether a room that the user is not joined to is selected.
  const needsLists = ({ type, roomId }: AccountDataEvent): boolean =>
    LISTING_TYPES.has(type) ||
    (roomId !== undefined && !rooms.some((room) => room.roomId === roomId));
  return (
    !accountData.some(needsLists) &&
    rooms.every(
      (room) =>
        room.memberPosition <= since &&
        [...wishes.lists].every(([name, list]) =>
          leavesAlone(room, list, connection.lists.get(name)),
        ),
    )
  );
}
