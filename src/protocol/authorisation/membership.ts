// https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules
import { type Pdu, prevEventIds } from "../events.ts";
import { isUserId, serverNameOf, type UserId } from "../identifiers.ts";
import type { Json } from "../json.ts";
import { findCreator } from "../power-levels.ts";
import { signaturesBy } from "../signing.ts";
import { type AuthState, hasLevelTo, membershipOf } from "./auth-state.ts";
import { authoriseThirdPartyInvite } from "./third-party-invite.ts";
import { allow, reject, type Verdict } from "./verdict.ts";

export function authoriseMembership(pdu: Pdu, room: AuthState): Verdict {
  const { state_key: target, content } = pdu;
  // The spec asks only for a state key, but every rule below treats it as a user.
  if (!isUserId(target) || content.membership === undefined) return reject("member-malformed");
  if (room.rules.restrictedJoins && lacksAuthoriserSignature(pdu)) {
    return reject("authoriser-did-not-sign");
  }
  if (content.membership === "join") return authoriseJoin(pdu, target, room);
  if (content.membership === "invite") return authoriseInvite(pdu, target, room);
  if (content.membership === "leave") return authoriseLeave(pdu, target, room);
  if (content.membership === "ban") return authoriseBan(pdu, target, room);
  if (content.membership === "knock" && room.rules.knocking)
    return authoriseKnock(pdu, target, room);
  return reject("membership-unknown");
}

/** Only presence is checked here. Verifying needs that server's keys, so it is done on receipt. */
function lacksAuthoriserSignature(pdu: Pdu): boolean {
  const authoriser = pdu.content.join_authorised_via_users_server;
  if (authoriser === undefined) return false;
  return !isUserId(authoriser) || signaturesBy(pdu, serverNameOf(authoriser)).size === 0;
}

/** The spec names no default. Synapse takes `invite`, and servers must agree. */
function joinRuleOf({ state }: AuthState): Json {
  const joinRule = state("m.room.join_rules", "")?.pdu.content.join_rule;
  return joinRule === undefined ? "invite" : joinRule;
}

function authoriseJoin(pdu: Pdu, target: UserId, room: AuthState): Verdict {
  const { rules, create } = room;
  const followsCreate = pdu.prev_events.length === 1 && prevEventIds(pdu)[0] === create.id;
  if (followsCreate && target === findCreator(create.pdu, rules)) return allow;
  if (pdu.sender !== target) return reject("sender-not-target");

  const membership = membershipOf(target, room);
  if (membership === "ban") return reject("sender-banned");

  const admitted = membership === "invite" || membership === "join";
  const joinRule = joinRuleOf(room);
  if (joinRule === "invite" || (rules.knocking && joinRule === "knock")) {
    return admitted ? allow : reject("not-invited");
  }
  if (
    (rules.restrictedJoins && joinRule === "restricted") ||
    (rules.knockRestricted && joinRule === "knock_restricted")
  ) {
    return admitted || hasAuthoriser(pdu, room) ? allow : reject("join-not-authorised");
  }
  return joinRule === "public" ? allow : reject("join-rule-forbids-joining");
}

function hasAuthoriser({ content }: Pdu, room: AuthState): boolean {
  const authoriser = content.join_authorised_via_users_server;
  return (
    isUserId(authoriser) &&
    membershipOf(authoriser, room) === "join" &&
    hasLevelTo("invite", authoriser, room)
  );
}

function authoriseInvite(pdu: Pdu, target: UserId, room: AuthState): Verdict {
  if (pdu.content.third_party_invite !== undefined)
    return authoriseThirdPartyInvite(pdu, target, room);
  if (membershipOf(pdu.sender, room) !== "join") return reject("sender-not-joined");
  const membership = membershipOf(target, room);
  if (membership === "join") return reject("target-already-joined");
  if (membership === "ban") return reject("target-banned");
  return hasLevelTo("invite", pdu.sender, room) ? allow : reject("below-invite-level");
}

function authoriseLeave({ sender }: Pdu, target: UserId, room: AuthState): Verdict {
  const membership = membershipOf(target, room);
  if (sender === target) {
    const knocking = room.rules.knocking && membership === "knock";
    return membership === "invite" || membership === "join" || knocking
      ? allow
      : reject("nothing-to-leave");
  }
  if (membershipOf(sender, room) !== "join") return reject("sender-not-joined");
  if (membership === "ban" && !hasLevelTo("ban", sender, room)) return reject("below-ban-level");
  if (!hasLevelTo("kick", sender, room)) return reject("below-kick-level");
  if (room.levels.user(target) >= room.levels.user(sender)) return reject("target-not-outranked");
  return allow;
}

function authoriseBan({ sender }: Pdu, target: UserId, room: AuthState): Verdict {
  if (membershipOf(sender, room) !== "join") return reject("sender-not-joined");
  if (!hasLevelTo("ban", sender, room)) return reject("below-ban-level");
  if (room.levels.user(target) >= room.levels.user(sender)) return reject("target-not-outranked");
  return allow;
}

function authoriseKnock({ sender }: Pdu, target: UserId, room: AuthState): Verdict {
  const joinRule = joinRuleOf(room);
  if (joinRule !== "knock" && !(room.rules.knockRestricted && joinRule === "knock_restricted")) {
    return reject("join-rule-forbids-knocking");
  }
  if (sender !== target) return reject("sender-not-target");
  const membership = membershipOf(sender, room);
  if (membership === "ban") return reject("sender-banned");
  if (membership === "invite" || membership === "join") return reject("sender-already-admitted");
  return allow;
}
