import { forbidden, type MatrixError } from "../../protocol/errors.ts";
import { parseJsonObject } from "../../protocol/json.ts";
import type { Closure } from "../../store/room/room-closures.ts";
import { pduOf, type RoomWrite } from "./writes.ts";

export const roomClosed = (closure: Closure): MatrixError =>
  forbidden(
    closure === "blocked"
      ? "This room has been blocked on this server"
      : "This room is being deleted from this server",
  );

const isDeparture = (membership: unknown): boolean =>
  membership === "leave" || membership === "ban";

/**
 * The error for a write to a room that is blocked or being purged, if the write is refused. Local
 * users may always leave. The members of a blocked room may go on using it, but nobody enters and
 * nothing comes from other servers.
 */
export function refuseIfClosed(
  closure: Closure | undefined,
  write: RoomWrite,
): MatrixError | undefined {
  return closure && !isAdmitted(closure, write) ? roomClosed(closure) : undefined;
}

function isAdmitted(closure: Closure, write: RoomWrite): boolean {
  if (write.kind === "out-of-band") return isDeparture(pduOf(write.event).content.membership);
  if (write.kind === "approved") {
    // The write was admitted a moment ago, before the room's policy server was asked.
    const { type, content } = pduOf(write.event);
    return closure === "blocked" || (type === "m.room.member" && isDeparture(content.membership));
  }
  if (write.kind === "membership") {
    if (write.action === "refresh-profile") return closure === "blocked";
    return isDeparture(parseJsonObject(write.draft.content).membership);
  }
  if (write.kind === "event" && write.draft.type === "m.room.third_party_invite") return false;
  return (
    closure === "blocked" &&
    ["event", "redaction", "ban-redaction", "receipts"].includes(write.kind)
  );
}
