import type { Requester } from "../../core/requester/authenticate.ts";
import { confirmCaller } from "../../core/requester/check-caller.ts";
import { submitWriteFor } from "../../core/room/submit.ts";
import type { Timing, WriteResult } from "../../core/room/writes.ts";
import type { Server } from "../../core/server/server.ts";
import { badJson, invalidParam, userSuspended } from "../../protocol/errors.ts";
import { type EventId, isEventId, isUserId, type RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { checkCanonicalAlias } from "./aliases.ts";
import { changeMembership } from "./membership.ts";

interface EventToSend {
  roomId: RoomId;
  type: string;
  content: JsonObject;
  timing?: Timing;
}

export function sendMessageEvent(
  server: Server,
  requester: Requester,
  { roomId, type, content, timing, txnId }: EventToSend & { txnId: string },
): Promise<WriteResult> {
  const endpoint = `send/${type}`;
  if (type === "m.room.redaction") {
    const target = content.redacts;
    if (!isEventId(target)) throw badJson("A redaction needs the ID of an event in redacts");
    return redactEvent(server, requester, { roomId, target, content, timing, txnId, endpoint });
  }
  if (requester.suspended) throw userSuspended();
  return submitWriteFor(server, requester, roomId, {
    kind: "event",
    draft: { sender: requester.userId, type, content: JSON.stringify(content), ...timing },
    transaction: { deviceKey: requester.deviceKey, endpoint, txnId },
    rateLimited: true,
  });
}

export const redactEvent = (
  server: Server,
  requester: Requester,
  redaction: Omit<EventToSend, "type"> & { target: EventId; txnId: string; endpoint: string },
): Promise<WriteResult> =>
  submitWriteFor(server, requester, redaction.roomId, {
    kind: "redaction",
    draft: {
      sender: requester.userId,
      type: "m.room.redaction",
      content: JSON.stringify(redaction.content),
      ...redaction.timing,
    },
    target: redaction.target,
    byServerAdmin: requester.admin,
    suspended: requester.suspended,
    transaction: {
      deviceKey: requester.deviceKey,
      endpoint: redaction.endpoint,
      txnId: redaction.txnId,
    },
    rateLimited: true,
  });

export async function sendStateEvent(
  server: Server,
  requester: Requester,
  {
    roomId,
    type,
    stateKey,
    txnId,
    content,
    timing,
  }: EventToSend & { stateKey: string; txnId?: string },
): Promise<WriteResult> {
  const { userId: sender, deviceKey } = requester;
  // A state event has a transaction ID only if it was delayed.
  const transaction = txnId === undefined ? undefined : { deviceKey, endpoint: "state", txnId };
  if (type === "m.room.member") {
    if (!isUserId(stateKey)) throw invalidParam("A member event's state key must be a user ID");
    await confirmCaller(server, requester);
    return changeMembership(server, {
      roomId,
      action: "set",
      sender,
      target: stateKey,
      transaction,
      content,
      timing,
    });
  }
  if (type === "m.room.canonical_alias" && stateKey === "") {
    await confirmCaller(server, requester);
    await checkCanonicalAlias(server, roomId, content);
  }
  return submitWriteFor(server, requester, roomId, {
    kind: "event",
    draft: { sender, type, stateKey, content: JSON.stringify(content), ...timing },
    transaction,
    rateLimited: true,
  });
}
