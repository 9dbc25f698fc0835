import { backOff } from "../../platform/back-off.ts";
import { randomToken } from "../../platform/random.ts";
import { DatabaseError, violates } from "../../store/database/database.ts";
import { guard, known, type Query, together } from "../../store/database/sql.ts";
import { advanceStream } from "../../store/database/stream.ts";
import { insertAuthEdges } from "../../store/room/auth-edges.ts";
import type { Slot } from "../../store/room/commit.ts";
import { applyRedactions, findEvents, putEvents } from "../../store/room/events.ts";
import { applyMemberships } from "../../store/room/memberships.ts";
import { applyServerChanges } from "../../store/room/room-servers.ts";
import { applyStateChanges } from "../../store/room/room-state.ts";
import {
  advanceRoom,
  advanceRoomForReceipts,
  isAtRevision,
  putRoom,
  type RoomHead,
} from "../../store/room/rooms.ts";
import { insertDeltas } from "../../store/room/state-deltas.ts";
import { insertTransactions, TRANSACTION_REPEATED } from "../../store/room/transactions.ts";
import { recallEvents } from "../../store/segments/recall.ts";
import type { WorkingRoom } from "./working-room.ts";

export type CommitResult =
  /** `position` is the last stream position that the commit took. */
  | { status: "committed"; head: RoomHead; position: number }
  /** The commit landed, but the reply that gave its position was lost. */
  | { status: "found" }
  /** The commit may have landed. If so, applying its writes again finds nothing left to do. */
  | { status: "unknown" }
  /** Nothing was written, because D1 holds something that the room was built without. */
  | { status: "outdated" };

const SUBMISSIONS = 3;
const RESUBMIT_AFTER_MS = 50;

/** Writes a room's pending changes in one batch, which fails whole if the room has moved on. */
export async function commit(room: WorkingRoom): Promise<CommitResult> {
  const revision = randomToken(9);
  const batch = batchFor(room, revision);
  for (let submission = 1; ; submission++) {
    try {
      const position = await room.server.db.run(batch);
      return { status: "committed", position, head: headAfter(room, revision, position) };
    } catch (error) {
      if (violates(error, "stale") || violates(error, TRANSACTION_REPEATED)) {
        return { status: submission === 1 ? "outdated" : await findOutcome(room) };
      }
      // The batch may have landed, or may yet. The guard lets only one copy of it through.
      const uncertain = error instanceof DatabaseError && !error.isCertain && !error.isOverload;
      if (!uncertain || submission === SUBMISSIONS) throw error;
      await scheduler.wait(backOff({ retries: submission - 1, shortestMs: RESUBMIT_AFTER_MS }));
    }
  }
}

function batchFor(room: WorkingRoom, revision: string): Query<number> {
  const { id, pending, extremitiesToStore: extremities, statePosition } = room;
  const { slots, joinedChange, invitedChange } = pending;
  const advance = slots === pending.markers.length ? advanceRoomForReceipts : advanceRoom;
  return together([
    together([
      guard(isAtRevision(id, room.revision), ...pending.conditions),
      room.hasNoTimeline ? putRoom(id, room.rules.version) : known(undefined),
      recallEvents([...pending.recalled.values()]),
      putEvents(id, pending.rows),
      insertAuthEdges(pending.rows),
      insertDeltas(pending.deltas),
      insertTransactions(id, pending.transactions),
      applyRedactions(pending.redactions),
      applyStateChanges(id, pending.stateChanges),
      applyMemberships(id, pending.memberships),
      applyServerChanges(id, pending.servers),
      ...pending.statements,
      advance(id, {
        revision,
        extremities,
        position: -slots,
        statePosition,
        joinedChange,
        invitedChange,
      }),
    ]),
    advanceStream(slots),
  ]).map(([, position]) => position);
}

/** Turns the commit's slots into real positions, so that the next commit can build on the cache. */
function headAfter(room: WorkingRoom, revision: string, position: number): RoomHead {
  const numberOf = (slot: Slot): number => (slot < 0 ? position - room.pending.slots - slot : slot);
  if (room.takesNoMoreWrites) room.entries.clear();
  for (const event of room.entries.values()) if (event) event.key = numberOf(event.key);
  const { rules, extremitiesToStore: extremities, joinedCount, localJoined, hasSegments } = room;
  const statePosition = numberOf(room.statePosition);
  return {
    version: rules.version,
    revision,
    extremities,
    statePosition,
    partialSince: room.partialSince && numberOf(room.partialSince),
    partialBefore: numberOf(room.partialBefore),
    joinedCount,
    localJoined,
    hasSegments,
  };
}

/** A batch is atomic, so one event that only it could have stored tells whether it landed. */
async function findOutcome({
  server,
  id,
  pending,
}: WorkingRoom): Promise<"found" | "unknown" | "outdated"> {
  if (!pending.probeEventId) return "unknown";
  return (await server.db.run(findEvents(id, [pending.probeEventId]))).length > 0
    ? "found"
    : "outdated";
}
