import { pretendEventId } from "../../core/requester/restrictions.ts";
import { refusalFor } from "../../core/server/failures.ts";
import { rememberDelay } from "../../core/server/lasting-changes.ts";
import type { Server } from "../../core/server/server.ts";
import { backOff } from "../../platform/back-off.ts";
import { DELAY_LIMITS } from "../../platform/limits/calls.ts";
import { forbidden, type Refusal, userSuspended } from "../../protocol/errors.ts";
import { type EventId, isEventId, type UserId } from "../../protocol/identifiers.ts";
import { parseJsonObject } from "../../protocol/json.ts";
import { relayError, RemoteError } from "../../remote/errors.ts";
import {
  claimDelay,
  DELAY_DEVICE_KEY,
  type DelayedEvent,
  type DelaySender,
  findNextDue,
  markDelayFailed,
  markDelaySent,
} from "../../store/room/delayed-events.ts";
import { sendMessageEvent, sendStateEvent } from "./send.ts";

const SENDS_PER_ALARM = 25;
/** The attempts to send an event that fails with a server error. The wait between them doubles. */
const MAX_SEND_ATTEMPTS = 7;

interface DueEvent {
  event: DelayedEvent;
  sender: DelaySender;
}

/** Sends a delayed event through the same code as an immediate one, so the same rules apply. */
async function send(server: Server, { event, sender }: DueEvent): Promise<EventId | undefined> {
  if (sender.deactivated || sender.locked) throw forbidden("The account is locked or deactivated");
  if (sender.suspended) throw userSuspended();
  if (sender.shadowBanned) return pretendEventId();
  const requester = {
    userId: sender.userId,
    userKey: event.userKey,
    deviceId: "",
    deviceKey: DELAY_DEVICE_KEY,
    tokenHash: "",
    // An application service may have scheduled the event as an admin, and must not gain their
    // powers.
    admin: false,
    guest: sender.guest === 1,
    locked: false,
    suspended: false,
    shadowBanned: false,
  };
  const { roomId, type, stateKey, delayId: txnId } = event;
  const sending = {
    roomId,
    type,
    txnId,
    timing: { sentAt: event.sentAt ?? undefined, stickyMs: event.stickyMs ?? undefined },
    content: parseJsonObject(event.content),
  };
  const eventId = await (stateKey === null
    ? sendMessageEvent(server, requester, sending)
    : sendStateEvent(server, requester, { ...sending, stateKey }));
  return isEventId(eventId) ? eventId : undefined;
}

/** Returns why the event was not sent, if it was not. */
export async function trySending(server: Server, due: DueEvent): Promise<Refusal | undefined> {
  try {
    const { delayId } = due.event;
    const eventId = await send(server, due);
    await server.db.run(markDelaySent(delayId, eventId));
    await rememberDelay(server, delayId, eventId);
    return undefined;
  } catch (error) {
    return refusalFor(error instanceof RemoteError ? relayError(error) : error, "delayed event");
  }
}

/** Whether the event was surely not sent. After a 5xx it may have been sent all the same. */
export const wasRefused = ({ status }: Refusal): boolean => status < 500;

/** Sends a user's due events in order, and returns how soon to look again, if at all. */
export async function sendDueEvents(server: Server, userId: UserId): Promise<number | undefined> {
  for (let count = 0; count < SENDS_PER_ALARM; count++) {
    const next = await server.db.run(findNextDue(userId));
    if (!next) return undefined;
    if (next.dueAt > Date.now()) return next.dueAt - Date.now();
    // A client may restart or cancel the event until it is claimed.
    const due = await server.db.run(claimDelay({ delayId: next.delayId }, Date.now()));
    const refusal = due && (await trySending(server, due));
    if (!refusal) continue;
    const { attempts } = due.event;
    if (!wasRefused(refusal) && attempts < MAX_SEND_ATTEMPTS) {
      return backOff({ retries: attempts - 1, shortestMs: DELAY_LIMITS.firstRetryMs });
    }
    await server.db.run(markDelayFailed(next.delayId, refusal.body));
  }
  return 0;
}
