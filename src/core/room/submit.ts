import { objectStub } from "../../platform/bindings.ts";
import { MatrixError, unavailable } from "../../protocol/errors.ts";
import { isUserId, type RoomId, serverNameOf } from "../../protocol/identifiers.ts";
import { parseJsonObject } from "../../protocol/json.ts";
import { highestPosition } from "../../store/database/stream.ts";
import type { Payer } from "../../store/server/allowances.ts";
import type { Requester } from "../requester/authenticate.ts";
import { admissionFor, confirmCaller } from "../requester/check-caller.ts";
import { confirm } from "../requester/recall.ts";
import {
  actingFor,
  isRateLimited,
  rateOverrideOf,
  type Server,
  stampOf,
} from "../server/server.ts";
import { askPolicyServer } from "./ask-policy-server.ts";
import { payerFor } from "./charges.ts";
import { pduOf, type RoomWrite, type WriteOutcome, type WriteResult } from "./writes.ts";

/** Hands a write to the room's object, and returns once it is durable. */
export const submitWrite = <Write extends RoomWrite>(
  server: Server,
  roomId: RoomId,
  write: Write,
): Promise<WriteResult<Write>> => writerFor(server, roomId)(write);

/** Submits a client's own write. If the client was only recalled, the commit checks their token. */
export const submitWriteFor = <Write extends RoomWrite>(
  server: Server,
  caller: Requester,
  roomId: RoomId,
  write: Write,
): Promise<WriteResult<Write>> => writerFor(server, roomId, caller)(write);

/** Returns a function whose writes reach the room in order, without waiting for each other. */
export function writerFor(
  server: Server,
  roomId: RoomId,
  caller?: Requester,
): <Write extends RoomWrite>(write: Write) => Promise<WriteResult<Write>> {
  const room = objectStub(server, "ROOMS", roomId);
  const submit = async (write: RoomWrite, payer: Payer | undefined): Promise<WriteResult> => {
    const acting = "draft" in write ? actingFor(server, write.draft.sender) : server;
    const rateLimited = write.rateLimited && isRateLimited(acting);
    const override = rateOverrideOf(acting);
    const rate = override && { ...override, burst: Math.max(override.burst, 1) };
    const admission = caller && admissionFor(server, caller);
    const outcome = (await room.write(
      { ...write, rateLimited, rate, payer, admission, awaitsWakes: withdraws(server, write) },
      stampOf(server),
      highestPosition(),
    )) as WriteOutcome;
    if ("refusal" in outcome) throw new MatrixError(outcome.refusal);
    if ("unapproved" in outcome) {
      if (caller) await confirmCaller(server, caller);
      return submit(await askPolicyServer(server, roomId, { write, ...outcome }), payer);
    }
    if ("lapsed" in outcome) throw unavailable("Your account has just changed. Try again");
    if (caller) confirm(caller);
    return outcome.result;
  };
  return (write) => submit(write, payerFor(server, write));
}

/**
 * Whether a write redacts an event or takes a local user out of the room. Until its wakes arrive, a
 * sync could still be answered from the news that came before it.
 */
function withdraws({ name }: Server, write: RoomWrite): boolean {
  const removes = (target: string | undefined, membership: unknown): boolean =>
    (membership === "leave" || membership === "ban") &&
    isUserId(target) &&
    serverNameOf(target) === name;
  if (write.kind === "membership")
    return removes(write.draft.stateKey, parseJsonObject(write.draft.content).membership);
  if (write.kind !== "receive" && write.kind !== "approved") return write.kind === "redaction";
  const { type, state_key: target, content } = pduOf(write.event);
  if (type === "m.room.member") return removes(target, content.membership);
  return type === "m.room.redaction";
}
