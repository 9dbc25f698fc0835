// Requests to other servers about a room's graph. The events that come back are unverified.
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../platform/limits/federation.ts";
import { LIMITS as REQUEST_LIMITS } from "../platform/limits/requests.ts";
import { MatrixError } from "../protocol/errors.ts";
import { type EventId, isEventId, type RoomId } from "../protocol/identifiers.ts";
import { type JsonPart, JsonSplitter } from "../protocol/json-splitter.ts";
import { type Json, type JsonObject, parseUntrustedJson } from "../protocol/json.ts";
import {
  type FederationRequest,
  federationFetch,
  federationRequest,
  type Origin,
  path,
  RemoteError,
} from "./federation.ts";
import { errorFrom } from "./outbound.ts";

export const REQUEST_TIMEOUT_MS = 20_000;
/** The limits on the replies to send_join, /state and /state_ids, which are streamed. */
const MAX_STREAMED_BYTES = 1_000_000_000;
const MAX_STREAMED_PARTS = 1_500_000;
const MAX_STATE_IDS_BYTES = 64_000_000;
const STREAMED_TIMEOUT_MS = 300_000;

/** A room, and the server to ask about it. */
export interface RemoteRoom {
  server: Origin;
  destination: string;
  roomId: RoomId;
}

export const requestAboutRoom = (
  { server, destination }: RemoteRoom,
  request: Omit<FederationRequest, "destination">,
): Promise<JsonObject> =>
  federationRequest(server, {
    destination,
    timeoutMs: REQUEST_TIMEOUT_MS,
    maxBytes: LIMITS.replyBytes,
    ...request,
  });

function listIn({ destination }: RemoteRoom, reply: JsonObject, field: string): Json[] {
  const list = reply[field];
  if (!Array.isArray(list)) throw new RemoteError(destination, "malformed");
  return list;
}

/**
 * A reply with this many events is within the limit on a reply's JSON values, whatever the events
 * hold.
 */
const FEW_EVENTS = 10;

/** Asks again for fewer events if the reply cannot be parsed, so that no run of events blocks history. */
const orFewer = (
  limit: number,
  request: (limit: number) => Promise<JsonObject>,
): Promise<JsonObject> =>
  request(limit).catch((error: unknown) => {
    if (error instanceof RemoteError && error.failure === "malformed") return request(FEW_EVENTS);
    throw error;
  });

export async function fetchMissingEvents(
  room: RemoteRoom,
  { earliest, latest }: { earliest: EventId[]; latest: EventId },
): Promise<Json[]> {
  const reply = await orFewer(LIMITS.missingEvents, (limit) =>
    requestAboutRoom(room, {
      method: "POST",
      path: path`/_matrix/federation/v1/get_missing_events/${room.roomId}`,
      body: { earliest_events: earliest, latest_events: [latest], limit, min_depth: 0 },
    }),
  );
  return listIn(room, reply, "events").slice(0, 2 * LIMITS.missingEvents);
}

export async function fetchBackfill(room: RemoteRoom, from: readonly EventId[]): Promise<Json[]> {
  const reply = await orFewer(LIMITS.backfillEvents, (limit) =>
    requestAboutRoom(room, {
      method: "GET",
      path: path`/_matrix/federation/v1/backfill/${room.roomId}`,
      query: { v: from, limit: String(limit) },
    }),
  );
  return listIn(room, reply, "pdus").slice(0, 2 * LIMITS.backfillEvents);
}

export async function fetchEvent(room: RemoteRoom, eventId: EventId): Promise<Json[]> {
  const reply = await requestAboutRoom(room, {
    method: "GET",
    path: path`/_matrix/federation/v1/event/${eventId}`,
  });
  return listIn(room, reply, "pdus").slice(0, 1);
}

export async function fetchAuthChain(room: RemoteRoom, eventId: EventId): Promise<Json[]> {
  const request = {
    method: "GET",
    path: path`/_matrix/federation/v1/event_auth/${room.roomId}/${eventId}`,
  } as const;
  return listIn(room, await requestAboutRoom(room, request), "auth_chain");
}

/** The IDs of the state before an event and of its auth chain, one by one as they arrive. */
export async function* streamStateIds(
  room: RemoteRoom,
  eventId: EventId,
  timeoutMs = STREAMED_TIMEOUT_MS,
): AsyncGenerator<{ id: EventId; inState: boolean }> {
  const parts = streamParts(room, {
    method: "GET",
    path: path`/_matrix/federation/v1/state_ids/${room.roomId}`,
    query: { event_id: eventId },
    timeoutMs,
    maxBytes: MAX_STATE_IDS_BYTES,
  });
  for await (const { field, text } of parts) {
    const [id] = field === "pdu_ids" || field === "auth_chain_ids" ? parsePart(text) : [];
    if (isEventId(id)) yield { id, inState: field === "pdu_ids" };
  }
}

/** The state before an event and its auth chain, item by item as they arrive. */
export const streamState = (room: RemoteRoom, eventId: EventId): AsyncGenerator<JsonPart> =>
  streamParts(room, {
    method: "GET",
    path: path`/_matrix/federation/v1/state/${room.roomId}`,
    query: { event_id: eventId },
  });

/** Reads a reply that may be far larger than memory. */
export async function* streamParts(
  { server, destination }: RemoteRoom,
  request: Omit<FederationRequest, "destination">,
): AsyncGenerator<JsonPart> {
  const limits = { timeoutMs: STREAMED_TIMEOUT_MS, maxBytes: MAX_STREAMED_BYTES };
  const response = await federationFetch(server, { destination, ...limits, ...request });
  if (response.status !== 200 || !response.body) throw await errorFrom(destination, response);
  const splitter = new JsonSplitter();
  const decoder = new TextDecoder();
  let count = 0;
  for await (const bytes of response.body as AsyncIterable<Uint8Array>) {
    const parts = splitter.push(decoder.decode(bytes, { stream: true }));
    count += parts.length;
    if (count > MAX_STREAMED_PARTS) throw new RemoteError(destination, "too-large");
    yield* parts;
  }
  if (!splitter.isComplete) throw new RemoteError(destination, "malformed");
}

/** Parses one item of a streamed reply. The result is empty if the item is not valid JSON. */
export function parsePart(text: string): Json[] {
  try {
    return [parseUntrustedJson(text, REQUEST_LIMITS.jsonDepth + 1)];
  } catch (error) {
    if (error instanceof MatrixError) return [];
    throw error;
  }
}
