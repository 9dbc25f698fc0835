// Fetches, verifies and stores outliers: events, such as auth events and state, that we hold
// without knowing their place in the room's timeline.
import { submitWrite } from "../../core/room/submit.ts";
import { toWire } from "../../core/room/writes.ts";
import { verifyEvents } from "../../core/server-keys/verify-pdus.ts";
import type { Server } from "../../core/server/server.ts";
import { sortTopologically } from "../../protocol/event-order.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import { authEventIds } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Json } from "../../protocol/json.ts";
import { parseEvent, type UnverifiedEvent } from "../../protocol/pdu-checks.ts";
import type { RoomRules } from "../../protocol/room-versions.ts";
import { RemoteError } from "../../remote/errors.ts";
import { fetchAuthChain, fetchEvent, type RemoteRoom } from "../../remote/rooms.ts";

/** A room of ours, and the server that we are asking about it. */
export interface Source extends RemoteRoom {
  server: Server;
  rules: RoomRules;
  /** We are asking for history from before we first joined the room. */
  isBeforeFirstJoin?: boolean;
}

type Room = Pick<Source, "server" | "roomId" | "rules" | "isBeforeFirstJoin">;

/** The most outliers, and the most characters of their JSON, that one commit stores. */
export const OUTLIER_CHUNK = { events: 500, length: 1_000_000 };

/** Keeps the PDUs that are well formed and belong to the room. No signature has been checked. */
export const parseForRoom = ({ rules, roomId }: Room, pdus: readonly Json[]): UnverifiedEvent[] =>
  pdus
    .map((pdu) => parseEvent(pdu, rules))
    .flatMap((each) => ("event" in each && each.event.roomId === roomId ? each.event : []));

/** Keeps the events from `parseForRoom` whose signatures verify. */
export async function verifyForRoom(
  { server, rules, isBeforeFirstJoin }: Room,
  events: readonly UnverifiedEvent[],
): Promise<SignedEvent[]> {
  const verified = await verifyEvents(server, rules, events, { forPastEvents: isBeforeFirstJoin });
  return verified.flatMap((each) => ("event" in each ? each.event : []));
}

/**
 * An event's auth events, and the create event, which from room version 12 only the room ID names.
 */
export const authParentsOf = (roomId: RoomId, { id, pdu }: SignedEvent): EventId[] =>
  [...authEventIds(pdu), `$${roomId.slice(1)}` as EventId].filter((parent) => parent !== id);

/** Splits events, in order, into chunks that each fit in one commit. */
function* inOutlierChunks<Event extends { json: string }>(
  events: Iterable<Event>,
): Generator<Event[]> {
  let chunk: Event[] = [];
  let length = 0;
  for (const event of events) {
    chunk.push(event);
    length += event.json.length;
    if (chunk.length < OUTLIER_CHUNK.events && length < OUTLIER_CHUNK.length) continue;
    yield chunk;
    chunk = [];
    length = 0;
  }
  if (chunk.length > 0) yield chunk;
}

export async function storeOutliers(
  { server, roomId, rules }: Room,
  events: readonly SignedEvent[],
): Promise<void> {
  const unique = [...new Map(events.map((event) => [event.id, event])).values()];
  const ordered = sortTopologically(unique, (event) => authParentsOf(roomId, event));
  for (const chunk of inOutlierChunks(ordered.map(toWire))) {
    await submitWrite(server, roomId, {
      kind: "outliers",
      version: rules.version,
      events: chunk,
      rateLimited: false,
    });
  }
}

/**
 * For `catch`: turns a server's refusal into an empty result, but throws a transient failure again.
 */
export function ignoreRefusal(error: unknown): [] {
  if (!(error instanceof RemoteError) || error.isTransient) throw error;
  return [];
}

/** Asks for one event. The result is empty if the server refuses, or sends something malformed. */
export const fetchParsedEvent = async (source: Source, id: EventId): Promise<UnverifiedEvent[]> =>
  parseForRoom(source, await fetchEvent(source, id).catch(ignoreRefusal));

export async function fetchAuthEvents(source: Source, eventId: EventId): Promise<void> {
  const pdus = await fetchAuthChain(source, eventId).catch(ignoreRefusal);
  await storeOutliers(source, await verifyForRoom(source, parseForRoom(source, pdus)));
}
