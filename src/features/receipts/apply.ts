import type { StateKey } from "../../protocol/events.ts";
import type { WorkingRoom } from "../rooms/write/working-room.ts";
import type { ReceiptsWrite } from "./write.ts";

export const stateNeededByReceipts = (_write: ReceiptsWrite): StateKey[] => [];

export async function applyReceipts(
  _room: WorkingRoom,
  _write: ReceiptsWrite,
): Promise<undefined> {}
