// https://spec.matrix.org/v1.19/server-server-api/#receipts
import { fanOut } from "../../core/notifier/fan-out.ts";
import { submitWrite } from "../../core/room/submit.ts";
import type { Server } from "../../core/server/server.ts";
import { listRoomsAcceptingEdus } from "../../core/timeline/server-access.ts";
import { entriesOf, field, isInteger, isUserOf } from "../../protocol/edus.ts";
import { isEventId, isRoomId, type RoomId } from "../../protocol/identifiers.ts";
import type { Json, JsonObject } from "../../protocol/json.ts";
import { MAIN_TIMELINE, type Receipt } from "../../protocol/receipts.ts";
import { together } from "../../store/database/sql.ts";
import { checkMarkers } from "../../store/ephemeral/read-markers.ts";

/** Only a transaction's last receipts, in its last rooms, are kept. */
const RECEIPTS_PER_TRANSACTION = 2000;
const RECEIPT_ROOMS_PER_TRANSACTION = 200;

/**
 * Stores the receipts in a transaction's EDUs. A receipt for an event that is not in our timeline
 * is dropped, and the user's next receipt makes up for it.
 */
export async function receiveReceipts(
  server: Server,
  origin: string,
  contents: readonly JsonObject[],
): Promise<void> {
  const all = contents
    .flatMap(entriesOf)
    .flatMap(([roomId, byType]) => (isRoomId(roomId) ? parseReceipts(origin, roomId, byType) : []))
    .slice(-RECEIPTS_PER_TRANSACTION);
  const rooms = [...Map.groupBy(all, ({ roomId }) => roomId)]
    .slice(-RECEIPT_ROOMS_PER_TRANSACTION)
    .map(([roomId, given]) => ({ roomId, given: given.map(({ receipt }) => receipt) }));
  const [open, checks] = await server.db.batch([
    listRoomsAcceptingEdus(
      origin,
      rooms.map(({ roomId }) => roomId),
    ),
    together(
      rooms.map(({ roomId, given }) =>
        checkMarkers(
          roomId,
          given.map((receipt) => [receipt]),
        ),
      ),
    ),
  ]);
  await fanOut([...rooms.entries()], async ([index, { roomId }]) => {
    const ahead = checks[index]?.filter(({ status }) => status === "ahead") ?? [];
    const receipts = ahead.flatMap(({ markers }) => markers);
    if (!open.has(roomId) || receipts.length === 0) return;
    await submitWrite(server, roomId, {
      kind: "receipts",
      receipts,
      checked: true,
      rateLimited: false,
    });
  });
}

/** Parses one room's receipts. Only `m.read` is sent between servers. */
const parseReceipts = (
  origin: string,
  roomId: RoomId,
  byType: Json | undefined,
): { roomId: RoomId; receipt: Receipt }[] =>
  entriesOf(field(byType, "m.read")).flatMap(([userId, read]) => {
    const eventIds = field(read, "event_ids");
    const eventId = Array.isArray(eventIds) ? eventIds[0] : undefined;
    const ts = field(field(read, "data"), "ts");
    const threadId = field(field(read, "data"), "thread_id") ?? undefined;
    if (!isUserOf(origin, userId) || !isEventId(eventId) || !isInteger(ts)) return [];
    if (threadId !== undefined && threadId !== MAIN_TIMELINE && !isEventId(threadId)) return [];
    return { roomId, receipt: { userId, type: "m.read", eventId, threadId, ts } };
  });
