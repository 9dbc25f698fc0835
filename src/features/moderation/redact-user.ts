import { defineJob } from "../../core/jobs/job.ts";
import { submitWrite } from "../../core/room/submit.ts";
import { isPermanent } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { randomLetters } from "../../platform/random.ts";
import { invalidParam, type MatrixError } from "../../protocol/errors.ts";
import { type EventId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { Query } from "../../store/database/sql.ts";
import { FOREVER } from "../../store/database/stream.ts";
import {
  findRoomToRedact,
  findUserRedaction,
  insertUserRedaction,
  type RedactionRequest,
  type RoomToRedact,
  updateUserRedaction,
} from "../../store/moderation/user-redactions.ts";
import { type Admin, isOperator, logAction } from "../../store/server/admin-log.ts";
import { findUser } from "../../store/users/users.ts";
import { leaveAllRoomsJob } from "../auth/deactivate.ts";
import { changeMembership } from "../rooms/membership.ts";
import { readHistoryOf } from "./user-history.ts";

export const redactUserJob = defineJob<{ id: string }>("redact-user");

/**
 * The room, the point in its history to continue back from, and how many events it has given so
 * far.
 */
type Progress = { roomKey: number; position: number; offset: number; count: number };

/** What could not be removed, and why. */
type Failure = [what: string, why: string];

const REDACTED_PER_STEP = 25;

/** Starts the job, which waits for the caller to run `write`. */
export async function prepareRedaction(
  server: Server,
  request: RedactionRequest,
): Promise<{ id: string; write: Query<unknown> }> {
  const id = randomLetters(16);
  await redactUserJob.start(server, { id });
  return { id, write: insertUserRedaction(id, request) };
}

/** A local user's messages are redacted in their own name, and anybody else's in the admin's. */
export async function startRedacting(
  server: Server,
  admin: Admin,
  { asAdmin, ...wanted }: Omit<RedactionRequest, "sender"> & { asAdmin: boolean },
): Promise<string> {
  const { userId } = wanted;
  const sender = asAdmin || serverNameOf(userId) !== server.name ? admin.userId : userId;
  if (isOperator(sender)) throw invalidParam("This needs an admin who is in the rooms");
  const { id, write } = await prepareRedaction(server, { ...wanted, sender });
  await server.db.batch([
    write,
    logAction(admin, { action: "Redacted a user’s messages", target: userId }),
  ]);
  return id;
}

const startOf = (roomKey: number): Progress => ({
  roomKey,
  position: FOREVER,
  offset: 0,
  count: 0,
});

/**
 * One step of the job that redacts a user's messages. It goes back through one range of one room.
 */
export async function redactUser(
  server: Server,
  { id }: { id: string },
  progress = startOf(0),
): Promise<Progress | undefined> {
  const redaction = await server.db.run(findUserRedaction(id));
  if (!redaction || redaction.finished) return undefined;
  const { request, failures } = redaction;
  const room = await server.db.run(findRoomToRedact(request, progress.roomKey));
  if (!room) {
    await resumeLeaving(server, request.sender);
    await server.db.run(updateUserRedaction(id, { ...redaction, finished: true }));
    return undefined;
  }
  if (room.roomKey !== progress.roomKey) return startOf(room.roomKey);

  const { scanned, horizon, unreadable } = await readHistoryOf(server, request.userId, progress);
  const most = Math.min(REDACTED_PER_STEP, request.limit - progress.count);
  const { since = -Infinity, until = Infinity } = request;
  const found = scanned
    .filter(({ sentAt }) => since <= sentAt && sentAt <= until)
    .map((row) => (request.removedBy ? row : { ...row, invitee: null }))
    .filter(({ eventId, invitee }) => eventId ?? invitee)
    .slice(0, most);
  const refused = await Promise.all([
    ...found.map(({ eventId }) => (eventId ? redact(server, request, room, eventId) : [])),
    ...found.map(({ invitee }) => (invitee ? endInvite(server, request, room, invitee) : [])),
  ]);
  const failed = [...unreadable, ...refused.flat()];
  if (failed.length > 0) {
    const all = [...Object.entries(failures), ...failed].slice(0, ADMIN_LIMITS.replyRows);
    await server.db.run(
      updateUserRedaction(id, { ...redaction, failures: Object.fromEntries(all) }),
    );
  }

  const last = found.length === most ? found.at(-1) : horizon;
  if (!last) return startOf(room.roomKey + 1);
  return {
    ...progress,
    position: last.position,
    offset: last.offset,
    count: progress.count + found.length,
  };
}

/** A deactivated user's leaving has waited for the redactions that are sent in their name. */
async function resumeLeaving(server: Server, userId: UserId): Promise<void> {
  const user = await server.db.run(findUser(userId));
  if (user?.deactivated) await leaveAllRoomsJob.start(server, { userId, userKey: user.userKey });
}

/** Says why a room refused a write, if it did. */
async function refusalOf(write: Promise<unknown>): Promise<string | undefined> {
  try {
    await write;
    return undefined;
  } catch (error) {
    if (!isPermanent(error)) throw error;
    return (error as MatrixError).refusal.body.error ?? "Refused";
  }
}

/** Redacts one event. Returns its ID and the reason if the room refuses, and otherwise nothing. */
async function redact(
  server: Server,
  { userId, sender, reason, removedBy }: RedactionRequest,
  { roomId, lastJoin }: RoomToRedact,
  target: EventId,
): Promise<Failure[]> {
  const sendAs = (user: UserId): Promise<string | undefined> =>
    refusalOf(
      submitWrite(server, roomId, {
        kind: "redaction",
        draft: { sender: user, type: "m.room.redaction", content: JSON.stringify({ reason }) },
        target,
        byServerAdmin: true,
        rateLimited: false,
        orAfter: user === userId ? [target, lastJoin ?? []].flat() : undefined,
      }),
    );
  const refusal = await sendAs(sender);
  if (!refusal) return [];
  const adminRefused = !removedBy || isOperator(removedBy) || (await sendAs(removedBy));
  return adminRefused ? [[target, refusal]] : [];
}

/**
 * A local invitee is made to reject the invite, which needs no power. Another server's user must be
 * kicked by the inviter.
 */
async function endInvite(
  server: Server,
  { userId }: RedactionRequest,
  { roomId }: RoomToRedact,
  target: UserId,
): Promise<Failure[]> {
  const sender = serverNameOf(target) === server.name ? target : userId;
  const refusal = await refusalOf(
    changeMembership(server, {
      roomId,
      action: "end-invite",
      sender,
      target,
      exemptFromLimits: true,
    }),
  );
  return refusal ? [[`${roomId} ${target}`, refusal]] : [];
}
