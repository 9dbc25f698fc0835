// The only path from stored events to a client: `see` parses each event for a viewer, `isVisible`
// applies history visibility, and `toClientEvent` formats it.
import { notFound } from "../../protocol/errors.ts";
import {
  isMembership,
  type Membership,
  stickyDurationOf,
  stickyMsLeft,
} from "../../protocol/events.ts";
import { matchesFilter, type RoomEventFilter } from "../../protocol/filters.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { redact, redactionTarget } from "../../protocol/redaction.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { maySee, maySeeEvent } from "../../protocol/visibility.ts";
import { parsePdu } from "../../store/room/events.ts";
import {
  type EventView,
  redactionIn,
  replacedIn,
  type ViewedPdu,
  type Viewer,
} from "../../store/timeline/event-views.ts";

/** An event, parsed for one viewer, without whatever erasure hides from that viewer. */
export interface SeenEvent<View extends EventView = EventView> {
  view: View;
  viewer: UserId;
  pdu: ViewedPdu;
  /** The event's bundled aggregations, once `readBundles` has found any. */
  relations?: JsonObject;
}

export function see<View extends EventView>(view: View, viewer: UserId): SeenEvent<View> {
  const pdu = parsePdu(view.json);
  // `isVisible` drops an edit of a redacted message. An application service is sent every event, so
  // it gets the edit redacted.
  const isRedacted = view.originalDeleted === 1 || isErased(view, pdu);
  return { view, viewer, pdu: isRedacted ? erase(view, pdu) : withoutErasedParts(view, pdu) };
}

/**
 * An invite, a kick or a ban holds its sender's reason and its target's profile. Each is removed if
 * that user's account was erased.
 */
function withoutErasedParts(view: EventView, pdu: ViewedPdu): ViewedPdu {
  const { senderErased, targetErased, membership } = view;
  if (pdu.type !== "m.room.member" || membership === "join") return pdu;
  const erased = [
    ...(senderErased ? ["reason"] : []),
    ...(targetErased ? ["displayname", "avatar_url", "third_party_invite"] : []),
  ];
  if (erased.length === 0) return pdu;
  const kept = Object.entries(pdu.content).filter(([name]) => !erased.includes(name));
  return { ...pdu, content: Object.fromEntries(kept) };
}

/**
 * An erased account's events are redacted for everyone who was not joined at the time. State that
 * belongs to the room, and not to the sender, is kept.
 */
const isErased = (
  { senderErased, membership }: EventView,
  { state_key, sender }: ViewedPdu,
): boolean =>
  senderErased === 1 && membership !== "join" && (state_key === undefined || state_key === sender);

export function erase({ version }: EventView, pdu: ViewedPdu): ViewedPdu {
  const rules = findRoomRules(version);
  return rules ? redact(pdu, rules) : { ...pdu, content: {} };
}

/** A user who has forgotten a room is treated as never having been a member. */
const membershipBefore = ({ membership, joinedUntil }: EventView): Membership | undefined =>
  joinedUntil < 0 ? undefined : (membership ?? undefined);

const joinedLater = ({ joinedUntil, position }: EventView): boolean => joinedUntil > position;

/** https://spec.matrix.org/v1.19/client-server-api/#room-history-visibility */
export const isVisible = ({ view, viewer, pdu }: SeenEvent): boolean =>
  view.originalDeleted === 0 &&
  maySeeEvent({
    pdu,
    viewer,
    visibilityBefore: view.visibility,
    membershipBefore: membershipBefore(view),
    joinedLater: joinedLater(view),
  });

/** Whether the viewer may see the room as it was just before an event. */
export const wasVisibleBefore = (view: EventView): boolean =>
  maySee({
    visibility: view.visibility,
    membership: membershipBefore(view),
    joinedLater: joinedLater(view),
  });

export const noSuchEvent = (): Error => notFound("There is no such event, or you may not see it");

export function requireVisible(view: EventView | undefined, { userId }: Viewer): SeenEvent {
  const seen = view && see(view, userId);
  if (!seen || !isVisible(seen)) throw noSuchEvent();
  return seen;
}

export const passesFilter = (
  { view, pdu }: SeenEvent,
  filter: RoomEventFilter | undefined,
): boolean =>
  !filter ||
  matchesFilter(filter, {
    type: pdu.type,
    sender: pdu.sender,
    content: pdu.content,
    roomId: view.roomId,
  });

export interface TimelineChoices {
  viewer: UserId;
  ignored: ReadonlySet<string>;
  filter: RoomEventFilter | undefined;
}

/**
 * The events that belong in a viewer's timeline: those that are visible and pass the filter, except
 * messages from ignored users.
 */
export const seeTimeline = <View extends EventView>(
  views: readonly View[],
  { viewer, ignored, filter }: TimelineChoices,
): SeenEvent<View>[] =>
  views
    .map((view) => see(view, viewer))
    .filter(
      (seen) =>
        isVisible(seen) &&
        passesFilter(seen, filter) &&
        (seen.pdu.state_key !== undefined || !ignored.has(seen.pdu.sender)),
    );

export type ClientEvent = JsonObject & { unsigned: JsonObject };

/** https://spec.matrix.org/v1.19/client-server-api/#room-event-format */
export function toClientEvent(seen: SeenEvent): ClientEvent {
  const { view, pdu } = seen;
  const isOwnMember = pdu.type === "m.room.member" && pdu.state_key === seen.viewer;
  const membership = isOwnMember ? pdu.content.membership : view.membership;
  const replaced = replacedIn(view);
  const previous =
    replaced && (isOwnMember || sawStateBefore(seen, replaced)) ? replaced.pdu : undefined;
  return formatPdu(pdu, view, {
    age: ageOf(pdu),
    membership: isMembership(membership) ? membership : "leave",
    transaction_id: view.txnId ?? undefined,
    "org.matrix.msc4140.delay_id": view.delayId ?? undefined,
    "m.relations": seen.relations,
    replaces_state: replaced?.id,
    prev_content: previous?.content,
    // Not in the spec, but clients use it to tell who had invited them.
    prev_sender: previous?.sender,
    redacted_because: redactionOf(view),
  });
}

function redactionOf(view: EventView): ClientEvent | undefined {
  const redaction = redactionIn(view);
  if (!redaction) return undefined;
  const { id, senderErased, pdu } = redaction;
  // It may be a kick or a ban, whose reason is hidden like a redaction's.
  const shown = senderErased === 1 && view.membership !== "join" ? erase(view, pdu) : pdu;
  return formatPdu(shown, { ...view, id }, { age: ageOf(pdu) });
}

/** Whether the viewer may see `prev_content`, which was the room's state just before the event. */
function sawStateBefore(
  { view, pdu }: SeenEvent,
  replaced: Pick<EventView, "senderErased">,
): boolean {
  const wasErased =
    pdu.type === "m.room.member" &&
    (replaced.senderErased === 1 || view.targetErased === 1) &&
    view.membership !== "join";
  return !wasErased && !isErased(view, pdu) && wasVisibleBefore(view);
}

const ageOf = (pdu: ViewedPdu): number => Date.now() - pdu.origin_server_ts;

function formatPdu(
  pdu: ViewedPdu,
  { id, roomId, version }: EventView,
  unsigned: JsonObject,
): ClientEvent {
  const { type, sender, state_key, origin_server_ts, content } = pdu;
  const stickyMs = stickyDurationOf(pdu);
  const event = {
    type,
    sender,
    state_key,
    origin_server_ts,
    content,
    event_id: id,
    room_id: roomId,
    unsigned,
    ...(stickyMs !== undefined && {
      msc4354_sticky: { duration_ms: stickyMs },
      unsigned: { ...unsigned, msc4354_sticky_duration_ttl_ms: stickyMsLeft(pdu) || undefined },
    }),
  };
  if (type !== "m.room.redaction") return event;
  // Version 11 moved `redacts` into the content. Clients look in either place, so fill both.
  const rules = findRoomRules(version);
  const target = rules && redactionTarget(pdu, rules);
  return { ...event, redacts: target, content: { ...content, redacts: target } };
}
