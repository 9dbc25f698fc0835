// https://spec.matrix.org/v1.19/client-server-api/#push-rules
import type { JsonObject } from "../json.ts";

/** In the order that they are checked. */
export const RULE_KINDS = ["override", "content", "room", "sender", "underride"] as const;

export type RuleKind = (typeof RULE_KINDS)[number];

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
