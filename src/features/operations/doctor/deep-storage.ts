// The deep checks of D1 and R2.
import { defineJob } from "../../../core/jobs/job.ts";
import type { Server } from "../../../core/server/server.ts";
import { locationHintFor } from "../../../platform/bindings.ts";
import { MINUTE_MS } from "../../../platform/durations.ts";
import { randomLetters } from "../../../platform/random.ts";
import { DatabaseError } from "../../../store/database/database.ts";
import {
  deleteProbeFile,
  exerciseBucket,
  fireTrigger,
  PROBE_REFUSAL,
} from "../../../store/operations/doctor-probes.ts";
import { findRegion } from "../../../store/server/server.ts";
import { failed, ok, quote, REPORT_IT, unknown, type Verdict, warning } from "./findings.ts";

const TIMED_CALLS = 9;
/** Users report calls of up to 30 ms within D1's region, and of 150 ms or more across an ocean. */
const NEAR_MS = 60;
const FAR_MS = 120;

export async function checkLatency({ db }: Server): Promise<Verdict> {
  const times: number[] = [];
  while (times.length < TIMED_CALLS) {
    const began = Date.now();
    await db.run(findRegion());
    times.push(Date.now() - began);
  }
  const median = times.toSorted((a, b) => a - b)[Math.floor(TIMED_CALLS / 2)] ?? 0;
  const detail = `A call to D1 takes ${median} ms, by the median of ${TIMED_CALLS}. The slowest took ${Math.max(...times)} ms.`;
  if (median <= NEAR_MS) return ok(detail);
  return (median <= FAR_MS ? warning : failed)(
    detail,
    "Most requests make several calls. Under [placement] in wrangler.toml, name a region near D1, as docs/guide/deploying.md explains.",
  );
}

export async function checkRegion({ db }: Server): Promise<Verdict> {
  const region = await db.run(findRegion());
  if (!region) return unknown("D1 does not name its region. A local server's never does.");
  if (locationHintFor(region)) return ok(`D1 is in ${region}, and new objects are made there.`);
  return failed(
    `D1 is in ${quote(region)}, which Myelin does not know, so objects may be made far from it.`,
    REPORT_IT,
  );
}

export async function checkTriggers({ db }: Server): Promise<Verdict> {
  const noted = await db.run(fireTrigger(1));
  const isRefused = await db.run(fireTrigger(-1)).then(
    () => false,
    (error: unknown) => {
      if (error instanceof DatabaseError && error.message.includes(PROBE_REFUSAL)) return true;
      throw error;
    },
  );
  if (noted.length === 1 && isRefused)
    return ok("D1 made a trigger, which noted one write and refused another.");
  return failed(
    "D1 accepted a trigger, but it did not fire.",
    `Do not trust a backup of this server. ${REPORT_IT}`,
  );
}

/** Removes the file of a check that failed or crashed. */
export const removeProbeJob = defineJob<{ probeId: string }>("remove-probe", { isListed: false });

export async function removeProbe(
  { env }: Server,
  { probeId }: { probeId: string },
): Promise<undefined> {
  await deleteProbeFile(env.MEDIA, probeId);
}

export async function checkR2(server: Server): Promise<Verdict> {
  const probeId = randomLetters(16);
  await removeProbeJob.start(server, { probeId }, { delayMs: MINUTE_MS });
  const wrong = await exerciseBucket(server.env.MEDIA, probeId);
  if (wrong.length === 0) return ok("R2 stored a file, read it, listed it and deleted it.");
  return failed(
    `R2 stored a file, but then gave a wrong result for: ${wrong.join(", ")}.`,
    `Files and moved history are not safe. ${REPORT_IT}`,
  );
}
