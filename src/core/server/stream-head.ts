// Reports the highest stream position to the deployment's Durable Object. A new isolate compares
// that with D1's position to detect a rollback. Alarms report it a few seconds after a write, so
// that no request waits for it.
import type { Env, Placement } from "../../platform/bindings.ts";
import { deploymentStub } from "../../platform/deployment.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { logFailure } from "../../platform/log.ts";
import { highestPosition, notePosition } from "../../store/database/stream.ts";

/** The highest position that the deployment's object is known to have. */
let reported = 0;
/** The highest position that some object's alarm is going to report. */
let entrusted = 0;

/** Leaves this isolate and the deployment's object with the higher of their two positions. */
export async function exchangePosition(placement: Placement): Promise<void> {
  reported = notePosition(await deploymentStub(placement).notePosition(highestPosition()));
}

/**
 * Reports the position if it has advanced, unless an earlier report covered `needed`. A failure is
 * only logged, since the next report covers it.
 */
export async function reportPosition(env: Env, needed = Infinity): Promise<void> {
  if (Math.min(needed, highestPosition()) <= reported) return;
  await exchangePosition({ env, region: undefined }).catch((error: unknown) =>
    logFailure("reporting the stream's position failed", error),
  );
}

/** Reports a position as late as an alarm would, by when another report has often covered it. */
export async function reportPositionLater(env: Env, position: number): Promise<void> {
  await scheduler.wait(BACKUP_LIMITS.reportPositionMs);
  await reportPosition(env, position);
}

/**
 * Returns a position that the caller must arrange to report, or undefined if that is already
 * arranged.
 */
export function takeUnreportedPosition(): number | undefined {
  if (highestPosition() <= Math.max(reported, entrusted)) return undefined;
  entrusted = highestPosition();
  return entrusted;
}
