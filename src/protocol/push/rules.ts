// https://spec.matrix.org/v1.19/client-server-api/#push-rules
import type { JsonObject } from "../json.ts";

/** In the order that they are checked. `postcontent` is from MSC4306, and has only default rules. */
export const RULE_KINDS = [
  "override",
  "content",
  "postcontent",
  "room",
  "sender",
  "underride",
] as const;

export type RuleKind = (typeof RULE_KINDS)[number];

/** The kind of condition that tests whether the user follows an event's thread (MSC4306). */
export const THREAD_SUBSCRIPTION = "io.element.msc4306.thread_subscription";

export type PushAction = string | JsonObject;

export type PushRule = {
  rule_id: string;
  default: boolean;
  enabled: boolean;
  actions: PushAction[];
  conditions?: JsonObject[];
  pattern?: string;
};

/** Each kind's rules, most important first. */
export type Ruleset = Record<RuleKind, PushRule[]>;
