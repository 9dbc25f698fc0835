// https://spec.matrix.org/v1.19/rooms/v12/#redactions
import type { Pdu } from "./events.ts";
import { type EventId, isEventId } from "./identifiers.ts";
import { isJsonObject, type JsonObject } from "./json.ts";
import type { RoomRules } from "./room-versions.ts";

const KEPT_KEYS = [
  "event_id",
  "type",
  "room_id",
  "sender",
  "state_key",
  "hashes",
  "signatures",
  "depth",
  "prev_events",
  "auth_events",
  "origin_server_ts",
];
const KEPT_KEYS_WITH_LEGACY = [...KEPT_KEYS, "origin", "membership", "prev_state"];
const KEPT_LEVELS = [
  "ban",
  "events",
  "events_default",
  "kick",
  "redact",
  "state_default",
  "users",
  "users_default",
];

function pick(object: JsonObject, keys: readonly string[]): JsonObject {
  const picked: JsonObject = {};
  for (const key of keys) if (object[key] !== undefined) picked[key] = object[key];
  return picked;
}

/** A copy of `pdu` with only what the protocol needs. Its ID and signatures still hold. */
export function redact<Event extends Pick<Pdu, "type" | "content">>(
  pdu: Event,
  rules: RoomRules,
): Event {
  const kept = pick(pdu, rules.redactionKeepsLegacyKeys ? KEPT_KEYS_WITH_LEGACY : KEPT_KEYS);
  kept.content = redactContent(pdu, rules);
  return kept as Event;
}

function redactContent(
  { type, content }: Pick<Pdu, "type" | "content">,
  rules: RoomRules,
): JsonObject {
  switch (type) {
    case "m.room.member":
      return redactMember(content, rules);
    case "m.room.create":
      return rules.redactionKeepsAuthContent ? content : pick(content, ["creator"]);
    case "m.room.join_rules":
      return pick(content, rules.redactionKeepsAllow ? ["join_rule", "allow"] : ["join_rule"]);
    case "m.room.power_levels":
      return pick(
        content,
        rules.redactionKeepsAuthContent ? [...KEPT_LEVELS, "invite"] : KEPT_LEVELS,
      );
    case "m.room.history_visibility":
      return pick(content, ["history_visibility"]);
    case "m.room.aliases":
      return rules.specialAliasEvents ? pick(content, ["aliases"]) : {};
    case "m.room.redaction":
      return rules.redactsInContent ? pick(content, ["redacts"]) : {};
    default:
      return {};
  }
}

function redactMember(content: JsonObject, rules: RoomRules): JsonObject {
  const kept = pick(
    content,
    rules.redactionKeepsAuthoriser
      ? ["membership", "join_authorised_via_users_server"]
      : ["membership"],
  );
  if (rules.redactionKeepsAuthContent && isJsonObject(content.third_party_invite)) {
    kept.third_party_invite = pick(content.third_party_invite, ["signed"]);
  }
  return kept;
}

/** The event that `pdu` asks to redact, if it is a redaction and names one. */
export function redactionTarget(
  pdu: Pick<Pdu, "type" | "content" | "redacts">,
  rules: RoomRules,
): EventId | undefined {
  if (pdu.type !== "m.room.redaction") return undefined;
  const target = rules.redactsInContent ? pdu.content.redacts : pdu.redacts;
  return isEventId(target) ? target : undefined;
}

/** https://github.com/matrix-org/matrix-spec-proposals/pull/4293 */
export const REDACT_EVENTS = "org.matrix.msc4293.redact_events";

/** Whether an event is a kick or a ban that asks for its target's events to be redacted. */
export const asksToRedactEvents = ({ type, sender, state_key, content }: Pdu): boolean =>
  type === "m.room.member" &&
  content[REDACT_EVENTS] === true &&
  (content.membership === "ban" || content.membership === "leave") &&
  state_key !== sender;

/**
 * Whether such a kick or ban covers an event of its target's: a message, or their own member event.
 * Other state belongs to the room, which a redacted ACL or power levels would break.
 */
export const isRedactedByBan = ({ type, sender, state_key }: Pdu): boolean =>
  state_key === undefined
    ? type !== "m.room.redaction"
    : type === "m.room.member" && state_key === sender;
