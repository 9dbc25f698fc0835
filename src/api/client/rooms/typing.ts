// https://spec.matrix.org/v1.19/client-server-api/#typing-notifications
import * as z from "zod";
import { setTyping } from "../../../features/ephemeral/set-typing.ts";
import { requireOwner } from "../../http/credentials.ts";
import { type Route, route } from "../../http/route.ts";
import { optional } from "../../http/schemas.ts";

const DEFAULT_TIMEOUT_MS = 30_000;

export const typingRoutes: Route[] = [
  route({
    method: "PUT",
    path: "/_matrix/client/v3/rooms/:roomId/typing/:userId",
    access: "user",
    guests: true,
    pretend: () => ({}),
    body: z.object({ typing: z.boolean(), timeout: optional(z.number()) }),
    async handle({ server, requester, params, body: { typing, timeout = DEFAULT_TIMEOUT_MS } }) {
      const { userId } = requireOwner(requester, params);
      await setTyping(server, params.roomId, { userId, durationMs: typing ? timeout : 0 });
      return {};
    },
  }),
];
