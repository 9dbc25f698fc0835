// The checks that need nothing but the event and its servers' keys.
// https://spec.matrix.org/v1.19/server-server-api/#checks-performed-on-receipt-of-a-pdu
import { Buffer } from "node:buffer";
import { decodeBase64, encodeBase64 } from "./base64.ts";
import { exactJson } from "./canonical-json.ts";
import {
  contentHash,
  eventIdFromReference,
  findNumberProblem,
  MAX_EVENT_BYTES,
  MAX_FIELD_BYTES,
  referenceBytes,
  type SignedEvent,
} from "./event-signing.ts";
import type { Pdu, RoomEvent } from "./events.ts";
import {
  type EventId,
  findEventServerName,
  findRoomServerName,
  isEventId,
  isRoomId,
  isUserId,
  roomIdFromCreateEvent,
  serverNameOf,
} from "./identifiers.ts";
import { isJsonObject, type Json, type JsonObject } from "./json.ts";
import { redact } from "./redaction.ts";
import type { RoomRules } from "./room-versions.ts";
import { signaturesBy, verifyBytes } from "./signing.ts";

/** A well-formed event that anybody may have written. It keeps the encodings that parsing made. */
export type UnverifiedEvent = RoomEvent & { json: string; reference: Uint8Array };

type FindKey = (
  serverName: string,
  keyId: string,
) => { publicKey: string; validUntil: number } | undefined;

// https://spec.matrix.org/v1.19/rooms/v12/#event-format-1
const MAX_PREV_EVENTS = 20;
const MAX_AUTH_EVENTS = 10;

/** Checks the event's format. A problem comes with the event's ID if it has enough shape for one. */
export function parseEvent(
  received: Json,
  rules: RoomRules,
): { event: UnverifiedEvent } | { problem: string; id?: EventId } {
  if (!isJsonObject(received)) return { problem: "An event must be an object" };
  const { unsigned: _unsigned, ...fields } = received;
  if (!isJsonObject(fields.content)) return { problem: "content must be an object" };

  // Redaction relies on no other field's type.
  const pdu = fields as Pdu;
  const reference = referenceBytes(pdu, rules);
  const id = rules.eventIdInPdu ? fields.event_id : eventIdFromReference(reference, rules);
  if (!isEventId(id)) return { problem: "event_id must be an event ID" };

  const problem = findIdProblem(fields, id, rules) ?? findFieldProblem(fields, rules);
  if (problem) return { problem, id };
  const json = exactJson(pdu);
  if (Buffer.byteLength(json) > MAX_EVENT_BYTES) {
    return { problem: `An event may be at most ${MAX_EVENT_BYTES} bytes long`, id };
  }
  return { event: { id, roomId: pdu.room_id ?? roomIdFromCreateEvent(id), pdu, json, reference } };
}

function findIdProblem(pdu: JsonObject, id: EventId, rules: RoomRules): string | undefined {
  if (rules.eventIdInPdu && !findEventServerName(id)) return "event_id must name a server";
  if (!rules.eventIdInPdu && pdu.event_id !== undefined) return "event_id must be absent";
  if (!isUserId(pdu.sender)) return "sender must be a user ID";
  if (rules.roomIdIsCreateHash && pdu.type === "m.room.create" && pdu.state_key === "") {
    return pdu.room_id === undefined ? undefined : "room_id must be absent from a create event";
  }
  const fitsVersion =
    isRoomId(pdu.room_id) &&
    rules.roomIdIsCreateHash === (findRoomServerName(pdu.room_id) === undefined);
  return fitsVersion ? undefined : "room_id must be a room ID of this room version";
}

function findFieldProblem(pdu: JsonObject, rules: RoomRules): string | undefined {
  if (!isShortString(pdu.type)) return `type must be a string of at most ${MAX_FIELD_BYTES} bytes`;
  if (pdu.state_key !== undefined && !isShortString(pdu.state_key)) {
    return `state_key must be a string of at most ${MAX_FIELD_BYTES} bytes`;
  }
  if (!rules.redactsInContent && pdu.redacts !== undefined && typeof pdu.redacts !== "string") {
    return "redacts must be a string";
  }
  if (!Number.isSafeInteger(pdu.origin_server_ts)) return "origin_server_ts must be an integer";
  // Versions up to 5 allow 2^63 - 1, but Synapse applies the later limit to them too.
  if (!Number.isSafeInteger(pdu.depth) || Number(pdu.depth) < 0) {
    return "depth must be an integer between 0 and 2^53 - 1";
  }
  if (!isReferenceList(pdu.prev_events, MAX_PREV_EVENTS, rules)) {
    return `prev_events must list at most ${MAX_PREV_EVENTS} events`;
  }
  if (!isReferenceList(pdu.auth_events, MAX_AUTH_EVENTS, rules)) {
    return `auth_events must list at most ${MAX_AUTH_EVENTS} events`;
  }
  if (!isJsonObject(pdu.hashes) || typeof pdu.hashes.sha256 !== "string") {
    return "hashes must hold a sha256 hash";
  }
  if (!isJsonObject(pdu.signatures) || !Object.values(pdu.signatures).every(isStringTable)) {
    return "signatures must map servers and key IDs to strings";
  }
  return findNumberProblem(pdu, rules);
}

/**
 * The limit is in bytes, but servers once counted characters and their rooms hold such events. Those
 * get as far as `hasShortFields` and are rejected, so that the events which follow them still count.
 */
const isShortString = (value: Json | undefined): boolean =>
  typeof value === "string" && Array.from(value).length <= MAX_FIELD_BYTES;

export const hasShortFields = ({ type, state_key = "" }: Pdu): boolean =>
  Math.max(Buffer.byteLength(type), Buffer.byteLength(state_key)) <= MAX_FIELD_BYTES;

const isStringTable = (value: Json | undefined): boolean =>
  isJsonObject(value) && Object.values(value).every((entry) => typeof entry === "string");

const isHashedReference = (value: Json): boolean =>
  Array.isArray(value) && value.length === 2 && isEventId(value[0]) && isJsonObject(value[1]);

const isReferenceList = (value: Json | undefined, maxLength: number, rules: RoomRules): boolean =>
  Array.isArray(value) &&
  value.length <= maxLength &&
  value.every(rules.eventIdInPdu ? isHashedReference : isEventId);

/**
 * The servers that must have signed `event`, each once.
 * https://spec.matrix.org/v1.19/server-server-api/#validating-hashes-and-signatures-on-received-events
 */
export function signersOf({ id, pdu }: RoomEvent, rules: RoomRules): string[] {
  const content = pdu.type === "m.room.member" ? pdu.content : {};
  const { membership, join_authorised_via_users_server: authoriser } = content;
  // The authorisation rules check an identity server's signature on such an invite instead.
  const thirdParty = membership === "invite" && content.third_party_invite !== undefined;
  const restricted = rules.restrictedJoins && membership === "join" && isUserId(authoriser);
  const signers = [
    thirdParty ? undefined : serverNameOf(pdu.sender),
    rules.eventIdInPdu ? findEventServerName(id) : undefined,
    restricted ? serverNameOf(authoriser) : undefined,
  ];
  return [...new Set(signers)].filter((signer) => signer !== undefined);
}

/** Checks the signatures, then the content hash. An event that fails the hash comes back redacted. */
export function verifyEvent(
  event: UnverifiedEvent,
  rules: RoomRules,
  findKey: FindKey,
): { event: SignedEvent; redacted: boolean } | { problem: string } {
  const { id, roomId } = event;
  const redacted = !matchesContentHash(event.pdu);
  const pdu = redacted ? redact(event.pdu, rules) : event.pdu;

  const signers = new Set(signersOf(event, rules));
  // Redaction can turn a third-party invite, which its sender need not sign, into an ordinary one.
  if (redacted) for (const signer of signersOf({ id, roomId, pdu }, rules)) signers.add(signer);
  for (const signer of signers) {
    const problem = findSignatureProblem(event, signer, rules, findKey);
    if (problem) return { problem };
  }
  const json = redacted ? exactJson(pdu) : event.json;
  return { event: { id, roomId, pdu, json } as SignedEvent, redacted };
}

export function matchesContentHash(pdu: Pdu): boolean {
  const claimed = decodeBase64(pdu.hashes.sha256);
  return claimed !== undefined && encodeBase64(claimed) === contentHash(pdu);
}

/** Signatures by unknown or expired keys are skipped. One must remain, and all that do must hold. */
function findSignatureProblem(
  { pdu, reference }: UnverifiedEvent,
  signer: string,
  rules: RoomRules,
  findKey: FindKey,
): string | undefined {
  const signatures = signaturesBy(pdu, signer);
  if (signatures.size === 0) return `The event is not signed by ${signer}`;
  let verified = false;
  for (const [keyId, signature] of signatures) {
    const key = findKey(signer, keyId);
    if (!key || (rules.enforcesKeyValidity && key.validUntil < pdu.origin_server_ts)) continue;
    if (!verifyBytes(reference, signature, key.publicKey)) {
      return `The signature of ${signer} is wrong`;
    }
    verified = true;
  }
  return verified ? undefined : `The event is signed by no known, valid key of ${signer}`;
}
