// One step of moving history. It needs no bindings, so an import runs it in Node on a SQLite file.
import { MEGABYTE } from "../../platform/limits/media.ts";
import { KEY_SEGMENT_LIMITS, SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { DatabaseError } from "../../store/database/database.ts";
import { readDatabaseBytes } from "../../store/operations/activity.ts";
import {
  findStaleSegment,
  listOldestEvents,
  markExhausted,
  markScannedTo,
  markUnderTarget,
  type MoverState,
  type OldestEvent,
  readMoverState,
} from "../../store/operations/movable-events.ts";
import {
  applyMoves,
  deleteSpareStubs,
  type Move,
  packRemainingRows,
} from "../../store/operations/segment-writes.ts";
import { isTracking } from "../../store/operations/backup-tracking.ts";
import type { Segment } from "../../store/segments/segments.ts";
import type { Mover, Storage } from "../../store/segments/write.ts";
import { type KeyProgress, moveKeys } from "./move-keys.ts";
import { prepareMove, prepareRewrite } from "./write-segments.ts";

/**
 * One room's events share their pages with other rooms', so moving them may free no page, and a full
 * database then has none for the locators. For some steps, neighbouring events of any room move.
 */
const WHEN_FULL = { steps: 10, events: 100, rooms: 24 };

/** How far the search gets ahead before the rows that it has left behind are packed. */
const KEYS_BEFORE_PACKING = 2000;

export interface Host extends Storage {
  targetMegabytes: number;
  /** The position up to which the event's room has told its listeners of everything. */
  readNotifiedPosition: (oldest: OldestEvent) => Promise<number>;
}

export interface Progress {
  keys?: KeyProgress;
  /** The key after which the search goes on, and whether it has covered all before that. */
  search?: { after: number; isFromStart: boolean };
  /** Rooms and segments that can make no progress in this run. */
  skippedRooms: number[];
  skippedSegments: number[];
  /** The steps still to be taken as for a full database. */
  fullSteps: number;
}

export function moverFor(storage: Storage, { lastSegmentKey }: MoverState): Mover {
  return { ...storage, takeSegmentKey: () => ++lastSegmentKey };
}

/** A tiny target has no room for many of each room's latest events. */
const latestKept = ({ targetMegabytes }: Host): number =>
  Math.min(SEGMENT_LIMITS.latestEventsKept, targetMegabytes);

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

/** Moves runs that begin with these events, and returns the rooms in which nothing could move. */
async function moveRuns(
  host: Host,
  state: MoverState,
  { firsts, upTo, scannedTo }: { firsts: OldestEvent[]; upTo: number; scannedTo: number },
): Promise<number[]> {
  const mover = moverFor(host, state);
  const moves: Move[] = [];
  const stuck: number[] = [];
  for (const oldest of firsts) {
    const notified = await host.readNotifiedPosition(oldest);
    const run = { oldest, upTo: Math.min(upTo, notified), kept: latestKept(host) };
    const move = await prepareMove(mover, run);
    if (move) moves.push(move);
    else stuck.push(oldest.roomKey);
  }
  if (moves.length > 0)
    await host.db.batch([applyMoves(moves, state.lastSegmentKey), markScannedTo(scannedTo)]);
  for (const move of moves) await host.db.run(deleteSpareStubs(move));
  return stuck;
}

/**
 * Searches one slice of the events in the order of their arrival. Those that could not move when the
 * search passed them go with their room's next run, or when it has reached the end and begun again.
 */
async function moveOldest(
  host: Host,
  state: MoverState,
  progress: Progress,
): Promise<Progress | undefined> {
  const { skippedRooms, fullSteps } = progress;
  const search = progress.search ?? { after: state.scannedTo, isFromStart: state.scannedTo === 0 };
  if (fullSteps === 0 && search.after - state.packedTo >= KEYS_BEFORE_PACKING) {
    await host.db.run(packRemainingRows(state.packedTo, search.after));
    return progress;
  }
  const limit = fullSteps > 0 ? WHEN_FULL.events : 1;
  const { events, next } = await host.db.run(
    listOldestEvents(search.after, { kept: latestKept(host), limit, skippedRooms }),
  );
  if (events[0]) {
    const after = events[0].key - 1;
    const { firsts, upTo } = firstOfEachRoom(events);
    const runs = { firsts, upTo: fullSteps > 0 ? upTo : Infinity, scannedTo: after };
    const stuck = await moveRuns(host, state, runs);
    return {
      ...progress,
      search: { ...search, after },
      skippedRooms: [...skippedRooms, ...stuck],
      fullSteps: Math.max(0, fullSteps - 1),
    };
  }
  if (next !== undefined) return { ...progress, search: { ...search, after: next } };
  if (!search.isFromStart) return { ...progress, search: { after: 0, isFromStart: true } };
  await host.db.run(markExhausted());
  return undefined;
}

/** Backed-up keys move first, since they are read far less than old messages are. */
async function moveNext(
  host: Host,
  state: MoverState,
  { keys, ...progress }: Progress,
): Promise<Progress | undefined> {
  const fewest = Math.min(KEY_SEGMENT_LIMITS.fewestMoved, host.targetMegabytes);
  const next = keys && (await moveKeys(host, { ...state, fewest }, keys));
  return next ? { ...progress, keys: next } : moveOldest(host, state, progress);
}

async function rewrite(
  host: Host,
  state: MoverState,
  segment: Segment,
  progress: Progress,
): Promise<Progress> {
  const move = await prepareRewrite(moverFor(host, state), segment);
  if (!move) return { ...progress, skippedSegments: [...progress.skippedSegments, segment.key] };
  await host.db.run(applyMoves([move], state.lastSegmentKey));
  return progress;
}

const isAboveTarget = ({ targetMegabytes }: Host, bytes: number): boolean =>
  bytes > targetMegabytes * MEGABYTE;

/** Rewrites a stale segment, or else moves some keys or history. Undefined if there is no more to do. */
export async function takeMoveStep(
  host: Host,
  progress: Progress = { keys: { after: 0 }, skippedRooms: [], skippedSegments: [], fullSteps: 0 },
): Promise<Progress | undefined> {
  const { state, bytes, stale, isBackingUp } = await host.db.batch({
    state: readMoverState(),
    bytes: readDatabaseBytes(),
    stale: findStaleSegment(progress.skippedSegments),
    isBackingUp: isTracking(),
  });
  // A backup that is reading the tables would have to read each moved row again.
  if (isBackingUp) return undefined;
  try {
    if (stale && progress.fullSteps === 0) return await rewrite(host, state, stale, progress);
    // A backup's move is finished once begun, or its first segments would be rewritten most often.
    if (isAboveTarget(host, bytes) || progress.keys?.moving)
      return state.isResting ? undefined : await moveNext(host, state, progress);
  } catch (error) {
    if (!(error instanceof DatabaseError && error.isFull) || progress.fullSteps > 0) throw error;
    return { ...progress, fullSteps: WHEN_FULL.steps };
  }
  if (state.isExhausted) await host.db.run(markUnderTarget());
  return undefined;
}
