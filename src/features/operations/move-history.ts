// Moves the oldest history to R2 while the database is above its target, and rewrites the segments
// whose events have been recalled. docs/contributing/segments.md explains the design.
import { moveHistoryJob } from "../../core/segments/move-job.ts";
import { type Server, stampOf } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { MEGABYTE } from "../../platform/limits/media.ts";
import { SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { DatabaseError, violates } from "../../store/database/database.ts";
import { readDatabaseBytes } from "../../store/operations/activity.ts";
import {
  endRest,
  findStaleSegment,
  listOldestEvents,
  markExhausted,
  markScannedTo,
  markUnderTarget,
  type MoverState,
  type OldestEvent,
  readMoverState,
} from "../../store/operations/movable-events.ts";
import { applyMoves, deleteBuriedStubs, type Move } from "../../store/operations/segment-writes.ts";
import { isTracking } from "../../store/operations/snapshot.ts";
import type { Segment } from "../../store/segments/segments.ts";
import { type Mover, prepareMove, prepareRewrite } from "./write-segments.ts";

/** The steps in one pass of upkeep, and how long the job leaves upkeep to work alone. */
const STEPS_PER_PASS = 3;
const JOB_DELAY_MS = 3000;
/**
 * One room's events share their pages with other rooms', so moving them may free no page, and a full
 * database then has none for the locators. For some steps, neighbouring events of any room move.
 */
const WHEN_FULL = { steps: 10, events: 100, rooms: 24 };

interface Progress {
  /** The key after which the search goes on, and whether it has covered all before that. */
  search?: { after: number; isFromStart: boolean };
  /** Rooms and segments that can make no progress in this run. */
  skippedRooms: number[];
  skippedSegments: number[];
  /** The steps still to be taken as for a full database. */
  fullSteps: number;
}

const isFull = (error: unknown): boolean =>
  error instanceof DatabaseError && /SQLITE_FULL|maximum DB size/.test(error.message);

function moverFor({ db, env }: Server, { lastSegmentKey }: MoverState): Mover {
  return { db, env, takeSegmentKey: () => ++lastSegmentKey };
}

/** A tiny target has no room for many of each room's latest events. */
const latestKept = ({ settings }: Server): number =>
  Math.min(SEGMENT_LIMITS.latestEventsKept, settings.DATABASE_TARGET_MB);

/** The first of these events in each of their first rooms, and the key up to which those rooms have all. */
function firstOfEachRoom(events: readonly OldestEvent[]): { firsts: OldestEvent[]; upTo: number } {
  const firsts = new Map<number, OldestEvent>();
  let upTo = 0;
  for (const event of events) {
    if (!firsts.has(event.roomKey) && firsts.size === WHEN_FULL.rooms) break;
    if (!firsts.has(event.roomKey)) firsts.set(event.roomKey, event);
    upTo = Math.max(upTo, event.key, event.position);
  }
  return { firsts: [...firsts.values()], upTo };
}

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

/** Moves runs that begin with these events, and returns the rooms in which nothing could move. */
async function moveRuns(
  server: Server,
  state: MoverState,
  { firsts, upTo, scannedTo }: { firsts: OldestEvent[]; upTo: number; scannedTo: number },
): Promise<number[]> {
  const mover = moverFor(server, state);
  const moves: Move[] = [];
  const stuck: number[] = [];
  for (const oldest of firsts) {
    const notified = await readNotifiedPosition(server, oldest);
    const run = { oldest, upTo: Math.min(upTo, notified), kept: latestKept(server) };
    const move = await prepareMove(mover, run);
    if (move) moves.push(move);
    else stuck.push(oldest.roomKey);
  }
  if (moves.length > 0)
    await server.db.batch([applyMoves(moves, state.lastSegmentKey), markScannedTo(scannedTo)]);
  for (const { roomKey, taken } of moves) {
    const lastKey = Math.max(...taken.map(({ event }) => event.event_key));
    await server.db.run(deleteBuriedStubs(roomKey, lastKey));
  }
  return stuck;
}

/**
 * Searches one slice of the events in the order of their arrival. Those that could not move when the
 * search passed them go with their room's next run, or when it has reached the end and begun again.
 */
async function moveOldest(
  server: Server,
  state: MoverState,
  progress: Progress,
): Promise<Progress | undefined> {
  const { skippedRooms, fullSteps } = progress;
  const search = progress.search ?? { after: state.scannedTo, isFromStart: state.scannedTo === 0 };
  const limit = fullSteps > 0 ? WHEN_FULL.events : 1;
  const { events, next } = await server.db.run(
    listOldestEvents(search.after, { kept: latestKept(server), limit, skippedRooms }),
  );
  if (events[0]) {
    const after = events[0].key - 1;
    const { firsts, upTo } = firstOfEachRoom(events);
    const runs = { firsts, upTo: fullSteps > 0 ? upTo : Infinity, scannedTo: after };
    const stuck = await moveRuns(server, state, runs);
    return {
      ...progress,
      search: { ...search, after },
      skippedRooms: [...skippedRooms, ...stuck],
      fullSteps: Math.max(0, fullSteps - 1),
    };
  }
  if (next !== undefined) return { ...progress, search: { ...search, after: next } };
  if (!search.isFromStart) return { ...progress, search: { after: 0, isFromStart: true } };
  await server.db.run(markExhausted());
  return undefined;
}

async function rewrite(
  server: Server,
  state: MoverState,
  segment: Segment,
  progress: Progress,
): Promise<Progress> {
  const move = await prepareRewrite(moverFor(server, state), segment);
  if (!move) return { ...progress, skippedSegments: [...progress.skippedSegments, segment.key] };
  await server.db.run(applyMoves([move], state.lastSegmentKey));
  return progress;
}

const isAboveTarget = ({ settings }: Server, bytes: number): boolean =>
  bytes > settings.DATABASE_TARGET_MB * MEGABYTE;

export async function moveHistory(
  server: Server,
  _: unknown,
  progress: Progress = { skippedRooms: [], skippedSegments: [], fullSteps: 0 },
): Promise<Progress | undefined> {
  const { state, bytes, stale, isBackingUp } = await server.db.batch({
    state: readMoverState(),
    bytes: readDatabaseBytes(),
    stale: findStaleSegment(progress.skippedSegments),
    isBackingUp: isTracking(),
  });
  // A backup that is reading the tables would have to read each moved row again.
  if (isBackingUp) return undefined;
  try {
    if (stale && progress.fullSteps === 0) return await rewrite(server, state, stale, progress);
    if (isAboveTarget(server, bytes))
      return state.isResting ? undefined : await moveOldest(server, state, progress);
  } catch (error) {
    if (!isFull(error) || progress.fullSteps > 0) throw error;
    return { ...progress, fullSteps: WHEN_FULL.steps };
  }
  if (state.isExhausted) await server.db.run(markUnderTarget());
  return undefined;
}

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
