// https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3events
import { PEEKING_LIMITS } from "../../platform/limits/peeking.ts";
import { readIgnoredUsers } from "../../store/account-data.ts";
import { viewEarliest } from "../../store/event-stream.ts";
import { viewEventsByKey } from "../../store/event-views.ts";
import { readHead } from "../../store/stream.ts";
import { listSyncRooms } from "../../store/sync-rooms.ts";
import { isStillAdmitted, type Requester, unknownToken } from "../accounts/authenticate.ts";
import { see, seeTimeline, toClientEvent } from "../rooms/read/seen-events.ts";
import type { Server } from "../server.ts";
import { Listener } from "../sync/listener.ts";
import { NO_SIGNALS_SEEN } from "../sync/signals.ts";
import { type Chunk, longPoll, type Wait } from "./long-poll.ts";

const limit = PEEKING_LIMITS.eventsPerChunk;

/** Waits for events in any of the user's rooms. Unlike a sync, it never passes over one. */
export async function awaitUserEvents(
  server: Server,
  viewer: Requester,
  wait: Wait,
): Promise<object> {
  // To-device messages are for /sync alone, so none is asked for or acknowledged.
  const subscription = { deviceKey: viewer.deviceKey, after: NO_SIGNALS_SEEN, toDeviceLimit: 0 };
  return longPoll(server, viewer, wait, {
    now: () => server.db.run(readHead()),
    listen: () => Listener.open(server, viewer.userId, subscription),
    read: (after) => readChunk(server, viewer, after),
  });
}

async function readChunk(server: Server, viewer: Requester, after: number): Promise<Chunk> {
  const { db } = server;
  const [loggedIn, head, rooms, ignored] = await db.batch([
    isStillAdmitted(server, viewer),
    readHead(),
    listSyncRooms(viewer.userKey, after),
    readIgnoredUsers(viewer.userKey),
  ]);
  if (!loggedIn) throw unknownToken();
  const windows = rooms
    .filter(({ joinedUntil, forgotten }) => joinedUntil > after && !forgotten)
    .map(({ roomKey, joinedUntil }) => ({ roomKey, after, upTo: Math.min(joinedUntil, head) }));
  const views = await db.run(viewEarliest(viewer, windows, limit));
  const cut = views[limit - 1]?.position;
  const position = cut ?? head;

  // An invite, a knock or a ban is told even though the user was not in the room for it.
  const outside = rooms.filter(
    ({ membership, memberPosition, memberSender, joinedUntil }) =>
      memberPosition > Math.max(after, joinedUntil) &&
      memberPosition <= position &&
      !(membership === "invite" && ignored.has(memberSender)),
  );
  const members = await db.run(
    viewEventsByKey(viewer, new Set(outside.map(({ memberKey }) => memberKey))),
  );
  const events = [
    ...seeTimeline(views, { viewer: viewer.userId, ignored, filter: undefined }),
    ...members.map((view) => see(view, viewer.userId)),
  ].sort((a, b) => a.view.position - b.view.position);
  return { events: events.map(toClientEvent), position, hasMore: cut !== undefined };
}
