// https://spec.matrix.org/v1.19/client-server-api/#creation
import * as z from "zod";
import { requireTrusted } from "../../../features/auth/identity-servers.ts";
import { createRoom } from "../../../features/rooms/create-room.ts";
import { PRESETS, type RoomOptions } from "../../../features/rooms/first-events.ts";
import { isPublisher } from "../../../features/rooms/publish.ts";
import { inviteByAddress } from "../../../features/rooms/threepid-invite.ts";
import { upgradeRoom } from "../../../features/rooms/upgrade.ts";
import { randomToken } from "../../../platform/random.ts";
import { type Route, route } from "../../http/route.ts";
import { anyObject, optional, userId } from "../../http/schemas.ts";
import { addressee } from "../../http/threepid-fields.ts";

const MAX_THREEPID_INVITES = 20;
const MAX_INVITES = 200;
const MAX_INITIAL_STATE = 200;

/** A user under a shadow ban gets their room, but nobody hears of it. */
const UNANNOUNCED = { invite: [], invite_3pid: [], visibility: "private" as const };

const stateEvent = z.object({
  type: z.string().min(1),
  state_key: optional(z.string()),
  content: anyObject,
});

export const creationRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_matrix/client/v3/createRoom",
    access: "user",
    rate: "createRoom",
    body: z.object({
      room_version: optional(z.string()),
      visibility: optional(z.enum(["public", "private"])),
      preset: optional(z.enum(PRESETS)),
      room_alias_name: optional(z.string()),
      name: optional(z.string()),
      topic: optional(z.string()),
      invite: optional(z.array(userId).max(MAX_INVITES)),
      invite_3pid: optional(z.array(addressee).max(MAX_THREEPID_INVITES)),
      is_direct: optional(z.boolean()),
      creation_content: optional(anyObject),
      power_level_content_override: optional(anyObject),
      initial_state: optional(z.array(stateEvent).max(MAX_INITIAL_STATE)),
    }),
    async handle({ server, requester, body: asked, exactBody }) {
      const body = requester.shadowBanned ? { ...asked, ...UNANNOUNCED } : asked;
      const { invite_3pid: addressees = [] } = body;
      for (const { idServer } of addressees) requireTrusted(server, idServer);
      // Whatever becomes an event's content is taken as it was sent.
      const exact = exactBody() as RoomOptions;
      const options = {
        ...body,
        // If the creator may not publish the room in the directory, it is created unpublished.
        ...(body.visibility === "public" &&
          !isPublisher(server, requester) && {
            visibility: "private" as const,
            preset: body.preset ?? ("public_chat" as const),
          }),
        creation_content: exact.creation_content ?? undefined,
        power_level_content_override: exact.power_level_content_override ?? undefined,
        initial_state: exact.initial_state?.map((event) => ({
          ...event,
          state_key: event.state_key ?? "",
        })),
      };
      const sender = requester.userId;
      const roomId = await createRoom(server, sender, options);
      const content = { is_direct: body.is_direct || undefined };
      for (const each of addressees) {
        await inviteByAddress(server, { roomId, sender, addressee: each, content });
      }
      return { room_id: roomId };
    },
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/rooms/:roomId/upgrade",
    access: "user",
    rate: "createRoom",
    pretend: () => ({ replacement_room: `!${randomToken(32)}` }),
    body: z.object({ new_version: z.string(), additional_creators: optional(z.array(userId)) }),
    async handle({ server, requester, params: { roomId }, body }) {
      const upgrade = {
        roomId,
        version: body.new_version,
        additionalCreators: body.additional_creators ?? [],
      };
      return { replacement_room: await upgradeRoom(server, requester.userId, upgrade) };
    },
  }),
];
