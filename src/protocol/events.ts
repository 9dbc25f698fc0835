import type { EventId, RoomId, UserId } from "./identifiers.ts";
import { isJsonObject, type Json, type JsonObject } from "./json.ts";

/** Signatures by signer, then by key ID. */
export type Signatures = Record<string, Record<string, string>>;

/** Room versions 1 and 2 pair the ID with a reference hash. Nobody checks it, and some omit it. */
export type EventReference = EventId | [EventId, { sha256: string }];

/** A PDU before it is hashed and signed. */
export type UnsignedPdu = {
  /** Only in room versions 1 and 2, where signing fills it in. */
  event_id?: EventId;
  type: string;
  sender: UserId;
  /** Absent only from a create event whose hash is the room's ID. */
  room_id?: RoomId;
  state_key?: string;
  content: JsonObject;
  redacts?: EventId;
  /** From another server this may be anything. `stickyDurationOf` reads it. */
  msc4354_sticky?: Json;
  origin_server_ts: number;
  depth: number;
  prev_events: EventReference[];
  auth_events: EventReference[];
};

/**
 * An event as servers exchange it. One from another server may have further keys, which its hash
 * covers. https://spec.matrix.org/v1.19/rooms/v12/#event-format-1
 */
export type Pdu = UnsignedPdu & { hashes: { sha256: string }; signatures: Signatures };

/** A PDU with the IDs that are derived from it and so cannot be part of it. */
export interface RoomEvent {
  id: EventId;
  roomId: RoomId;
  pdu: Pdu;
}

const referencedId = (reference: EventReference): EventId =>
  typeof reference === "string" ? reference : reference[0];

export const prevEventIds = (pdu: Pick<Pdu, "prev_events">): EventId[] =>
  pdu.prev_events.map(referencedId);

export const authEventIds = (pdu: Pick<Pdu, "auth_events">): EventId[] =>
  pdu.auth_events.map(referencedId);

export const LONGEST_STICKY_MS = 3_600_000;

/** https://github.com/matrix-org/matrix-spec-proposals/pull/4354 */
export function stickyDurationOf({
  msc4354_sticky: sticky,
}: Pick<Pdu, "msc4354_sticky">): number | undefined {
  const duration = isJsonObject(sticky) ? sticky.duration_ms : undefined;
  const isValid = typeof duration === "number" && Number.isInteger(duration) && duration >= 0;
  return isValid ? Math.min(duration, LONGEST_STICKY_MS) : undefined;
}

/** How much longer an event is sticky, or 0. A time in the future counts as the present. */
export function stickyMsLeft(pdu: Pick<Pdu, "msc4354_sticky" | "origin_server_ts">): number {
  const duration = stickyDurationOf(pdu);
  if (!duration) return 0;
  return Math.max(0, duration - Math.max(0, Date.now() - pdu.origin_server_ts));
}

export interface StateKey {
  type: string;
  stateKey: string;
}

/** A Map key for one piece of state. Either part may hold any separator, hence the length. */
export const stateKeyId = (type: string, stateKey: string): string =>
  `${type.length}:${type}${stateKey}`;

export const stateKeyIdOf = ({ pdu }: { pdu: Pick<Pdu, "type" | "state_key"> }): string =>
  stateKeyId(pdu.type, pdu.state_key ?? "");

export type StateLookup = (type: string, stateKey: string) => RoomEvent | undefined;

/** The type of an empty event that merges a room's branches. Synapse hides it from its clients. */
export const DUMMY_EVENT = "org.matrix.dummy_event";

export const MEMBERSHIPS = ["join", "invite", "knock", "leave", "ban"] as const;

export type Membership = (typeof MEMBERSHIPS)[number];

export const isMembership = (value: unknown): value is Membership =>
  MEMBERSHIPS.some((membership) => membership === value);

/** https://spec.matrix.org/v1.19/client-server-api/#stripped-state */
export const toStrippedEvent = ({
  type,
  state_key,
  sender,
  content,
}: Pick<Pdu, "type" | "state_key" | "sender" | "content">): JsonObject => ({
  type,
  state_key,
  sender,
  content,
});
