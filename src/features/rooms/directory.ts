// https://spec.matrix.org/v1.19/client-server-api/#published-room-directory
import { LIMITS } from "../../platform/limits/requests.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { isMxcUri, isRoomAlias, isRoomId } from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject, textOrNothing } from "../../protocol/json.ts";
import { federationRequest, RemoteError } from "../../remote/federation.ts";
import { countPublishedRooms, listPublishedRooms } from "../../store/published-rooms.ts";
import type { Server } from "../server.ts";

export type DirectoryRequest = {
  limit?: number;
  since?: string;
  filter?: { generic_search_term?: string; room_types?: (string | null)[] };
  third_party_instance_id?: string;
};

/** Keeps the fields that a client expects, where they have the form that it expects. */
const entryOf = (room: Record<string, unknown>): JsonObject => ({
  room_id: textOrNothing(room.room_id),
  num_joined_members: Number.isSafeInteger(room.num_joined_members)
    ? Number(room.num_joined_members)
    : 0,
  world_readable: room.world_readable === true,
  guest_can_join: room.guest_can_join === true,
  name: textOrNothing(room.name),
  topic: textOrNothing(room.topic),
  join_rule: textOrNothing(room.join_rule),
  room_type: textOrNothing(room.room_type),
  canonical_alias: isRoomAlias(room.canonical_alias) ? room.canonical_alias : undefined,
  avatar_url: isMxcUri(room.avatar_url) ? room.avatar_url : undefined,
});

export async function readDirectory(
  { db }: Server,
  request: DirectoryRequest,
): Promise<JsonObject> {
  const { since, filter } = request;
  if (since && !/^d1_\d{1,9}$/.test(since))
    throw invalidParam("That is not a token from this directory");
  // Only a bridge has a network of its own.
  if (request.third_party_instance_id) return { chunk: [] };
  const offset = since ? Number(since.slice("d1_".length)) : 0;
  const limit = Math.min(request.limit || Infinity, LIMITS.roomsPerDirectoryPage);
  const search = filter?.generic_search_term?.trim() ?? "";
  const [rooms, total] = await db.batch([
    listPublishedRooms({ search, roomTypes: filter?.room_types, offset, limit: limit + 1 }),
    countPublishedRooms(),
  ]);
  return {
    chunk: rooms.slice(0, limit).map((room) =>
      entryOf({
        ...room,
        join_rule: room.join_rule ?? "invite",
        world_readable: room.history_visibility === "world_readable",
        guest_can_join: room.guest_access === "can_join",
      }),
    ),
    next_batch: rooms.length > limit ? `d1_${offset + limit}` : undefined,
    prev_batch: offset > 0 ? `d1_${Math.max(offset - limit, 0)}` : undefined,
    total_room_count_estimate: total,
  };
}

export async function fetchDirectory(
  server: Server,
  destination: string,
  request: DirectoryRequest,
): Promise<JsonObject> {
  const limit = Math.min(request.limit || Infinity, LIMITS.roomsPerDirectoryPage);
  const path = "/_matrix/federation/v1/publicRooms";
  const reply = await federationRequest(server, {
    destination,
    method: "POST",
    path,
    body: { ...request, limit },
  });
  const { chunk, next_batch, prev_batch, total_room_count_estimate: total } = reply;
  if (!Array.isArray(chunk)) throw new RemoteError(destination, "malformed");
  return {
    chunk: chunk
      .filter(isJsonObject)
      .filter(({ room_id }) => isRoomId(room_id))
      .map(entryOf),
    next_batch: textOrNothing(next_batch),
    prev_batch: textOrNothing(prev_batch),
    total_room_count_estimate: Number.isSafeInteger(total) ? total : undefined,
  };
}
