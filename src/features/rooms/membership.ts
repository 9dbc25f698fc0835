import { forbidden, matrixError, notFound } from "../../protocol/errors.ts";
import type { Membership } from "../../protocol/events.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { findMembership, forgetRoom } from "../../store/memberships.ts";
import { listMemberProfiles } from "../../store/profiles.ts";
import { known, type Query } from "../../store/sql.ts";
import { listActiveUsers } from "../../store/users.ts";
import type { Server } from "../server.ts";
import { submitWrite } from "./submit.ts";
import type { MembershipAction, WriteResult } from "./write/writes.ts";

/** The membership that each action leads to, and whether its event shows the target's profile. */
const ACTIONS: Record<MembershipAction, { membership?: Membership; showsProfile?: true }> = {
  join: { membership: "join", showsProfile: true },
  "refresh-profile": { membership: "join", showsProfile: true },
  invite: { membership: "invite", showsProfile: true },
  knock: { membership: "knock", showsProfile: true },
  leave: { membership: "leave" },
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
  /** For changes that the server makes in a user's name. */
  unmetered?: true;
}

export async function changeMembership(
  server: Server,
  { roomId, action, sender, target, content = {}, unmetered }: MembershipChange,
): Promise<WriteResult> {
  const { membership = content.membership, showsProfile } = ACTIONS[action];
  const [profiles] = await server.db.batch([
    showsProfile ? listMemberProfiles([target]) : known(undefined),
    checkInvitees(server, membership === "invite" ? [target] : []),
  ]);
  return submitWrite(server, roomId, {
    kind: "membership",
    action,
    draft: {
      sender,
      type: "m.room.member",
      stateKey: target,
      content: JSON.stringify({ ...profiles?.get(target), ...content, membership }),
    },
    metered: !unmetered,
  });
}

/** Refuses, when it is run, to invite anyone who would never hear of it. */
export function checkInvitees(server: Server, invitees: readonly UserId[]): Query<void> {
  if (invitees.length === 0) return known(undefined);
  const remote = invitees.find((invitee) => serverNameOf(invitee) !== server.name);
  if (remote) throw forbidden(`${remote} is on another server, and this one does not federate`);
  return listActiveUsers([...invitees]).map((active) => {
    const unknown = invitees.find((invitee) => !active.includes(invitee));
    if (unknown) throw notFound(`There is no user ${unknown}`);
  });
}

/** https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv3roomsroomidforget */
export async function forget({ db }: Server, userKey: number, roomId: RoomId): Promise<void> {
  const [, row] = await db.batch([forgetRoom(userKey, roomId), findMembership(userKey, roomId)]);
  if (row && !row.forgotten)
    throw matrixError(400, "M_UNKNOWN", "Leave the room before forgetting it");
}
