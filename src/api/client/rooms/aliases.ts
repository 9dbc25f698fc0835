// https://spec.matrix.org/v1.19/client-server-api/#room-aliases
import * as z from "zod";
import {
  createAlias,
  listRoomAliases,
  removeAlias,
  resolveAlias,
} from "../../../features/rooms/aliases.ts";
import { publishRoom } from "../../../features/rooms/publish.ts";
import { notFound } from "../../../protocol/errors.ts";
import { findPublished } from "../../../store/room/rooms.ts";
import { type Route, route } from "../../http/route.ts";
import { optional, roomId } from "../../http/schemas.ts";

export const aliasRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/directory/room/:roomAlias",
    access: "public",
    rate: "aliasLookup",
    async handle({ server, params }) {
      const { roomId: room_id, servers } = await resolveAlias(server, params.roomAlias);
      return { room_id, servers };
    },
  }),
  route({
    method: "PUT",
    path: "/_matrix/client/v3/directory/room/:roomAlias",
    access: "user",
    pretend: () => ({}),
    body: z.object({ room_id: roomId }),
    async handle({ server, requester, params, body }) {
      await createAlias(server, requester, { alias: params.roomAlias, roomId: body.room_id });
      return {};
    },
  }),
  route({
    method: "DELETE",
    path: "/_matrix/client/v3/directory/room/:roomAlias",
    access: "user",
    pretend: () => ({}),
    async handle({ server, requester, params }) {
      await removeAlias(server, requester, params.roomAlias);
      return {};
    },
  }),
  route({
    method: "GET",
    path: "/_matrix/client/v3/rooms/:roomId/aliases",
    access: "user",
    handle: async ({ server, requester, params }) => ({
      aliases: await listRoomAliases(server, requester, params.roomId),
    }),
  }),
  route({
    method: "GET",
    path: "/_matrix/client/v3/directory/list/room/:roomId",
    access: "public",
    async handle({ server, params }) {
      const published = await server.db.run(findPublished(params.roomId));
      if (published === undefined) throw notFound("No such room");
      return { visibility: published ? "public" : "private" };
    },
  }),
  route({
    method: "PUT",
    path: "/_matrix/client/v3/directory/list/room/:roomId",
    access: "user",
    pretend: () => ({}),
    body: z.object({ visibility: optional(z.enum(["public", "private"])) }),
    async handle({ server, requester, params, body }) {
      await publishRoom(server, requester, { ...params, published: body.visibility !== "private" });
      return {};
    },
  }),
];
