// Voice and video calls: TURN credentials, MatrixRTC transports and LiveKit tokens.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4143
// https://github.com/matrix-org/matrix-spec-proposals/pull/4195
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { delegateLeave } from "../../features/rooms/delegated-leaves.ts";
import {
  type CallerAt,
  getTokenFrom,
  issueTokenForOpenId,
  issueTokenToServer,
  requireOwnLiveKit,
} from "../../features/rooms/livekit-tokens.ts";
import { hasLiveKit, ROOM_CALL } from "../../features/rooms/livekit.ts";
import { issueTurnCredentials } from "../../features/rooms/turn.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { isServerName, type UserId } from "../../protocol/identifiers.ts";
import { publicUrlOf } from "../http/public-url.ts";
import { route } from "../http/route.ts";
import { optional, roomId, userId } from "../http/schemas.ts";

/** The longest slot, member or device ID in a request for a LiveKit token. */
const MAX_IDENTIFIER_LENGTH = 512;

/** Whether clients are sent to this server for their tokens, and not to a separate service. */
const issuesTokens = ({ settings }: Server): boolean =>
  hasLiveKit(settings) && !settings.LIVEKIT_SERVICE_URL;

/** A client that knows `url` asks its homeserver for a token. An older one asks the service. */
function transportsOf(server: Server, request: Request): object[] {
  const { LIVEKIT_URL: url, LIVEKIT_SERVICE_URL: external } = server.settings;
  if (!issuesTokens(server)) {
    return external ? [{ type: "livekit", livekit_service_url: external }] : [];
  }
  const builtIn = `${publicUrlOf(server, request)}/livekit/jwt`;
  return [{ type: "livekit", url, livekit_service_url: builtIn }];
}

/** The MatrixRTC transports for /.well-known/matrix/client, where older clients look for them. */
export function wellKnownTransports(server: Server, request: Request): object {
  const transports = transportsOf(server, request);
  return transports.length > 0 ? { "org.matrix.msc4143.rtc_foci": transports } : {};
}

const identifier = z.string().min(1).max(MAX_IDENTIFIER_LENGTH);

const serverName = z.string().refine(isServerName, "Expected a server name");

const openIdFields = {
  openid_token: z.object({
    access_token: z.string().min(1).max(4096),
    matrix_server_name: serverName,
  }),
  delay_id: optional(z.string().max(MAX_IDENTIFIER_LENGTH)),
};

/** Clients of an earlier draft send `member` in place of `member_id`. */
const callerFields = z.object({
  url: z.string().min(1).max(2048),
  room_id: roomId,
  slot_id: identifier,
  member_id: optional(identifier),
  member: optional(z.object({ id: identifier, claimed_device_id: optional(identifier) })),
});

function parseCaller(user: UserId, body: z.output<typeof callerFields>): CallerAt {
  const member = body.member_id ? { id: body.member_id } : body.member;
  if (!member) throw invalidParam("member_id is required");
  return {
    userId: user,
    url: body.url,
    roomId: body.room_id,
    slotId: body.slot_id,
    memberId: member.id,
    deviceId: member.claimed_device_id,
  };
}

export const callRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/voip/turnServer",
    access: "user",
    rate: "turnCredentials",
    handle: ({ server, requester }) => issueTurnCredentials(server, requester.userId),
  }),

  route({
    method: "GET",
    path: "/_matrix/client/unstable/org.matrix.msc4143/rtc/transports",
    access: "user",
    guests: true,
    handle: ({ server, request }) => ({ rtc_transports: transportsOf(server, request) }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v1/rtc/livekit/get_token",
    aliases: ["/_matrix/client/unstable/io.element.msc4195/rtc/livekit/get_token"],
    access: "user",
    rate: "liveKitToken",
    body: callerFields.extend({ server_name: optional(serverName) }),
    async handle({ server, requester, body }) {
      const caller = parseCaller(requester.userId, body);
      return { jwt: await getTokenFrom(server, body.server_name ?? server.name, caller) };
    },
  }),

  route({
    method: "POST",
    path: "/_matrix/federation/v1/rtc/livekit/get_token",
    aliases: ["/_matrix/federation/unstable/io.element.msc4195/rtc/livekit/get_token"],
    access: "server",
    rate: "liveKitToken",
    body: callerFields.extend({ user_id: userId }),
    handle: async ({ server, origin, body }) => ({
      jwt: await issueTokenToServer(server, origin, parseCaller(body.user_id, body)),
    }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v1/rtc/livekit/delegate_delayed_leave",
    aliases: ["/_matrix/client/unstable/io.element.msc4195/rtc/livekit/delegate_delayed_leave"],
    // At any reply but 404, Element Call delays its leave event by an hour and counts on this server.
    servedIf: issuesTokens,
    access: "user",
    rate: "delayEvent",
    body: callerFields.extend({ delay_id: identifier }),
    async handle({ server, requester, body }) {
      const caller = parseCaller(requester.userId, body);
      requireOwnLiveKit(server, caller.url);
      if (await delegateLeave(server, caller, body.delay_id)) return {};
      throw invalidParam(
        "delay_id must be an event of yours in that room, delayed by a minute or more",
      );
    },
  }),

  route({
    method: "POST",
    path: "/livekit/jwt/get_token",
    access: "public",
    rate: "liveKitToken",
    body: z.object({
      ...openIdFields,
      room_id: roomId,
      slot_id: identifier,
      member: z.object({
        id: identifier,
        claimed_user_id: identifier,
        claimed_device_id: identifier,
      }),
    }),
    handle: ({ server, body: { member, ...body } }) =>
      issueTokenForOpenId(server, {
        openId: body.openid_token,
        delayId: body.delay_id,
        roomId: body.room_id,
        slotId: body.slot_id,
        deviceId: member.claimed_device_id,
        memberId: member.id,
        claimedUserId: member.claimed_user_id,
      }),
  }),

  route({
    method: "POST",
    path: "/livekit/jwt/sfu/get",
    access: "public",
    rate: "liveKitToken",
    body: z.object({ ...openIdFields, room: roomId, device_id: identifier }),
    handle: ({ server, body }) =>
      issueTokenForOpenId(server, {
        openId: body.openid_token,
        delayId: body.delay_id,
        roomId: body.room,
        slotId: ROOM_CALL,
        deviceId: body.device_id,
      }),
  }),
];
