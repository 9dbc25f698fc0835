// Gathers each user's rows of push rules into the one entry of account data that Myelin keeps.
import * as z from "zod";
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import type { UserId } from "../../../src/protocol/identifiers.ts";
import { defaultRules } from "../../../src/protocol/push/default-rules.ts";
import { contentPatternsOf, type RuleChanges } from "../../../src/protocol/push/rule-changes.ts";
import type { PushRule, RuleKind } from "../../../src/protocol/push/rules.ts";
import { pushActions, pushCondition } from "../../../src/protocol/push/schemas.ts";
import { CONTENT_PATTERN_CHARACTERS } from "../../../src/store/push/push-settings.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { saveEntry } from "./account-data.ts";
import { readOrLeaveOut, tally, tallyCount } from "./counting.ts";
import { findOwner } from "./owners.ts";

const SUBJECT = "push rules";

/** By Synapse's priority class. A change to a default rule has the class -1. */
const KINDS: Record<number, RuleKind> = {
  1: "underride",
  2: "sender",
  3: "room",
  4: "content",
  5: "override",
};

/** The most that a client could have written as one entry of account data. */
const BYTES_PER_USER = 1_000_000;

interface RuleRow {
  user_name: UserId;
  /** Such as `global/override/.m.rule.master`. */
  rule_id: string;
  priority_class: number;
  conditions: string | null;
  actions: string | null;
  enabled: number | null;
}

/** A default rule that was only switched on or off has no row in push_rules. */
const RULES = `(
  SELECT user_name, rule_id, priority_class, priority, conditions, actions, enabled
  FROM push_rules LEFT JOIN push_rules_enable USING (user_name, rule_id)
  UNION ALL SELECT user_name, rule_id, -1, 0, NULL, NULL, enabled FROM push_rules_enable e
  WHERE NOT EXISTS (SELECT 1 FROM push_rules WHERE user_name = e.user_name AND rule_id = e.rule_id)
) AS rules`;

/** The schemas only check, since their copy would lose the keys that they do not know. */
function parseChecked<Value>(schema: z.ZodType, text: string): Value {
  const value: unknown = JSON.parse(text);
  schema.parse(value);
  return value as Value;
}

const nameOf = ({ rule_id }: RuleRow): string => rule_id.slice(rule_id.lastIndexOf("/") + 1);

/** Synapse stores the ID of a room or sender rule, and a content rule's pattern, as a condition. */
function parseOwnRule(row: RuleRow, kind: RuleKind): PushRule {
  const conditions = parseChecked<PushRule["conditions"]>(
    z.array(pushCondition),
    row.conditions ?? "",
  );
  const actions = parseChecked<PushRule["actions"]>(pushActions, row.actions ?? "");
  const rule = { rule_id: nameOf(row), default: false, enabled: row.enabled !== 0, actions };
  if (kind === "override" || kind === "underride") return { ...rule, conditions };
  const pattern = z.string().parse(conditions?.[0]?.pattern);
  return kind === "content" ? { ...rule, pattern } : { ...rule, rule_id: pattern };
}

/** One user's rules so far, and how much of their limits those take. */
interface Gathered {
  userId: UserId;
  userKey: number;
  changes: Required<RuleChanges>;
  used: { rules: number; characters: number; bytes: number };
}

function adjustDefault(run: Import, { userId, changes }: Gathered, row: RuleRow): void {
  const name = nameOf(row);
  if (
    !Object.values(defaultRules(userId))
      .flat()
      .some(({ rule_id }) => rule_id === name)
  )
    return run.report.leaveOut(
      SUBJECT,
      "they adjust default rules that the spec does not have",
      name,
    );
  const adjustment = readOrLeaveOut(run, { subject: SUBJECT, example: userId }, () => ({
    ...(row.enabled !== null && { enabled: row.enabled !== 0 }),
    ...(row.actions !== null && {
      actions: parseChecked<PushRule["actions"]>(pushActions, row.actions),
    }),
  }));
  if (!adjustment) return;
  changes.adjusted[name] = adjustment;
  tally(run, SUBJECT);
}

function addRule(run: Import, user: Gathered, row: RuleRow): void {
  const kind = KINDS[row.priority_class];
  if (!kind || nameOf(row).startsWith(".")) return adjustDefault(run, user, row);
  const rule = readOrLeaveOut(run, { subject: SUBJECT, example: user.userId }, () =>
    parseOwnRule(row, kind),
  );
  if (!rule) return;
  const used = {
    rules: user.used.rules + 1,
    characters: user.used.characters + contentPatternsOf(rule).join("").length,
    bytes: user.used.bytes + Buffer.byteLength(JSON.stringify(rule)),
  };
  if (
    used.rules > LIMITS.pushRulesPerUser ||
    used.characters > CONTENT_PATTERN_CHARACTERS ||
    used.bytes > BYTES_PER_USER
  ) {
    return run.report.leaveOut(SUBJECT, "their owners have more than Myelin takes", user.userId);
  }
  user.used = used;
  (user.changes.added[kind] ??= []).push(rule);
  tally(run, SUBJECT);
}

function save(run: Import, { userId, userKey, changes }: Gathered): void {
  if (saveEntry(run, { userKey, roomId: "", type: "m.push_rules" }, changes)) return;
  throw new Error(
    `The push rules of ${userId} are over the 2 MB that D1 holds in a row. Delete some in Synapse`,
  );
}

export const pushRules: Converter = {
  name: "Push rules",
  async convert(run) {
    const rows = run.source.rows<RuleRow>(
      `SELECT * FROM ${RULES} ORDER BY user_name, priority_class DESC, priority DESC`,
    );
    let user: Gathered | undefined;
    for await (const row of rows) {
      const userKey = findOwner(run, SUBJECT, row.user_name);
      if (!userKey) continue;
      if (user?.userKey !== userKey) {
        if (user) save(run, user);
        const used = { rules: 0, characters: 0, bytes: 0 };
        user = { userId: row.user_name, userKey, changes: { added: {}, adjusted: {} }, used };
      }
      addRule(run, user, row);
    }
    if (user) save(run, user);
  },
  counts: [tallyCount(SUBJECT, RULES)],
};
