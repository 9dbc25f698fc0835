import { objectStub } from "../../platform/bindings.ts";
import { BoundedMap } from "../../platform/bounded-map.ts";
import { DELIVERY_LIMITS } from "../../platform/limits-delivery.ts";
import { logFailure } from "../../platform/log.ts";
import type { Server } from "../server.ts";

const lastTold = new BoundedMap<string, number>(5000);

/**
 * Ends the back-off from a server that has shown a sign of life. It never throws, and usually makes
 * no call: an outage that began since the last one is young enough to be retried soon anyway.
 */
export async function heardFrom(server: Server, origin: string): Promise<void> {
  const isRecent = Date.now() - (lastTold.get(origin) ?? 0) < DELIVERY_LIMITS.heardFromEveryMs;
  if (isRecent || origin === server.name) return;
  lastTold.set(origin, Date.now());
  try {
    await objectStub(server, "OUTBOXES", origin).heardFrom();
  } catch (error) {
    logFailure("resetting a back-off failed", error, { origin });
  }
}
