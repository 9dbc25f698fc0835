// "Updates" are what a sync says that D1 does not hold: to-device messages and one-time key counts,
// from the user's sync object, and typing, from their notifier.
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import type { ToDevicePage } from "../../store/e2ee/to-device-queues.ts";
import type { RoomTyping } from "./typing-lists.ts";

/** A device's position in each stream of updates. */
export interface UpdatePositions {
  toDevice: number;
  typing: number;
  keyCounts: number;
}

export const NO_UPDATES_SEEN: UpdatePositions = { toDevice: 0, typing: 0, keyCounts: 0 };

export interface ToDeviceRange {
  after: number;
  limit: number;
}

export interface DeviceQuery extends ToDeviceRange {
  userKey: number;
  deviceKey: number;
}

export interface KeyCounts {
  /** Increases with each change, so that counts which arrive out of order can be ignored. */
  revision: number;
  oneTimeKeys: Record<string, number>;
  unusedFallbackAlgorithms: string[];
}

export interface DeviceUpdates {
  toDevice: ToDevicePage;
  keyCounts: Omit<KeyCounts, "revision"> & { position: number };
}

/** The sync object's answer to a `DeviceQuery`. */
export interface DeviceRead extends DeviceUpdates {
  /** The query's position, or 0 if that was never handed out. */
  after: number;
  /** There may be to-device messages to delete, once the sync has confirmed its caller. */
  mayDelete: boolean;
}

/** All the updates since a sync's token. */
export interface UserUpdates extends DeviceUpdates {
  typing: { rooms: RoomTyping[]; position: number };
}

/** The updates of a request that asked for none. */
export const NO_UPDATES: UserUpdates = {
  toDevice: { events: [], position: 0 },
  typing: { rooms: [], position: 0 },
  keyCounts: { oneTimeKeys: {}, unusedFallbackAlgorithms: [], position: 0 },
};

export const positionsOf = ({ toDevice, typing, keyCounts }: UserUpdates): UpdatePositions => ({
  toDevice: toDevice.position,
  typing: typing.position,
  keyCounts: keyCounts.position,
});

export const formatToDevice = ({ events }: ToDevicePage): JsonObject => ({
  events: events.map(parseJsonObject),
});

/** https://spec.matrix.org/v1.19/client-server-api/#e2e-extensions-to-sync */
export const formatKeyCounts = ({ keyCounts }: UserUpdates): JsonObject => ({
  // Some clients read a missing count as unchanged, and would never upload more keys.
  device_one_time_keys_count: { signed_curve25519: 0, ...keyCounts.oneTimeKeys },
  device_unused_fallback_key_types: keyCounts.unusedFallbackAlgorithms,
});
