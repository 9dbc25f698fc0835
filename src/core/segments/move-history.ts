// Moves backed-up keys and the oldest history to R2 while the database is above its target, and rewrites
// the segments whose events have been recalled. docs/contributing/segments.md explains the design.
import { moveHistoryJob } from "./move-job.ts";
import { type Server, stampOf } from "../server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { violates } from "../../store/database/database.ts";
import { putOriginal } from "../../store/media/media-bucket.ts";
import {
  endRest,
  findRecalledAfter,
  type OldestEvent,
  readMoverState,
} from "../../store/operations/movable-events.ts";
import { applyMoves } from "../../store/operations/segment-writes.ts";
import type { Storage } from "../../store/segments/write.ts";
import { moverFor, type Progress, takeMoveStep } from "./move-step.ts";
import { prepareRewrite } from "./write-segments.ts";

/** The steps in one pass of upkeep, and how long the job leaves upkeep to work alone. */
const STEPS_PER_PASS = 3;
const JOB_DELAY_MS = 3000;
const REWRITES_PER_REQUEST = 20;

export const targetMegabytes = ({ settings }: Server): number =>
  Math.min(settings.DATABASE_TARGET_MB, SEGMENT_LIMITS.highestTargetMegabytes);

/** The position up to which a room has told its listeners of everything. They read the rest from D1. */
async function readNotifiedPosition(server: Server, oldest: OldestEvent): Promise<number> {
  const room = objectStub(server, "ROOMS", oldest.roomId);
  const read = async (): Promise<number> => {
    const cursors = Object.values(await room.backUp(stampOf(server)));
    return cursors.length === 0 ? 0 : Math.min(...cursors.map((position) => position ?? 0));
  };
  const position = await read();
  if (position >= Math.max(oldest.key, oldest.position)) return position;
  await room.catchUp();
  return read();
}

const storageOf = ({ db, env, name }: Server): Storage => ({
  db,
  bucket: env.MEDIA,
  putObject: (folder, bytes) => putOriginal({ env, name }, folder, bytes),
});

export const moveHistory = (
  server: Server,
  _: unknown,
  progress: Progress | undefined,
): Promise<Progress | undefined> =>
  takeMoveStep(
    {
      ...storageOf(server),
      targetMegabytes: targetMegabytes(server),
      readNotifiedPosition: (oldest) => readNotifiedPosition(server, oldest),
    },
    progress,
  );

/** Upkeep takes the first steps itself, and starts the job for any that may be left. */
export async function moveSomeHistory(server: Server): Promise<boolean> {
  if ((await server.db.run(readMoverState())).isResting) await server.db.run(endRest());
  let progress: Progress | undefined;
  try {
    for (let step = 0; step < STEPS_PER_PASS; step++) {
      progress = await moveHistory(server, undefined, progress);
      if (!progress) return false;
    }
  } catch (error) {
    await moveHistoryJob.start(server, undefined, { delayMs: JOB_DELAY_MS });
    // The job, or a write to the room, got there first.
    if (violates(error, "stale")) return true;
    throw error;
  }
  await moveHistoryJob.start(server, undefined, { delayMs: JOB_DELAY_MS });
  return true;
}

/**
 * Rewrites the segments of the next few events that were recalled, in the order of their keys. Returns
 * the key to go on after, unless there are no more.
 */
export async function rewriteRecalled(server: Server, after: number): Promise<number | undefined> {
  const { db } = server;
  for (let step = 0; step < REWRITES_PER_REQUEST; step++) {
    const [state, next] = await db.batch([readMoverState(), findRecalledAfter(after)]);
    if (!next) return undefined;
    const move = await prepareRewrite(moverFor(storageOf(server), state), next.segment);
    try {
      if (move) await db.run(applyMoves([move], state.lastSegmentKey));
      after = next.key;
    } catch (error) {
      // The job, or a write to the room, got there first.
      if (!violates(error, "stale")) throw error;
    }
  }
  return after;
}
