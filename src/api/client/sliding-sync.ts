// MSC4186, as it was accepted and in the dialect that clients spoke before that.
import * as z from "zod";
import { parseToDeviceToken } from "../../core/timeline/tokens.ts";
import { notePoll } from "../../features/ephemeral/set-presence.ts";
import { SUBSCRIPTIONS_PER_PAGE } from "../../features/push/thread-subscriptions.ts";
import type { Scope, RequestConfig } from "../../features/sliding-sync/request.ts";
import { type SlidingOptions, slidingSync } from "../../features/sliding-sync/sliding-sync.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { EPHEMERAL_LIMITS } from "../../platform/limits/sync.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { profileFieldNames } from "../../protocol/filters.ts";
import { streamObject } from "../../protocol/json-stream.ts";
import { PRESENCE_STATES } from "../../store/ephemeral/presence.ts";
import { parseShape } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { count, optional } from "../http/schemas.ts";
import {
  acceptedRules,
  acceptedRulesOf,
  deployedRules,
  deployedRulesOf,
  name,
  type Rules,
  some,
  whole,
} from "./sliding-dialects.ts";

const CONNECTION_ID_CHARACTERS = 64;
const STICKY_EVENTS_PER_RESPONSE = 100;

const extension = z.object({ enabled: optional(z.boolean()) });
const limited = extension.extend({ limit: optional(whole) });
const scoped = extension.extend({ lists: optional(some(name)), rooms: optional(some(name)) });

/** The part of a body that is the same in both dialects. */
const common = z.object({
  conn_id: optional(z.string().max(CONNECTION_ID_CHARACTERS)),
  extensions: optional(
    z.object({
      to_device: optional(limited.extend({ since: optional(z.string()) })),
      e2ee: optional(extension),
      account_data: optional(scoped),
      receipts: optional(scoped),
      typing: optional(scoped),
      "org.matrix.msc4262.profiles": optional(
        scoped.extend({ fields: optional(profileFieldNames) }),
      ),
      "org.matrix.msc4354.sticky_events": optional(limited),
      "io.element.msc4308.thread_subscriptions": optional(limited),
    }),
  ),
});

const presenceState = z.enum(PRESENCE_STATES).default("online");

/** The deployed dialect takes `*` for every list or subscription. MSC4508 dropped that. */
function scopeOf(given: z.infer<typeof scoped> | undefined, { dialect }: Rules): Scope | undefined {
  const named = (names: string[] | undefined): string[] | undefined =>
    dialect === "deployed" && names?.includes("*") ? undefined : names;
  return given?.enabled ? { lists: named(given.lists), rooms: named(given.rooms) } : undefined;
}

function configOf({ extensions = {} }: z.infer<typeof common>, rules: Rules): RequestConfig {
  const {
    enabled,
    since,
    limit = EPHEMERAL_LIMITS.toDeviceMessagesPerSync,
  } = extensions.to_device ?? {};
  const profiles = extensions["org.matrix.msc4262.profiles"];
  const profilesScope = scopeOf(profiles, rules);
  const sticky = extensions["org.matrix.msc4354.sticky_events"];
  const wantsSticky = sticky?.enabled && rules.lists.size + rules.subscriptions.size > 0;
  const stickyLimit = Math.min(sticky?.limit || Infinity, STICKY_EVENTS_PER_RESPONSE);
  const threads = extensions["io.element.msc4308.thread_subscriptions"];
  const { usual, most } = SUBSCRIPTIONS_PER_PAGE;
  return {
    ...rules,
    toDevice: enabled ? { since: since ? parseToDeviceToken(since) : undefined, limit } : undefined,
    e2ee: extensions.e2ee?.enabled === true,
    accountData: scopeOf(extensions.account_data, rules),
    receipts: scopeOf(extensions.receipts, rules),
    typing: scopeOf(extensions.typing, rules),
    profiles: profilesScope && { ...profilesScope, fields: profiles?.fields },
    stickyEvents: wantsSticky ? { limit: stickyLimit } : undefined,
    threadSubscriptions: threads?.enabled
      ? { limit: Math.min(threads.limit ?? usual, most) }
      : undefined,
  };
}

const answer = (
  given: z.infer<typeof common>,
  rules: Rules,
  options: Pick<SlidingOptions, "server" | "viewer" | "pos" | "timeout" | "presence">,
): ReturnType<typeof slidingSync> =>
  slidingSync({
    ...options,
    config: configOf(given, rules),
    connectionId: given.conn_id ?? "",
    poll: (mode) => notePoll(options.server, options.viewer, options.presence, mode),
  });

export const slidingSyncRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_matrix/client/v4/sync",
    rate: "sync",
    access: "user",
    recallsCaller: "to read",
    whileSuspended: true,
    body: common.extend({
      ...acceptedRules.shape,
      pos: optional(z.string()),
      timeout: optional(whole),
      set_presence: optional(z.string()),
    }),
    async handle({ server, requester, body }) {
      const response = await answer(body, acceptedRulesOf(body), {
        server,
        viewer: requester,
        pos: body.pos || undefined,
        timeout: Math.min(body.timeout ?? 0, LIMITS.syncTimeoutMs),
        // The body's schema would refuse an unknown state with another error code.
        presence: parseShape(presenceState, body.set_presence, invalidParam),
      });
      return streamObject(response);
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync",
    rate: "sync",
    access: "user",
    recallsCaller: "to read",
    whileSuspended: true,
    query: z.object({
      pos: z.string().optional(),
      timeout: count(LIMITS.syncTimeoutMs).default(0),
      set_presence: presenceState,
    }),
    body: common.extend({ ...deployedRules.shape, txn_id: optional(name) }),
    async handle({ server, requester, query, body }) {
      const response = await answer(body, deployedRulesOf(body, requester.userId), {
        server,
        viewer: requester,
        pos: query.pos || undefined,
        timeout: query.timeout,
        presence: query.set_presence,
      });
      return streamObject({ txn_id: body.txn_id, ...response });
    },
  }),
];
