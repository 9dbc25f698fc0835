// https://spec.matrix.org/v1.19/server-server-api/#checks-performed-on-receipt-of-a-pdu
import { authorise, describeRejection } from "../../protocol/authorisation/index.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import { prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import { relationOf } from "../../protocol/relations.ts";
import type { GraphEvent } from "../../store/room/event-graph.ts";
import type { Outcome, StoredEvent } from "../../store/room/events.ts";
import { mayLackMembers } from "../../store/room/partial-state.ts";
import { beginAdoption, isAdopting } from "./adoption.ts";
import { authoriseByAuthEvents, authoriseByStateBefore, missingAuthEvents } from "./auth-checks.ts";
import { stateKeysOf } from "./build.ts";
import {
  afterOursOf,
  type Branching,
  branchingOf,
  mergeIfNeeded,
  prolongsBranch,
  rememberCurrent,
  resolveExtremities,
} from "./extremities.ts";
import { withCitedMembers } from "./partial-state.ts";
import { type Persistable, persistEvent } from "./persist.ts";
import { ApprovalNeeded, findUnmetPolicy, mayGoUnsigned } from "./policy.ts";
import { redactionEffectOf } from "./remote-redactions.ts";
import { resolve } from "./resolve.ts";
import { findJoinAuthoriser } from "./restricted-join.ts";
import { newlyMissing, stateAfterAll, unclaimed, parentsLackingState } from "./state-before.ts";
import { type RoomState, type States, statesOf, withEvent } from "./states.ts";
import { fillInIfWithheld } from "./withheld-content.ts";
import { summariseStateBefore, type StoredLookup, type WorkingRoom } from "./working-room.ts";
import {
  type ApprovedWrite,
  type ClaimedState,
  DEFERRED,
  fromWire,
  type ReceiveWrite,
  type Reception,
} from "./writes.ts";

/** The events that receiving one will look up. A relation's parent matters only if it may have moved. */
export const idsReadFor = (room: WorkingRoom, event: RoomEvent): EventId[] => [
  event.id,
  ...prevEventIds(event.pdu),
  ...room.authIdsOf(event),
  ...(room.hasSegments ? [relationOf(event.pdu)?.parentId ?? []].flat() : []),
];

/**
 * Runs the auth checks on a PDU whose signatures the Worker has verified, and persists it. If it
 * cites events that we lack, the result names them for the Worker to fetch.
 */
export async function applyReceive(
  room: WorkingRoom,
  write: ReceiveWrite,
): Promise<Reception | typeof DEFERRED> {
  const claims = write.claims ?? [];
  await room.graph.load([write.event.id]);
  const sent = fromWire(room.id, write.event);
  if (await fillInIfWithheld(room, [sent])) return DEFERRED;
  // If we already hold the event, our copy stays and so is the one to check. The copy that was sent
  // may differ: by redaction or, in room versions 1 and 2, in anything but its ID.
  const event = { ...sent, pdu: (room.graph.find(sent.id) ?? sent).pdu };
  await room.graph.load(idsReadFor(room, event));
  const early = findEarlyOutcome(room, event);
  if (early) return early;

  const auth = missingAuthEvents(room, event);
  const lacking = unclaimed(parentsLackingState(room, event), claims);
  const ownClaim =
    lacking.length > 0 ? claims.find(({ eventId }) => eventId === event.id) : undefined;
  const prevs = ownClaim ? [] : lacking;
  if (auth.length > 0 || prevs.length > 0) {
    return { status: "needs", auth, prevs, extremities: room.extremities.map(({ id }) => id) };
  }

  const policy = await findUnmetPolicy(room, { ...event.pdu, signatures: sent.pdu.signatures });
  if (policy && !write.policyAsked) throw new ApprovalNeeded(room, sent, policy);

  const states = statesOf(room);
  const unapproved = policy !== undefined && !mayGoUnsigned(room.server.name, event.pdu);
  const incoming = { event, handshake: write.handshake ?? false, unapproved };
  if (extendsMainLine(room, event))
    return checkAndPersist(room, states, { ...incoming, before: undefined });
  // The state on a fork is read from D1, so the changes that could affect it are committed first.
  if (prolongsBranch(room, event)) {
    const { stateChanges, redactions } = room.pending;
    if (stateChanges.length > 0 || redactions.length > 0) return DEFERRED;
  } else {
    if (room.pending.slots > 0 || (await mergeIfNeeded(room))) return DEFERRED;
    await rememberCurrent(room, states);
  }
  const before = await stateBeforeOnFork(room, states, { event, claims, ownClaim });
  const reception = await checkAndPersist(room, states, { ...incoming, before });
  // A large change of state takes further commits. The write is tried again after them, and then
  // finds its event stored.
  return isAdopting(room) ? DEFERRED : reception;
}

/** `ownClaim` is the claimed state before the event itself, for when some parents have none. */
async function stateBeforeOnFork(
  room: WorkingRoom,
  states: States,
  {
    event,
    claims,
    ownClaim,
  }: { event: SignedEvent; claims: readonly ClaimedState[]; ownClaim?: ClaimedState },
): Promise<RoomState> {
  const parents = prevEventIds(event.pdu);
  if (!ownClaim) return stateAfterAll(room, states, { parents, claims });
  const claimed = await states.claimed(ownClaim);
  if (unclaimed(parentsLackingState(room, event), claims).length === parents.length) return claimed;
  // The parents that we hold will stop being forward extremities, so their states must take part in
  // the resolution, whatever the other server claims.
  return resolve(room, states, [await stateAfterAll(room, states, { parents, claims }), claimed]);
}

/**
 * A local event that the policy server has signed comes in like a PDU, since the room may have
 * moved on meanwhile.
 */
export async function applyApproved(
  room: WorkingRoom,
  { event }: ApprovedWrite,
): Promise<StoredEvent | undefined | typeof DEFERRED> {
  const write = { event, handshake: true, policyAsked: true, rateLimited: false } as const;
  const reception = await applyReceive(room, { kind: "receive", ...write });
  if (reception === DEFERRED) return reception;
  if (reception.status === "accepted") return room.findEvent(event.id);
  throw forbidden("reason" in reception ? reception.reason : "The room refused the event");
}

/** The outcome for an event that has been checked before, or that must be dropped unchecked. */
function findEarlyOutcome(room: WorkingRoom, { id, pdu }: SignedEvent): Reception | undefined {
  const earlier: GraphEvent | undefined = room.graph.find(id);
  if (earlier?.outcome === "accepted" || earlier?.outcome === "soft-failed")
    return { status: earlier.outcome };
  // An outlier that was rejected has no state yet, and still needs one for the events that follow
  // it.
  if (earlier?.state) return { status: "rejected", reason: "It was rejected before" };
  if (!room.isCurrent) return { status: "dropped", reason: "This server is not in the room" };
  if (room.graph.isElsewhere(id))
    return { status: "dropped", reason: "Its ID is in use in another room" };
  if (pdu.prev_events.length === 0) return { status: "dropped", reason: "It follows no event" };
  return undefined;
}

/**
 * The usual case: the event's parents are exactly our forward extremities, so the state before it
 * is the current state.
 */
function extendsMainLine({ extremities }: WorkingRoom, { pdu }: SignedEvent): boolean {
  const parents = new Set(prevEventIds(pdu));
  return parents.size === extremities.length && extremities.every(({ id }) => parents.has(id));
}

interface Incoming {
  event: Persistable;
  /** The state before the event, or undefined if that is the current state. */
  before: RoomState | undefined;
  handshake: boolean;
  /** The room's policy server has not signed the event. */
  unapproved?: boolean;
  /** The recheck has all of the members, and has found no reason to soft-fail the event. */
  isRecheck?: boolean;
}

/**
 * Authorises an event by its auth events, by the state before it and by the current state. Persists
 * it as accepted, soft-failed or rejected.
 */
export async function checkAndPersist(
  room: WorkingRoom,
  states: States,
  incoming: Incoming,
): Promise<Reception> {
  const { event, handshake, unapproved, isRecheck } = incoming;
  const before = incoming.before ? await states.simplify(incoming.before) : states.current;
  const keys = stateKeysOf(room, event.pdu);
  await room.load(keys);
  const held = await states.lookUp(before, keys);
  const isProvisional = room.partialSince !== null && !isRecheck;
  const lookup =
    isProvisional || (!isRecheck && mayLackMembers(room, before))
      ? withCitedMembers(room, event, held)
      : held;
  const current = isProvisional ? withCitedMembers(room, event, room.state) : room.state;
  // A redaction cannot be undone, and the recheck may yet reject its sender's join or power.
  const awaitsRecheck = isProvisional && !handshake && event.pdu.type === "m.room.redaction";

  const byStateBefore = authoriseByStateBefore(room, event, lookup);
  const byCurrentState =
    byStateBefore.allowed && !isRecheck ? authorise(event, current, room.rules) : byStateBefore;
  const mayChangeBranches = incoming.before && !prolongsBranch(room, event);
  const branching =
    byCurrentState.allowed && mayChangeBranches
      ? await branchingOf(room, states, { event, before })
      : undefined;
  if (handshake) {
    if (unapproved) throw forbidden("The room's policy server did not approve the event");
    await checkHandshake(
      room,
      event,
      byCurrentState.allowed ? undefined : describeRejection(byCurrentState.reason),
    );
  }

  const checked = { event, before, lookup, isProvisional };
  if (!byStateBefore.allowed) {
    // Every event that cites a rejected event is rejected too. A rejection is therefore not stored
    // if it rests only on a state that another server claims, and an outlier that our state may
    // rest on keeps its outcome. A failure against the event's own auth events is always certain.
    const outcome = room.graph.find(event.id)?.outcome ?? "rejected";
    if (
      parentsLackingState(room, event).length === 0 ||
      !authoriseByAuthEvents(room, event).allowed
    )
      await persistOutsideTimeline(room, states, { ...checked, outcome });
    return { status: "rejected", reason: describeRejection(byStateBefore.reason) };
  }
  if (!byCurrentState.allowed || unapproved || awaitsRecheck || branching?.crowded) {
    await persistOutsideTimeline(room, states, { ...checked, outcome: "soft-failed" });
    return { status: "soft-failed" };
  }
  await accept(room, states, { ...checked, branching, relay: handshake });
  return { status: "accepted" };
}

async function checkHandshake(
  room: WorkingRoom,
  { pdu }: RoomEvent,
  problem: string | undefined,
): Promise<void> {
  if (problem) throw forbidden(problem);
  // We have signed the join, and so vouch that the joiner meets the room's conditions.
  if (pdu.content.membership === "join") await findJoinAuthoriser(room, pdu.sender);
}

interface Checked {
  event: Persistable;
  before: RoomState;
  lookup: StoredLookup;
  isProvisional: boolean;
}

/**
 * A soft-failed or rejected event stays in the graph for the events that follow it, but no client
 * sees it and we never cite it. It opens no gap, since backfill would then bring in a banned user's
 * events as history.
 */
async function persistOutsideTimeline(
  room: WorkingRoom,
  states: States,
  { event, before, lookup, isProvisional, outcome }: Checked & { outcome: Outcome },
): Promise<void> {
  await persistEvent(room, event, {
    outcome,
    before: { ...(await states.store(before)), ...summariseStateBefore(event.pdu, lookup) },
  });
  if (isProvisional) room.noteIfProvisional(event.id);
}

async function accept(
  room: WorkingRoom,
  states: States,
  {
    event,
    before,
    lookup,
    isProvisional,
    branching,
    relay,
  }: Checked & { branching: Branching | undefined; relay: boolean },
): Promise<void> {
  const redaction = await redactionEffectOf(room, event, [lookup, room.state]);
  const frontier = await newlyMissing(room, branching?.followed ?? []);
  const stateRef = { ...(await states.store(before)), ...summariseStateBefore(event.pdu, lookup) };
  const position = room.takeSlot();
  room.openGap(event, { position, frontier });
  const history = redaction.withheld ? undefined : { position, offset: 0 };
  const stored = await persistEvent(room, event, {
    outcome: "accepted",
    relay,
    before: stateRef,
    history,
  });
  if (isProvisional) room.noteIfProvisional(event.id);

  const followed = branching?.followed ?? new Set(prevEventIds(event.pdu));
  room.advance(stored, branching?.retired ?? followed, afterOursOf(room, event, followed));
  if (branching) {
    const latest = withEvent(before, stored);
    const resolved = await resolveExtremities(room, states, { latest, others: branching.others });
    const differences = await states.compare([states.current, resolved]);
    await beginAdoption(room, states, { differences, position });
  } else {
    room.applyToState(stored, position);
  }
  await redaction.apply(stored.key);
}
