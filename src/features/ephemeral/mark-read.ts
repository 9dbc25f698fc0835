// https://spec.matrix.org/v1.19/client-server-api/#receipts
import { waitUntil } from "cloudflare:workers";
import type { CommitNews } from "../../core/listeners/commit-news.ts";
import { notify } from "../../core/notifier/wake.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { Requester } from "../../core/requester/authenticate.ts";
import { checkIfRecalled, guardCaller } from "../../core/requester/check-caller.ts";
import { requireAllowed } from "../../core/room/receipts.ts";
import { submitWriteFor } from "../../core/room/submit.ts";
import { type Server, syncStampOf } from "../../core/server/server.ts";
import { reportPositionLater } from "../../core/server/stream-head.ts";
import { invalidParam, unavailable } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { FULLY_READ, MARKER_TYPES, type ReadMarker } from "../../protocol/receipts.ts";
import { violates } from "../../store/database/database.ts";
import { advanceStream } from "../../store/database/stream.ts";
import {
  checkMarkers,
  guardMarkers,
  type PlacedMarker,
  saveFullyRead,
} from "../../store/ephemeral/read-markers.ts";
import { wakeUsers } from "../../store/server/due-wakes.ts";
import { findAccountData } from "../../store/users/account-data.ts";

export type Markers = Partial<Record<ReadMarker["type"], EventId>>;

/** Moves a user's receipts and fully read marker forwards. If any is refused, none moves. */
export async function markRead(
  server: Server,
  requester: Requester,
  { roomId, markers, threadId }: { roomId: RoomId; markers: Markers; threadId?: string },
): Promise<void> {
  if (markers[FULLY_READ] && threadId !== undefined)
    throw invalidParam(`${FULLY_READ} has no thread`);
  const receipts = MARKER_TYPES.flatMap((type): ReadMarker[] => {
    const eventId = markers[type];
    return eventId ? [{ userId: requester.userId, type, eventId, threadId, ts: Date.now() }] : [];
  });
  const [first] = receipts;
  if (first?.type === FULLY_READ && receipts.length === 1) {
    const moved = moveFullyRead(server, requester, roomId, first);
    // A client that hangs up must not cancel the news of a marker that has been stored.
    waitUntil(Promise.allSettled([moved]));
    await moved;
  } else if (first) {
    await submitWriteFor(server, requester, roomId, {
      kind: "receipts",
      receipts,
      rateLimited: false,
    });
  }
}

/**
 * Saves a fully read marker that came with no receipt. It concerns nobody else, so it costs the room
 * neither a commit nor a round of wakes. Clients move it with every message that they read, so it
 * goes to the user's syncs as news. A wake is recorded only if that fails, or if the marker is a
 * repeat, whose first request may have died before it could send the news.
 */
async function moveFullyRead(
  server: Server,
  requester: Requester,
  roomId: RoomId,
  marker: ReadMarker,
): Promise<void> {
  const position = await saveMarker(server, requester, roomId, marker);
  if (position === "behind") return;
  const isTold =
    position !== "repeat" && (await sendAsNews(server, requester, roomId, { ...marker, position }));
  if (!isTold) await writeAndWake(server, wakeUsers(requester.userKey));
}

/** Says whether the news arrived. */
function sendAsNews(
  server: Server,
  { userId, userKey }: Requester,
  roomId: RoomId,
  { position, eventId }: { position: number; eventId: EventId },
): Promise<boolean> {
  // No alarm follows this write to report its position, and setting one would cost more than the call.
  waitUntil(reportPositionLater(server.env, position));
  const user = { userId, userKey };
  const news: CommitNews = {
    stamp: syncStampOf(server),
    after: 0,
    upTo: 0,
    messages: [],
    senders: [],
    receipts: [],
    fullyRead: [{ userKey, position, eventId }],
    unread: new Map(),
    viewers: new Set([userKey]),
  };
  return notify(server, [user], (to) => to.deliverNews([user], roomId, [news]));
}

/** Returns the marker's stream position, unless the stored one is the same or further on. */
async function saveMarker(
  server: Server,
  requester: Requester,
  roomId: RoomId,
  marker: PlacedMarker,
): Promise<number | "repeat" | "behind"> {
  try {
    const [, , , position] = await server.db.batch([
      guardCaller(server, requester),
      guardMarkers(roomId, [[marker]]),
      saveFullyRead(roomId, [{ ...marker, slot: -1 }]),
      advanceStream(),
    ]);
    return position;
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    const [, [check], stored] = await server.db.batch([
      checkIfRecalled(server, requester),
      checkMarkers(roomId, [[marker]]),
      findAccountData(requester.userKey, { roomId, type: FULLY_READ }),
    ]);
    if (check?.status === "ahead") {
      const [placed] = check.markers;
      if (placed?.moved && !marker.moved) return saveMarker(server, requester, roomId, placed);
      throw unavailable("The room is changing too fast. Try again");
    }
    if (check) requireAllowed(check);
    return stored?.content.event_id === marker.eventId ? "repeat" : "behind";
  }
}
