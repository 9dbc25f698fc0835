// Receives invites for local users from other servers, and the events that withdraw them.
// https://spec.matrix.org/v1.19/server-server-api/#inviting-to-a-room
import { countRemoteInvite } from "../../core/quotas/invites.ts";
import { submitWrite } from "../../core/room/submit.ts";
import { toWire } from "../../core/room/writes.ts";
import type { Server } from "../../core/server/server.ts";
import { BANNED_SERVER, readServerAccess } from "../../core/timeline/server-access.ts";
import { forbidden, invalidParam, matrixError } from "../../protocol/errors.ts";
import { countersign, type SignedEvent } from "../../protocol/event-signing.ts";
import { authEventIds, type Pdu } from "../../protocol/events.ts";
import {
  type EventId,
  isUserId,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import type { Json, JsonObject } from "../../protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import { findEvents } from "../../store/room/events.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { findUser } from "../../store/users/users.ts";
import { askForUsers } from "../appservices/queries.ts";
import { requireMayInvite } from "../users/antispam.ts";
import { checkInvitesWelcome } from "../users/invite-permission.ts";
import { stripRoomState } from "./invite-room-state.ts";
import { recordOutOfBand } from "./knock-and-leave.ts";
import { requireMemberEvent } from "./resident-server.ts";

export interface IncomingInvite {
  origin: string;
  roomId: RoomId;
  eventId: EventId;
  version: string;
  pdu: JsonObject;
  description: Json | undefined;
}

/** Shows the invite to its user, and returns it with our signature. */
export async function acceptInvite(server: Server, invitation: IncomingInvite): Promise<Pdu> {
  const { origin, roomId, version } = invitation;
  const rules = findRoomRules(version);
  if (!rules) {
    throw matrixError(400, "M_INCOMPATIBLE_ROOM_VERSION", "This server lacks that room version", {
      room_version: version,
    });
  }
  const received = await requireMemberEvent(server, rules, { ...invitation, membership: "invite" });
  const invitee = received.pdu.state_key as UserId;
  if (serverNameOf(invitee) !== server.name)
    throw invalidParam("The invitee is not on this server");
  await askForUsers(server, [invitee]);
  const [user, access] = await server.db.batch([
    findUser(invitee),
    readServerAccess(roomId, origin),
    checkInvitesWelcome([invitee]),
  ]);
  if (access?.allowed === false) throw forbidden(BANNED_SERVER);
  if (!user || user.deactivated) throw forbidden("That user cannot be invited");
  await countRemoteInvite(server, received, {
    isOutOfBand: !access?.inRoom || !access.resident,
  });
  await requireMayInvite(server, { inviter: received.pdu.sender, invitees: [invitee], roomId });

  const event = countersign(received, rules, server.signingKey);
  const wire = { event: toWire(event), rateLimited: false };
  if (access?.resident && access.rules === rules) {
    // If we are in the room, the invite is added to it now, so that the user can join before the
    // invite arrives in a transaction.
    const reception = await submitWrite(server, roomId, { kind: "receive", ...wire });
    if (reception.status === "accepted") return event.pdu;
    if (reception.status === "rejected") throw forbidden(reception.reason);
  }
  const strippedState = stripRoomState(invitation.description, invitee);
  await submitWrite(server, roomId, { kind: "out-of-band", version, strippedState, ...wire });
  return event.pdu;
}

/**
 * Accepts a member event for a room that we are not in, if it ends a local user's invite or knock.
 * We have no state to authorise it by, so it must cite the invite or knock, and only the inviter
 * may end an invite.
 */
export async function receiveWithdrawal(
  server: Server,
  rules: RoomRules,
  event: SignedEvent,
): Promise<void> {
  const { roomId, pdu } = event;
  const { membership } = pdu.content;
  if ((membership !== "leave" && membership !== "ban") || !isUserId(pdu.state_key)) return;
  const current = await server.db.run(findMembership(pdu.state_key, roomId));
  if (!current || !authEventIds(pdu).includes(current.eventId)) return;
  const [pending] = await server.db.run(findEvents(roomId, [current.eventId]));
  const isInviter = current.membership === "invite" && pending?.pdu.sender === pdu.sender;
  if (!isInviter && current.membership !== "knock") return;
  await recordOutOfBand(server, { event, rules, replacing: current.eventId });
}
