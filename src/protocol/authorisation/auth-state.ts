import { isMembership, type Membership, type RoomEvent, type StateLookup } from "../events.ts";
import type { UserId } from "../identifiers.ts";
import type { PowerLevels } from "../power-levels.ts";
import type { RoomRules } from "../room-versions.ts";

/** The room as it stands before the event that is being authorised. */
export interface AuthState {
  rules: RoomRules;
  state: StateLookup;
  create: RoomEvent;
  levels: PowerLevels;
}

export function membershipOf(userId: UserId, { state }: AuthState): Membership {
  const membership = state("m.room.member", userId)?.pdu.content.membership;
  return isMembership(membership) ? membership : "leave";
}

export const hasLevelTo = (
  action: "ban" | "kick" | "invite" | "redact",
  userId: UserId,
  { levels }: AuthState,
): boolean => levels.user(userId) >= levels.needed(action);
