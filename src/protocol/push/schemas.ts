// https://spec.matrix.org/v1.19/client-server-api/#push-rules
import * as z from "zod";
import { THREAD_SUBSCRIPTION } from "./rules.ts";

/** Clients may agree on actions and tweaks of their own, so only the outline is checked. */
export const pushActions = z.array(z.union([z.string(), z.object({})]));

/** A strict client fails to read the whole ruleset if one known condition lacks a parameter. */
const REQUIRED_PARAMETERS = new Map<string, readonly string[]>([
  ["event_match", ["key", "pattern"]],
  ["event_property_is", ["key", "value"]],
  ["event_property_contains", ["key", "value"]],
  ["room_member_count", ["is"]],
  ["sender_notification_permission", ["key"]],
  [THREAD_SUBSCRIPTION, ["subscribed"]],
]);

/** A condition of an unknown kind is allowed. It never matches. */
export const pushCondition = z
  .object({
    kind: z.string(),
    key: z.string().optional(),
    pattern: z.string().optional(),
    is: z
      .string()
      .regex(/^(?:==|[<>]=?)?\d+$/, "Expected a count such as 2 or <=10")
      .optional(),
    value: z.union([z.string(), z.int(), z.boolean(), z.null()]).optional(),
    subscribed: z.boolean().optional(),
  })
  .refine(
    (condition) =>
      REQUIRED_PARAMETERS.get(condition.kind)?.every((name) => name in condition) ?? true,
    "The condition lacks a parameter that its kind needs",
  );
