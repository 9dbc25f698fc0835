// The operator's LiveKit server: its names for calls and callers, its tokens, and who is connected.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4195
import { createHash } from "node:crypto";
import { SignJWT } from "jose";
import type { Server } from "../../core/server/server.ts";
import type { Settings } from "../../platform/settings.ts";
import { encodeBase64 } from "../../protocol/base64.ts";
import { canonicalJson } from "../../protocol/canonical-json.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { createLiveKitRoom, hasLiveKitParticipant } from "../../remote/call-services.ts";
import type { Participant } from "../../store/rooms/delegated-leaves.ts";
import { serviceFailure } from "./call-service-failure.ts";

const TOKEN_LIFETIME_SECONDS = 3600;

/** The slot of a room's own call, as deployed clients spell it. */
export const ROOM_CALL = "m.call#ROOM";

/** A user in a call. Each form of the request names the device, the membership, or both. */
export interface Caller {
  userId: UserId;
  roomId: RoomId;
  slotId: string;
  deviceId?: string;
  memberId?: string;
}

export const hasLiveKit = ({ LIVEKIT_URL, LIVEKIT_KEY, LIVEKIT_SECRET }: Settings): boolean =>
  Boolean(LIVEKIT_URL && LIVEKIT_KEY && LIVEKIT_SECRET);

/** Hashes Matrix IDs to hide them from LiveKit's operator. Clients compute the same hashes. */
const pseudonym = (...parts: (string | undefined)[]): string => {
  const text = canonicalJson(parts.filter((part) => part !== undefined));
  return encodeBase64(createHash("sha256").update(text).digest());
};

/** Newer clients spell the room's slot in lower case, and must meet the others in one call. */
export const deployedSlotId = (slotId: string): string =>
  slotId === ROOM_CALL.toLowerCase() ? ROOM_CALL : slotId;

export const participantOf = (caller: Caller): Participant => {
  const { userId, roomId, slotId, deviceId, memberId } = caller;
  return {
    room: pseudonym(roomId, deployedSlotId(slotId)),
    identity: memberId ? pseudonym(userId, deviceId, memberId) : `${userId}:${deviceId}`,
  };
};

/** https://docs.livekit.io/home/get-started/authentication/ */
const signGrant = (settings: Settings, claims: { sub?: string; video: object }): Promise<string> =>
  new SignJWT(claims)
    .setProtectedHeader({ alg: "HS256", typ: "JWT" })
    .setIssuer(settings.LIVEKIT_KEY)
    .setNotBefore("0s")
    .setExpirationTime(`${TOKEN_LIFETIME_SECONDS}s`)
    .sign(new TextEncoder().encode(settings.LIVEKIT_SECRET));

/** No caller is granted `roomCreate`, which would also let them list and delete every room. */
export async function admitCaller(
  server: Server,
  caller: Caller,
  { canPublish }: { canPublish: boolean },
): Promise<string> {
  const { room, identity } = participantOf(caller);
  // Other servers' users may join a call here, and may not start one at this server's expense.
  if (serverNameOf(caller.userId) === server.name) await openRoom(server, room);
  return signGrant(server.settings, {
    sub: identity,
    video: { room, roomJoin: true, canPublish, canSubscribe: true, canUpdateOwnMetadata: true },
  });
}

async function openRoom(server: Server, name: string): Promise<void> {
  const token = await signGrant(server.settings, { video: { roomCreate: true } });
  const api = { socketUrl: server.settings.LIVEKIT_URL, token };
  await createLiveKitRoom(server, api, name).catch(serviceFailure("the LiveKit server"));
}

/** Throws if LiveKit does not say. */
export async function isConnected(
  server: Server,
  { room, identity }: Participant,
): Promise<boolean> {
  const token = await signGrant(server.settings, { video: { room, roomAdmin: true } });
  const api = { socketUrl: server.settings.LIVEKIT_URL, token };
  return hasLiveKitParticipant(server, api, { room, identity });
}
