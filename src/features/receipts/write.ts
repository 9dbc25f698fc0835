import type { PlacedReceipt } from "../../store/receipts.ts";
import type { Common } from "../rooms/write/writes.ts";

/** Receipts of local or remote users, which `assessReceipts` has found to be ahead. */
export interface ReceiptsWrite extends Common {
  kind: "receipts";
  receipts: PlacedReceipt[];
}
