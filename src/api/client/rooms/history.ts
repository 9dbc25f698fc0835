// https://spec.matrix.org/v1.19/client-server-api/#getting-events-for-a-room
import * as z from "zod";
import { readContext, readEvent, readMessages } from "../../../features/rooms/history.ts";
import { withOwnTokens } from "../../../features/rooms/synapse-pages.ts";
import { LIMITS } from "../../../platform/limits/requests.ts";
import { roomEventFilter } from "../../../protocol/filters.ts";
import { parseJsonInput } from "../../http/input.ts";
import { type Route, route } from "../../http/route.ts";
import { count } from "../../http/schemas.ts";

export const contextQuery = z.object({
  limit: count(LIMITS.eventsPerPage).default(10),
  filter: z
    .string()
    .transform((text) => (text ? parseJsonInput(roomEventFilter, text).shaped : undefined))
    .optional(),
});

export const messagesQuery = contextQuery.extend({
  dir: z.enum(["b", "f"]).default("f"),
  from: z.string().optional(),
  to: z.string().optional(),
});

export const historyRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/rooms/:roomId/messages",
    access: "user",
    recallsCaller: "to read",
    guests: true,
    query: messagesQuery,
    async handle({ server, requester, params: { roomId }, query }) {
      const request = await withOwnTokens(server, roomId, query);
      const messages = await readMessages(server, requester, roomId, request);
      return { ...messages, start: query.from || messages.start };
    },
  }),
  route({
    method: "GET",
    path: "/_matrix/client/v3/rooms/:roomId/event/:eventId",
    access: "user",
    guests: true,
    handle: ({ server, requester, params }) => readEvent(server, requester, params),
  }),
  route({
    method: "GET",
    path: "/_matrix/client/v3/rooms/:roomId/context/:eventId",
    access: "user",
    guests: true,
    query: contextQuery,
    handle: ({ server, requester, params, query }) => readContext(server, requester, params, query),
  }),
];
