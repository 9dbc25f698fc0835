// https://spec.matrix.org/v1.19/server-server-api/#querying-for-information
import * as z from "zod";
import { requireLocalProfile } from "../../features/user-data/profiles.ts";
import { notFound } from "../../protocol/errors.ts";
import { isRoomAlias, type RoomAlias } from "../../protocol/identifiers.ts";
import { sampleJoinedServers } from "../../store/alias-servers.ts";
import { findAliases } from "../../store/aliases.ts";
import { type Route, route } from "../route.ts";
import { userId } from "../schemas.ts";

export const queryRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/federation/v1/query/profile",
    access: "server",
    query: z.object({ user_id: userId, field: z.string().optional() }),
    async handle({ server, query: { user_id, field } }) {
      const profile = await requireLocalProfile(server, user_id);
      if (field === undefined) return profile;
      return Object.hasOwn(profile, field) ? { [field]: profile[field] } : {};
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/federation/v1/query/directory",
    access: "server",
    query: z.object({ room_alias: z.custom<RoomAlias>(isRoomAlias, "Expected a room alias") }),
    async handle({ server, query }) {
      const [found] = await server.db.run(findAliases([query.room_alias]));
      if (!found) throw notFound("No room has that alias");
      const others = await server.db.run(sampleJoinedServers(found.roomId));
      return { room_id: found.roomId, servers: [...new Set([server.name, ...others])] };
    },
  }),
];
