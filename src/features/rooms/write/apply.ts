import { MatrixError } from "../../../protocol/errors.ts";
import type { StateKey } from "../../../protocol/events.ts";
import type { EventId } from "../../../protocol/identifiers.ts";
import type { StoredEvent } from "../../../store/events.ts";
import { transactionId } from "../../../store/transactions.ts";
import { applyReceipts, stateNeededByReceipts } from "../../receipts/apply.ts";
import { addEvent, intentOf, stateNeededBy } from "./build.ts";
import { applyCreate } from "./create.ts";
import { applyMembership } from "./membership.ts";
import { applyRedaction } from "./redaction.ts";
import type { WorkingRoom } from "./working-room.ts";
import type { RoomWrite, WriteOutcome } from "./writes.ts";

/** The state that is worth loading before a write is applied. It may load more. */
export const stateNeededFor = (write: RoomWrite): StateKey[] =>
  write.kind === "receipts" ? stateNeededByReceipts(write) : stateNeededBy(write.draft);

/**
 * Applies one write of a group. A write refuses before it changes anything, so that its neighbours
 * can still commit. `sent` holds the transactions known to have made an event, and gains this one.
 */
export async function applyWrite(
  room: WorkingRoom,
  write: RoomWrite,
  sent: Map<string, EventId>,
): Promise<WriteOutcome> {
  const { transaction } = write;
  const earlier = transaction && sent.get(transactionId(transaction));
  if (earlier) return { result: earlier };
  try {
    const event = await dispatch(room, write);
    if (event && transaction) {
      room.pending.transactions.push({ transaction, key: event.key });
      sent.set(transactionId(transaction), event.id);
    }
    return { result: event?.id };
  } catch (error) {
    if (error instanceof MatrixError) return { refusal: error.refusal };
    throw error;
  }
}

function dispatch(room: WorkingRoom, write: RoomWrite): Promise<StoredEvent | undefined> {
  switch (write.kind) {
    case "create":
      return applyCreate(room, write);
    case "event":
      return addEvent(room, intentOf(write.draft));
    case "membership":
      return applyMembership(room, write);
    case "redaction":
      return applyRedaction(room, write);
    case "receipts":
      return applyReceipts(room, write);
  }
}
