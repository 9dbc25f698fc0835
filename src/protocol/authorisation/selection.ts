import { type Pdu, type StateKey, stateKeyId } from "../events.ts";
import type { RoomRules } from "../room-versions.ts";
import { findSignedInvite } from "./third-party-invite.ts";

type Draft = Pick<Pdu, "type" | "sender" | "state_key" | "content">;

/**
 * The pieces of state, each once, whose current events become an event's `auth_events`.
 * https://spec.matrix.org/v1.19/server-server-api/#auth-events-selection
 */
export function authEventKeys(pdu: Draft, rules: RoomRules): StateKey[] {
  if (pdu.type === "m.room.create") return [];

  const keys = new Map<string, StateKey>();
  const select = (type: string, stateKey: unknown): void => {
    if (typeof stateKey === "string") keys.set(stateKeyId(type, stateKey), { type, stateKey });
  };

  if (!rules.roomIdIsCreateHash) select("m.room.create", "");
  select("m.room.power_levels", "");
  select("m.room.member", pdu.sender);
  if (pdu.type === "m.room.member") {
    const { membership } = pdu.content;
    select("m.room.member", pdu.state_key);
    if (membership === "join" || membership === "invite" || membership === "knock") {
      select("m.room.join_rules", "");
    }
    if (membership === "invite") {
      select("m.room.third_party_invite", findSignedInvite(pdu.content)?.token);
    }
    if (membership === "join" && rules.restrictedJoins) {
      select("m.room.member", pdu.content.join_authorised_via_users_server);
    }
  }
  return [...keys.values()];
}
