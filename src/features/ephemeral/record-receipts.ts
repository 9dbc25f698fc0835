import type { CommitHook } from "../../core/room/commit-hook.ts";
import { FULLY_READ } from "../../protocol/receipts.ts";
import { saveFullyRead, saveReceipts } from "../../store/ephemeral/read-markers.ts";

/**
 * Adds receipts and fully read markers to a commit. Each statement only moves forwards, so they may
 * race or repeat.
 */
export const receiptsHook: CommitHook = {
  beforeCommit({ id, pending }) {
    const receipts = pending.markers.filter(({ type }) => type !== FULLY_READ);
    const fullyRead = pending.markers.filter(({ type }) => type === FULLY_READ);
    pending.statements.push(saveReceipts(id, receipts), saveFullyRead(id, fullyRead));
  },
};
