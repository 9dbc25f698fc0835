// https://element-hq.github.io/synapse/latest/usage/administration/admin_api/federation.html
import * as z from "zod";
import {
  type Destination,
  listDestinations,
  readDestination,
  retryDestination,
} from "../../features/moderation/destinations.ts";
import { listRoomsOfServer } from "../../store/federation/destinations.ts";
import { route } from "../http/route.ts";
import { count } from "../http/schemas.ts";
import { nextOffset, pagingQuery } from "./paging.ts";

/** The most destinations on one page. Each costs a call to a Durable Object. */
const MAX_DESTINATIONS = 100;

/** A destination as Synapse reports it. The last three fields are Myelin's own. */
const present = ({ serverName, outage, pdus, edus }: Destination): object => ({
  destination: serverName,
  retry_last_ts: outage?.failedAt ?? 0,
  retry_interval: outage ? Math.max(outage.retryAt - outage.failedAt, 0) : 0,
  failure_ts: outage
    ? Math.min(Math.max(outage.retryAt, outage.failedAt) - outage.lastedMs, outage.failedAt)
    : null,
  last_error: outage?.lastError ?? null,
  queued_pdus: pdus,
  queued_edus: edus,
});

export const destinationRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/federation/destinations",
    access: "admin",
    query: pagingQuery.extend({
      limit: count(MAX_DESTINATIONS).default(MAX_DESTINATIONS),
      destination: z.string().max(255).default(""),
    }),
    async handle({ server, query }) {
      const { destinations, total } = await listDestinations(server, query.destination, query);
      return {
        destinations: destinations.map(present),
        total,
        next_token: nextOffset(query.from, destinations.length, total)?.toString(),
      };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/federation/destinations/:destination",
    access: "admin",
    handle: async ({ server, params }) =>
      present(await readDestination(server, params.destination)),
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/federation/destinations/:destination/rooms",
    access: "admin",
    query: pagingQuery,
    async handle({ server, params, query: { from, limit, dir } }) {
      const all = await listRoomsOfServer(server.db, params.destination);
      const page = (dir === "b" ? all.toReversed() : all).slice(from, from + limit);
      return {
        rooms: page.map((roomId) => ({ room_id: roomId })),
        total: all.length,
        next_token: nextOffset(from, page.length, all.length)?.toString(),
      };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/federation/destinations/:destination/reset_connection",
    access: "admin",
    async handle({ server, requester, params }) {
      await retryDestination(server, requester, params.destination);
      return {};
    },
  }),
];
