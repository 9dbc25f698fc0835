import { matchesFilter, pickFields, type RoomEventFilter } from "../../protocol/filters.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { type SeenEvent, toClientEvent } from "../rooms/read/seen-events.ts";
import type { AccountDataEvent } from "../user-data/account-data.ts";
import type { RoomPlan } from "./plan.ts";
import type { SyncRequest } from "./request.ts";
import type { RoomUpdate } from "./rooms.ts";
import type { Contribution, RoomPart } from "./section.ts";
import { prevBatchOf } from "./timeline.ts";

export type RoomSections = Record<RoomPlan["section"], JsonObject>;

export function formatAccountData(
  events: readonly AccountDataEvent[],
  filter: RoomEventFilter | undefined,
): JsonObject[] {
  const wanted = events.filter((event) => matchesFilter(filter, event));
  return wanted.slice(0, filter?.limit).map(({ type, content }) => ({ type, content }));
}

/** The `rooms` of a response, without those that turned out to have nothing new. */
export function formatRooms(
  request: SyncRequest,
  updates: readonly RoomUpdate[],
  {
    accountData,
    contributions,
  }: { accountData: readonly AccountDataEvent[]; contributions: readonly Contribution[] },
): RoomSections {
  const sections: RoomSections = { join: {}, invite: {}, knock: {}, leave: {} };
  const changed = Map.groupBy(accountData, ({ roomId }) => roomId);
  for (const update of updates) {
    const { room, section } = update.plan;
    const formatted =
      section === "invite" || section === "knock"
        ? { [`${section}_state`]: { events: update.strippedState } }
        : formatRoom(request, update, {
            accountData: update.accountData ?? changed.get(room.roomId) ?? [],
            parts:
              section === "join"
                ? contributions.flatMap(({ rooms }) => rooms?.get(room.roomId) ?? [])
                : [],
          });
    if (formatted) sections[section][room.roomId] = formatted;
  }
  return sections;
}

function formatRoom(
  request: SyncRequest,
  { plan, timeline, state, summary }: RoomUpdate,
  { accountData, parts }: { accountData: readonly AccountDataEvent[]; parts: readonly RoomPart[] },
): JsonObject | undefined {
  const { roomId } = plan.room;
  const ephemeral = parts
    .flatMap((part) => part.ephemeral ?? [])
    .filter(({ type }) => matchesFilter(request.filter.room?.ephemeral, { type, roomId }));
  const data = formatAccountData(accountData, request.filter.room?.account_data);
  const hasNews =
    timeline.events.length > 0 ||
    timeline.limited ||
    summary ||
    data.length > 0 ||
    ephemeral.length > 0 ||
    parts.some((part) => part.hasNews);
  if (plan.section === "join" && !hasNews) return undefined;

  const format = (seen: SeenEvent): JsonObject => formatEvent(request, seen);
  return {
    ...Object.fromEntries(parts.flatMap(({ fields = {} }) => Object.entries(fields))),
    ephemeral: plan.section === "join" ? { events: ephemeral } : undefined,
    timeline: {
      events: timeline.events.map(format),
      limited: timeline.limited,
      prev_batch: prevBatchOf(request.server.epoch, timeline, plan.window?.upTo ?? 0),
    },
    [request.stateField]: { events: state.map(format) },
    account_data: { events: data },
    summary,
  };
}

function formatEvent({ filter }: SyncRequest, seen: SeenEvent): JsonObject {
  const event = toClientEvent(seen);
  event.room_id = undefined;
  const formatted =
    filter.event_format === "federation"
      ? { ...seen.pdu, event_id: seen.view.id, unsigned: event.unsigned }
      : event;
  return filter.event_fields ? pickFields(formatted, filter.event_fields) : formatted;
}
