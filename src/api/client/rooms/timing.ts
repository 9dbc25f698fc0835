// The query parameters with which a sender sets an event's time, and how long it is sticky.
import type { Timing } from "../../../core/room/writes.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { LONGEST_STICKY_MS } from "../../../protocol/events.ts";
import type { Call } from "../../http/route.ts";

const STICKY_DURATION = "org.matrix.msc4354.sticky_duration_ms";

/**
 * Only an application service may give an event its time. Anybody else's `ts` is ignored.
 * https://spec.matrix.org/v1.19/application-service-api/#timestamp-massaging
 */
export function readTiming({ server, queries }: Pick<Call, "server" | "queries">): Timing {
  function read(name: string, most: number, expected: string): number | undefined {
    const [digits] = queries(name);
    if (digits === undefined) return undefined;
    if (/^\d+$/.test(digits) && Number(digits) <= most) return Number(digits);
    throw invalidParam(`${name} must be a whole number of milliseconds ${expected}`);
  }
  return {
    sentAt: server.caller ? read("ts", Number.MAX_SAFE_INTEGER, "since 1970") : undefined,
    stickyMs: read(STICKY_DURATION, LONGEST_STICKY_MS, `up to ${LONGEST_STICKY_MS}`),
  };
}
