// A sliding sync connection records what the client has been sent. It is stored relative to the
// stream positions in the client's `pos`, so a response that only advances those positions, as a
// message does, needs no write.
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { StickyCursor } from "../../store/room/sticky-events.ts";
import type { StatePattern } from "./required-state.ts";

/** The lazily loaded members that a connection remembers having sent. Others are sent again. */
const REMEMBERED_MEMBERS = 500;

/**
 * How far a client has got in a stream. "live" means up to its `pos`, and a number is the position
 * at which it stopped following.
 */
export type Cursor = "live" | number;

export const positionOf = (cursor: Cursor | undefined, since = 0): number | undefined =>
  cursor === "live" ? since : cursor;

/** Advances a cursor after a response. A stream that was never followed stays undefined. */
export const nextCursor = (
  cursor: Cursor | undefined,
  { follows, since }: { follows: boolean; since: number | undefined },
): Cursor | undefined => (follows ? "live" : positionOf(cursor, since));

export interface SentRoom {
  events: Cursor;
  accountData: Cursor | undefined;
  receipts: Cursor | undefined;
  typing: Cursor | undefined;
  /**
   * Set while the room is not followed: the position up to which the client has every recount of
   * its unread notifications. News carries no recounts, so this may be behind `events`.
   */
  recounts?: number;
  /** The client has its members' profiles. Changes to those reach it wherever the room is. */
  hasProfiles?: true;
  /** The client has the room's state and timeline, and not just an invite, a knock or a leave. */
  inside: boolean;
  departed: boolean;
  isDirect: boolean;
  /** The client has at least this many of the room's latest events, or all of them. */
  depth: number;
  requiredState: readonly StatePattern[];
}

export interface SentList {
  count: number;
  /** The keys of the rooms in the list's ranges, in ascending order. */
  rooms: number[];
}

export interface Connection {
  /** The fingerprint of the latest request, if that request was answered in full. */
  fingerprint: string | undefined;
  lists: Map<string, SentList>;
  rooms: Map<number, SentRoom>;
  accountData: Cursor | undefined;
  deviceLists: Cursor | undefined;
  threadSubscriptions: Cursor | undefined;
  /** What the latest request followed of profiles. See `profilesFollowedBy`. */
  profiles?: string;
  /**
   * Set while the client follows sticky events: the rooms in which it does not yet have all of those
   * up to its `pos`.
   */
  stickyBehind?: StickyCursor[];
  /**
   * By room key, the lazily loaded member events that the client has. See `memberMark`. They change
   * with many a message, so they are handed off and never saved. If lost, they are sent again.
   */
  members: Map<number, string[]>;
}

export const NEW_CONNECTION: Connection = {
  fingerprint: undefined,
  lists: new Map(),
  rooms: new Map(),
  accountData: undefined,
  deviceLists: undefined,
  threadSubscriptions: undefined,
  members: new Map(),
};

export const unknownPosition = (): MatrixError =>
  matrixError(400, "M_UNKNOWN_POS", "That position has expired. Start again without one");

type StoredRoom = Omit<SentRoom, "requiredState"> & { requiredState: number };

/**
 * A connection as stored. Most rooms have the same cursors and required state, so each distinct
 * description is stored once, with the keys of its rooms.
 */
interface Stored extends Omit<Connection, "lists" | "rooms" | "members"> {
  lists: [string, SentList][];
  states: (readonly StatePattern[])[];
  rooms: [StoredRoom, number[]][];
}

/** Serialises a connection. Equal connections give equal text, so a caller can skip the write. */
export function packConnection(connection: Connection): string {
  const { fingerprint, accountData, deviceLists, threadSubscriptions, profiles, stickyBehind } =
    connection;
  const rooms = [...connection.rooms].sort(([a], [b]) => a - b);
  const sets = new Set(rooms.map(([, room]) => room.requiredState));
  const alike = [...Map.groupBy(sets, (set) => JSON.stringify(set)).values()];
  const indices = new Map(alike.flatMap((group, index) => group.map((set) => [set, index])));
  const groups = Map.groupBy(rooms, ([, room]) =>
    JSON.stringify({ ...room, requiredState: indices.get(room.requiredState) }, ROOM_FIELDS),
  );
  const stored: Stored = {
    fingerprint,
    accountData,
    deviceLists,
    threadSubscriptions,
    profiles,
    stickyBehind,
    lists: [...connection.lists],
    states: alike.map(([set = []]) => set),
    rooms: [...groups].map(([text, group]) => [
      JSON.parse(text) as StoredRoom,
      group.map(([roomKey]) => roomKey),
    ]),
  };
  return JSON.stringify(stored);
}

/** Fixes the order in which a room's fields are serialised. */
const ROOM_FIELDS = Object.keys({
  events: true,
  accountData: true,
  receipts: true,
  typing: true,
  recounts: true,
  hasProfiles: true,
  inside: true,
  departed: true,
  isDirect: true,
  depth: true,
  requiredState: true,
} satisfies Record<keyof SentRoom, true>);

/** A connection's latest lazily loaded members, each as a room key and a mark. */
export type PackedMembers = [number, string][];

export const packMembers = ({ members }: Connection): PackedMembers =>
  [...members]
    .flatMap(([roomKey, marks]) => marks.map((mark): [number, string] => [roomKey, mark]))
    .slice(-REMEMBERED_MEMBERS);

export function unpackConnection(sent: string, members: PackedMembers = []): Connection {
  const { lists, states, rooms, ...rest } = JSON.parse(sent) as Stored;
  const marks = Map.groupBy(members, ([roomKey]) => roomKey);
  return {
    ...rest,
    lists: new Map(lists),
    rooms: new Map(
      rooms.flatMap(([stored, roomKeys]) => {
        const room = { ...stored, requiredState: states[stored.requiredState] ?? [] };
        return roomKeys.map((roomKey) => [roomKey, room]);
      }),
    ),
    members: new Map([...marks].map(([roomKey, own]) => [roomKey, own.map(([, mark]) => mark)])),
  };
}
