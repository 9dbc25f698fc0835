// Requests for voice and video calls: TURN credentials, LiveKit's API, and other servers' tokens.
import * as z from "zod";
import { isUserId, serverNameOf, type UserId } from "../protocol/identifiers.ts";
import type { JsonObject } from "../protocol/json.ts";
import { RemoteError } from "./errors.ts";
import { federationRequest, type Origin } from "./federation.ts";
import { guardedFetch, readJsonReply, type Sender } from "./outbound.ts";

const REQUEST_TIMEOUT_MS = 10_000;
const MAX_REPLY_BYTES = 65_536;

const BOUNDS = { timeoutMs: REQUEST_TIMEOUT_MS, maxBytes: MAX_REPLY_BYTES };

async function post(sender: Sender, url: URL, token: string, body: object): Promise<JsonObject> {
  const response = await guardedFetch(sender, url, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    ...BOUNDS,
  });
  return readJsonReply(url.host, response);
}

export interface TurnCredentials {
  username: string;
  password: string;
  uris: string[];
}

const iceServer = z.object({
  urls: z.array(z.string()),
  username: z.string(),
  credential: z.string(),
});

/** Browsers block port 53, and would wait for it to time out. */
const isUsableRelay = (uri: string): boolean => /^turns?:/.test(uri) && !/:53(\?|$)/.test(uri);

/** https://developers.cloudflare.com/realtime/turn/generate-credentials/ */
export async function fetchCloudflareTurn(
  sender: Sender,
  { keyId, apiToken, ttl }: { keyId: string; apiToken: string; ttl: number },
): Promise<TurnCredentials> {
  const url = new URL(
    `https://rtc.live.cloudflare.com/v1/turn/keys/${keyId}/credentials/generate-ice-servers`,
  );
  const { iceServers } = await post(sender, url, apiToken, { ttl });
  for (const entry of [iceServers].flat()) {
    const relay = iceServer.safeParse(entry).data;
    const uris = relay?.urls.filter(isUsableRelay) ?? [];
    if (relay && uris.length > 0)
      return { username: relay.username, password: relay.credential, uris };
  }
  throw new RemoteError(url.host, "malformed");
}

interface LiveKitApi {
  socketUrl: string;
  token: string;
}

/** https://docs.livekit.io/reference/server/server-apis/ */
function callRoomService(
  sender: Sender,
  { socketUrl, token }: LiveKitApi,
  method: string,
  body: object,
): Promise<JsonObject> {
  const url = new URL(`${socketUrl.replace(/^ws/i, "http")}/twirp/livekit.RoomService/${method}`);
  return post(sender, url, token, body);
}

/** Creates a LiveKit room, unless it exists. */
export async function createLiveKitRoom(
  sender: Sender,
  api: LiveKitApi,
  name: string,
): Promise<void> {
  await callRoomService(sender, api, "CreateRoom", { name });
}

/** Only LiveKit's own `not_found` means no. Any other 404 may come from a proxy, and is thrown. */
export async function hasLiveKitParticipant(
  sender: Sender,
  api: LiveKitApi,
  participant: Record<"room" | "identity", string>,
): Promise<boolean> {
  try {
    const { state } = await callRoomService(sender, api, "GetParticipant", participant);
    return state !== "DISCONNECTED";
  } catch (error) {
    if (error instanceof RemoteError && error.body?.code === "not_found") return false;
    throw error;
  }
}

/**
 * Asks another homeserver for a token for its LiveKit server. Its 404 is not passed on, since a
 * client would take that to mean that its own server lacks the endpoint.
 */
export async function fetchLiveKitToken(
  origin: Origin,
  destination: string,
  body: JsonObject,
): Promise<string> {
  const path = "/_matrix/federation/unstable/io.element.msc4195/rtc/livekit/get_token";
  const { jwt } = await federationRequest(origin, {
    destination,
    method: "POST",
    path,
    body,
    ...BOUNDS,
  }).catch((error: unknown): JsonObject => {
    if (error instanceof RemoteError && error.status === 404) return {};
    throw error;
  });
  if (typeof jwt !== "string") throw new RemoteError(destination, "malformed");
  return jwt;
}

/** https://spec.matrix.org/v1.19/server-server-api/#get_matrixfederationv1openiduserinfo */
export async function fetchOpenIdSubject(
  origin: Origin,
  destination: string,
  token: string,
): Promise<UserId> {
  const { sub } = await federationRequest(origin, {
    destination,
    method: "GET",
    path: "/_matrix/federation/v1/openid/userinfo",
    query: { access_token: token },
    ...BOUNDS,
  });
  // A server speaks only for its own users.
  if (isUserId(sub) && serverNameOf(sub) === destination) return sub;
  throw new RemoteError(destination, "malformed");
}
