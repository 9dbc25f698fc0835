import { TRUST_LIMITS } from "../../platform/limits/trust.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import type { Json } from "../../protocol/json.ts";
import {
  parseEvent,
  signersOf,
  type UnverifiedEvent,
  verifyEvent,
} from "../../protocol/pdu-checks.ts";
import type { RoomRules } from "../../protocol/room-versions.ts";
import { isKeyId, type KeyWant, type ServerKey } from "../../protocol/server-keys.ts";
import { signaturesBy } from "../../protocol/signing.ts";
import type { Server } from "../server.ts";
import { KeyRing } from "./keys/key-ring.ts";
import { gatherKeys } from "./keys/search.ts";

export type Verification =
  | { event: SignedEvent; redacted: boolean }
  | { problem: string; id?: EventId };

/** More than a transaction holds, so a part of a room's state or history. */
const BULK = 50;

/**
 * Checks each PDU's format, signatures and hash, fetching keys as needed. The results are in order.
 * https://spec.matrix.org/v1.19/server-server-api/#checks-performed-on-receipt-of-a-pdu
 */
export async function verifyPdus(
  server: Server,
  rules: RoomRules,
  pdus: readonly Json[],
  keyRetryMs: number = pdus.length > BULK ? TRUST_LIMITS.bulkKeyRetryMs : TRUST_LIMITS.keyRetryMs,
): Promise<Verification[]> {
  const parsed = pdus.map((pdu) => parseEvent(pdu, rules));
  const ring = new KeyRing(server);
  await gatherKeys(
    ring,
    parsed.flatMap((each) => ("event" in each ? wantsOf(each.event, rules) : [])),
    keyRetryMs,
  );
  const findKey = (serverName: string, keyId: string): ServerKey | undefined =>
    ring.keysOf(serverName).find((key) => key.keyId === keyId);
  return parsed.map((each) => {
    if ("problem" in each) return each;
    const verified = verifyEvent(each.event, rules, findKey);
    return "problem" in verified ? { ...verified, id: each.event.id } : verified;
  });
}

function wantsOf(event: UnverifiedEvent, rules: RoomRules): KeyWant[] {
  const validAt = rules.enforcesKeyValidity ? event.pdu.origin_server_ts : 0;
  return signersOf(event, rules)
    .map((serverName) => {
      const keyIds = [...signaturesBy(event.pdu, serverName).keys()]
        .filter(isKeyId)
        .slice(0, TRUST_LIMITS.signaturesPerServer);
      return { serverName, keyIds, validAt, current: false };
    })
    .filter(({ keyIds }) => keyIds.length > 0);
}
