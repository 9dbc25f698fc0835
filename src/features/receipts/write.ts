import type { Common } from "../rooms/write/writes.ts";

export interface ReceiptsWrite extends Common {
  kind: "receipts";
}
