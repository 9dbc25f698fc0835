// https://spec.matrix.org/v1.19/client-server-api/#room-previews
import { PEEKING_LIMITS } from "../../platform/limits/peeking.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { viewEarliest } from "../../store/event-stream.ts";
import { isStillAdmitted, type Requester, unknownToken } from "../accounts/authenticate.ts";
import { requireRoomAccess } from "../rooms/read/access.ts";
import { seeTimeline, toClientEvent } from "../rooms/read/seen-events.ts";
import type { Server } from "../server.ts";
import { Listener } from "../sync/listener.ts";
import { type Chunk, longPoll, type Wait } from "./long-poll.ts";

const limit = PEEKING_LIMITS.eventsPerChunk;

/** Waits for the events of one room, which the user need not be in. */
export async function awaitRoomEvents(
  server: Server,
  viewer: Requester,
  roomId: RoomId,
  wait: Wait,
): Promise<object> {
  // Asked before listening too, or any room ID would bring an object into being.
  const { historyUpTo } = await requireRoomAccess(server, viewer, roomId);
  return longPoll(server, viewer, wait, {
    now: () => historyUpTo,
    listen: () => Listener.openOnRoom(server, roomId),
    read: (after) => readChunk(server, viewer, roomId, after),
  });
}

async function readChunk(
  server: Server,
  viewer: Requester,
  roomId: RoomId,
  after: number,
): Promise<Chunk> {
  const { roomKey, historyUpTo: upTo, ignored } = await requireRoomAccess(server, viewer, roomId);
  const [loggedIn, views] = await server.db.batch([
    isStillAdmitted(server, viewer),
    viewEarliest(viewer, [{ roomKey, after, upTo }], limit),
  ]);
  if (!loggedIn) throw unknownToken();
  const cut = views[limit - 1]?.position;
  const events = seeTimeline(views, { viewer: viewer.userId, ignored, filter: undefined });
  return { events: events.map(toClientEvent), position: cut ?? upTo, hasMore: cut !== undefined };
}
