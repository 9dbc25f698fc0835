import { forbidden, matrixError } from "../../../protocol/errors.ts";
import type { UserId } from "../../../protocol/identifiers.ts";
import type { StoredEvent } from "../../../store/events.ts";
import { addEvent, intentOf, stateNeededBy } from "./build.ts";
import { findJoinAuthoriser } from "./restricted-join.ts";
import type { WorkingRoom } from "./working-room.ts";
import type { MembershipAction, MembershipWrite } from "./writes.ts";

/** Changes a membership, with the conditions that each endpoint adds to the authorisation rules. */
export async function applyMembership(
  room: WorkingRoom,
  { action, draft }: MembershipWrite,
): Promise<StoredEvent | undefined> {
  await room.load(stateNeededBy(draft));
  const target = draft.stateKey;
  const current = room.state("m.room.member", target);
  const intent = intentOf(draft);

  if (action === "leave" && current?.pdu.content.membership === "leave") return current;
  if (action === "refresh-profile") {
    const { membership, displayname, avatar_url } = current?.pdu.content ?? {};
    const same =
      displayname === intent.content.displayname && avatar_url === intent.content.avatar_url;
    if (membership !== "join" || same) return undefined;
  }
  // Someone outside the room learns nothing of the target: the authorisation rules refuse them.
  if (room.membershipOf(draft.sender) === "join") checkTarget(room, action, target);

  // Our signature on an event with this key vouches for the join, so only we may put it there.
  delete intent.content.join_authorised_via_users_server;
  if (intent.content.membership === "join" && draft.sender === target) {
    const authoriser = await findJoinAuthoriser(room, target);
    if (authoriser) intent.content.join_authorised_via_users_server = authoriser;
  }
  return addEvent(room, intent);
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
