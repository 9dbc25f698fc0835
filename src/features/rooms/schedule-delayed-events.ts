// https://github.com/matrix-org/matrix-spec-proposals/pull/4140
import type { Requester } from "../../core/requester/authenticate.ts";
import { checkNotSelfDefeating } from "../../core/room/build.ts";
import type { Timing } from "../../core/room/writes.ts";
import type { Server } from "../../core/server/server.ts";
import { DELAY_LIMITS } from "../../platform/limits/calls.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden, limitExceeded, tooLarge } from "../../protocol/errors.ts";
import { MAX_EVENT_BYTES, MAX_FIELD_BYTES } from "../../protocol/event-signing.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import {
  cancelDelay,
  findDelayOfRequest,
  findNextDue,
  insertDelay,
} from "../../store/room/delayed-events.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { recordDelaySource } from "../../store/users/admin-logins.ts";
import { armDelays } from "./delayed-event-alarm.ts";

export interface DelayRequest {
  roomId: RoomId;
  type: string;
  stateKey?: string;
  content: JsonObject;
  delayMs: number;
  timing: Timing;
  /** The path of a request that has a transaction ID, in parts. */
  transaction?: readonly string[];
}

const hashOf = ({ userKey, deviceKey }: Requester, transaction: readonly string[]): string =>
  digest(JSON.stringify([userKey, deviceKey, ...transaction]));

export const findEarlierDelay = (
  { db }: Server,
  requester: Requester,
  transaction: readonly string[],
): Promise<string | undefined> => db.run(findDelayOfRequest(hashOf(requester, transaction)));

/** Returns the delay's ID. Whether the user may send the event is decided when it is sent. */
export async function scheduleEvent(
  server: Server,
  requester: Requester,
  { transaction, stateKey, timing, ...request }: DelayRequest,
): Promise<string> {
  const { userId, userKey } = requester;
  const content = JSON.stringify(request.content);
  const isTooLarge =
    Buffer.byteLength(content) > MAX_EVENT_BYTES ||
    [request.type, stateKey ?? ""].some((field) => Buffer.byteLength(field) > MAX_FIELD_BYTES);
  if (isTooLarge) throw tooLarge("The event is too large");
  checkNotSelfDefeating(
    { ...request, state_key: stateKey },
    { roomId: request.roomId, serverName: server.name },
  );

  // Whoever knows the ID may manage the event, so it must not be guessable.
  const delayId = randomToken(18);
  const requestHash = transaction && hashOf(requester, transaction);
  const delay = {
    ...request,
    delayId,
    userKey,
    content,
    stateKey: stateKey ?? null,
    sentAt: timing.sentAt ?? null,
    stickyMs: timing.stickyMs ?? null,
  };
  const [isNew, , earlier, membership, next] = await server.db.batch([
    insertDelay(delay, requestHash),
    recordDelaySource(delayId, requester.deviceKey),
    findDelayOfRequest(requestHash),
    findMembership(userKey, request.roomId),
    findNextDue(userId),
  ]);
  const untilNext = Math.max(0, (next?.dueAt ?? 0) - Date.now());
  if (!isNew && !earlier) {
    if (!membership) throw forbidden("You are not in that room");
    throw limitExceeded(Math.max(untilNext, DELAY_LIMITS.firstRetryMs));
  }
  try {
    await armDelays(server, userId, untilNext);
  } catch (error) {
    // Without a transaction ID the client can never learn this delay's ID, so could never restart
    // it.
    if (!transaction) await server.db.run(cancelDelay({ delayId }));
    throw error;
  }
  return earlier ?? delayId;
}
