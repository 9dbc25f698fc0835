// An admin's reads of any room's events.
// https://element-hq.github.io/synapse/latest/admin_api/rooms.html
import { asOverseer, fetchEvent, logReading } from "../../features/moderation/room-history.ts";
import { readContext, readMessages } from "../../features/rooms/history.ts";
import { jumpToDate } from "../../features/rooms/jump-to-date.ts";
import { readHierarchy } from "../../features/search/hierarchy.ts";
import { notFound } from "../../protocol/errors.ts";
import { findRoomHead } from "../../store/room/rooms.ts";
import { hierarchyQuery, timestampQuery } from "../client/room-summaries.ts";
import { contextQuery, messagesQuery } from "../client/rooms/history.ts";
import { route } from "../http/route.ts";

export const roomHistoryRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/messages",
    access: "admin",
    query: messagesQuery,
    async handle({ server, requester, params, query }) {
      const page = await readMessages(server, asOverseer(requester), params.roomId, query);
      await logReading(server, requester, params.roomId);
      return page;
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/context/:eventId",
    access: "admin",
    query: contextQuery,
    async handle({ server, requester, params, query }) {
      const context = await readContext(server, asOverseer(requester), params, query);
      await logReading(server, requester, params.roomId);
      return context;
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/timestamp_to_event",
    access: "admin",
    query: timestampQuery,
    handle: ({ server, requester, params, query }) =>
      jumpToDate(server, asOverseer(requester), { ...params, ...query }),
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/hierarchy",
    access: "admin",
    query: hierarchyQuery,
    handle: ({ server, requester, params, query }) =>
      readHierarchy(server, asOverseer(requester), { root: params.roomId, ...query }),
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/forward_extremities",
    access: "admin",
    async handle({ server, params }) {
      const head = await server.db.run(findRoomHead(params.roomId));
      if (!head) throw notFound("No such room");
      const results = head.extremities.map(({ id, depth }) => ({ event_id: id, depth }));
      return { count: results.length, results };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/fetch_event/:eventId",
    access: "admin",
    handle: async ({ server, requester, params }) => ({
      event: await fetchEvent(server, asOverseer(requester), params.eventId),
    }),
  }),
];
