// A caller hands over their delayed leave event, and it is sent when LiveKit no longer has them.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4195
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import { restartDelay } from "../../store/room/delayed-events.ts";
import {
  type DelegatedLeave,
  expireDelay,
  putDelegation,
  setExpectedBy,
} from "../../store/rooms/delegated-leaves.ts";
import { armDelays } from "./delayed-event-alarm.ts";
import { type Caller, hasLiveKit, isConnected, participantOf } from "./livekit.ts";

const CHECK_EVERY_MS = 20_000;
/** How long a caller has to connect after delegating. */
const CONNECT_WITHIN_MS = 60_000;
/** How long a caller has to come back. A client that reconnects is missing for a moment. */
const RECONNECT_WITHIN_MS = 10_000;

/** Returns false if the event cannot be delegated. */
export async function delegateLeave(
  server: Server,
  caller: Caller,
  delayId: string,
): Promise<boolean> {
  const { userId, roomId } = caller;
  const delegation = { userId, roomId, delayId, ...participantOf(caller) };
  if (!(await server.db.run(putDelegation(delegation, Date.now() + CONNECT_WITHIN_MS))))
    return false;
  await armDelays(server, userId, CHECK_EVERY_MS);
  return true;
}

/** Returns how soon to check again. */
async function check(server: Server, leave: DelegatedLeave): Promise<number> {
  const { db } = server;
  const { delayId, delayMs, since, expectedBy } = leave;
  if (await isConnected(server, leave)) {
    if (expectedBy !== null) await db.run(setExpectedBy(leave, null));
    if (Date.now() - since > delayMs / 2) await db.run(restartDelay({ delayId }));
  } else if (expectedBy === null) {
    await db.run(setExpectedBy(leave, Date.now() + RECONNECT_WITHIN_MS));
    return RECONNECT_WITHIN_MS;
  } else if (expectedBy <= Date.now()) {
    await db.run(expireDelay(leave));
  }
  return CHECK_EVERY_MS;
}

/**
 * Restarts the delays of callers who are connected, and makes the events of those who have gone
 * due. While LiveKit does not answer, a delay just runs. Returns how soon to check again, if at all.
 */
export async function checkCallers(
  server: Server,
  leaves: readonly DelegatedLeave[],
): Promise<number | undefined> {
  if (leaves.length === 0 || !hasLiveKit(server.settings)) return undefined;
  const waits = leaves.map((leave) =>
    check(server, leave).catch((error: unknown) => {
      logFailure("checking on a caller failed", error);
      return CHECK_EVERY_MS;
    }),
  );
  return Math.min(...(await Promise.all(waits)));
}
