// https://spec.matrix.org/v1.19/client-server-api/#push-rules-api
import { invalidParam, matrixError, notFound } from "../errors.ts";
import { isRoomId, isUserId, type RoomId, type UserId } from "../identifiers.ts";
import { defaultRules, MASTER_RULE_ID } from "./default-rules.ts";
import type { PushRule, RuleKind, Ruleset } from "./rules.ts";

export type Adjustment = Partial<Pick<PushRule, "enabled" | "actions">>;

/** How a user's rules differ from the defaults. Only this is stored, so new defaults reach all. */
export type RuleChanges = {
  added?: Partial<Ruleset>;
  /** By the ID of a default rule. */
  adjusted?: Record<string, Adjustment>;
};

export interface RuleName {
  kind: RuleKind;
  ruleId: string;
}

export interface RuleDraft extends RuleName {
  definition: Pick<PushRule, "actions" | "conditions" | "pattern">;
  before?: string;
  after?: string;
}

/** A user's own rules outrank the defaults of the same kind, except for the master rule. */
export function rulesetOf(userId: UserId, { added, adjusted }: RuleChanges): Ruleset {
  const defaults = defaultRules(userId);
  const merge = (kind: RuleKind): PushRule[] => {
    const rules = defaults[kind].map((rule) => ({ ...rule, ...adjusted?.[rule.rule_id] }));
    return rules.toSpliced(
      rules[0]?.rule_id === MASTER_RULE_ID ? 1 : 0,
      0,
      ...(added?.[kind] ?? []),
    );
  };
  return {
    override: merge("override"),
    content: merge("content"),
    postcontent: merge("postcontent"),
    room: merge("room"),
    sender: merge("sender"),
    underride: merge("underride"),
  };
}

export function requireRule(ruleset: Ruleset, { kind, ruleId }: RuleName): PushRule {
  const rule = ruleset[kind].find(({ rule_id }) => rule_id === ruleId);
  if (!rule) throw notFound("No such push rule");
  return rule;
}

/** A rule that exists already stays enabled or disabled, and keeps its place unless given one. */
export function putRule(changes: RuleChanges, draft: RuleDraft): RuleChanges {
  if (draft.kind === "postcontent") throw invalidParam("You cannot add a rule of that kind");
  checkRuleId(draft);
  const rules = changes.added?.[draft.kind] ?? [];
  const index = rules.findIndex(({ rule_id }) => rule_id === draft.ruleId);
  const others = rules.filter(({ rule_id }) => rule_id !== draft.ruleId);
  const rule = {
    rule_id: draft.ruleId,
    default: false,
    enabled: rules[index]?.enabled ?? true,
    ...draft.definition,
  };
  const place = requestedPlace(others, draft) ?? Math.max(index, 0);
  return withAdded(changes, draft.kind, others.toSpliced(place, 0, rule));
}

export function adjustRule(
  changes: RuleChanges,
  kind: RuleKind,
  rule: PushRule,
  adjustment: Adjustment,
): RuleChanges {
  const id = rule.rule_id;
  if (rule.default) {
    const { adjusted } = changes;
    return { ...changes, adjusted: { ...adjusted, [id]: { ...adjusted?.[id], ...adjustment } } };
  }
  const rules = changes.added?.[kind] ?? [];
  const adjust = (own: PushRule): PushRule =>
    own.rule_id === id ? { ...own, ...adjustment } : own;
  return withAdded(changes, kind, rules.map(adjust));
}

export function removeRule(changes: RuleChanges, kind: RuleKind, rule: PushRule): RuleChanges {
  if (rule.default) throw invalidParam("A default rule cannot be deleted. Disable it instead");
  const others = changes.added?.[kind]?.filter(({ rule_id }) => rule_id !== rule.rule_id);
  return withAdded(changes, kind, others ?? []);
}

/** Repeats for one room the rules that are named after another. Undefined if there are none to add. */
export function copyRoomRules(
  changes: RuleChanges,
  { from, to }: { from: RoomId; to: RoomId },
): RuleChanges | undefined {
  let result: RuleChanges | undefined;
  // Clients mute a room with an override rule, and set its other levels with a room rule.
  for (const kind of ["override", "room"] as const) {
    const rules = changes.added?.[kind] ?? [];
    const rule = rules.find(({ rule_id }) => rule_id === from);
    if (!rule || rules.some(({ rule_id }) => rule_id === to)) continue;
    const conditions = rule.conditions?.map((each) =>
      each.key === "room_id" && each.pattern === from ? { ...each, pattern: to } : each,
    );
    const copy = { ...rule, rule_id: to, conditions };
    result = withAdded(result ?? changes, kind, rules.toSpliced(rules.indexOf(rule), 0, copy));
  }
  return result;
}

/**
 * A rule's patterns on event content. They have a limit, because the room's writer matches them
 * against every event, and content can be long.
 */
export const contentPatternsOf = ({ pattern = "", conditions = [] }: PushRule): string[] => [
  pattern,
  ...conditions.flatMap(({ key, pattern: glob }) =>
    typeof key === "string" && key.startsWith("content.") && typeof glob === "string" ? glob : [],
  ),
];

const withAdded = (changes: RuleChanges, kind: RuleKind, rules: PushRule[]): RuleChanges => ({
  ...changes,
  added: { ...changes.added, [kind]: rules },
});

function checkRuleId({ kind, ruleId }: RuleName): void {
  if (kind === "room") {
    if (!isRoomId(ruleId)) throw invalidParam("A room rule's ID must be a room ID");
  } else if (kind === "sender") {
    // A user ID may hold a slash, and that user can still be muted.
    if (!isUserId(ruleId)) throw invalidParam("A sender rule's ID must be a user ID");
  } else if (/^\.|[/\\]/.test(ruleId)) {
    throw invalidParam("A rule's ID cannot start with a dot or hold a slash or backslash");
  }
}

function requestedPlace(others: PushRule[], { before, after }: RuleDraft): number | undefined {
  const neighbour = before ?? after;
  if (neighbour === undefined) return undefined;
  const index = others.findIndex(({ rule_id }) => rule_id === neighbour);
  if (index < 0) {
    throw matrixError(400, "M_UNKNOWN", "before and after must name another of your own rules");
  }
  return before === undefined ? index + 1 : index;
}
