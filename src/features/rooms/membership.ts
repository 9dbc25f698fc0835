import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import { countInvites } from "../../core/quotas/invites.ts";
import { isReserved } from "../../core/requester/appservice-namespaces.ts";
import { submitWrite } from "../../core/room/submit.ts";
import type { MembershipAction, Timing } from "../../core/room/writes.ts";
import type { Server } from "../../core/server/server.ts";
import { waitForMembers } from "../../core/timeline/whole-state.ts";
import { logFailure } from "../../platform/log.ts";
import { forbidden, MatrixError, matrixError, notFound } from "../../protocol/errors.ts";
import type { Membership } from "../../protocol/events.ts";
import {
  type EventId,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { findNoticeRoom } from "../../store/moderation/notice-rooms.ts";
import { findMembership, forgetRoom } from "../../store/room/memberships.ts";
import { isAwaitingMember } from "../../store/room/partial-state.ts";
import type { Transaction } from "../../store/room/transactions.ts";
import { isGuest } from "../../store/rooms/guests.ts";
import { listMemberProfiles } from "../../store/users/profiles.ts";
import { listActiveUsers } from "../../store/users/users.ts";
import { askForUsers } from "../appservices/queries.ts";
import { introduceUser } from "../federation/introduce-user.ts";
import { changeMembershipRemotely } from "../federation/joins/remote-membership.ts";
import { inviteRemoteUser } from "../federation/send-invite.ts";
import { requireMayInvite, requireMayJoin } from "../users/antispam.ts";
import { carrySettingsInto } from "../users/carry-room-settings.ts";
import { checkInvitesWelcome } from "../users/invite-permission.ts";
import { checkGuestMembership } from "./guest-access.ts";

/** The membership that each action leads to, and whether its event shows the target's profile. */
const ACTIONS: Record<MembershipAction, { membership?: Membership; showsProfile?: true }> = {
  join: { membership: "join", showsProfile: true },
  "refresh-profile": { membership: "join", showsProfile: true },
  invite: { membership: "invite", showsProfile: true },
  knock: { membership: "knock", showsProfile: true },
  leave: { membership: "leave" },
  "end-invite": { membership: "leave" },
  kick: { membership: "leave" },
  unban: { membership: "leave" },
  ban: { membership: "ban" },
  set: {},
};

export interface MembershipChange {
  roomId: RoomId;
  action: MembershipAction;
  sender: UserId;
  target: UserId;
  content?: JsonObject;
  transaction?: Transaction;
  timing?: Timing;
  /** Servers that may be in the room, for when this one is not. */
  via?: string[];
  /** For changes that the server makes in a user's name. */
  exemptFromLimits?: true;
}

/** The errors from a room which mean that the change may still succeed through another server. */
const TRY_REMOTELY = new Set(["M_NOT_FOUND", "M_UNABLE_TO_GRANT_JOIN"]);

export async function changeMembership(
  server: Server,
  change: MembershipChange,
): Promise<EventId | undefined> {
  const eventId = await sendMemberEvent(server, change);
  const { action, content, target, roomId } = change;
  if (action === "join" || (action === "set" && content?.membership === "join"))
    await carrySettingsInto(server, target, roomId);
  if (action === "join") introduceUser(server, target, roomId);
  return eventId;
}

async function sendMemberEvent(
  server: Server,
  change: MembershipChange,
): Promise<EventId | undefined> {
  const { roomId, action, sender, target, content = {}, via = [] } = change;
  const { membership = content.membership, showsProfile } = ACTIONS[action];
  const isOwn = sender === target;
  if (membership === "invite") await askForUsers(server, [target]);
  const reachesOut =
    (membership === "invite" || membership === "knock") && !change.exemptFromLimits;
  const [profiles, current, byGuest, isTargetAwaited] = await server.db.batch([
    showsProfile ? listMemberProfiles([target]) : known(undefined),
    isOwn ? findMembership(target, roomId) : known(undefined),
    // The only other action that a guest can request is leaving, which needs no check.
    action === "join" || action === "set" ? isGuest(sender) : known(false),
    // A ban is the one change to another's membership that does not depend on what that is.
    isOwn || membership === "ban" ? known(false) : isAwaitingMember(roomId, target),
    isOwn && membership === "leave" && !change.exemptFromLimits
      ? checkNotRejectingNotices(target, roomId)
      : known(undefined),
    checkInvitees(server, membership === "invite" ? [target] : []),
    countInvites(server, sender, reachesOut ? 1 : 0),
  ]);
  if (byGuest) await checkGuestMembership(server, { roomId, membership, isOwn });
  if (isTargetAwaited) {
    const own = await server.db.run(findMembership(sender, roomId));
    if (own?.membership !== "join") throw forbidden("You are not in that room");
    await waitForMembers(server.db, roomId, target);
  }
  if (membership === "invite" && !change.exemptFromLimits)
    await requireMayInvite(server, { inviter: sender, invitees: [target], roomId });
  if (
    membership === "join" &&
    isOwn &&
    current?.membership !== "join" &&
    !change.exemptFromLimits
  ) {
    const isInvited = current?.membership === "invite";
    await requireMayJoin(server, { userId: target, roomId, isInvited });
  }
  const draft = {
    sender,
    type: "m.room.member",
    stateKey: target,
    ...change.timing,
    content: JSON.stringify({ ...profiles?.get(target), ...content, membership }),
  };
  const rateLimited = !change.exemptFromLimits;
  if (membership === "invite" && serverNameOf(target) !== server.name) {
    return inviteRemoteUser(server, roomId, { draft, rateLimited });
  }

  const locally = (): Promise<EventId | undefined> =>
    submitWrite(server, roomId, {
      kind: "membership",
      action,
      draft,
      rateLimited,
      transaction: change.transaction,
    });
  const remotely = async (): Promise<EventId | undefined> => {
    const request = { roomId, userId: target, content: draft.content, via };
    const eventId = await changeMembershipRemotely(server, request, { membership, current });
    // Another local user got in meanwhile, which may or may not be enough to let this one in.
    return eventId ?? sendMemberEvent(server, change);
  };
  if (action === "refresh-profile") return current?.membership === "join" ? locally() : undefined;
  if (!isOwn) return locally();
  // An out-of-band invite is not in the room's state here, so it is answered over federation.
  if (current?.outOfBand && current.membership === "invite") return remotely();
  try {
    return await locally();
  } catch (error) {
    const errcode = error instanceof MatrixError ? error.refusal.body.errcode : undefined;
    if (!TRY_REMOTELY.has(errcode ?? "")) throw error;
    return remotely().catch((later: unknown) => {
      const nobodyElse =
        errcode !== "M_NOT_FOUND" && later instanceof MatrixError && later.refusal.status === 404;
      throw nobodyElse ? forbidden("Nobody in the room has the power to let you in") : later;
    });
  }
}

/**
 * Makes a user leave a room whose creation or upgrade failed. A failure to leave is only logged,
 * since the caller has a more useful error to report.
 */
export async function abandonRoom(server: Server, userId: UserId, roomId: RoomId): Promise<void> {
  const leave = { roomId, sender: userId, target: userId, exemptFromLimits: true } as const;
  await changeMembership(server, { ...leave, action: "leave" }).catch((error: unknown) =>
    logFailure("leaving an unused room failed", error, { roomId }),
  );
}

/** A query that throws if a local invitee does not exist or blocks invites. */
export function checkInvitees(server: Server, invitees: readonly UserId[]): Query<void> {
  const local = invitees.filter((invitee) => serverNameOf(invitee) === server.name);
  if (local.length === 0) return known(undefined);
  return together([listActiveUsers(local), checkInvitesWelcome(local)]).map(([active]) => {
    // Most application services register a user only when they hear of that user's invite.
    const unknown = local.find((id) => !active.includes(id) && !isReserved(server, id));
    if (unknown) throw notFound(`There is no user ${unknown}`);
  });
}

/** https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv3roomsroomidforget */
export async function forget(server: Server, userKey: number, roomId: RoomId): Promise<void> {
  const [, row] = await writeAndWake(
    server,
    together([forgetRoom(userKey, roomId), findMembership(userKey, roomId)]),
  );
  if (row && !row.forgotten)
    throw matrixError(400, "M_UNKNOWN", "Leave the room before forgetting it");
}

/** A query that throws if leaving the room would reject the invite to the user's server notices. */
const checkNotRejectingNotices = (userId: UserId, roomId: RoomId): Query<void> =>
  findNoticeRoom(userId).map((room) => {
    if (room?.roomId !== roomId || room.membership !== "invite") return;
    throw matrixError(
      403,
      "M_CANNOT_LEAVE_SERVER_NOTICE_ROOM",
      "Join the room to read the server's notices. You can leave it afterwards",
    );
  });
