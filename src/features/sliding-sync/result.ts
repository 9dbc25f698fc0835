import { type SeenEvent, toClientEvent } from "../../core/timeline/visibility.ts";
import { type StateKey, toStrippedEvent } from "../../protocol/events.ts";
import { type JsonStream, streamObject } from "../../protocol/json-stream.ts";
import { type JsonObject, textOrNothing } from "../../protocol/json.ts";
import { streamEvents } from "../sync/response.ts";
import { prevBatchOf } from "../sync/timeline.ts";
import { totalUnread } from "../sync/unread.ts";
import type { SlidingPlan } from "./plan.ts";
import { sinceIn, type SlidingRequest } from "./request.ts";
import { matchesAny, MEMBER } from "./required-state.ts";
import type { RoomData } from "./rooms.ts";
import { chooseState, keyOf, loadsLazily, stateChanged } from "./state.ts";

export interface RoomResult {
  reading: RoomData;
  /** Undefined if the room turned out to have nothing new for this client. */
  body: JsonObject | JsonStream | undefined;
  /** The marks of the lazily loaded members that the client has after this response. */
  marks: string[];
}

export function resultOf(request: SlidingRequest, reading: RoomData): RoomResult {
  const { plan, timeline, shown, strippedState } = reading;
  const { room, section, sent, after, window } = plan;
  const { since, server, connection, config } = request;
  const isAccepted = config.dialect === "accepted";
  if (isAccepted && !window) return { reading, body: strippedResultOf(reading), marks: [] };
  const chosen = chooseState(plan, {
    found: reading.state,
    shown,
    limited: timeline.limited,
    marks: connection.members.get(room.roomKey) ?? [],
  });
  const { state, events } = withLaterMember(reading, chosen.state);
  const removed = reading.removed.filter((key) => isWanted(plan, key));
  const sendsCounts = section === "join" && stateChanged(plan) && !room.isPartial;
  const bumpStamp =
    section === "join" ? room.bumpPosition || room.joinedSince : room.memberPosition;
  const hasNews =
    (isAccepted ? plan.isDirect !== sent?.isDirect : plan.metadataChanged) ||
    sendsCounts ||
    timeline.limited ||
    room.memberPosition > after ||
    events.length + state.length > 0 ||
    (plan.timelineLimit === 0 && bumpStamp > after);
  if (!hasNews) return { reading, body: undefined, marks: chosen.marks };

  const liveAfter = since === undefined ? Infinity : sinceIn(request, room.roomKey);
  const body = {
    ...commonFieldsOf(plan),
    bump_stamp: sent && bumpStamp <= after ? undefined : bumpStamp,
    is_dm: plan.isDirect || sent?.isDirect ? plan.isDirect : undefined,
    name: fieldOf(reading, "m.room.name", "name"),
    avatar: fieldOf(reading, "m.room.avatar", "url"),
    heroes: reading.heroes?.map((userId) => heroOf(reading, userId)),
    joined_count: sendsCounts ? room.joinedCount : undefined,
    invited_count: sendsCounts ? room.invitedCount : undefined,
    ...(!isAccepted && totalUnread(reading.unread.counts)),
    invite_state: strippedState,
    required_state: unlessEmpty([
      ...state.map(formatEvent),
      ...removed.map(({ type, stateKey }) => ({ type, state_key: stateKey })),
    ]),
    ...((events.length > 0 || timeline.limited) && {
      timeline: events.map(formatEvent),
      limited: timeline.limited,
      prev_batch: prevBatchOf(server.epoch, timeline, window?.upTo ?? 0),
      num_live: events.filter(({ view }) => view.position > liveAfter).length,
      [isAccepted ? "expanded_timeline" : "unstable_expanded_timeline"]: plan.expands || undefined,
    }),
  };
  if (!reading.moreState) return { reading, body, marks: chosen.marks };
  const whole = streamEvents(body.required_state ?? [], reading.moreState, formatEvent);
  return { reading, body: streamObject({ ...body, required_state: whole }), marks: chosen.marks };
}

const commonFieldsOf = ({ sent, room, lists }: SlidingPlan): JsonObject => ({
  initial: sent ? undefined : true,
  membership: room.membership,
  lists: lists.length > 0 ? lists : undefined,
});

/**
 * The accepted dialect's result for a room that the user has not been in. Once an invite or a knock
 * has ended, its stripped state is only the member event that ended it.
 */
function strippedResultOf({ plan, strippedState, laterMember }: RoomData): JsonObject | undefined {
  const { memberPosition } = plan.room;
  if (memberPosition <= plan.after) return undefined;
  return {
    ...commonFieldsOf(plan),
    bump_stamp: memberPosition,
    stripped_state: strippedState ?? (laterMember ? [toStrippedEvent(laterMember.pdu)] : []),
  };
}

/** Appends a member event from after the user was joined, which also overrides the room's state. */
function withLaterMember(
  { plan, timeline: { events }, laterMember }: RoomData,
  state: readonly SeenEvent[],
): Record<"state" | "events", readonly SeenEvent[]> {
  if (!laterMember) return { state, events };
  const isNew = plan.room.memberPosition > plan.after;
  const others = state.filter((seen) => !isAt(keyOf(laterMember), keyOf(seen)));
  const inState = others.length < state.length || (isNew && isWanted(plan, keyOf(laterMember)));
  const inTimeline = plan.expands || (isNew && plan.timelineLimit > 0);
  return {
    state: inState ? [...others, laterMember] : state,
    events: inTimeline ? [...events, laterMember] : events,
  };
}

const unlessEmpty = (events: JsonObject[]): JsonObject[] | undefined =>
  events.length > 0 ? events : undefined;

export const formatEvent = (seen: SeenEvent): JsonObject => ({
  ...toClientEvent(seen),
  room_id: undefined,
});

const isAt = (a: StateKey, b: StateKey): boolean => a.type === b.type && a.stateKey === b.stateKey;

const isWanted = (plan: SlidingPlan, key: StateKey): boolean =>
  matchesAny(plan.requiredState, key) || (key.type === MEMBER && loadsLazily(plan));

/** A text field of a state event: undefined if it has not changed, and null if it was removed. */
function fieldOf(
  { plan, state, removed }: RoomData,
  type: string,
  field: string,
): string | null | undefined {
  const key = { type, stateKey: "" };
  const changed = state.find((seen) => isAt(key, keyOf(seen)) && seen.view.since > plan.after);
  if (!changed && !removed.some((gone) => isAt(key, gone))) return undefined;
  return textOrNothing(changed?.pdu.content[field]) ?? (plan.sent ? null : undefined);
}

function heroOf({ state }: RoomData, userId: string): JsonObject {
  const member = state.find((seen) => isAt({ type: MEMBER, stateKey: userId }, keyOf(seen)));
  return {
    user_id: userId,
    displayname: textOrNothing(member?.pdu.content.displayname),
    avatar_url: textOrNothing(member?.pdu.content.avatar_url),
  };
}
