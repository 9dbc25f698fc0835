// https://spec.matrix.org/v1.19/client-server-api/#presence
import * as z from "zod";
import { readPresence } from "../../../features/presence/read.ts";
import { setPresence } from "../../../features/presence/update.ts";
import { SIGNAL_LIMITS } from "../../../platform/limits/signals.ts";
import { PRESENCE_STATES } from "../../../store/presence.ts";
import { type Route, route } from "../../route.ts";
import { optional } from "../../schemas.ts";
import { requireOwner } from "../user-data/owner.ts";

export const presenceRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/presence/:userId/status",
    access: "user",
    handle: ({ server, requester, params }) => readPresence(server, requester, params.userId),
  }),
  route({
    method: "PUT",
    path: "/_matrix/client/v3/presence/:userId/status",
    access: "user",
    body: z.object({
      presence: z.enum(PRESENCE_STATES),
      status_msg: optional(z.string().max(SIGNAL_LIMITS.statusMessageCharacters)),
    }),
    async handle({ server, requester, params, body }) {
      const status = { state: body.presence, statusMsg: body.status_msg || null };
      await setPresence(server, requireOwner(requester, params), status);
      return {};
    },
  }),
];
