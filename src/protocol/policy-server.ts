// https://spec.matrix.org/v1.19/server-server-api/#policy-servers
import { referenceBytes } from "./event-signing.ts";
import type { Pdu, StateKey } from "./events.ts";
import { isServerName } from "./identifiers.ts";
import { isJsonObject, type JsonObject } from "./json.ts";
import type { RoomRules } from "./room-versions.ts";
import { signaturesBy, verifyBytes } from "./signing.ts";

export const POLICY: StateKey = { type: "m.room.policy", stateKey: "" };

export const POLICY_KEY_ID = "ed25519:policy_server";

export interface PolicyServer {
  via: string;
  publicKey: string;
}

export function parsePolicy({ via, public_keys: keys }: JsonObject): PolicyServer | undefined {
  const publicKey = isJsonObject(keys) ? keys.ed25519 : undefined;
  return isServerName(via) && typeof publicKey === "string" ? { via, publicKey } : undefined;
}

/** The event that names the policy server is exempt, so that a room can always be rid of it. */
export function satisfiesPolicy(pdu: Pdu, rules: RoomRules, policy: PolicyServer): boolean {
  if (pdu.type === POLICY.type && pdu.state_key === POLICY.stateKey) return true;
  const signature = signaturesBy(pdu, policy.via).get(POLICY_KEY_ID);
  return (
    signature !== undefined && verifyBytes(referenceBytes(pdu, rules), signature, policy.publicKey)
  );
}
