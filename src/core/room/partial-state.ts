// A room's state from a join that omitted members until they have all been back-dated into it.
// https://spec.matrix.org/v1.19/server-server-api/#put_matrixfederationv2send_joinroomideventid
import { unavailable } from "../../protocol/errors.ts";
import type { RoomEvent } from "../../protocol/events.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { FOREVER } from "../../store/database/stream.ts";
import type { Slot } from "../../store/room/commit.ts";
import { findStateRefs } from "../../store/room/event-graph.ts";
import {
  type BackDated,
  backDateMembers,
  deletePartialJoin,
  findMemberSpans,
  findPartialJoin,
  markAbandoned,
  type PartialJoin,
  putPartialJoin,
} from "../../store/room/partial-state.ts";
import type { StoredLookup, WorkingRoom } from "./working-room.ts";
import type { BackDateWrite } from "./writes.ts";

function countServers(room: WorkingRoom, names: string[], change: number, position: Slot): void {
  for (const serverName of names) room.pending.servers.push({ serverName, change, position });
}

/** Each server that was said to be in the room counts as a member, so that it is sent our events. */
export function beginPartialState(room: WorkingRoom, join: PartialJoin): void {
  room.partialSince = join.since;
  room.statePosition = join.since;
  room.pending.becameWhole = undefined;
  room.pending.statements.push(putPartialJoin(room.id, join));
  countServers(room, join.servers, 1, join.since);
}

export async function endPartialState(room: WorkingRoom, position: Slot): Promise<void> {
  const join = room.partialSince !== null && (await room.server.db.run(findPartialJoin(room.id)));
  if (!join) return;
  room.partialSince = null;
  room.statePosition = position;
  room.pending.becameWhole = { since: join.since, position };
  room.pending.statements.push(deletePartialJoin(room.id, position));
  countServers(room, join.servers, -1, position);
}

/** Gives up any partial state, which a later join replaces. The events since it began keep it. */
export async function abandonPartialState(room: WorkingRoom, position: Slot): Promise<void> {
  if (room.partialSince === null) return;
  room.partialBefore = position;
  room.pending.statements.push(markAbandoned(room.id, position));
  await endPartialState(room, position);
}

/**
 * A lookup in a partial state, which takes a missing member from an event's own auth events. It does
 * the same for a user who leaves after a kick, since the kick may not stand and they are out either way.
 */
export function withCitedMembers(
  room: WorkingRoom,
  event: RoomEvent,
  lookup: StoredLookup,
): StoredLookup {
  const { sender, state_key: target, content } = event.pdu;
  const isLeaving =
    event.pdu.type === "m.room.member" && target === sender && content.membership === "leave";
  const cited = room.authIdsOf(event).flatMap((id) => room.graph.find(id) ?? []);
  return (type, stateKey) => {
    const held = lookup(type, stateKey);
    const isDoubtful = !held || (isLeaving && held.pdu.content.membership === "leave");
    if (type !== "m.room.member" || !isDoubtful) return held;
    return cited.find(({ pdu }) => pdu.type === type && pdu.state_key === stateKey) ?? held;
  };
}

/**
 * Whether a user's membership is sure. In a partial state, one from before the join may be missing
 * or, for a local user who is not joined, be left from an earlier time in the room.
 */
export function knowsMembership(room: WorkingRoom, userId: UserId): boolean {
  if (room.partialSince === null) return true;
  const member = room.state("m.room.member", userId);
  if (!member) return false;
  const isRecent = member.key < 0 || member.key > room.partialSince;
  const isRemote = serverNameOf(userId) !== room.server.name;
  return isRecent || isRemote || member.pdu.content.membership === "join";
}

export const membersStillComing = (): Error =>
  unavailable("The room's members are still being fetched. Try again");

/**
 * Puts members into the state as of the join. That mends the state at every position since, and at
 * every event that rests on one. A user who has been back-dated stays so, and a repeat changes nothing.
 */
export async function applyBackDate(
  room: WorkingRoom,
  { since, eventIds }: BackDateWrite,
): Promise<undefined> {
  if ((room.partialSince ?? since) !== since) return;
  const { db } = room.server;
  const refs = await db.run(findStateRefs(room.id, eventIds));
  const members = new Map(
    refs.filter(({ type }) => type === "m.room.member").map((ref) => [ref.stateKey, ref]),
  );
  const spans = await db.run(findMemberSpans(room.id, [...members.keys()], since));
  const missing = spans.flatMap((span): BackDated | [] => {
    const member = members.get(span.userId);
    return member && span.since !== since && span.key !== member.key ? { member, span } : [];
  });
  if (missing.length === 0) return;

  const now = room.takeSlot();
  room.takesNoMoreWrites = true;
  for (const { member, span } of missing) {
    if (span.until !== FOREVER) continue;
    const from = span.key === null ? null : { key: span.key, membership: span.membership };
    // Syncs must hear of a local user's membership, and of any that comes after the state was whole.
    if (room.partialSince === null || serverNameOf(span.userId as UserId) === room.server.name) {
      room.changeState({ ...member, from, to: member, position: now });
      span.until = now;
    } else {
      room.countMember({ ...member, from, to: member, position: since });
    }
  }
  room.pending.statements.push(backDateMembers(room.id, missing, since));
}
