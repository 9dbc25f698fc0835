// Answers other servers' requests for a room's events, state, auth chains and history.
import type { Server } from "../../core/server/server.ts";
import {
  BANNED_SERVER,
  readServerAccess,
  requireSharedRoom,
} from "../../core/timeline/server-access.ts";
import { waitForMembersToServe } from "../../core/timeline/whole-state.ts";
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../../platform/limits/federation.ts";
import { exactJson } from "../../protocol/canonical-json.ts";
import { forbidden, notFound } from "../../protocol/errors.ts";
import { authEventIds } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import {
  type JsonStream,
  jsonText,
  streamArray,
  streamObject,
} from "../../protocol/json-stream.ts";
import { redact } from "../../protocol/redaction.ts";
import type { RoomRules } from "../../protocol/room-versions.ts";
import { ITEMS_PER_CALL, pagesOf } from "../../store/database/in-pages.ts";
import {
  type EventRef,
  findEventJson,
  findEventJsonFor,
  listEventIds,
  type Restriction,
  type Walk,
} from "../../store/federation/served-events.ts";
import { findGraphEvents, type HeldEvent, type LostEvent } from "../../store/room/event-graph.ts";
import { parsePdu } from "../../store/room/events.ts";
import { mayLackMembers } from "../../store/room/partial-state.ts";
import { findRoomHead } from "../../store/room/rooms.ts";
import { ignoreUnreadable } from "../../store/segments/read.ts";
import { takePage } from "../../store/timeline/page-budget.ts";
import { walkHistory } from "./history-walk.ts";
import { authChainFrom, authChainOf, stateBefore } from "./served-state.ts";
import { ServerVisibility } from "./server-visibility.ts";

/**
 * The most PDUs that one call to D1 reads. A call that passes its budget in bytes returns fewer.
 */
const PDUS_PER_CALL = 1000;

interface RoomRequest {
  origin: string;
  roomId: RoomId;
}

type KeyPages = Iterable<readonly number[]> | AsyncIterable<readonly number[]>;

const keysOf = (refs: readonly EventRef[]): number[] => refs.map(({ key }) => key);

/**
 * These replies have no pagination token, so one must fail, and not end early, if a purge deletes
 * its events while it is sent.
 */
const deletedMeanwhile = (): Error => notFound("The events have been deleted");

/**
 * Streams events as a JSON array, redacting those that `viewer` may not see. Auth chains are sent
 * without a `viewer`, since they would not verify the same way redacted.
 */
export function streamPdus(
  { db }: Server,
  pages: KeyPages,
  viewer?: RoomRequest & { rules: RoomRules },
): JsonStream {
  const visibility = viewer && new ServerVisibility(db, viewer);
  async function* read(keys: readonly number[]): AsyncGenerator<JsonStream> {
    for (let start = 0; start < keys.length;) {
      const wanted = keys.slice(start, start + PDUS_PER_CALL);
      const rows = await db.run(viewer ? findEventJsonFor(viewer, wanted) : findEventJson(wanted));
      const { taken, hasMore } = takePage(rows, wanted.length);
      if (
        taken.some(({ key }, index) => key !== wanted[index]) ||
        (!hasMore && taken.length < wanted.length)
      )
        throw deletedMeanwhile();
      start += taken.length;
      for (const { json, restriction } of taken) {
        const isWhole =
          !restriction || (await visibility?.allows(JSON.parse(restriction) as Restriction));
        yield jsonText(isWhole || !viewer ? json : exactJson(redact(parsePdu(json), viewer.rules)));
      }
    }
  }
  async function* readAll(): AsyncGenerator<JsonStream> {
    for await (const keys of pages) yield* read(keys);
  }
  return streamArray(readAll());
}

async function* keysIn(pages: AsyncIterable<readonly EventRef[]>): AsyncGenerator<number[]> {
  for await (const page of pages) yield keysOf(page);
}

const noSuchEvent = (): Error => notFound("There is no such event");

/** Finds an event in any room's graph. An out-of-band event is in none. */
async function findServable(
  { db }: Server,
  eventId: EventId,
): Promise<HeldEvent | LostEvent | undefined> {
  const found = await db.run(findGraphEvents([eventId]));
  return found.find((event) => "failure" in event || event.outcome !== "out-of-band");
}

export async function serveEvent(
  server: Server,
  origin: string,
  eventId: EventId,
): Promise<JsonStream> {
  const event = await findServable(server, eventId);
  // A server outside the room cannot learn even that we have the event.
  const access = event && (await server.db.run(readServerAccess(event.roomId, origin)));
  if (!event || !access?.inRoom) throw noSuchEvent();
  if ("outcome" in event && event.outcome === "rejected") throw noSuchEvent();
  if (!access.allowed) throw forbidden(BANNED_SERVER);
  if ("failure" in event) throw event.failure;
  return streamPdus(server, [[event.key]], { origin, roomId: event.roomId, rules: access.rules });
}

async function requireEvent(
  server: Server,
  { origin, roomId }: RoomRequest,
  eventId: EventId,
): Promise<HeldEvent & { rules: RoomRules }> {
  const rules = await requireSharedRoom(server, roomId, origin);
  const event = await findServable(server, eventId);
  if (event?.roomId !== roomId) throw noSuchEvent();
  if ("failure" in event) throw event.failure;
  return { ...event, rules };
}

export async function serveAuthChain(
  server: Server,
  request: RoomRequest,
  eventId: EventId,
): Promise<JsonStream> {
  const { key, roomId, pdu } = await requireEvent(server, request, eventId);
  const chain =
    pdu.state_key === undefined
      ? authChainFrom(server.db, roomId, authEventIds(pdu))
      : authChainOf(server.db, roomId, [key]);
  return streamPdus(server, keysIn(chain));
}

async function requireStateBefore(
  server: Server,
  request: RoomRequest,
  eventId: EventId,
): Promise<{ keys: number[]; rules: RoomRules }> {
  await requireSharedRoom(server, request.roomId, request.origin);
  await waitForMembersToServe(server.db, request.roomId);
  // The event is read only now, since completing the state may have rejected it.
  const event = await requireEvent(server, request, eventId);
  const head = await server.db.run(findRoomHead(request.roomId));
  if (!event.state || !head || mayLackMembers(head, event.state))
    throw notFound("We do not know the state at that event");
  const keys = await Array.fromAsync(stateBefore(server.db, event, event.state), ({ key }) => key);
  return { keys, rules: event.rules };
}

export async function serveState(
  server: Server,
  request: RoomRequest,
  eventId: EventId,
): Promise<JsonStream> {
  const { keys, rules } = await requireStateBefore(server, request, eventId);
  return streamObject({
    pdus: streamPdus(server, [keys], { ...request, rules }),
    auth_chain: streamPdus(server, keysIn(authChainOf(server.db, request.roomId, keys))),
  });
}

export async function serveStateIds(
  server: Server,
  request: RoomRequest,
  eventId: EventId,
): Promise<JsonStream> {
  const { db } = server;
  const { keys } = await requireStateBefore(server, request, eventId);
  async function* stateIds(): AsyncGenerator<EventId> {
    for (const page of pagesOf(keys, ITEMS_PER_CALL)) {
      const ids = await db.run(listEventIds(page));
      if (ids.length < page.length) throw deletedMeanwhile();
      yield* ids;
    }
  }
  async function* chainIds(): AsyncGenerator<EventId> {
    for await (const page of authChainOf(db, request.roomId, keys)) yield* page.map(({ id }) => id);
  }
  return streamObject({
    pdu_ids: streamArray(stateIds()),
    auth_chain_ids: streamArray(chainIds()),
  });
}

export async function serveBackfill(
  server: Server,
  request: RoomRequest,
  { from, limit }: Pick<Walk, "from" | "limit">,
): Promise<JsonStream> {
  const rules = await requireSharedRoom(server, request.roomId, request.origin);
  const walk = {
    from: from.slice(0, LIMITS.backfillEvents),
    stops: [],
    minDepth: 0,
    limit: Math.min(limit, LIMITS.backfillEvents),
  };
  const found: EventRef[] = [];
  try {
    for await (const event of walkHistory(server.db, request.roomId, walk)) found.push(event);
  } catch (error) {
    // The page ends before a missing or damaged segment, and the request for the next is refused.
    if (found.length === 0) throw error;
    ignoreUnreadable(error);
  }
  return streamPdus(server, [keysOf(found)], { ...request, rules });
}

/** The events between two sets, oldest first, with neither set included. */
export async function serveMissingEvents(
  server: Server,
  request: RoomRequest,
  walk: Walk,
): Promise<JsonStream> {
  const rules = await requireSharedRoom(server, request.roomId, request.origin);
  const limit = Math.min(walk.limit, LIMITS.missingEvents);
  // The walk reads every parent of each event that it visits, starting events included, so those
  // are bounded too.
  const from = walk.from.slice(0, LIMITS.backfillEvents);
  const found = await Array.fromAsync(
    walkHistory(server.db, request.roomId, { ...walk, from, limit: limit + from.length }),
  );
  const missing = found.filter(({ id }) => !walk.from.includes(id)).slice(0, limit);
  return streamPdus(server, [keysOf(missing.toReversed())], { ...request, rules });
}
