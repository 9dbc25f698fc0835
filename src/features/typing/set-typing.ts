// https://spec.matrix.org/v1.19/client-server-api/#typing-notifications
import { objectStub } from "../../platform/bindings.ts";
import { MatrixError, type Refusal } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Server } from "../server.ts";
import type { TypingNotice } from "./typists.ts";

/** The user may be of any server, and is refused unless joined to the room. */
export async function setTyping(
  server: Server,
  roomId: RoomId,
  notice: TypingNotice,
): Promise<void> {
  const refusal = (await objectStub(server, "ROOMS", roomId).setTyping(notice)) as
    | Refusal
    | undefined;
  if (refusal) throw new MatrixError(refusal);
}
