import { objectStub } from "../../platform/bindings.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Server } from "../server.ts";
import type { RoomWrite, WriteOutcome, WriteResult } from "./write/writes.ts";

/** Hands a write to the room's object, and returns once it is durable. */
export async function submitWrite(
  server: Server,
  roomId: RoomId,
  write: RoomWrite,
): Promise<WriteResult> {
  const metered = write.metered && server.settings.RATE_LIMITS === "on";
  const room = objectStub(server, "ROOMS", roomId);
  const outcome = (await room.write({ ...write, metered })) as WriteOutcome;
  if ("refusal" in outcome) throw new MatrixError(outcome.refusal);
  return outcome.result;
}
