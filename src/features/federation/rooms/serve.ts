// What other servers may read of a room.
import { ROOM_FEDERATION_LIMITS as LIMITS } from "../../../platform/limits/federated-rooms.ts";
import { exactJson } from "../../../protocol/canonical-json.ts";
import { forbidden, notFound } from "../../../protocol/errors.ts";
import type { EventId, RoomId } from "../../../protocol/identifiers.ts";
import { redact } from "../../../protocol/redaction.ts";
import type { RoomRules } from "../../../protocol/room-versions.ts";
import { parsePdu } from "../../../store/events.ts";
import {
  type EventRef,
  findEventJson,
  findEventJsonFor,
  findServable,
  listAuthChain,
  listStateBefore,
  type Walk,
  walkHistory,
} from "../../../store/served-events.ts";
import type { Server } from "../../server.ts";
import { BANNED_SERVER, readServerStanding, requireSharedRoom } from "./access.ts";

/** PDUs as JSON text, a page at a time, so that a room's whole state is never in memory. */
export type PduPages = AsyncIterable<string[]>;

/** Even at 64 KiB each, a page fits what D1 will return. */
const PAGE = 500;

interface Asking {
  origin: string;
  roomId: RoomId;
}

/** Without `viewer`, the events are whole: an auth chain would not verify the same way redacted. */
export async function* readPdus(
  { db }: Server,
  refs: readonly EventRef[],
  viewer?: Asking & { rules: RoomRules },
): PduPages {
  for (let start = 0; start < refs.length; start += PAGE) {
    const keys = refs.slice(start, start + PAGE).map(({ key }) => key);
    const rows = await db.run(
      viewer ? findEventJsonFor(viewer.origin, viewer.roomId, keys) : findEventJson(keys),
    );
    yield rows.map(({ json, hidden }) =>
      hidden && viewer ? exactJson(redact(parsePdu(json), viewer.rules)) : json,
    );
  }
}

const noSuchEvent = (): Error => notFound("There is no such event");

export async function serveEvent(
  server: Server,
  origin: string,
  eventId: EventId,
): Promise<PduPages> {
  const event = await server.db.run(findServable(eventId));
  // A server outside the room cannot learn even that we have the event.
  const standing = event && (await server.db.run(readServerStanding(event.roomId, origin)));
  if (!event || event.rejected || !standing?.inRoom) throw noSuchEvent();
  if (!standing.allowed) throw forbidden(BANNED_SERVER);
  return readPdus(server, [event], { origin, roomId: event.roomId, rules: standing.rules });
}

async function requireEvent(
  server: Server,
  { origin, roomId }: Asking,
  eventId: EventId,
): Promise<EventRef & { placed: number; rules: RoomRules }> {
  const rules = await requireSharedRoom(server, roomId, origin);
  const event = await server.db.run(findServable(eventId));
  if (event?.roomId !== roomId) throw noSuchEvent();
  return { ...event, rules };
}

export async function serveAuthChain(
  server: Server,
  asking: Asking,
  eventId: EventId,
): Promise<PduPages> {
  const { key } = await requireEvent(server, asking, eventId);
  return readPdus(server, await server.db.run(listAuthChain(asking.roomId, [key])));
}

export async function serveState(
  server: Server,
  asking: Asking,
  eventId: EventId,
): Promise<{ state: EventRef[]; authChain: EventRef[]; rules: RoomRules }> {
  const { key, placed, rules } = await requireEvent(server, asking, eventId);
  if (!placed) throw notFound("We do not know the state at that event");
  const state = await server.db.run(listStateBefore(asking.roomId, key));
  const authChain = await server.db.run(
    listAuthChain(
      asking.roomId,
      state.map((event) => event.key),
    ),
  );
  return { state, authChain, rules };
}

export async function serveBackfill(
  server: Server,
  asking: Asking,
  { from, limit }: Pick<Walk, "from" | "limit">,
): Promise<PduPages> {
  const rules = await requireSharedRoom(server, asking.roomId, asking.origin);
  const walk = { from, stops: [], minDepth: 0, limit: Math.min(limit, LIMITS.backfillEvents) };
  return readPdus(server, await server.db.run(walkHistory(asking.roomId, walk)), {
    ...asking,
    rules,
  });
}

/** The events between two sets, oldest first, with neither set included. */
export async function serveMissingEvents(
  server: Server,
  asking: Asking,
  walk: Walk,
): Promise<PduPages> {
  const rules = await requireSharedRoom(server, asking.roomId, asking.origin);
  const limit = Math.min(walk.limit, LIMITS.missingEvents);
  const found = await server.db.run(
    walkHistory(asking.roomId, { ...walk, limit: limit + walk.from.length }),
  );
  const missing = found.filter(({ id }) => !walk.from.includes(id)).slice(0, limit);
  return readPdus(server, missing.toReversed(), { ...asking, rules });
}
