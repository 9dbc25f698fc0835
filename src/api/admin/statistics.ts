// https://element-hq.github.io/synapse/latest/admin_api/statistics.html
import * as z from "zod";
import { listUploaders, UPLOADER_ORDERS } from "../../store/media/media-views.ts";
import { estimateLargestRooms } from "../../store/moderation/room-statistics.ts";
import { route } from "../http/route.ts";
import { count } from "../http/schemas.ts";
import { nextOffset, pagingQuery } from "./paging.ts";

const time = count(Number.MAX_SAFE_INTEGER);

export const statisticsRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/statistics/users/media",
    access: "admin",
    query: pagingQuery.extend({
      order_by: z.enum(UPLOADER_ORDERS).default("user_id"),
      search_term: z.string().trim().max(255).default(""),
      from_ts: time.default(0),
      until_ts: time.default(Number.MAX_SAFE_INTEGER),
    }),
    async handle({ server, query: { from, limit, ...query } }) {
      const uploaders = await listUploaders(server.db, {
        search: query.search_term,
        since: query.from_ts,
        until: query.until_ts,
        order: query.order_by,
        descending: query.dir === "b",
      });
      const users = uploaders.slice(from, from + limit);
      const total = uploaders.length;
      return { users, total, next_token: nextOffset(from, users.length, total) };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/statistics/database/rooms",
    access: "admin",
    async handle({ server }) {
      const rooms = await server.db.run(estimateLargestRooms());
      return {
        rooms: rooms.map(({ roomId, bytes }) => ({ room_id: roomId, estimated_size: bytes })),
      };
    },
  }),
];
