// https://spec.matrix.org/v1.19/client-server-api/#push-rules
import { containsWords, matchesWhole, matchesWords } from "../glob.ts";
import type { RoomEvent } from "../events.ts";
import type { UserId } from "../identifiers.ts";
import { isJsonObject, type Json, type JsonObject } from "../json.ts";
import type { PowerLevels } from "../power-levels.ts";
import { parsePropertyPath } from "../property-paths.ts";
import { ENCRYPTED_EVENT_RULE_ID } from "./default-rules.ts";
import {
  type PushAction,
  type PushRule,
  RULE_KINDS,
  type RuleKind,
  type Ruleset,
  THREAD_SUBSCRIPTION,
} from "./rules.ts";

export interface RoomFacts {
  /** Undefined while the room has partial state. */
  memberCount: number | undefined;
  power: Pick<PowerLevels, "user" | "notification">;
  /** If the event is a reply in a thread, who has subscribed to that (true) or unsubscribed (false). */
  subscriptions?: ReadonlyMap<UserId, boolean> | undefined;
}

export interface Recipient {
  userId: UserId;
  ruleset: Ruleset;
  ignored: ReadonlySet<string>;
  /** The recipient's display name in this room. */
  displayName: string | undefined;
}

/**
 * The actions with which a recipient is notified, or undefined if they are not. An event that is
 * "push-only" is no notification, but goes to their pushers for an app to decrypt and judge.
 */
export type PushDecision = PushAction[] | "push-only" | undefined;

const BODY = "content.body";
/** Far above any name that this server accepts in a profile. A member event may hold any text. */
const LONGEST_DISPLAY_NAME = 1000;
const HISTORICAL_ACTIONS = new Set<PushAction>(["dont_notify", "coalesce"]);

/** https://spec.matrix.org/v1.19/client-server-api/#actions */
export function highlights(actions: readonly PushAction[]): boolean {
  const tweak = actions.findLast(
    (action) => isJsonObject(action) && action.set_tweak === "highlight",
  );
  return isJsonObject(tweak) && (tweak.value === undefined || tweak.value === true);
}

/** Decides what one event means for each of its recipients. */
export class PushEvaluator {
  readonly #event: RoomEvent;
  readonly #room: RoomFacts;
  /** Most recipients' rules ask for the same few properties. */
  readonly #properties = new Map<string, Json | undefined>();

  constructor(event: RoomEvent, room: RoomFacts) {
    this.#event = event;
    this.#room = room;
  }

  /**
   * The first rule that matches decides. MSC4028's only ensures a push, and the rules after it still
   * decide whether the event counts as unread and how it sounds.
   */
  notificationFor(recipient: Recipient): PushDecision {
    const { sender } = this.#event.pdu;
    if (sender === recipient.userId || recipient.ignored.has(sender)) return undefined;
    let otherwise: PushDecision;
    for (const kind of RULE_KINDS) {
      for (const rule of recipient.ruleset[kind]) {
        if (!rule.enabled || !this.#matches(kind, rule, recipient)) continue;
        const actions = rule.actions.filter((action) => !HISTORICAL_ACTIONS.has(action));
        if (!actions.includes("notify")) return otherwise;
        // A user who has given the rule tweaks means it to notify.
        if (rule.rule_id !== ENCRYPTED_EVENT_RULE_ID || actions.length > 1) return actions;
        otherwise = "push-only";
      }
    }
    return otherwise;
  }

  #matches(kind: RuleKind, rule: PushRule, recipient: Recipient): boolean {
    switch (kind) {
      case "content":
        return this.#matchesGlob(BODY, rule.pattern);
      case "room":
        return rule.rule_id === this.#event.roomId;
      case "sender":
        return rule.rule_id === this.#event.pdu.sender;
      case "override":
      case "postcontent":
      case "underride":
        return (rule.conditions ?? []).every((condition) => this.#holds(condition, recipient));
    }
  }

  /** https://spec.matrix.org/v1.19/client-server-api/#conditions-1 */
  #holds(condition: JsonObject, { userId, displayName = "" }: Recipient): boolean {
    const { kind, key, pattern, value, is, subscribed } = condition;
    switch (kind) {
      case "event_match":
        return this.#matchesGlob(key, pattern);
      case "event_property_is":
        return value !== undefined && this.#property(key) === value;
      case "event_property_contains": {
        const list = this.#property(key);
        return value !== undefined && Array.isArray(list) && list.includes(value);
      }
      case "contains_display_name": {
        const body = this.#property(BODY);
        if (typeof body !== "string" || displayName.length > LONGEST_DISPLAY_NAME) return false;
        return containsWords(displayName, body);
      }
      case "room_member_count":
        return typeof is === "string" && satisfies(this.#room.memberCount, is);
      case "sender_notification_permission": {
        const { power } = this.#room;
        if (typeof key !== "string") return false;
        return power.user(this.#event.pdu.sender) >= power.notification(key);
      }
      // MSC4306 takes a user who has never chosen for unsubscribed. That would silence every thread
      // for clients that cannot subscribe, so here such a user matches neither value.
      case THREAD_SUBSCRIPTION:
        return subscribed !== undefined && this.#room.subscriptions?.get(userId) === subscribed;
      default:
        return false;
    }
  }

  #matchesGlob(key: Json | undefined, pattern: Json | undefined): boolean {
    const text = this.#property(key);
    if (typeof text !== "string" || typeof pattern !== "string") return false;
    return key === BODY ? matchesWords(pattern, text) : matchesWhole(pattern, text);
  }

  #property(path: Json | undefined): Json | undefined {
    if (typeof path !== "string") return undefined;
    if (!this.#properties.has(path)) this.#properties.set(path, propertyOf(this.#event, path));
    return this.#properties.get(path);
  }
}

/** Clients run the same rules, so they see the event in the form that clients do. */
function propertyOf({ id, roomId, pdu }: RoomEvent, path: string): Json | undefined {
  const { type, sender, state_key, content, origin_server_ts } = pdu;
  return parsePropertyPath(path).reduce<Json | undefined>(
    (value, name) => (isJsonObject(value) && Object.hasOwn(value, name) ? value[name] : undefined),
    { type, sender, state_key, content, origin_server_ts, event_id: id, room_id: roomId },
  );
}

function satisfies(count: number | undefined, comparison: string): boolean {
  const [, operator = "==", digits] = /^(==|[<>]=?)?(\d+)$/.exec(comparison) ?? [];
  if (count === undefined || digits === undefined) return false;
  const bound = Number(digits);
  return operator.includes(count < bound ? "<" : count > bound ? ">" : "=");
}
