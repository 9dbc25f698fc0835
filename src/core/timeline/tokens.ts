// The sync and pagination tokens, which clients treat as opaque. Each starts with its kind and
// format version, and carries the epoch in which its positions were handed out.
import { invalidParam } from "../../protocol/errors.ts";
import {
  NO_ROOM_POSITIONS,
  positionIn,
  type RoomPositions,
} from "../../store/database/room-positions.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";
import type { UpdatePositions } from "../notifier/user-updates.ts";
import {
  eventKeyOf,
  isSynapseToDeviceToken,
  parseSynapseToken,
  SYNAPSE_EPOCH,
} from "./synapse-tokens.ts";

export interface SyncToken {
  epoch: string;
  /** The position in the one stream of everything that D1 holds. */
  position: number;
  /** The rooms in which the client has gone further. Only a read of D1 moves `position`. */
  roomPositions: RoomPositions;
  /** The device that was given the token, and its positions in the streams that D1 does not hold. */
  deviceKey: number;
  updates: UpdatePositions;
}

const SYNC_TOKEN = /^s1_([A-Za-z]+)((?:_\d{1,15}){5})((?:_\d{1,15}\.\d{1,15}){0,32})$/;
const SLIDING_TOKEN =
  /^p1_([A-Za-z]+)((?:_\d{1,15}){5})((?:_[A-Za-z]{1,20}){0,2})((?:_\d{1,15}\.\d{1,15}){0,32})(?:~([\w-]+))?$/;
const TO_DEVICE_TOKEN = /^d1_([A-Za-z]+)_(\d{1,15})_(\d{1,15})$/;
const HISTORY_TOKEN = /^h1_[A-Za-z]+_(\d{1,15})_(-?\d{1,15})$/;

const formatRoomPositions = (rooms: RoomPositions): string =>
  Array.from(rooms, ([roomKey, position]) => `_${roomKey}.${position}`).join("");

const parseRoomPositions = (text: string): RoomPositions =>
  new Map(text.matchAll(/(\d+)\.(\d+)/g).map(([, key, at]) => [Number(key), Number(at)]));

export function formatSyncToken(token: SyncToken): string {
  const { epoch, position, roomPositions, deviceKey, updates } = token;
  const numbers = [position, deviceKey, updates.toDevice, updates.typing, updates.keyCounts];
  return ["s1", epoch, ...numbers].join("_") + formatRoomPositions(roomPositions);
}

/** A token of Synapse's is one of another epoch: it acknowledges nothing, and gets a full sync. */
const FROM_SYNAPSE: SyncToken = {
  epoch: SYNAPSE_EPOCH,
  position: 0,
  roomPositions: NO_ROOM_POSITIONS,
  deviceKey: 0,
  updates: { toDevice: 0, typing: 0, keyCounts: 0 },
};

export function parseSyncToken(text: string): SyncToken {
  const ordering = parseSynapseToken(text);
  if (ordering !== undefined)
    return { ...FROM_SYNAPSE, position: eventKeyOf(Math.max(ordering, 0)) };
  const [, epoch, numbers = "", rooms = ""] = SYNC_TOKEN.exec(text) ?? [];
  if (!epoch) throw invalidParam("That is not a token from this server");
  const [, position = 0, deviceKey = 0, toDevice = 0, typing = 0, keyCounts = 0] = numbers
    .split("_")
    .map(Number);
  const updates = { toDevice, typing, keyCounts };
  return { epoch, position, roomPositions: parseRoomPositions(rooms), deviceKey, updates };
}

/** The `pos` of a sliding sync. */
export interface SlidingToken {
  epoch: string;
  position: number;
  roomPositions: RoomPositions;
  deviceKey: number;
  typing: number;
  keyCounts: number;
  /**
   * When the token was made, in seconds. It is in the token so that a connection stays alive
   * without a write.
   */
  issuedAt: number;
  /** The saved versions of the connection that this token may be used with, best first. */
  versions: string[];
  /** In place of a saved version, a new connection may travel in its token, as base64url. */
  carried: string | undefined;
}

export function formatSlidingToken(token: SlidingToken): string {
  const { epoch, position, deviceKey, typing, keyCounts, issuedAt, versions } = token;
  const fields = [epoch, position, deviceKey, typing, keyCounts, issuedAt, ...versions];
  const carried = token.carried ? `~${token.carried}` : "";
  return ["p1", ...fields].join("_") + formatRoomPositions(token.roomPositions) + carried;
}

export function parseSlidingToken(text: string): SlidingToken | undefined {
  const [, epoch, numbers = "", versions = "", rooms = "", carried] =
    SLIDING_TOKEN.exec(text) ?? [];
  if (!epoch) return undefined;
  const [, position = 0, deviceKey = 0, typing = 0, keyCounts = 0, issuedAt = 0] = numbers
    .split("_")
    .map(Number);
  return {
    epoch,
    position,
    roomPositions: parseRoomPositions(rooms),
    deviceKey,
    typing,
    keyCounts,
    issuedAt,
    versions: versions.split("_").slice(1),
    carried,
  };
}

/** The `since` of sliding sync's to-device extension, which outlives any connection. */
export interface ToDeviceToken {
  epoch: string;
  deviceKey: number;
  position: number;
}

export const formatToDeviceToken = ({ epoch, deviceKey, position }: ToDeviceToken): string =>
  `d1_${epoch}_${deviceKey}_${position}`;

export function parseToDeviceToken(text: string): ToDeviceToken {
  if (isSynapseToDeviceToken(text)) return FROM_SYNAPSE;
  const [, epoch, deviceKey, position] = TO_DEVICE_TOKEN.exec(text) ?? [];
  if (!epoch) throw invalidParam("That is not a to-device token from this server");
  return { epoch, deviceKey: Number(deviceKey), position: Number(position) };
}

export const formatHistoryToken = (epoch: string, { position, offset }: HistoryPoint): string =>
  `h1_${epoch}_${position}_${offset}`;

/** A point in history, with the rooms in which the token's holder has gone past it. */
export type TokenPoint = HistoryPoint & { roomPositions: RoomPositions };

/**
 * Parses a pagination token, or the token of either sync. The epoch is not checked, since a
 * position in history acknowledges nothing.
 */
export function parseHistoryToken(text: string): TokenPoint {
  const [, at, offset] = HISTORY_TOKEN.exec(text) ?? [];
  if (at) return { position: Number(at), offset: Number(offset), roomPositions: NO_ROOM_POSITIONS };
  const { position, roomPositions } = parseSlidingToken(text) ?? parseSyncToken(text);
  return { position, offset: 0, roomPositions };
}

/** The point that a token stands for in one room. */
export const pointIn = (
  roomKey: number,
  { position, offset, roomPositions }: TokenPoint,
): HistoryPoint => ({ position: positionIn(roomKey, position, roomPositions), offset });

export const justBefore = ({ position, offset }: HistoryPoint): HistoryPoint => ({
  position,
  offset: offset - 1,
});

/** The last stream position that is not after a point. */
export const streamPositionAt = ({ position, offset }: HistoryPoint): number =>
  offset < 0 ? position - 1 : position;
