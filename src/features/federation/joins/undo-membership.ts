// Undoes, on another server, a join, knock or invite that failed here after it was sent.
import type { Server } from "../../../core/server/server.ts";
import { backOff } from "../../../platform/back-off.ts";
import { UNCONFIRMED_MEMBERSHIP_LIMITS } from "../../../platform/limits/federation.ts";
import { randomLetters } from "../../../platform/random.ts";
import { authEventIds } from "../../../protocol/events.ts";
import { type RoomId, serverNameOf } from "../../../protocol/identifiers.ts";
import { findRoomRules, type RoomRules } from "../../../protocol/room-versions.ts";
import { RemoteError } from "../../../remote/errors.ts";
import { sendTransaction } from "../../../remote/transactions.ts";
import {
  deleteUnconfirmed,
  findNextUnconfirmed,
  setUnconfirmedDue,
  type UnconfirmedMembership,
} from "../../../store/federation/unconfirmed-memberships.ts";
import { parsePdu } from "../../../store/room/events.ts";
import { findMembership } from "../../../store/room/memberships.ts";
import { isServerInRoom } from "../../../store/room/room-servers.ts";
import { findCurrentState } from "../../../store/room/room-state.ts";
import { completeTemplate } from "../handshake.ts";
import type { Joiner } from "./joiner.ts";
import { recordOutOfBand, sendMemberEvent, signLeaveAfter } from "../knock-and-leave.ts";

/** The back-off from a server that does not answer equals the event's age, within these bounds. */
const SHORTEST_WAIT_MS = 1000;
const LONGEST_WAIT_MS = 86_400_000;
/** An event that could not be undone by this age is forgotten. */
const GIVE_UP_MS = 30 * 86_400_000;

/**
 * `not-held`: the other server shows no sign of the event, but may still be working on it.
 * `unsettled`: the attempt showed nothing, so the event stays due after its back-off.
 */
type Outcome = "done" | "not-held" | "unsettled";

/** The statuses by which a server says that the user has no membership there to leave. */
const NOTHING_TO_LEAVE_STATUSES = new Set([400, 403, 404]);

/**
 * Tries to undo the room's most overdue membership. Returns when to run again, or undefined if none
 * is left.
 */
export async function undoNextMembership(
  server: Server,
  roomId: RoomId,
  joiner: Joiner,
): Promise<number | undefined> {
  const { db } = server;
  const sent = await db.run(findNextUnconfirmed(roomId));
  const now = Date.now();
  if (!sent || sent.dueAt > now) return sent?.dueAt;

  const { settleMs } = UNCONFIRMED_MEMBERSHIP_LIMITS;
  const age = now - sent.sentAt;
  const wait = backOff({
    failingForMs: age,
    shortestMs: SHORTEST_WAIT_MS,
    longestMs: LONGEST_WAIT_MS,
  });
  // The row is postponed first, so that an attempt which crashes the object backs off too.
  await db.run(setUnconfirmedDue(roomId, [sent.eventId], now + wait));
  const isOurs = serverNameOf(sent.userId) === server.name;
  const outcome = await (isOurs ? leave(server, sent, joiner) : withdraw(server, sent)).catch(
    (error: unknown): Outcome => {
      if (!(error instanceof RemoteError)) throw error;
      return NOTHING_TO_LEAVE_STATUSES.has(error.status ?? 0) ? "not-held" : "unsettled";
    },
  );
  if (outcome === "done" || age >= (outcome === "not-held" ? settleMs : GIVE_UP_MS))
    await db.run(deleteUnconfirmed(roomId, [sent.eventId]));
  else if (outcome === "not-held")
    await db.run(setUnconfirmedDue(roomId, [sent.eventId], sent.sentAt + settleMs));
  return now;
}

/** Whether the user has since got, by some other attempt, what the event asked for or more. */
const hasWorked = (sent: UnconfirmedMembership, membership: unknown): boolean =>
  membership === sent.membership || membership === "join";

async function leave(
  server: Server,
  sent: UnconfirmedMembership,
  joiner: Joiner,
): Promise<Outcome> {
  const { roomId, userId, destination } = sent;
  const before = await server.db.run(findMembership(userId, roomId));
  if (hasWorked(sent, before?.membership)) return "done";

  // The leave is backdated, so that state resolution orders any later attempt after it.
  const { event, rules } = await completeTemplate(
    server,
    { roomId, userId, content: JSON.stringify({ membership: "leave" }), via: [] },
    { destination, membership: "leave", sentAt: sent.sentAt },
  );
  // The template cites the user's current member event. If that is not the one we sent, it must be
  // left alone.
  if (!authEventIds(event.pdu).includes(sent.eventId)) return "not-held";

  const outcome = await joiner.betweenJoins(async (): Promise<Outcome> => {
    const current = await server.db.run(findMembership(userId, roomId));
    if (current?.eventId !== before?.eventId) return "unsettled";
    await sendMemberEvent(server, event, destination);
    if (current?.outOfBand && ["invite", "knock"].includes(current.membership))
      await recordOutOfBand(server, { event, rules, replacing: current.eventId });
    return "done";
  });
  return outcome ?? "unsettled";
}

/**
 * Withdraws an invite. The invitee's server accepts the leave only from the inviter, and only if it
 * cites the invite.
 */
async function withdraw(server: Server, sent: UnconfirmedMembership): Promise<Outcome> {
  const { roomId, userId, destination } = sent;
  const [[member], isInRoom] = await server.db.batch([
    findCurrentState(roomId, [{ type: "m.room.member", stateKey: userId }]),
    isServerInRoom(roomId, destination),
  ]);
  // A server that is in the room would run the auth checks on the leave as part of the graph, and
  // reject it.
  if (isInRoom || hasWorked(sent, member?.pdu.content.membership)) return "done";
  const invite = { id: sent.eventId, roomId, pdu: parsePdu(sent.json) };
  const { json } = signLeaveAfter(server, invite, {
    rules: findRoomRules(sent.version) as RoomRules,
    sender: invite.pdu.sender,
    content: { membership: "leave" },
  });
  const transaction = { id: randomLetters(24), ts: Date.now(), pdus: [json], edus: [] };
  await sendTransaction(server, destination, transaction);
  // The reply does not say whether the invite had arrived.
  return "not-held";
}
