// https://spec.matrix.org/v1.19/client-server-api/#room-membership
import * as z from "zod";
import type { Requester } from "../../../core/requester/authenticate.ts";
import type { Server } from "../../../core/server/server.ts";
import { resolveAlias } from "../../../features/rooms/aliases.ts";
import { exchangeThreepidInvite } from "../../../features/rooms/exchange-threepid-invite.ts";
import { changeMembership, forget } from "../../../features/rooms/membership.ts";
import { inviteByAddress } from "../../../features/rooms/threepid-invite.ts";
import { badJson, invalidParam, missingParam } from "../../../protocol/errors.ts";
import { isRoomAlias, isRoomId, type RoomId } from "../../../protocol/identifiers.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import { REDACT_EVENTS } from "../../../protocol/redaction.ts";
import { listJoinedRooms } from "../../../store/room/shared-rooms.ts";
import { parseShape } from "../../http/input.ts";
import { type Call, type Route, route } from "../../http/route.ts";
import { anyObject, optional, userId } from "../../http/schemas.ts";
import { addressee } from "../../http/threepid-fields.ts";

const withReason = z.object({ reason: optional(z.string()) });
const joinBody = withReason.extend({ third_party_signed: optional(z.object({ sender: userId })) });

interface RoomAndVia {
  roomId: RoomId;
  via?: string[];
}

/** The room that a path names, and servers to join it through. Older clients say `server_name`. */
async function resolveRoom({
  server,
  params,
  queries,
}: Call<"/:roomIdOrAlias">): Promise<RoomAndVia> {
  const { roomIdOrAlias } = params;
  const via = [...queries("via"), ...queries("server_name")];
  if (isRoomId(roomIdOrAlias)) return { roomId: roomIdOrAlias, via };
  if (!isRoomAlias(roomIdOrAlias)) throw invalidParam("That is neither a room ID nor a room alias");
  const { roomId, servers } = await resolveAlias(server, roomIdOrAlias);
  return { roomId, via: [...via, ...servers] };
}

/** A user under a shadow ban may join and leave, but shows others nothing that they have written. */
const shownBy = ({ shadowBanned }: Requester, content: JsonObject): JsonObject =>
  shadowBanned ? { displayname: undefined, avatar_url: undefined } : content;

interface JoinCall {
  server: Server;
  requester: Requester;
  body: z.output<typeof joinBody>;
  exactBody: () => JsonObject;
}

/** Clients may put fields of their own in a join's body, and expect them in the member event. */
async function join(
  { server, requester, body, exactBody }: JoinCall,
  { roomId, via }: RoomAndVia,
): Promise<object> {
  const { userId: sender } = requester;
  if (body.third_party_signed) {
    const signed = exactBody().third_party_signed as JsonObject;
    const { sender: inviter } = body.third_party_signed;
    await exchangeThreepidInvite(server, { roomId, sender: inviter, target: sender, signed });
  }
  const content = shownBy(requester, {
    ...exactBody(),
    third_party_signed: undefined,
    reason: body.reason,
  });
  await changeMembership(server, { roomId, via, action: "join", sender, target: sender, content });
  return { room_id: roomId };
}

const moderationRoute = (
  path: `/_matrix/client/v3/rooms/:roomId/${"kick" | "ban" | "unban"}`,
  action: "kick" | "ban" | "unban",
): Route =>
  route({
    method: "POST",
    path,
    access: "user",
    pretend: () => ({}),
    body: withReason.extend({ user_id: userId, [REDACT_EVENTS]: optional(z.boolean()) }),
    async handle({ server, requester, params: { roomId }, body }) {
      const { user_id: target, reason, [REDACT_EVENTS]: redacts } = body;
      await changeMembership(server, {
        roomId,
        action,
        sender: requester.userId,
        target,
        content: { reason, [REDACT_EVENTS]: action === "unban" ? undefined : redacts },
      });
      return {};
    },
  });

export const membershipRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_matrix/client/v3/rooms/:roomId/join",
    access: "user",
    guests: true,
    body: joinBody,
    emptyBody: true,
    handle: (call) => join(call, call.params),
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/join/:roomIdOrAlias",
    access: "user",
    guests: true,
    body: joinBody,
    emptyBody: true,
    handle: async (call) => join(call, await resolveRoom(call)),
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/knock/:roomIdOrAlias",
    access: "user",
    body: withReason,
    async handle(call) {
      const {
        server,
        requester: { userId: sender },
        body,
      } = call;
      const { roomId, via } = await resolveRoom(call);
      if (call.requester.shadowBanned) return { room_id: roomId };
      await changeMembership(server, {
        roomId,
        via,
        action: "knock",
        sender,
        target: sender,
        content: body,
      });
      return { room_id: roomId };
    },
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/rooms/:roomId/invite",
    access: "user",
    pretend: () => ({}),
    body: withReason.extend({ user_id: optional(userId), medium: optional(z.string()) }),
    async handle({
      server,
      requester,
      params: { roomId },
      body: { user_id: target, medium, reason },
      exactBody,
    }) {
      const invitation = { roomId, sender: requester.userId, content: { reason } };
      if (target) {
        await changeMembership(server, { ...invitation, action: "invite", target });
      } else if (medium) {
        const to = parseShape(addressee, exactBody(), badJson);
        await inviteByAddress(server, { ...invitation, addressee: to });
      } else {
        throw missingParam("user_id is required");
      }
      return {};
    },
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/rooms/:roomId/leave",
    access: "user",
    guests: true,
    whileSuspended: true,
    body: withReason,
    emptyBody: true,
    async handle({ server, requester, params: { roomId }, body }) {
      await changeMembership(server, {
        roomId,
        action: "leave",
        sender: requester.userId,
        target: requester.userId,
        content: shownBy(requester, body),
      });
      return {};
    },
  }),
  route({
    method: "POST",
    path: "/_matrix/client/v3/rooms/:roomId/forget",
    access: "user",
    whileSuspended: true,
    body: anyObject,
    emptyBody: true,
    async handle({ server, requester, params }) {
      await forget(server, requester.userKey, params.roomId);
      return {};
    },
  }),
  moderationRoute("/_matrix/client/v3/rooms/:roomId/kick", "kick"),
  moderationRoute("/_matrix/client/v3/rooms/:roomId/ban", "ban"),
  moderationRoute("/_matrix/client/v3/rooms/:roomId/unban", "unban"),
  route({
    method: "GET",
    path: "/_matrix/client/v3/joined_rooms",
    access: "user",
    guests: true,
    async handle({ server, requester }) {
      const rooms = await listJoinedRooms(server.db, requester.userKey);
      return { joined_rooms: rooms.map(({ roomId }) => roomId) };
    },
  }),
];
