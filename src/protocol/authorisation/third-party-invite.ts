import type { Pdu } from "../events.ts";
import type { UserId } from "../identifiers.ts";
import { isJsonObject, type JsonObject } from "../json.ts";
import { signaturesBy, signedBytes, verifyBytes } from "../signing.ts";
import { type AuthState, membershipOf } from "./auth-state.ts";
import { allow, reject, type Verdict } from "./verdict.ts";

/**
 * Every signature is tried with every key, and the sender chooses both lists, so two full-sized
 * events could ask for half a million checks. A real invite needs about two.
 */
const MAX_SIGNATURE_CHECKS = 256;

/** The part of a member event's content that an identity server signed. */
export function findSignedInvite({
  third_party_invite: invite,
}: JsonObject): JsonObject | undefined {
  return isJsonObject(invite) && isJsonObject(invite.signed) ? invite.signed : undefined;
}

/** https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules */
export function authoriseThirdPartyInvite(pdu: Pdu, target: UserId, room: AuthState): Verdict {
  if (membershipOf(target, room) === "ban") return reject("target-banned");
  const signed = findSignedInvite(pdu.content);
  if (typeof signed?.mxid !== "string" || typeof signed.token !== "string") {
    return reject("third-party-invite-malformed");
  }
  if (signed.mxid !== target) return reject("third-party-invite-for-other-user");
  const pending = room.state("m.room.third_party_invite", signed.token)?.pdu;
  if (!pending) return reject("third-party-invite-unknown");
  if (pending.sender !== pdu.sender) return reject("third-party-invite-from-other-user");
  return verifyInvite(signed, publicKeysOf(pending.content));
}

export const isSignedWithKey = (signed: JsonObject, publicKey: string): boolean =>
  verifyInvite(signed, [publicKey]).allowed;

function publicKeysOf({ public_key: single, public_keys: list }: JsonObject): string[] {
  const listed = Array.isArray(list) ? list.filter(isJsonObject).map((key) => key.public_key) : [];
  return [...new Set([single, ...listed])].filter((key) => typeof key === "string");
}

function verifyInvite(signed: JsonObject, publicKeys: readonly string[]): Verdict {
  const signers = isJsonObject(signed.signatures) ? Object.keys(signed.signatures) : [];
  const signatures = signers.flatMap((signer) => Array.from(signaturesBy(signed, signer).values()));
  if (signatures.length * publicKeys.length > MAX_SIGNATURE_CHECKS) {
    return reject("third-party-invite-too-many-signatures");
  }
  const bytes = signedBytes(signed);
  const verified = signatures.some((signature) =>
    publicKeys.some((key) => verifyBytes(bytes, signature, key)),
  );
  return verified ? allow : reject("third-party-invite-not-signed");
}
