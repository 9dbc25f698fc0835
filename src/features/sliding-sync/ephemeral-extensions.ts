// The extensions that D1 does not serve: to-device (MSC3885), e2ee (MSC3884) and typing (MSC3961).
import type { RoomTyping } from "../../core/notifier/typing-lists.ts";
import {
  formatKeyCounts,
  formatToDevice,
  type UserUpdates,
} from "../../core/notifier/user-updates.ts";
import { formatToDeviceToken } from "../../core/timeline/tokens.ts";
import { typingEvents } from "../sync/typing.ts";
import { eventPerRoom, type Extension } from "./extension.ts";
import type { FirstRead } from "./first-read.ts";
import { inScope, type SlidingPlan } from "./plan.ts";
import type { SlidingRequest } from "./request.ts";

/** The updates that one request has had. */
export interface ReceivedUpdates {
  updates: UserUpdates;
  /** The typing in every room, however old. `updates` has only what changed after the `pos`. */
  allTyping: readonly RoomTyping[];
  keyCountsChanged: boolean;
}

export function toDeviceExtension(
  { server: { epoch }, viewer: { deviceKey }, config }: SlidingRequest,
  { updates: { toDevice } }: ReceivedUpdates,
): Extension | undefined {
  if (!config.toDevice) return undefined;
  const next_batch = formatToDeviceToken({ epoch, deviceKey, position: toDevice.position });
  return { body: { next_batch, ...formatToDevice(toDevice) }, hasNews: toDevice.events.length > 0 };
}

export function e2eeExtension(
  { config }: SlidingRequest,
  { deviceLists }: FirstRead,
  { updates, keyCountsChanged }: ReceivedUpdates,
): Extension | undefined {
  if (!config.e2ee) return undefined;
  const { changed = [], left = [] } = deviceLists ?? {};
  return {
    body: { device_lists: deviceLists, ...formatKeyCounts(updates) },
    hasNews: keyCountsChanged || changed.length + left.length > 0,
  };
}

export function typingExtension(
  { config }: SlidingRequest,
  { head, ignored }: FirstRead,
  { plans, received }: { plans: readonly SlidingPlan[]; received: ReceivedUpdates },
): Extension | undefined {
  if (!config.typing) return undefined;
  const covered = plans.filter((plan) => inScope(config.typing, plan));
  const cursors = new Map(covered.map(({ room, sent }) => [room.roomId, sent?.typing]));
  const missed = received.allTyping.filter(({ roomId, userIds }) => {
    const cursor = cursors.get(roomId);
    return cursor === undefined ? userIds.length > 0 : cursor !== "live";
  });
  const typing = [...missed, ...received.updates.typing.rooms];
  const events = typingEvents(typing, { head, ignored, plans: covered });
  // MSC4508, which the accepted dialect follows, has only each event's content.
  const isBare = config.dialect === "accepted";
  return eventPerRoom(Array.from(events, ([id, event]) => [id, isBare ? event.content : event]));
}
