// https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv3events
import { Listener } from "../../core/notifier/listener.ts";
import {
  isStillAuthenticated,
  type Requester,
  unknownToken,
} from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { positionIn, type RoomPositions } from "../../store/database/room-positions.ts";
import { readHead } from "../../store/database/stream.ts";
import { finishListing, listSyncRooms } from "../../store/sync/sync-rooms.ts";
import { readIgnoredUsers } from "../../store/users/account-data.ts";
import { readChunk } from "./event-stream-chunks.ts";
import { type Chunk, longPoll, type Wait } from "./event-stream-poll.ts";

/** Waits for events in any of the user's rooms. Unlike /sync, it never skips an event. */
export async function awaitUserEvents(
  server: Server,
  viewer: Requester,
  wait: Wait,
): Promise<object> {
  return longPoll(server, viewer, wait, {
    now: () => server.db.run(readHead()),
    listen: () => Listener.open(server, viewer),
    read: (after, rooms) => readUserChunk(server, viewer, after, rooms),
  });
}

async function readUserChunk(
  server: Server,
  viewer: Requester,
  after: number,
  roomPositions: RoomPositions,
): Promise<Chunk> {
  const { db } = server;
  const choice = { userKey: viewer.userKey, since: after };
  const [loggedIn, head, listing, ignored] = await db.batch([
    isStillAuthenticated(server, viewer),
    readHead(),
    listSyncRooms(choice),
    readIgnoredUsers(viewer.userKey),
  ]);
  if (!loggedIn) throw unknownToken();
  const rooms = await finishListing(db, choice, { listing, head });
  const windows = rooms
    .filter(({ joinedUntil, forgotten }) => joinedUntil > after && !forgotten)
    .map(({ roomKey, joinedUntil }) => ({
      roomKey,
      after: positionIn(roomKey, after, roomPositions),
      upTo: Math.min(joinedUntil, head),
    }));
  // An invite, a knock or a ban is sent even though the user was not joined when it happened.
  const outside = rooms
    .filter(
      ({ membership, memberPosition, memberSender, joinedUntil }) =>
        memberPosition > Math.max(after, joinedUntil) &&
        !(membership === "invite" && ignored.has(memberSender)),
    )
    .map(({ memberKey, memberPosition }) => ({ key: memberKey, position: memberPosition }));
  return readChunk(server, viewer, { windows, outside, ignored, upTo: head });
}
