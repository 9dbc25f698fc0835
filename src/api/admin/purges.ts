// https://element-hq.github.io/synapse/latest/admin_api/rooms.html#delete-room-api
import * as z from "zod";
import { startHistoryPurge } from "../../features/moderation/purge-history.ts";
import {
  awaitPurge,
  type PurgeRequest,
  startPurge,
} from "../../features/moderation/start-purge.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { missingParam, notFound } from "../../protocol/errors.ts";
import { type EventId, isEventId, type RoomId } from "../../protocol/identifiers.ts";
import { findHistoryPurge } from "../../store/moderation/history-purges.ts";
import { listTasks } from "../../store/moderation/tasks.ts";
import { findPurge, listPurgesOf, type Purge } from "../../store/room/room-purges.ts";
import { route } from "../http/route.ts";
import { count, optional, userId } from "../http/schemas.ts";

/** Synapse's `force_purge` is not read: a member whose leave is refused never holds up a purge. */
const deletion = z.object({
  block: optional(z.boolean()),
  purge: optional(z.boolean()),
  new_room_user_id: optional(userId),
  room_name: optional(z.string().max(255)),
  message: optional(z.string().max(10_000)),
});

const requestFor = (roomId: RoomId, body: z.output<typeof deletion>): PurgeRequest => ({
  roomId,
  block: body.block ?? false,
  keepsData: body.purge === false,
  successor: body.new_room_user_id && {
    creator: body.new_room_user_id,
    name: body.room_name ?? "A room was closed",
    message: body.message ?? "An admin of this server has closed a room that you were in.",
  },
});

const outcomeOf = ({ members, aliases, successor }: Purge): object => ({
  kicked_users: members,
  failed_to_kick_users: [],
  local_aliases: aliases,
  new_room_id: successor,
});

/** A step that fails is tried again, so no purge has the status `failed`. */
const statusOf = (purge: Purge): object => ({
  delete_id: purge.purgeId,
  room_id: purge.roomId,
  status: purge.finishedAt === null ? "active" : "complete",
  shutdown_room: outcomeOf(purge),
});

const noSuchPurge = (): Error => notFound("No such deletion");

export const purgeRoutes = [
  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/rooms/:roomId",
    access: "admin",
    body: deletion,
    async handle({ server, requester, params, body }) {
      const purgeId = await startPurge(server, requester, requestFor(params.roomId, body));
      const purge = await awaitPurge(server, purgeId);
      if (!purge) throw noSuchPurge();
      return outcomeOf(purge);
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v2/rooms/:roomId",
    access: "admin",
    body: deletion,
    handle: async ({ server, requester, params, body }) => ({
      delete_id: await startPurge(server, requester, requestFor(params.roomId, body)),
    }),
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v2/rooms/delete_status/:deleteId",
    access: "admin",
    async handle({ server, params }) {
      const purge = await server.db.run(findPurge(params.deleteId));
      if (!purge) throw noSuchPurge();
      return statusOf(purge);
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v2/rooms/:roomId/delete_status",
    access: "admin",
    async handle({ server, params }) {
      const purges = await server.db.run(listPurgesOf(params.roomId));
      if (purges.length === 0) throw noSuchPurge();
      return { results: purges.map(statusOf) };
    },
  }),

  // https://element-hq.github.io/synapse/latest/admin_api/purge_history_api.html
  route({
    method: "POST",
    path: "/_synapse/admin/v1/purge_history/:roomId",
    access: "admin",
    body: z.object({
      purge_up_to_event_id: optional(z.custom<EventId>(isEventId, "Expected an event ID")),
      purge_up_to_ts: optional(z.int()),
      delete_local_events: optional(z.boolean()),
    }),
    async handle({ server, requester, params: { roomId }, body }) {
      const { purge_up_to_event_id: beforeEvent, purge_up_to_ts: sentBefore } = body;
      if (beforeEvent === undefined && sentBefore === undefined)
        throw missingParam("Give purge_up_to_event_id or purge_up_to_ts");
      const request = {
        roomId,
        beforeEvent,
        sentBefore,
        includesLocal: body.delete_local_events ?? false,
      };
      return { purge_id: await startHistoryPurge(server, requester, request) };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/purge_history_status/:purgeId",
    access: "admin",
    async handle({ server, params }) {
      const purge = await server.db.run(findHistoryPurge(params.purgeId));
      if (!purge) throw noSuchPurge();
      if (purge.finishedAt !== null) return { status: "complete" };
      if (purge.lostFolder === null) return { status: "active" };
      const error = `${purge.lostFolder} cannot be read. The purge goes on once it is put back or given up`;
      return { status: "failed", error };
    },
  }),

  // https://element-hq.github.io/synapse/latest/admin_api/scheduled_tasks.html
  route({
    method: "GET",
    path: "/_synapse/admin/v1/scheduled_tasks",
    access: "admin",
    query: z.object({ max_timestamp: count(Number.MAX_SAFE_INTEGER).optional() }),
    async handle({ server, query: { max_timestamp: latest = Infinity }, queries }) {
      const isAsked = (name: string, value: string): boolean =>
        queries(name).length === 0 || queries(name).includes(value);
      const tasks = (await server.db.run(listTasks()))
        .map(({ id, action, resourceId, finished, changedAt }) => ({
          id,
          action,
          status: finished ? "complete" : "active",
          timestamp_ms: changedAt,
          resource_id: resourceId,
          result: null,
          error: null,
        }))
        .filter(
          (task) =>
            isAsked("action_name", task.action) &&
            isAsked("resource_id", task.resource_id) &&
            isAsked("status", task.status) &&
            (task.timestamp_ms ?? 0) <= latest,
        );
      return { scheduled_tasks: tasks.slice(0, ADMIN_LIMITS.replyRows) };
    },
  }),
];
