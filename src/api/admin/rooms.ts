// https://element-hq.github.io/synapse/latest/admin_api/rooms.html
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { WHOLE_STATE } from "../../core/timeline/state.ts";
import { waitForMembers } from "../../core/timeline/whole-state.ts";
import { setBlock } from "../../features/moderation/block-room.ts";
import { joinUser, makeRoomAdmin } from "../../features/moderation/members.ts";
import { resolveAlias } from "../../features/rooms/aliases.ts";
import { invalidParam, notFound } from "../../protocol/errors.ts";
import { isRoomAlias, isRoomId, type RoomId } from "../../protocol/identifiers.ts";
import { streamArray, streamObject } from "../../protocol/json-stream.ts";
import {
  findCurrentEntries,
  findRoomOverview,
  listJoinedUsers,
  listRoomOverviews,
  ROOM_ORDERS,
  type RoomOverview,
} from "../../store/moderation/room-overviews.ts";
import { findBlock } from "../../store/room/blocked-rooms.ts";
import { parsePdu } from "../../store/room/events.ts";
import { type EventView, viewAllEvents } from "../../store/timeline/event-views.ts";
import { route } from "../http/route.ts";
import { flag, optional, userId } from "../http/schemas.ts";
import { keyOf, nextOffset, pagingQuery } from "./paging.ts";

const present = ({ blocked: _, purging: __, ...room }: RoomOverview): object => ({
  ...room,
  federatable: room.federatable === 1,
  public: room.public === 1,
});

async function* presentState(views: AsyncIterable<EventView>): AsyncGenerator<object> {
  for await (const { id, roomId, json } of views) {
    const { type, state_key, sender, origin_server_ts, content } = parsePdu(json);
    yield { event_id: id, room_id: roomId, type, state_key, sender, origin_server_ts, content };
  }
}

async function resolveRoom(
  server: Server,
  name: string,
): Promise<{ roomId: RoomId; servers: string[] }> {
  if (isRoomId(name)) return { roomId: name, servers: [] };
  if (isRoomAlias(name)) return resolveAlias(server, name);
  throw invalidParam("Expected a room ID or an alias");
}

const OLD_ORDER_NAMES: Record<string, string> = { alphabetical: "name", size: "joined_members" };

export const roomAdminRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms",
    access: "admin",
    query: pagingQuery.extend({
      order_by: z
        .string()
        .transform((name) => OLD_ORDER_NAMES[name] ?? name)
        .pipe(keyOf(ROOM_ORDERS))
        .default("name"),
      search_term: z.string().trim().max(255).optional(),
      public_rooms: flag.optional(),
      empty_rooms: flag.optional(),
    }),
    async handle({ server, query }) {
      const { from, limit } = query;
      const { rooms, total } = await listRoomOverviews(server.db, {
        search: query.search_term,
        published: query.public_rooms,
        empty: query.empty_rooms,
        order: query.order_by,
        reversed: query.dir === "b",
        from,
        limit,
      });
      return {
        rooms: rooms.map(present),
        offset: from,
        total_rooms: total,
        next_batch: nextOffset(from, rooms.length, total),
        prev_batch: from > 0 ? Math.max(0, from - limit) : undefined,
      };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId",
    access: "admin",
    async handle({ server, params }) {
      const room = await server.db.run(findRoomOverview(params.roomId));
      if (!room) throw notFound("Room not found");
      return present(room);
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/members",
    access: "admin",
    async handle({ server, params: { roomId } }) {
      await waitForMembers(server.db, roomId);
      const members = await listJoinedUsers(server.db, roomId, server.name);
      if (!members) throw notFound("Room not found");
      return { members: members.map((member) => member.userId), total: members.length };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/state",
    access: "admin",
    query: z.object({ type: z.string().optional() }),
    async handle({ server: { db }, requester, params: { roomId }, query }) {
      await waitForMembers(db, roomId);
      const entries = await findCurrentEntries(db, roomId, WHOLE_STATE);
      if (!entries) throw notFound("Room not found");
      const keys: number[] = [];
      for await (const { key, type } of entries) if (type === (query.type ?? type)) keys.push(key);
      return streamObject({ state: streamArray(presentState(viewAllEvents(db, requester, keys))) });
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/rooms/:roomId/block",
    access: "admin",
    async handle({ server, params }) {
      const block = await server.db.run(findBlock(params.roomId));
      return { block: block !== undefined, user_id: block?.blockedBy };
    },
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v1/rooms/:roomId/block",
    access: "admin",
    body: z.object({ block: z.boolean() }),
    async handle({ server, requester, params, body }) {
      await setBlock(server, requester, params.roomId, { blocked: body.block });
      return body;
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/rooms/:roomIdOrAlias/make_room_admin",
    access: "admin",
    body: z.object({ user_id: optional(userId) }),
    emptyBody: true,
    async handle({ server, requester, params, body }) {
      const { roomId } = await resolveRoom(server, params.roomIdOrAlias);
      await makeRoomAdmin(server, requester, { roomId, userId: body.user_id ?? requester.userId });
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/join/:roomIdOrAlias",
    access: "admin",
    body: z.object({ user_id: userId }),
    async handle({ server, requester, params, queries, body }) {
      const { roomId, servers } = await resolveRoom(server, params.roomIdOrAlias);
      const via = [...queries("server_name"), ...servers];
      await joinUser(server, requester, { roomId, userId: body.user_id, via });
      return { room_id: roomId };
    },
  }),
];
