// The write of receipts and fully read markers. Like a send, it is assumed to be valid and a guard
// in the commit checks that. Only if the guard fails does the writer read why.
import { forbidden, invalidParam, MatrixError, notFound, tooLarge } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Query } from "../../store/database/sql.ts";
import {
  checkMarkers,
  guardMarkers,
  type MarkersCheck,
} from "../../store/ephemeral/read-markers.ts";
import type { WorkingRoom } from "./working-room.ts";
import type { ReceiptsWrite, RoomWrite } from "./writes.ts";

export type ReceiptChecks = ReadonlyMap<RoomWrite, MarkersCheck | undefined>;

const uncheckedAmong = (writes: readonly RoomWrite[]): ReceiptsWrite[] =>
  writes.flatMap((write) => (write.kind === "receipts" && !write.checked ? write : []));

export function checkReceipts(roomId: RoomId, writes: readonly RoomWrite[]): Query<ReceiptChecks> {
  const unchecked = uncheckedAmong(writes);
  const requests = unchecked.map(({ receipts }) => receipts);
  return checkMarkers(roomId, requests).map(
    (checks) => new Map(unchecked.map((write, index) => [write, checks[index]])),
  );
}

/** Fails the commit if one of these writes must be refused, or would change nothing. */
export const guardReceipts = (roomId: RoomId, writes: readonly RoomWrite[]): Query<unknown> =>
  guardMarkers(
    roomId,
    uncheckedAmong(writes).map(({ receipts }) => receipts),
  );

export function requireAllowed({ status }: MarkersCheck): void {
  if (status instanceof MatrixError) throw status;
  if (status === "not-joined") throw forbidden("You are not in that room");
  if (status === "unknown-event") throw notFound("The room has no such event");
  if (status === "wrong-thread") throw invalidParam("The event is not in that thread");
  if (status === "over-quota") throw tooLarge("You have no room for more account data");
}

/** `check` is undefined if the write has not been checked, and so is left to the guard. */
export function applyReceipts(
  room: WorkingRoom,
  { receipts }: ReceiptsWrite,
  check: MarkersCheck | undefined,
): undefined {
  if (check) requireAllowed(check);
  if (check?.status === "behind") return;
  for (const marker of check?.markers ?? receipts)
    room.pending.markers.push({ ...marker, slot: room.takeSlot() });
}
