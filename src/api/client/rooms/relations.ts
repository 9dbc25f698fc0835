// https://spec.matrix.org/v1.19/client-server-api/#relationships-api
import * as z from "zod";
import { parseSynapseThreadsToken } from "../../../core/timeline/synapse-tokens.ts";
import { readChildren } from "../../../features/rooms/relations.ts";
import { withOwnTokens } from "../../../features/rooms/synapse-pages.ts";
import { readThreads } from "../../../features/rooms/threads.ts";
import { LIMITS } from "../../../platform/limits/requests.ts";
import { type Route, route } from "../../http/route.ts";
import { count, flag } from "../../http/schemas.ts";

const page = z.object({
  from: z.string().optional(),
  limit: count(LIMITS.eventsPerPage)
    .refine((limit) => limit > 0, "Expected a number above zero")
    .default(20),
});

const childrenPage = page.extend({
  dir: z.enum(["b", "f"]).default("b"),
  to: z.string().optional(),
  recurse: flag.optional(),
});

export const relationRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v1/rooms/:roomId/relations/:eventId",
    aliases: [
      "/_matrix/client/v1/rooms/:roomId/relations/:eventId/:relType",
      "/_matrix/client/v1/rooms/:roomId/relations/:eventId/:relType/:eventType",
    ],
    access: "user",
    query: childrenPage,
    handle: async ({ server, requester, params, query }) =>
      readChildren(server, requester, params, await withOwnTokens(server, params.roomId, query)),
  }),
  route({
    method: "GET",
    path: "/_matrix/client/v1/rooms/:roomId/threads",
    access: "user",
    guests: true,
    query: page.extend({ include: z.enum(["all", "participated"]).default("all") }),
    async handle({ server, requester, params: { roomId }, query }) {
      const asked = { ...query, dir: "b" as const };
      const request = await withOwnTokens(server, roomId, asked, parseSynapseThreadsToken);
      return readThreads(server, requester, roomId, request);
    },
  }),
];
