import { objectStub } from "../../platform/bindings.ts";
import { DELAY_LIMITS } from "../../platform/limits/calls.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { listUsersDueBy } from "../../store/delayed-events.ts";
import type { Server } from "../server.ts";

/** Has the user's object look for due events within that time. */
export async function armDelays(server: Server, userId: UserId, withinMs: number): Promise<void> {
  await objectStub(server, "DELAYS", userId).ringWithin(withinMs);
}

/** Alarms are in no backup, and a crash can come between storing an event and setting its alarm. */
export async function rearmDelays(server: Server): Promise<void> {
  const userIds = await server.db.run(listUsersDueBy(Date.now() + DELAY_LIMITS.rearmedAheadMs));
  await Promise.all(userIds.map((userId) => armDelays(server, userId, 0)));
}
