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
import { reportPosition } from "../../core/server/stream-head.ts";
import { invalidParam, unavailable } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { FULLY_READ, MARKER_TYPES, type ReadMarker } from "../../protocol/receipts.ts";
import { violates } from "../../store/database/database.ts";
import { advanceStream } from "../../store/database/stream.ts";
import { checkMarkers, guardMarkers, saveFullyRead } from "../../store/ephemeral/read-markers.ts";
import { wakeUsers } from "../../store/server/due-wakes.ts";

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
    await moveFullyRead(server, requester, roomId, first);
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
 * goes to the user's syncs as news, and a wake is recorded only if that fails.
 */
async function moveFullyRead(
  server: Server,
  requester: Requester,
  roomId: RoomId,
  marker: ReadMarker,
): Promise<void> {
  const position = await saveMarker(server, requester, roomId, marker);
  if (position === undefined) return;
  // No alarm follows this write to report its position, and setting one would cost more than the call.
  waitUntil(reportPosition(server.env));
  const { userId, userKey } = requester;
  const user = { userId, userKey };
  const news: CommitNews = {
    stamp: syncStampOf(server),
    after: 0,
    upTo: 0,
    messages: [],
    senders: [],
    receipts: [],
    fullyRead: [{ userKey, position, eventId: marker.eventId }],
    unread: new Map(),
    viewers: new Set([userKey]),
  };
  const arrived = await notify(server, [user], (to) => to.deliverNews([user], roomId, [news]));
  if (!arrived) await writeAndWake(server, wakeUsers(requester.userKey));
}

/** Returns the marker's stream position, or undefined if the stored one is as far on. */
async function saveMarker(
  server: Server,
  requester: Requester,
  roomId: RoomId,
  marker: ReadMarker,
): Promise<number | undefined> {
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
    const [, [status]] = await server.db.batch([
      checkIfRecalled(server, requester),
      checkMarkers(roomId, [[marker]]),
    ]);
    if (status === "ahead") throw unavailable("The room is changing too fast. Try again");
    requireAllowed(status);
    return undefined;
  }
}
