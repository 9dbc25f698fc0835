// The index follows the events and the segments with a cursor, so that sending an event does no work
// for it. A rebuild also works backwards, from the latest history to the oldest that there is room for.
import { defineJob } from "../../core/jobs/job.ts";
import { isDatabaseFull } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { DatabaseError } from "../../store/database/database.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { deleteSearchRemovals } from "../../store/room/search-removals.ts";
import { type IndexCursor, readIndex } from "../../store/search/index-cursor.ts";
import {
  type IndexableEvent,
  type IndexableSegment,
  IS_MEMBER,
  listIndexable,
  listNewSegments,
  listOlderSegments,
  listRemovals,
} from "../../store/search/indexable.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { changeIndex } from "./change-index.ts";
import { readMovedMessages, searchTimeOf } from "./entries.ts";
import { type Index, openIndex, searchDatabase, startAfresh, targetBytes } from "./open-index.ts";
import { findUnused, needsTrimming, trimIndex } from "./trim-index.ts";

export const indexEventsJob = defineJob("index-events");

const STEP = { scan: LIMITS.eventsScannedPerStep, limit: 200, bytes: LIMITS.bytesIndexedPerStep };
const SEGMENTS_PER_STEP = 4;
const REMOVALS_PER_STEP = 500;
const STEPS_PER_ALARM = 20;
/** A rebuild stops at this share of the target, so that it indexes nothing only to let it go. */
const REBUILT_SHARE = 0.9;

/** What a step takes from one end of the history, and how that moves the cursor. */
interface Intake {
  events: IndexableEvent[];
  segments: IndexableSegment[];
  moves: Partial<IndexCursor>;
}

const NOTHING: Intake = { events: [], segments: [], moves: {} };

/** The next of the history that a rebuild has not reached: first what is in D1, then the segments. */
function listOlder(server: Server, index: Index): Query<Intake> {
  const { older, reach } = index.cursor;
  const isFull = index.bytes >= REBUILT_SHARE * targetBytes(server);
  // Trimming will make room.
  if (!older || (isFull && findUnused(index))) return known(NOTHING);
  const takesMessages = older.takesMessages && !isFull;
  if (older.eventKey === 0) {
    if (!takesMessages) return known({ ...NOTHING, moves: { older: undefined } });
    return listOlderSegments(older.segmentKey, SEGMENTS_PER_STEP).map(
      ({ segments, upTo, hasMore }) => ({
        events: [],
        segments,
        moves: hasMore
          ? {
              older: { ...older, segmentKey: upTo - 1 },
              reach: latestOf(segments.map(({ latestAt }) => latestAt)) ?? reach,
            }
          : { older: undefined, reach: undefined },
      }),
    );
  }
  const wanted = takesMessages ? undefined : IS_MEMBER;
  return together([
    listIndexable({ ...STEP, from: older.eventKey + 1, backwards: true, wanted }),
    listOlderSegments(older.segmentKey, 1),
  ]).map(([{ events, upTo, hasMore }, { segments }]) => {
    // A backfilled event is older than the others that arrived with it.
    const live = events.filter(({ key, position }) => position >= key);
    const times = [
      ...live.map(({ sentAt }) => sentAt),
      ...segments.map(({ latestAt }) => latestAt),
    ];
    return {
      events,
      segments: [],
      moves: {
        older: { ...older, takesMessages, eventKey: hasMore ? upTo - 1 : 0 },
        reach: takesMessages && live.length > 0 ? latestOf(times) : reach,
      },
    };
  });
}

const latestOf = (times: readonly number[]): number | undefined =>
  times.length === 0 ? undefined : searchTimeOf({ sentAt: Math.max(...times) });

/** Where a step left the index. */
export interface Progress {
  cursor: IndexCursor;
  /** Whether there may be events or segments after the cursor, or words to remove. */
  isBehind: boolean;
}

/**
 * All that a step reads of D1 is read together, and after the cursor. So a step that read an event
 * before its redaction either commits before the step that removes it, or fails. And neither end of
 * the cursor passes a key whose event has moved, without the step taking in that event's segment.
 */
async function step(server: Server, index: Index): Promise<Progress> {
  const from = index.cursor;
  const [fresh, moved, removals, earlier] = await server.db.batch([
    listIndexable({ ...STEP, from: from.eventKey }),
    listNewSegments(from, SEGMENTS_PER_STEP),
    listRemovals({ limit: REMOVALS_PER_STEP, bytes: LIMITS.bytesIndexedPerStep }),
    listOlder(server, index),
  ]);
  const { events, upTo } = moved.hasMore ? { events: [], upTo: from.eventKey } : fresh;
  const older = moved.hasMore || fresh.hasMore ? NOTHING : earlier;
  const to = { ...from, ...older.moves, eventKey: upTo, segmentKey: moved.upTo };
  const hasMoved = upTo > from.eventKey || moved.upTo > from.segmentKey || older !== NOTHING;
  if (!hasMoved && removals.keys.length === 0) return { cursor: from, isBehind: false };

  const removed = await changeIndex(server, {
    from,
    to,
    removals: removals.keys,
    filledIn: removals.filledIn,
    newer: [...events, ...(await readMovedMessages(server, moved.segments))],
    older: [...older.events, ...(await readMovedMessages(server, older.segments))],
  });
  if (!removed) return { cursor: from, isBehind: true };
  const indexedAgain = removals.filledIn.map(({ key }) => key);
  await server.db.run(deleteSearchRemovals(removed, indexedAgain));
  const hasRemovals = removals.hasMore || removed.length < removals.keys.length;
  return { cursor: to, isBehind: fresh.hasMore || moved.hasMore || hasRemovals };
}

/** A step that another has overtaken may find that a volume has been dropped. */
const tryStep = (server: Server, index: Index): Promise<Progress> =>
  step(server, index).catch(async (error: unknown) => {
    if (!(error instanceof DatabaseError && error.isMissingSchema)) throw error;
    const { cursor } = await openIndex(server);
    if (cursor.revision === index.cursor.revision) throw error;
    return { cursor, isBehind: true };
  });

/** Catches up, and leaves all long work to the job. */
export async function updateIndex(server: Server): Promise<Progress> {
  let index = await openIndex(server);
  const hasLongWork = needsTrimming(server, index) || index.cursor.older !== undefined;
  // The job starts first, since only trimming helps an index that is too full to take a step.
  if (hasLongWork) await indexEventsJob.start(server);
  let progress = await tryStep(server, index);
  for (let steps = 1; progress.isBehind && steps < LIMITS.stepsPerRequest; steps++) {
    index = await openIndex(server);
    progress = await tryStep(server, index);
  }
  if (progress.isBehind && !hasLongWork) await indexEventsJob.start(server);
  return progress;
}

/** An index that is too full to catch up can still be searched, as one that is behind. */
export const updateBeforeSearch = (server: Server): Promise<Progress> =>
  updateIndex(server).catch(async (error: unknown) => {
    if (!isDatabaseFull(error)) throw error;
    return { cursor: (await openIndex(server)).cursor, isBehind: true };
  });

export async function rebuildIndex(server: Server, admin: Admin): Promise<void> {
  await indexEventsJob.start(server);
  for (let isEmptied = false; !isEmptied;)
    isEmptied = await startAfresh(server, await readIndex(searchDatabase(server)));
  await server.db.run(logAction(admin, { action: "Rebuilt the search index" }));
}

/** One step of the indexing job. It returns no progress of its own, since the index has a cursor. */
export async function indexEvents(server: Server): Promise<object | undefined> {
  let isBehind = true;
  for (let steps = 0; steps < STEPS_PER_ALARM; steps++) {
    let index = await openIndex(server);
    if (needsTrimming(server, index)) {
      await trimIndex(server, index);
      index = await openIndex(server);
    } else if (!isBehind && !index.cursor.older) return undefined;
    ({ isBehind } = await tryStep(server, index));
  }
  return {};
}
