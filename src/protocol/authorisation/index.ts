// https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules
import { type Pdu, type RoomEvent, stateKeyId, type StateLookup } from "../events.ts";
import { findEventServerName, serverNameOf } from "../identifiers.ts";
import { readPowerLevels } from "../power-levels.ts";
import { redactionTarget } from "../redaction.ts";
import type { RoomRules } from "../room-versions.ts";
import { type AuthState, hasLevelTo, membershipOf } from "./auth-state.ts";
import { authoriseCreate } from "./create.ts";
import { authoriseMembership } from "./membership.ts";
import { authorisePowerLevels } from "./power-level-changes.ts";
import { authEventKeys } from "./selection.ts";
import { allow, reject, type Verdict } from "./verdict.ts";

export { describeRejection, type Verdict } from "./verdict.ts";

/**
 * Applies every rule but those on the `auth_events` list. `state` is asked only for the keys that
 * `authEventKeys` gives and for the create event, which must have been accepted.
 *
 * Signatures by servers are taken as verified. Ours on a member event vouches for its
 * `join_authorised_via_users_server`, so that key must never be copied from a client.
 */
export function authorise(event: RoomEvent, state: StateLookup, rules: RoomRules): Verdict {
  const { pdu } = event;
  if (pdu.type === "m.room.create") return authoriseCreate(pdu, rules);

  const create = state("m.room.create", "");
  if (!create) return reject("create-event-missing");
  if (create.roomId !== event.roomId) return reject("create-event-from-other-room");
  if (
    create.pdu.content["m.federate"] === false &&
    serverNameOf(pdu.sender) !== serverNameOf(create.pdu.sender)
  ) {
    return reject("room-not-federated");
  }
  if (rules.specialAliasEvents && pdu.type === "m.room.aliases") return authoriseAliases(pdu);

  const room: AuthState = { rules, state, create, levels: readPowerLevels(state, rules) };
  if (pdu.type === "m.room.member") return authoriseMembership(pdu, room);
  if (membershipOf(pdu.sender, room) !== "join") return reject("sender-not-joined");
  if (pdu.type === "m.room.third_party_invite") {
    return hasLevelTo("invite", pdu.sender, room) ? allow : reject("below-invite-level");
  }
  if (room.levels.toSend(pdu.type, pdu.state_key !== undefined) > room.levels.user(pdu.sender)) {
    return reject("below-event-level");
  }
  if (pdu.state_key?.startsWith("@") && pdu.state_key !== pdu.sender)
    return reject("state-key-of-other-user");
  if (pdu.type === "m.room.power_levels") return authorisePowerLevels(pdu, room);
  if (rules.redactionAuthRule && pdu.type === "m.room.redaction")
    return authoriseRedaction(event, room);
  return allow;
}

/** https://spec.matrix.org/v1.19/rooms/v1/#authorisation-rules */
function authoriseRedaction({ id, pdu }: RoomEvent, room: AuthState): Verdict {
  if (hasLevelTo("redact", pdu.sender, room)) return allow;
  const target = redactionTarget(pdu, room.rules);
  const sameServer = target && findEventServerName(target) === findEventServerName(id);
  return sameServer ? allow : reject("below-redact-level");
}

/** https://spec.matrix.org/v1.19/rooms/v5/#authorisation-rules */
function authoriseAliases({ sender, state_key: serverName }: Pdu): Verdict {
  if (serverName === undefined) return reject("aliases-without-state-key");
  return serverName === serverNameOf(sender) ? allow : reject("aliases-of-other-server");
}

/** Applies the rules on the `auth_events` list itself, given the events that it names. */
export function authoriseAuthEvents(
  event: RoomEvent,
  authEvents: readonly (RoomEvent & { rejected?: boolean })[],
  rules: RoomRules,
): Verdict {
  // The rules settle a create event before they reach its auth events.
  if (event.pdu.type === "m.room.create") return allow;

  const cited = authEvents.map(({ pdu }) =>
    pdu.state_key === undefined ? undefined : stateKeyId(pdu.type, pdu.state_key),
  );
  const expected = new Set(
    authEventKeys(event.pdu, rules).map(({ type, stateKey }) => stateKeyId(type, stateKey)),
  );

  if (new Set(cited).size < cited.length) return reject("auth-event-duplicated");
  if (cited.some((key) => key === undefined || !expected.has(key)))
    return reject("auth-event-unexpected");
  if (authEvents.some(({ rejected }) => rejected)) return reject("auth-event-rejected");
  if (!rules.roomIdIsCreateHash && !cited.includes(stateKeyId("m.room.create", "")))
    return reject("create-event-missing");
  if (authEvents.some(({ roomId }) => roomId !== event.roomId))
    return reject("auth-event-from-other-room");
  return allow;
}
