import { forbidden, matrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import { notInRoom } from "../timeline/server-access.ts";
import { addEvent, buildEvent, type Intent, intentOf, stateNeededBy } from "./build.ts";
import { knowsMembership, membersStillComing } from "./partial-state.ts";
import { findUnmetPolicy } from "./policy.ts";
import { findJoinAuthoriser } from "./restricted-join.ts";
import type { WorkingRoom } from "./working-room.ts";
import {
  type MembershipAction,
  type MembershipWrite,
  type ProposeWrite,
  toWire,
  type WriteResult,
} from "./writes.ts";

/** Changes a membership, with the conditions that each endpoint adds to the authorisation rules. */
export async function applyMembership(
  room: WorkingRoom,
  { action, draft }: MembershipWrite,
): Promise<StoredEvent | undefined> {
  if (!room.isCurrent && draft.sender === draft.stateKey) throw notInRoom();
  await room.load(stateNeededBy(draft));
  const target = draft.stateKey;
  const current = room.state("m.room.member", target);
  const intent = intentOf(draft);
  // A resident server knows whether the user is banned or invited. A ban holds whatever they are.
  if (!knowsMembership(room, target) && intent.content.membership !== "ban")
    throw draft.sender === target ? notInRoom() : membersStillComing();

  if (action === "leave" && current?.pdu.content.membership === "leave") return current;
  if (action === "end-invite" && current?.pdu.content.membership !== "invite") return undefined;
  if (action === "refresh-profile") {
    const { membership, displayname, avatar_url } = current?.pdu.content ?? {};
    const same =
      displayname === intent.content.displayname && avatar_url === intent.content.avatar_url;
    if (membership !== "join" || same) return undefined;
  }
  // Someone outside the room learns nothing of the target: the authorisation rules refuse them.
  if (room.membershipOf(draft.sender) === "join") checkTarget(room, action, target);

  return addEvent(room, await withAuthoriser(room, intent));
}

/** Builds a member event for another server to sign: a template, or an invite for one of its users. */
export async function applyPropose(
  room: WorkingRoom,
  { draft }: ProposeWrite,
): Promise<WriteResult<ProposeWrite>> {
  if (room.localJoined === 0) throw notInRoom();
  await room.load(stateNeededBy(draft));
  if (room.state("m.room.create", "")?.pdu.content["m.federate"] === false) {
    throw forbidden("This room is closed to users of other servers");
  }
  if (!knowsMembership(room, draft.stateKey as UserId)) throw membersStillComing();
  const event = await buildEvent(room, await withAuthoriser(room, intentOf(draft)));
  const policy = await findUnmetPolicy(room, event.pdu);
  return { ...toWire(event), version: room.rules.version, policy };
}

/** Our signature on an event that names an authoriser vouches for the join, so only we name one. */
async function withAuthoriser(room: WorkingRoom, intent: Intent): Promise<Intent> {
  const { join_authorised_via_users_server: _, ...content } = intent.content;
  const isJoin = content.membership === "join" && intent.sender === intent.state_key;
  const authoriser = isJoin ? await findJoinAuthoriser(room, intent.sender) : undefined;
  return {
    ...intent,
    content: authoriser ? { ...content, join_authorised_via_users_server: authoriser } : content,
  };
}

function checkTarget(room: WorkingRoom, action: MembershipAction, target: UserId): void {
  const membership = room.membershipOf(target);
  if (action === "kick" && (membership === "leave" || membership === "ban")) {
    throw forbidden("That user is not in the room");
  }
  if (action === "unban" && membership !== "ban") {
    throw matrixError(403, "M_BAD_STATE", "That user is not banned");
  }
}
