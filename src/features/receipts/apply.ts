import type { StateKey } from "../../protocol/events.ts";
import { advanceReadPositions } from "../../store/read-positions.ts";
import { saveReceipts } from "../../store/receipts.ts";
import type { WorkingRoom } from "../rooms/write/working-room.ts";
import { streamPositionAt } from "../tokens.ts";
import type { ReceiptsWrite } from "./write.ts";

/** Receipts are checked before they reach the room, so that none holds up its queue with a read. */
export const stateNeededByReceipts = (_write: ReceiptsWrite): StateKey[] => [];

/** Both statements only move forwards, so receipts may race, or be applied twice. */
export async function applyReceipts(
  room: WorkingRoom,
  { receipts }: ReceiptsWrite,
): Promise<undefined> {
  room.pending.statements.push(
    saveReceipts(
      room.id,
      receipts.map((receipt) => ({ ...receipt, slot: room.takeSlot() })),
    ),
    advanceReadPositions(
      room.id,
      receipts.map((receipt) => ({
        userId: receipt.userId,
        threadId: receipt.threadId ?? "",
        position: streamPositionAt(receipt),
      })),
    ),
  );
}
