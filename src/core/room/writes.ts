import type { Rate } from "../../platform/rate-limiter.ts";
import type { Refusal } from "../../protocol/errors.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { EventId, RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { PolicyServer } from "../../protocol/policy-server.ts";
import type { Admission } from "../../store/auth/access-tokens.ts";
import type { PlacedMarker } from "../../store/ephemeral/read-markers.ts";
import { parsePdu } from "../../store/room/events.ts";
import type { Transaction } from "../../store/room/transactions.ts";
import type { Payer } from "../../store/server/allowances.ts";
import type { UnverifiedEventPoint } from "../../store/timeline/gaps.ts";
import type { Unapproved } from "./policy.ts";

export interface Timing {
  /** The time that a bridge gives an event, in place of the present. */
  sentAt?: number;
  /** How long the event is sticky. */
  stickyMs?: number;
}

/** An event that a local user wants to send. */
export interface Draft extends Timing {
  sender: UserId;
  type: string;
  stateKey?: string;
  /** As JSON text, since the exact form of a number does not survive RPC. */
  content: string;
}

export type MembershipAction =
  | "join"
  | "invite"
  | "knock"
  | "leave"
  | "kick"
  | "ban"
  | "unban"
  | "refresh-profile"
  /** A leave, by the invitee or another user, that does nothing unless the invite is still open. */
  | "end-invite"
  /** Whatever the content says, as PUT /state does. */
  | "set";

export interface Common {
  /** Whether the write counts against its sender's rate limit. */
  rateLimited: boolean;
  /** The sender's rate limit, if an admin has set one. */
  rate?: Rate;
  payer?: Payer;
  transaction?: Transaction;
  /** Set if the Worker has not yet checked the sender's access token. The commit then checks it. */
  admission?: Admission;
  /** The reply waits until the members' syncs have been woken. */
  awaitsWakes?: boolean;
}

export interface CreateWrite extends Common {
  kind: "create";
  version: string;
  /** The create event. Its time is given because, from version 12, the room's ID depends on it. */
  draft: Draft;
  createdAt: number;
  followers: Draft[];
  published: boolean;
  alias: RoomAlias | undefined;
}

export interface EventWrite extends Common {
  kind: "event";
  draft: Draft;
}

export interface MembershipWrite extends Common {
  kind: "membership";
  action: MembershipAction;
  draft: Draft & { stateKey: UserId };
}

export interface RedactionWrite extends Common {
  kind: "redaction";
  draft: Draft;
  target: EventId;
  byServerAdmin: boolean;
  /** The sender is suspended, and so may redact only their own events. */
  suspended?: boolean;
  /**
   * If the sender may no longer speak in the room, the redaction follows the first of these past
   * events after which they could.
   */
  orAfter?: EventId[];
}

/** Events to redact on the strength of a kick or a ban, whose sender's power has been checked. */
export interface BanRedactionWrite extends Common {
  kind: "ban-redaction";
  by: EventId;
  targets: EventId[];
}

/** A local user's receipts and fully read marker, which are refused together if any is not valid. */
export interface ReceiptsWrite extends Common {
  kind: "receipts";
  receipts: PlacedMarker[];
  /** These are another server's receipts, and the caller has already dropped the invalid ones. */
  checked?: true;
}

/** A verified event as it crosses RPC: as text, since the exact form of a number would not survive. */
export type WireEvent = Pick<SignedEvent, "id" | "json">;

/**
 * Each side of the RPC parses an event at most once, however often its write is tried. The room
 * does so on first use, because a full queue of parsed events could take most of its memory.
 */
const parsed = new WeakMap<WireEvent, Pdu>();

export function pduOf(event: WireEvent): Pdu {
  const pdu = parsed.get(event) ?? parsePdu(event.json);
  parsed.set(event, pdu);
  return pdu;
}

export function toWire({ id, json, pdu }: SignedEvent): WireEvent {
  const event = { id, json };
  parsed.set(event, pdu);
  return event;
}

/** The caller has verified the event, and that it belongs to this room. */
export const fromWire = (roomId: RoomId, event: WireEvent): SignedEvent =>
  ({ id: event.id, roomId, json: event.json, pdu: pduOf(event) }) as SignedEvent;

/**
 * The state before an event according to another server, from /state_ids. It is held as its
 * difference from the room's state here at the stream position `base`.
 */
export interface ClaimedState {
  eventId: EventId;
  base: number;
  added: EventId[];
  removed: EventId[];
}

/** An event for the end of the timeline. */
export interface ReceiveWrite extends Common {
  kind: "receive";
  event: WireEvent;
  claims?: ClaimedState[];
  /**
   * The event comes from send_join, send_leave, send_knock or an invite. It is refused unless it is
   * accepted outright, and we then send it to the room's other servers.
   */
  handshake?: true;
  /** The room's policy server has been asked for its signature, and need not be asked again. */
  policyAsked?: true;
}

/** An event that was built here, and that the room's policy server has since signed. */
export interface ApprovedWrite extends Common {
  kind: "approved";
  event: WireEvent;
}

export type Reception =
  | { status: "accepted" | "soft-failed" }
  | { status: "rejected" | "dropped"; reason: string }
  /** Nothing was done. The caller may fetch what is missing and try again. */
  | { status: "needs"; auth: EventId[]; prevs: EventId[]; extremities: EventId[] };

/** Events to keep for their part in a state or an auth chain, each after its auth events. */
export interface OutliersWrite extends Common {
  kind: "outliers";
  version: string;
  events: WireEvent[];
}

/** A local user's join that another server has accepted. Its auth events and the state are stored. */
export interface JoinedWrite extends Common {
  kind: "joined";
  event: WireEvent;
  stateIds: EventId[];
  /** Given only if the state is partial: the other servers in the room, starting with the resident. */
  servers?: string[];
}

export type StateChanges = Pick<ClaimedState, "added" | "removed">;

/** A part of the state of a room that is being joined, which is too large for the join's own commit. */
export interface JoinStateWrite extends Common, StateChanges {
  kind: "join-state";
}

/** Member events, stored already, that belong in the partial state which was adopted at `since`. */
export interface BackDateWrite extends Common {
  kind: "back-date";
  since: number;
  eventIds: EventId[];
}

/** The next part of the work that ends a partial state, once its members have been back-dated. */
export interface RecheckWrite extends Common {
  kind: "recheck";
  since: number;
}

/** A page of history for the gap before a stream position. */
export interface BackfillWrite extends Common {
  kind: "backfill";
  position: number;
  /**
   * The page's events. The verified ones are already stored as outliers, and the rest only show how
   * the graph runs.
   */
  page: { id: EventId; parents: EventId[] }[];
  /** Events that came with the page but belong to an earlier gap. */
  older: EventId[];
  /**
   * The claimed state before each parent beyond the page's edge or, failing that, before its
   * children.
   */
  claims: ClaimedState[];
}

/** Events from one gap that backfill passed over, and that have since been stored as outliers. */
export interface ReverifiedWrite extends Common {
  kind: "reverified";
  position: number;
  places: UnverifiedEventPoint[];
  /** The state before an event. One with no claim takes its state from its parents. */
  claims: ClaimedState[];
}

/** A local user's invite, knock or leave in a room whose graph we cannot add it to. */
export interface OutOfBandWrite extends Common {
  kind: "out-of-band";
  version: string;
  event: WireEvent;
  /** A JSON array of stripped state events. */
  strippedState: string;
  /** The server that took a knock. */
  via?: string;
  /** Does nothing unless this is still the user's member event. */
  replacing?: EventId;
}

/** Builds and authorises a member event that another server must sign before it can be added. */
export interface ProposeWrite extends Common {
  kind: "propose";
  draft: Draft;
}

/** Each kind of write, and its result. A local one gives the event that it made or found. */
interface Writes {
  create: [CreateWrite, EventId];
  event: [EventWrite, EventId];
  membership: [MembershipWrite, EventId | undefined];
  redaction: [RedactionWrite, EventId];
  "ban-redaction": [BanRedactionWrite, undefined];
  receipts: [ReceiptsWrite, undefined];
  receive: [ReceiveWrite, Reception];
  approved: [ApprovedWrite, EventId];
  outliers: [OutliersWrite, undefined];
  /** The result, if any, has to be written as `join-state` before the join is submitted again. */
  joined: [JoinedWrite, StateChanges | undefined];
  "join-state": [JoinStateWrite, undefined];
  "back-date": [BackDateWrite, undefined];
  recheck: [RecheckWrite, undefined];
  /** The result says whether the gap is any smaller. */
  backfill: [BackfillWrite, boolean];
  /** The result says whether any of the events is now settled. */
  reverified: [ReverifiedWrite, boolean];
  "out-of-band": [OutOfBandWrite, undefined];
  propose: [ProposeWrite, WireEvent & { version: string; policy: PolicyServer | undefined }];
}

/** Everything that a room can be asked to do. It crosses RPC, so it is plain data. */
export type RoomWrite = Writes[keyof Writes][0];

export type WriteResult<Write extends RoomWrite = RoomWrite> = Writes[Write["kind"]][1];

export type WriteOutcome =
  | { result: WriteResult }
  | { refusal: Refusal }
  | { unapproved: Unapproved }
  /** The write's `admission` no longer holds, and nothing was done. */
  | { lapsed: true };

/**
 * Returned in place of a result by a write that has done nothing, and must start the next commit.
 */
export const DEFERRED = Symbol("deferred");

/** Whether a write has a commit to itself, because it is large or can bring a room into being. */
export const goesAlone = (write: RoomWrite): boolean =>
  "version" in write ||
  ["joined", "join-state", "back-date", "recheck", "backfill", "reverified"].includes(write.kind);
