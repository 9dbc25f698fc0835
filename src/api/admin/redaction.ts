// https://element-hq.github.io/synapse/latest/admin_api/user_admin_api.html#redact-events-of-a-user
import * as z from "zod";
import { startRedacting } from "../../features/moderation/redact-user.ts";
import { removeSpammer } from "../../features/moderation/remove-spammer.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { notFound } from "../../protocol/errors.ts";
import { findUserRedaction } from "../../store/moderation/user-redactions.ts";
import { route } from "../http/route.ts";
import { optional, roomId } from "../http/schemas.ts";

/** How many of a user's events are redacted in each room, unless the admin gives a limit. */
const REDACTED_PER_ROOM = 1000;

export const redactionRoutes = [
  route({
    method: "POST",
    path: "/_synapse/admin/v1/user/:userId/redact",
    access: "admin",
    body: z.object({
      rooms: z.array(roomId).max(ADMIN_LIMITS.replyRows),
      reason: optional(z.string().max(ADMIN_LIMITS.reasonLength)),
      limit: optional(z.int().positive()),
      after_ts: optional(z.int()),
      before_ts: optional(z.int()),
      use_admin: optional(z.boolean()),
    }),
    async handle({ server, requester, params: { userId }, body }) {
      const { rooms, reason, limit = REDACTED_PER_ROOM, use_admin: asAdmin = false } = body;
      return {
        redact_id: await startRedacting(server, requester, {
          userId,
          rooms,
          reason,
          limit,
          since: body.after_ts,
          until: body.before_ts,
          asAdmin,
        }),
      };
    },
  }),

  route({
    method: "POST",
    path: "/_myelin/admin/v1/users/:userId/remove_spammer",
    access: "admin",
    handle: async ({ server, requester, params }) => ({
      redact_id: await removeSpammer(server, requester, params.userId),
    }),
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/user/redact_status/:redactId",
    access: "admin",
    async handle({ server, params }) {
      const redaction = await server.db.run(findUserRedaction(params.redactId));
      if (!redaction) throw notFound("No such redaction");
      return {
        status: redaction.finished ? "complete" : "active",
        failed_redactions: redaction.failures,
      };
    },
  }),
];
