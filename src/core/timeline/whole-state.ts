// Waits for the members of a room that was joined with partial state.
// docs/contributing/partial-state.md lists who waits.
import { backOff } from "../../platform/back-off.ts";
import { notFound, unavailable } from "../../protocol/errors.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../../store/database/database.ts";
import type { Query } from "../../store/database/sql.ts";
import {
  hasPartialState,
  isAwaitingMember,
  isAwaitingMembers,
} from "../../store/room/partial-state.ts";

/** Clients commonly give up on a request after 30 seconds. */
const CLIENT_WAIT_MS = 20_000;
/** This is enough for a small room. Another server has others to ask about a large one. */
const SERVER_WAIT_MS = 3000;
const RETRY_AFTER_MS = 5000;

const STILL_FETCHING = "This server is still fetching the room's members";

/** Whether a query stops holding within some time. A waiting Worker is free, so it polls D1. */
async function endsWithin(db: Database, isAwaiting: Query<boolean>, ms: number): Promise<boolean> {
  const start = Date.now();
  while (await db.run(isAwaiting)) {
    const failingForMs = Date.now() - start;
    if (failingForMs >= ms) return false;
    await scheduler.wait(backOff({ failingForMs, share: 0.125, shortestMs: 100, longestMs: 1000 }));
  }
  return true;
}

/** Returns once a room's members are known, or one user's membership is. Else it throws a 503. */
export async function waitForMembers(db: Database, roomId: RoomId, only?: UserId): Promise<void> {
  const isAwaiting = only ? isAwaitingMember(roomId, only) : isAwaitingMembers(roomId);
  if (!(await endsWithin(db, isAwaiting, CLIENT_WAIT_MS)))
    throw unavailable(`${STILL_FETCHING}. Try again shortly`, RETRY_AFTER_MS);
}

/** The same for another server. It gets a 404, since a 503 would make it back off in every room. */
export async function waitForMembersToServe(db: Database, roomId: RoomId): Promise<void> {
  if (!(await endsWithin(db, hasPartialState(roomId), SERVER_WAIT_MS)))
    throw notFound(`${STILL_FETCHING}. Ask another server`);
}
