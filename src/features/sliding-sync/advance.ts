import {
  type Connection,
  type Cursor,
  nextCursor,
  positionOf,
  type SentRoom,
} from "./connection.ts";
import type { FirstRead } from "./first-read.ts";
import { inScope, type SlidingPlan } from "./plan.ts";
import { keepsProfiles, profilesFollowedBy } from "./profiles.ts";
import { type Scope, sinceIn, type SlidingRequest } from "./request.ts";
import type { RoomResult } from "./result.ts";

interface SentResponse extends Pick<Connection, "stickyBehind"> {
  plans: readonly SlidingPlan[];
  deferred: readonly SlidingPlan[];
  results: readonly RoomResult[];
}

/** Computes the connection's state once the client has received a response. */
export function advance(
  request: SlidingRequest,
  { selection }: FirstRead,
  { plans, deferred, results, stickyBehind }: SentResponse,
): Connection {
  const { connection, config, since } = request;
  const rooms = new Map(connection.rooms);
  // Rooms that left the selection or were deferred stop being live. If the selection is unchanged,
  // a room with no plan is merely idle, and stays live.
  for (const roomKey of selection ? rooms.keys() : deferred.map(({ room }) => room.roomKey)) {
    const room = rooms.get(roomKey);
    if (room) rooms.set(roomKey, paused(room, since, sinceIn(request, roomKey)));
  }
  if (!keepsProfiles(request))
    for (const [roomKey, room] of rooms) rooms.set(roomKey, { ...room, hasProfiles: undefined });
  const cutShort = new Set(
    results.flatMap(({ reading }) => (reading.timeline.limited ? reading.plan : [])),
  );
  for (const plan of plans) {
    const { roomKey } = plan.room;
    const hasProfiles =
      inScope(config.profiles, plan) || (plan.sent && rooms.get(roomKey)?.hasProfiles);
    rooms.set(roomKey, { ...caughtUp(request, plan, cutShort.has(plan)), hasProfiles });
  }

  const behind = results.filter(({ reading }) => reading.receiptsCutAt !== undefined);
  for (const { reading } of behind) {
    const { roomKey } = reading.plan.room;
    rooms.set(roomKey, { ...(rooms.get(roomKey) as SentRoom), receipts: reading.receiptsCutAt });
  }

  const members = new Map(connection.members);
  for (const { reading, marks } of results) {
    const { roomKey } = reading.plan.room;
    if (marks.join() === members.get(roomKey)?.join()) continue;
    // The rooms that changed last move to the end, so that their members are forgotten last.
    members.delete(roomKey);
    members.set(roomKey, marks);
  }
  const isComplete = deferred.length + behind.length === 0 && !stickyBehind?.length;
  return {
    fingerprint: isComplete ? request.fingerprint : undefined,
    lists: selection?.lists ?? connection.lists,
    rooms,
    members,
    profiles: profilesFollowedBy(config),
    stickyBehind,
    accountData: nextCursor(connection.accountData, { follows: !!config.accountData, since }),
    deviceLists: nextCursor(connection.deviceLists, { follows: config.e2ee, since }),
    threadSubscriptions: nextCursor(connection.threadSubscriptions, {
      follows: !!config.threadSubscriptions,
      since,
    }),
  };
}

/** Only a room's events and receipts are complete up to `reached`. The rest is as of `since`. */
const paused = (room: SentRoom, since: number | undefined, reached: number): SentRoom => ({
  ...room,
  events: positionOf(room.events, reached) ?? 0,
  receipts: positionOf(room.receipts, reached),
  recounts: room.recounts ?? positionOf(room.events, since),
  accountData: positionOf(room.accountData, since),
  typing: positionOf(room.typing, since),
});

function caughtUp(request: SlidingRequest, plan: SlidingPlan, limited: boolean): SentRoom {
  const { config, since } = request;
  const { sent, timelineLimit } = plan;
  const follow = (
    cursor: Cursor | undefined,
    scope: Scope | undefined,
    at = since,
  ): Cursor | undefined => nextCursor(cursor, { follows: inScope(scope, plan), since: at });
  const keepsDepth = sent !== undefined && !limited && timelineLimit > 0;
  return {
    events: "live",
    accountData: follow(sent?.accountData, config.accountData),
    receipts: follow(sent?.receipts, config.receipts, sinceIn(request, plan.room.roomKey)),
    typing: follow(sent?.typing, config.typing),
    inside: plan.window !== undefined,
    departed: plan.section === "leave",
    isDirect: plan.isDirect,
    depth: Math.max(timelineLimit, keepsDepth ? sent.depth : 0),
    requiredState: plan.requiredState,
  };
}
