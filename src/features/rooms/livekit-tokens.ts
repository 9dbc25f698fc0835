// Decides who gets a token for a LiveKit server: a local user, a user of another server that asks
// for them, or the holder of an OpenID token.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4195
import type { Server } from "../../core/server/server.ts";
import { readServerAccess } from "../../core/timeline/server-access.ts";
import { waitForMembers } from "../../core/timeline/whole-state.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden, invalidParam, matrixError, notFound } from "../../protocol/errors.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { fetchLiveKitToken, fetchOpenIdSubject } from "../../remote/call-services.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { findOpenIdSubject } from "../../store/auth/openid-tokens.ts";
import { known } from "../../store/database/sql.ts";
import { listJoinedIn } from "../../store/room/room-state.ts";
import { isUserRestricted } from "../../store/users/users.ts";
import { delegateLeave } from "./delegated-leaves.ts";
import { admitCaller, type Caller, deployedSlotId, hasLiveKit } from "./livekit.ts";

/** A caller, and the WebSocket URL of the LiveKit server that they mean. */
export interface CallerAt extends Caller {
  url: string;
}

export function requireOwnLiveKit({ settings }: Server, url: string): void {
  if (hasLiveKit(settings) && url.replace(/\/$/, "") === settings.LIVEKIT_URL) return;
  throw invalidParam("That is not this server's LiveKit server");
}

/** Checks that the caller is in the room, and that so is the other server concerned, if any. */
async function requireMember(
  server: Server,
  caller: Caller,
  serverName = serverNameOf(caller.userId),
): Promise<void> {
  const { userId, roomId } = caller;
  const isLocal = serverName === server.name;
  const [[isJoined], isRestricted, access] = await server.db.batch([
    listJoinedIn(userId, [roomId]),
    isUserRestricted(userId),
    isLocal ? known(undefined) : readServerAccess(roomId, serverName),
  ]);
  // A partial state may have omitted a user of a server that is in the room.
  const mayBeOmitted = access?.resident && access.inRoom && serverNameOf(userId) === serverName;
  if (isJoined === undefined && mayBeOmitted) {
    await waitForMembers(server.db, roomId, userId);
    return requireMember(server, caller, serverName);
  }
  if (!isJoined) throw forbidden("You are not in that room");
  if (isRestricted) throw forbidden("You cannot join a call while your account is restricted");
  if (!isLocal && !(access?.inRoom && access.allowed)) {
    throw forbidden(`${serverName} takes no part in that room`);
  }
}

/** Gets a local user a token for the LiveKit server of this homeserver, or of another in the room. */
export async function getTokenFrom(
  server: Server,
  serverName: string,
  caller: CallerAt,
): Promise<string> {
  await requireMember(server, caller, serverName);
  const { userId, url, roomId, slotId, deviceId, memberId } = caller;
  if (serverName === server.name) {
    requireOwnLiveKit(server, url);
    return admitCaller(server, caller, { canPublish: true });
  }
  return fetchLiveKitToken(server, serverName, {
    user_id: userId,
    url,
    room_id: roomId,
    slot_id: deployedSlotId(slotId),
    member_id: deviceId ? undefined : memberId,
    member: deviceId ? { id: memberId, claimed_device_id: deviceId } : undefined,
  });
}

/** Another server's user may only watch and listen here, since they publish on their own server. */
export async function issueTokenToServer(
  server: Server,
  origin: string,
  caller: CallerAt,
): Promise<string> {
  if (serverNameOf(caller.userId) !== origin) throw forbidden("That user is not on your server");
  await requireMember(server, caller);
  requireOwnLiveKit(server, caller.url);
  return admitCaller(server, caller, { canPublish: false });
}

interface OpenIdRequest extends Omit<Caller, "userId"> {
  openId: { access_token: string; matrix_server_name: string };
  claimedUserId?: string;
  /** A delayed leave event to delegate. */
  delayId: string | undefined;
}

async function verifyOpenIdToken(
  server: Server,
  { openId, claimedUserId }: OpenIdRequest,
): Promise<UserId> {
  const { access_token: token, matrix_server_name: serverName } = openId;
  const userId =
    serverName === server.name
      ? await server.db.run(findOpenIdSubject(digest(token)))
      : await fetchOpenIdSubject(server, serverName, token).catch(ignoreRemoteError);
  if (userId && userId === (claimedUserId ?? userId)) return userId;
  throw matrixError(401, "M_UNAUTHORIZED", "The OpenID token could not be verified");
}

/** Lets a member of a room, from any server, into that room's call. */
export async function issueTokenForOpenId(
  server: Server,
  request: OpenIdRequest,
): Promise<{ url: string; jwt: string }> {
  if (!hasLiveKit(server.settings)) throw notFound("This server has no LiveKit server");
  const caller = { ...request, userId: await verifyOpenIdToken(server, request) };
  await requireMember(server, caller);
  const jwt = await admitCaller(server, caller, { canPublish: true });
  // An event that cannot be delegated does not keep its sender out. They still restart it.
  if (request.delayId && serverNameOf(caller.userId) === server.name) {
    await delegateLeave(server, caller, request.delayId);
  }
  return { url: server.settings.LIVEKIT_URL, jwt };
}
