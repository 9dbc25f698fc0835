import type { UserId } from "../identifiers.ts";
import type { JsonObject } from "../json.ts";
import { type PushAction, type PushRule, type Ruleset, THREAD_SUBSCRIPTION } from "./rules.ts";

export const MASTER_RULE_ID = ".m.rule.master";
/** The rule of MSC4028, under the ID that Synapse gives it and clients look for. */
export const ENCRYPTED_EVENT_RULE_ID = ".org.matrix.msc4028.encrypted_event";

const rule = (id: string, conditions: JsonObject[], actions: PushAction[]): PushRule => ({
  rule_id: id,
  default: true,
  enabled: true,
  conditions,
  actions,
});

const match = (key: string, pattern: string): JsonObject => ({ kind: "event_match", key, pattern });
const ofType = (type: string): JsonObject => match("type", type);
const inThread = (subscribed: boolean): JsonObject => ({ kind: THREAD_SUBSCRIPTION, subscribed });
const sound = (value: string): PushAction => ({ set_tweak: "sound", value });

const HIGHLIGHT = { set_tweak: "highlight" };
const TWO_MEMBERS = { kind: "room_member_count", is: "2" };

/** https://spec.matrix.org/v1.19/client-server-api/#predefined-rules */
export const defaultRules = (userId: UserId): Ruleset => ({
  override: [
    { ...rule(MASTER_RULE_ID, [], []), enabled: false },
    rule(ENCRYPTED_EVENT_RULE_ID, [ofType("m.room.encrypted")], ["notify"]),
    rule(".m.rule.suppress_notices", [match("content.msgtype", "m.notice")], []),
    rule(
      ".m.rule.invite_for_me",
      [ofType("m.room.member"), match("content.membership", "invite"), match("state_key", userId)],
      ["notify", sound("default")],
    ),
    rule(".m.rule.member_event", [ofType("m.room.member")], []),
    rule(
      ".m.rule.is_user_mention",
      [{ kind: "event_property_contains", key: "content.m\\.mentions.user_ids", value: userId }],
      ["notify", sound("default"), HIGHLIGHT],
    ),
    rule(
      ".m.rule.is_room_mention",
      [
        { kind: "event_property_is", key: "content.m\\.mentions.room", value: true },
        { kind: "sender_notification_permission", key: "room" },
      ],
      ["notify", HIGHLIGHT],
    ),
    rule(
      ".m.rule.tombstone",
      [ofType("m.room.tombstone"), match("state_key", "")],
      ["notify", HIGHLIGHT],
    ),
    rule(".m.rule.reaction", [ofType("m.reaction")], []),
    rule(".m.rule.room.server_acl", [ofType("m.room.server_acl"), match("state_key", "")], []),
    rule(
      ".m.rule.suppress_edits",
      [{ kind: "event_property_is", key: "content.m\\.relates_to.rel_type", value: "m.replace" }],
      [],
    ),
  ],
  content: [],
  postcontent: [
    rule(".io.element.msc4306.rule.unsubscribed_thread", [inThread(false)], []),
    rule(
      ".io.element.msc4306.rule.subscribed_thread",
      [inThread(true)],
      ["notify", sound("default")],
    ),
  ],
  room: [],
  sender: [],
  underride: [
    rule(".m.rule.call", [ofType("m.call.invite")], ["notify", sound("ring")]),
    rule(
      ".m.rule.encrypted_room_one_to_one",
      [TWO_MEMBERS, ofType("m.room.encrypted")],
      ["notify", sound("default")],
    ),
    rule(
      ".m.rule.room_one_to_one",
      [TWO_MEMBERS, ofType("m.room.message")],
      ["notify", sound("default")],
    ),
    rule(".m.rule.message", [ofType("m.room.message")], ["notify"]),
    rule(".m.rule.encrypted", [ofType("m.room.encrypted")], ["notify"]),
  ],
});

const PERSONAL_RULE_IDS = new Set([".m.rule.invite_for_me", ".m.rule.is_user_mention"]);

/** The default rules that are the same for everyone. */
export function impersonalRules(): Ruleset {
  const rules = defaultRules("" as UserId);
  const override = rules.override.filter(({ rule_id }) => !PERSONAL_RULE_IDS.has(rule_id));
  return { ...rules, override };
}
