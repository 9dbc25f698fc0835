// https://spec.matrix.org/v1.19/client-server-api/#filtering
import * as z from "zod";
import { matchesGlob } from "./glob.ts";
import { isRoomId, isUserId } from "./identifiers.ts";
import { isJsonObject, type JsonObject } from "./json.ts";
import { optional } from "./optional-field.ts";
import { parsePropertyPath } from "./property-paths.ts";

// Every event that a request reads is compared with every entry, so lists are bounded.
const MAX_PATTERNS = 100;
const MAX_PATTERN_LENGTH = 255;
const MAX_IDS = 1000;

const flag = optional(z.boolean());
const patterns = optional(z.array(z.string().max(MAX_PATTERN_LENGTH)).max(MAX_PATTERNS));
const userIds = optional(z.array(z.custom<string>(isUserId, "Expected a user ID")).max(MAX_IDS));
const roomIds = optional(z.array(z.custom<string>(isRoomId, "Expected a room ID")).max(MAX_IDS));
export const profileFieldNames = z.array(z.string().max(MAX_PATTERN_LENGTH)).max(MAX_IDS);

const eventFilter = z.object({
  // The spec asks for at least 1, but clients send 0 to mean no events.
  limit: optional(z.int().min(0)),
  types: patterns,
  not_types: patterns,
  senders: userIds,
  not_senders: userIds,
});

export const roomEventFilter = eventFilter.extend({
  rooms: roomIds,
  not_rooms: roomIds,
  contains_url: flag,
  lazy_load_members: flag,
  include_redundant_members: flag,
  unread_thread_notifications: flag,
});

export const syncFilter = z.object({
  event_fields: patterns,
  event_format: optional(z.enum(["client", "federation"])),
  presence: optional(eventFilter),
  account_data: optional(eventFilter),
  "org.matrix.msc4429.profile_fields": optional(z.object({ ids: optional(profileFieldNames) })),
  room: optional(
    z.object({
      rooms: roomIds,
      not_rooms: roomIds,
      include_leave: flag,
      timeline: optional(roomEventFilter),
      state: optional(roomEventFilter),
      ephemeral: optional(roomEventFilter),
      account_data: optional(roomEventFilter),
    }),
  ),
});

export type RoomEventFilter = z.output<typeof roomEventFilter>;
export type SyncFilter = z.output<typeof syncFilter>;

/** An event with no `roomId` is not tested against the filter's rooms. */
export function matchesFilter(
  filter: RoomEventFilter | undefined,
  event: { type: string; sender?: string; roomId?: string; content?: JsonObject },
): boolean {
  if (!filter) return true;
  const hasUrl = event.content?.url !== undefined;
  return (
    passes(filter.types, filter.not_types, (glob) =>
      matchesGlob(glob, event.type, { starsOnly: true }),
    ) &&
    passes(filter.senders, filter.not_senders, (sender) => sender === event.sender) &&
    (event.roomId === undefined || allowsRoom(filter, event.roomId)) &&
    (filter.contains_url === undefined || filter.contains_url === hasUrl)
  );
}

export const allowsRoom = (
  filter: Pick<RoomEventFilter, "rooms" | "not_rooms"> | undefined,
  roomId: string,
): boolean => passes(filter?.rooms, filter?.not_rooms, (listed) => listed === roomId);

/** An absent list restricts nothing, and exclusion wins over inclusion. */
const passes = (
  included: readonly string[] | undefined,
  excluded: readonly string[] | undefined,
  matches: (entry: string) => boolean,
): boolean => !excluded?.some(matches) && (included?.some(matches) ?? true);

/** The parts of an event that a filter's `event_fields` name. */
export const pickFields = (event: JsonObject, fields: readonly string[]): JsonObject =>
  pickPaths(event, fields.map(parsePropertyPath));

function pickPaths(object: JsonObject, paths: readonly string[][]): JsonObject {
  const picked: [string, JsonObject[string]][] = [];
  for (const [key, group] of Map.groupBy(paths, ([first]) => first)) {
    if (key === undefined || !Object.hasOwn(object, key)) continue;
    const value = object[key];
    const deeper = group.map((path) => path.slice(1));
    if (deeper.some((path) => path.length === 0)) {
      picked.push([key, value]);
    } else if (isJsonObject(value)) {
      const inner = pickPaths(value, deeper);
      if (Object.keys(inner).length > 0) picked.push([key, inner]);
    }
  }
  // Unlike assignment, this keeps a key named `__proto__` as data.
  return Object.fromEntries(picked);
}
