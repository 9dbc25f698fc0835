import { randomToken } from "../../../platform/random.ts";
import { DatabaseError, violates } from "../../../store/database.ts";
import { applyRedactions, findEvents, insertEvents } from "../../../store/events.ts";
import { applyMemberships } from "../../../store/memberships.ts";
import { applyStateChanges } from "../../../store/room-state.ts";
import { advanceRoom, guardRevision, type RoomHead } from "../../../store/rooms.ts";
import { type Query, together } from "../../../store/sql.ts";
import { advanceStream } from "../../../store/stream.ts";
import { insertTransactions, TRANSACTION_REPEATED } from "../../../store/transactions.ts";
import { recordNotifications } from "../../push/record.ts";
import { recordRelations } from "../../relations/record.ts";
import type { WorkingRoom } from "./working-room.ts";

export type CommitResult =
  /** `position` is the last stream position that the commit took. */
  | { status: "committed"; head: RoomHead; position: number }
  /** It committed, but the reply that said where was lost. */
  | { status: "found" }
  /** Nothing was written, because D1 holds something that the room was built without. */
  | { status: "outdated" };

const SUBMISSIONS = 3;
const RESUBMIT_AFTER_MS = 50;

/** Writes a room's pending changes in one batch, which fails whole if the room has moved on. */
export async function commit(room: WorkingRoom): Promise<CommitResult> {
  const head = {
    version: room.rules.version,
    revision: randomToken(9),
    extremities: [...room.extremities],
  };
  recordRelations(room);
  await recordNotifications(room);
  const batch = batchFor(room, head.revision);
  for (let submission = 1; ; submission++) {
    try {
      return { status: "committed", head, position: await room.server.db.run(batch) };
    } catch (error) {
      if (violates(error, "stale") || violates(error, TRANSACTION_REPEATED)) {
        return { status: submission > 1 && (await hasLanded(room)) ? "found" : "outdated" };
      }
      // The batch may have landed, or may yet. The guard lets only one copy of it through.
      const uncertain = error instanceof DatabaseError && !error.isCertain && !error.isOverload;
      if (!uncertain || submission === SUBMISSIONS) throw error;
      await scheduler.wait(RESUBMIT_AFTER_MS * submission);
    }
  }
}

function batchFor(
  { id, pending, extremities, ...room }: WorkingRoom,
  revision: string,
): Query<number> {
  const { slots } = pending;
  return together([
    together([
      guardRevision(id, room.revision),
      ...pending.preamble,
      insertEvents(id, pending.events),
      insertTransactions(id, pending.transactions),
      applyRedactions(pending.redactions),
      applyStateChanges(id, pending.stateChanges),
      applyMemberships(id, pending.stateChanges),
      ...pending.statements,
      advanceRoom(id, {
        revision,
        extremities,
        position: -slots,
        statePosition: pending.stateChanges.at(-1)?.position,
        joinedChange: pending.joinedChange,
        invitedChange: pending.invitedChange,
      }),
    ]),
    advanceStream(slots),
  ]).map(([, position]) => position);
}

/** A batch is atomic and each event's ID covers those before it, so the last one tells. */
async function hasLanded({ server, id, pending }: WorkingRoom): Promise<boolean> {
  const last = pending.events.slice(-1).map((event) => event.id);
  return (await server.db.run(findEvents(id, last))).length > 0;
}
