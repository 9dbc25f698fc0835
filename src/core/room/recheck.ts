// Authorises again, now that the members are known, the events that met a partial state.
import { authorise } from "../../protocol/authorisation/index.ts";
import { prevEventIds } from "../../protocol/events.ts";
import { serverNameOf } from "../../protocol/identifiers.ts";
import { withdrawNotifications } from "../../store/push/notifications.ts";
import type { GraphEvent } from "../../store/room/event-graph.ts";
import type { Outcome } from "../../store/room/events.ts";
import {
  deleteProvisional,
  insertProvisional,
  listProvisional,
  type ProvisionalEvent,
  type Queue,
  removeFromTimeline,
  reviseEvent,
} from "../../store/room/provisional-events.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { beginAdoption } from "./adoption.ts";
import { authoriseByStateBefore } from "./auth-checks.ts";
import { stateKeysOf } from "./build.ts";
import { endPartialState } from "./partial-state.ts";
import { findUnmetPolicy } from "./policy.ts";
import { checkAndPersist, idsReadFor } from "./receive.ts";
import { resolve } from "./resolve.ts";
import { parentsLackingState, stateAfterAll } from "./state-before.ts";
import { States } from "./states.ts";
import { refTo, summariseStateBefore, type WorkingRoom } from "./working-room.ts";
import type { RecheckWrite } from "./writes.ts";

/** Each takes a few calls to D1, during which the room's other writes wait. */
const EVENTS_PER_COMMIT = 25;

interface Waiting extends GraphEvent, ProvisionalEvent {
  /** The sender's membership when we joined, if they had one. */
  senderAtJoin: unknown;
}

/**
 * Does the next part of the recheck, and ends the partial state if no more is left. Each part reads from
 * D1 what the one before it changed, so a part that changes anything has the commit to itself.
 */
export async function applyRecheck(room: WorkingRoom, { since }: RecheckWrite): Promise<undefined> {
  if (room.partialSince !== since) return;
  const states = new States(room);
  for (const part of [recheckSome, mendCurrentState, acceptSoftFailed])
    if (await part(room, states, since)) return;
  await endPartialState(room, room.takeSlot());
}

async function readQueue(
  room: WorkingRoom,
  queue: Queue,
  since: number,
): Promise<{ events: Waiting[]; upTo: number; hasMore: boolean }> {
  const limit = EVENTS_PER_COMMIT;
  const { db } = room.server;
  const rows = await db.run(listProvisional(room.id, queue, { after: since, limit }));
  await room.graph.load(rows.map(({ id }) => id));
  const found = rows.flatMap((row) => {
    const event = room.graph.isLost(row.id) ? undefined : room.graph.find(row.id);
    return event?.state ? { ...event, ...row } : [];
  });
  const senders = found.map(({ pdu }) => ({ type: "m.room.member", stateKey: pdu.sender }));
  const members = await db.run(findCurrentState(room.id, senders, since));
  const atJoin = new Map(members.map(({ pdu }) => [pdu.state_key, pdu.content.membership]));
  const events = found.map((event) => ({ ...event, senderAtJoin: atJoin.get(event.pdu.sender) }));
  await room.graph.load(events.flatMap((event) => idsReadFor(room, event)));
  await room.load(events.flatMap((event) => stateKeysOf(room, event.pdu)));
  return { events, upTo: rows.at(-1)?.arrival ?? since, hasMore: rows.length === limit };
}

/** Rechecks the oldest events. Says whether any changed, or more are waiting. */
async function recheckSome(room: WorkingRoom, states: States, since: number): Promise<boolean> {
  const { events, upTo, hasMore } = await readQueue(room, "unchecked", since);
  let changed = false;
  for (const event of events) changed = (await recheck(room, states, event)) || changed;
  const now = ({ id }: Waiting): Outcome | undefined => room.graph.find(id)?.outcome;
  const softFailed = events.filter((event) => now(event) === "soft-failed");
  room.takeSlot();
  room.pending.statements.push(
    deleteProvisional(room.id, "unchecked", upTo),
    insertProvisional(room.id, "soft-failed", softFailed),
  );
  withdraw(
    room,
    events.filter((event) => event.outcome === "accepted" && now(event) !== "accepted"),
  );
  return changed || hasMore || softFailed.length > 0;
}

/**
 * Works out afresh the state before an event, from its parents, which have been rechecked already.
 * Says whether that state or the event's outcome has changed.
 */
async function recheck(room: WorkingRoom, states: States, event: Waiting): Promise<boolean> {
  const stored = await states.before(event);
  const isClaimed = parentsLackingState(room, event).length > 0;
  const parents = prevEventIds(event.pdu);
  const fresh = isClaimed ? stored : await stateAfterAll(room, states, { parents, claims: [] });
  const isSame = (await states.compare([stored, fresh])).length === 0;
  const before = isSame ? stored : await states.simplify(fresh);
  const lookup = await states.lookUp(before, stateKeysOf(room, event.pdu));

  // An event that now passes is soft-failed until the current state has been mended. So is one that
  // may be on a branch beside its sender's ban.
  const mayEvadeBan =
    event.senderAtJoin === "ban" && serverNameOf(event.pdu.sender) !== room.server.name;
  const passed = event.outcome === "accepted" && !mayEvadeBan ? "accepted" : "soft-failed";
  // As on receipt, a claimed state is no ground for rejecting an event.
  const failed = isClaimed && event.outcome !== "rejected" ? "outlier" : "rejected";
  const outcome = authoriseByStateBefore(room, event, lookup).allowed ? passed : failed;
  if (isSame && outcome === event.outcome) return false;

  const state = await states.store(before);
  room.recall(event.id);
  room.graph.add({ ...event, outcome, state });
  room.pending.statements.push(
    reviseEvent(event.key, outcome, { ...state, ...summariseStateBefore(event.pdu, lookup) }),
  );
  return true;
}

/**
 * Takes events that were wrongly accepted out of the timeline. Clients were shown each sender as a
 * member, so the sender's true member event is given a new position, from which syncs send it.
 */
function withdraw(room: WorkingRoom, events: readonly GraphEvent[]): void {
  if (events.length === 0) return;
  const keys = events.map(({ key }) => key);
  const position = room.takeSlot();
  room.pending.statements.push(
    withdrawNotifications(room.id, { keys, at: position }),
    removeFromTimeline(keys),
  );
  for (const sender of new Set(events.map(({ pdu }) => pdu.sender))) {
    const member = room.state("m.room.member", sender);
    if (!member || serverNameOf(sender) === room.server.name) continue;
    const ref = refTo(member);
    room.changeState({ ...ref, position, from: ref, to: ref });
  }
}

/** Resolves the forward extremities again, and says whether that changed the current state. */
async function mendCurrentState(room: WorkingRoom, states: States): Promise<boolean> {
  const ids = room.extremities.map(({ id }) => id);
  await room.graph.load(ids);
  const forks = await states.after(ids.flatMap((id) => room.graph.find(id) ?? []));
  const differences = await states.compare([states.current, await resolve(room, states, forks)]);
  if (differences.length === 0) return false;
  await beginAdoption(room, states, { differences, position: room.takeSlot() });
  return true;
}

/** Accepts the next soft-failed event that the room now allows. Says whether to come back. */
async function acceptSoftFailed(
  room: WorkingRoom,
  states: States,
  since: number,
): Promise<boolean> {
  const { events, upTo, hasMore } = await readQueue(room, "soft-failed", since);
  for (const event of events) {
    if (event.outcome !== "soft-failed") continue;
    const isAllowed =
      authorise(event, room.state, room.rules).allowed ||
      (await wasOnlyHeldBack(room, states, event));
    if (!isAllowed || (await findUnmetPolicy(room, event.pdu))) continue;
    const before = await states.before(event);
    await checkAndPersist(room, states, { event, before, handshake: false, isRecheck: true });
    room.pending.statements.push(deleteProvisional(room.id, "soft-failed", event.arrival));
    return true;
  }
  room.pending.statements.push(deleteProvisional(room.id, "soft-failed", upTo));
  return hasMore;
}

/**
 * Whether an event is a redaction that the room allowed when it came, though its sender may have left
 * since. For a sender who was out of the room at our join, that state may have held an old join.
 */
async function wasOnlyHeldBack(
  room: WorkingRoom,
  states: States,
  event: Waiting,
): Promise<boolean> {
  const { pdu, arrival, senderAtJoin = "join" } = event;
  if (pdu.type !== "m.room.redaction" || senderAtJoin !== "join") return false;
  const onArrival = await states.lookUp({ base: arrival - 1, layers: [] }, stateKeysOf(room, pdu));
  return authorise(event, onArrival, room.rules).allowed;
}
