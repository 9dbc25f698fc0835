// The space hierarchy, room summaries and jumping to a date. Each may need to ask other servers.
import * as z from "zod";
import { jumpToDate } from "../../features/rooms/jump-to-date.ts";
import { readHierarchy } from "../../features/search/hierarchy.ts";
import { previewRoom } from "../../features/search/room-summary.ts";
import { isServerName } from "../../protocol/identifiers.ts";
import { type Route, route } from "../http/route.ts";
import { count, flag } from "../http/schemas.ts";

const MAX_ROOMS_PER_PAGE = 100;
const DEFAULT_ROOMS_PER_PAGE = 50;
const MAX_HIERARCHY_DEPTH = 100;

export const timestampQuery = z.object({
  ts: z
    .string()
    .regex(/^-?\d{1,16}$/, "Expected milliseconds since 1970")
    .transform(Number),
  dir: z.enum(["f", "b"]).default("f"),
});

export const hierarchyQuery = z
  .object({
    limit: count(MAX_ROOMS_PER_PAGE)
      .refine((limit) => limit > 0, "Expected at least 1")
      .default(DEFAULT_ROOMS_PER_PAGE),
    max_depth: count(MAX_HIERARCHY_DEPTH).default(MAX_HIERARCHY_DEPTH),
    suggested_only: flag.default(false),
    from: z.string().optional(),
  })
  .transform(({ limit, from, max_depth: maxDepth, suggested_only: suggestedOnly }) => ({
    limit,
    from,
    maxDepth,
    suggestedOnly,
  }));

export const roomSummaryRoutes: Route[] = [
  // https://spec.matrix.org/v1.19/client-server-api/#discovering-rooms-within-spaces
  route({
    method: "GET",
    path: "/_matrix/client/v1/rooms/:roomId/hierarchy",
    access: "user",
    rate: "preview",
    query: hierarchyQuery,
    handle: ({ server, requester, params, query }) =>
      readHierarchy(server, requester, { root: params.roomId, ...query }),
  }),

  // https://spec.matrix.org/v1.19/client-server-api/#room-summaries
  route({
    method: "GET",
    path: "/_matrix/client/v1/room_summary/:room",
    aliases: [
      "/_matrix/client/unstable/im.nheko.summary/summary/:room",
      "/_matrix/client/unstable/im.nheko.summary/rooms/:room/summary",
    ],
    access: "optional",
    guests: true,
    rate: "preview",
    async handle({ server, requester, params, queries, request }) {
      const via = queries("via").filter(isServerName);
      const summary = await previewRoom(server, requester, { room: params.room, via });
      if (!request.url.includes("/unstable/im.nheko.summary/")) return summary;
      return {
        ...summary,
        "im.nheko.summary.room_version": summary.room_version,
        "im.nheko.summary.encryption": summary.encryption,
      };
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v1/rooms/:roomId/timestamp_to_event",
    aliases: ["/_matrix/client/unstable/org.matrix.msc3030/rooms/:roomId/timestamp_to_event"],
    access: "user",
    rate: "preview",
    query: timestampQuery,
    handle: ({ server, requester, params, query }) =>
      jumpToDate(server, requester, { ...params, ...query }),
  }),
];
