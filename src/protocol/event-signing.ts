// https://spec.matrix.org/v1.19/server-server-api/#signing-events
import { Buffer } from "node:buffer";
import { createHash, randomBytes } from "node:crypto";
import { encodeBase64, encodeBase64Url } from "./base64.ts";
import {
  canonicalJson,
  exactJson,
  hasOnlyCanonicalNumbers,
  hasOnlyFiniteNumbers,
} from "./canonical-json.ts";
import { badJson, tooLarge } from "./errors.ts";
import type { EventReference, Pdu, RoomEvent, UnsignedPdu } from "./events.ts";
import { type EventId, type RoomId, roomIdFromCreateEvent } from "./identifiers.ts";
import type { JsonObject } from "./json.ts";
import { redact } from "./redaction.ts";
import type { RoomRules } from "./room-versions.ts";
import { signBytes, signedBytes, type SigningKey, signJson } from "./signing.ts";

declare const signed: unique symbol;

/** An event whose hash, signature and size are known to be good. `json` is how it is stored. */
export type SignedEvent = RoomEvent & { json: string; readonly [signed]: true };

// https://spec.matrix.org/v1.19/client-server-api/#size-limits
export const MAX_EVENT_BYTES = 65_536;
export const MAX_FIELD_BYTES = 255;
const LIMITED_FIELDS = ["type", "state_key", "sender", "room_id"] as const;

const sha256 = (data: string | Uint8Array): Uint8Array =>
  createHash("sha256").update(data).digest();

/** https://spec.matrix.org/v1.19/server-server-api/#calculating-the-content-hash-for-an-event */
export function contentHash(pdu: UnsignedPdu): string {
  const covered = { ...pdu, unsigned: undefined, signatures: undefined, hashes: undefined };
  return encodeBase64(sha256(canonicalJson(covered)));
}

/**
 * What both the signatures and the reference hash cover.
 * https://spec.matrix.org/v1.19/server-server-api/#calculating-the-reference-hash-for-an-event
 */
export const referenceBytes = (pdu: Pdu, rules: RoomRules): Uint8Array =>
  signedBytes(redact(pdu, rules));

/** https://spec.matrix.org/v1.19/rooms/v12/#event-ids */
export function eventIdFromReference(reference: Uint8Array, rules: RoomRules): EventId {
  const encode = rules.urlSafeEventIds ? encodeBase64Url : encodeBase64;
  return `$${encode(sha256(reference))}` as EventId;
}

/** https://spec.matrix.org/v1.19/rooms/v1/#event-ids */
const newEventId = (serverName: string): EventId =>
  `$${encodeBase64Url(randomBytes(18))}:${serverName}` as EventId;

/** How `prev_events` and `auth_events` name `event`. It may have been redacted. */
export const referenceTo = ({ id, pdu }: RoomEvent, rules: RoomRules): EventReference =>
  rules.eventIdInPdu ? [id, { sha256: encodeBase64(sha256(referenceBytes(pdu, rules))) }] : id;

/** Hashes, signs and names a new event. Throws a MatrixError if other servers would drop it. */
export function signEvent(unsigned: UnsignedPdu, rules: RoomRules, key: SigningKey): SignedEvent {
  requireValidFields(unsigned, rules);

  // An ID in another server's template is replaced, since that server would have to sign it.
  const chosenId = rules.eventIdInPdu ? newEventId(key.serverName) : undefined;
  const named = chosenId ? { ...unsigned, event_id: chosenId } : unsigned;
  const pdu: Pdu = { ...named, hashes: { sha256: contentHash(named) }, signatures: {} };
  const reference = referenceBytes(pdu, rules);
  pdu.signatures = { [key.serverName]: { [key.keyId]: signBytes(reference, key) } };

  const id = chosenId ?? eventIdFromReference(reference, rules);
  return { id, roomId: roomIdOf(pdu, id, rules), pdu, json: serialise(pdu) } as SignedEvent;
}

/**
 * A copy of `event` with our signature too, as an invite or a restricted join needs. Throws a
 * MatrixError if that makes it too large.
 */
export function countersign<E extends RoomEvent & { json: string }>(
  event: E,
  rules: RoomRules,
  key: SigningKey,
): E {
  return withSignatures(event, signJson(redact(event.pdu, rules), key).signatures);
}

export function withSignatures<E extends RoomEvent & { json: string }>(
  event: E,
  signatures: Pdu["signatures"],
): E {
  const pdu = { ...event.pdu, signatures };
  return { ...event, pdu, json: serialise(pdu) };
}

function serialise(pdu: Pdu): string {
  const json = exactJson(pdu);
  if (Buffer.byteLength(json) > MAX_EVENT_BYTES) {
    throw tooLarge(`An event may be at most ${MAX_EVENT_BYTES} bytes long`);
  }
  return json;
}

function requireValidFields(pdu: UnsignedPdu, rules: RoomRules): void {
  for (const field of LIMITED_FIELDS) {
    if (Buffer.byteLength(pdu[field] ?? "") > MAX_FIELD_BYTES) {
      throw tooLarge(`An event's ${field} may be at most ${MAX_FIELD_BYTES} bytes long`);
    }
  }
  const problem = findNumberProblem(pdu, rules);
  if (problem) throw badJson(problem);
}

/** https://spec.matrix.org/v1.19/rooms/v6/#canonical-json */
export function findNumberProblem(pdu: JsonObject, rules: RoomRules): string | undefined {
  if (!rules.strictNumbers)
    return hasOnlyFiniteNumbers(pdu) ? undefined : "Numbers in events must fit a double";
  return hasOnlyCanonicalNumbers(pdu)
    ? undefined
    : "Numbers in this room's events must be plain integers between -(2^53 - 1) and 2^53 - 1";
}

function roomIdOf(pdu: Pdu, id: EventId, rules: RoomRules): RoomId {
  if (pdu.room_id !== undefined) return pdu.room_id;
  if (rules.roomIdIsCreateHash && pdu.type === "m.room.create") return roomIdFromCreateEvent(id);
  throw new TypeError(`This ${pdu.type} event needs a room_id`);
}
