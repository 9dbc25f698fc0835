// Message retention: the job that erases messages which are past their lifetime. It goes through
// the whole server for the longest lifetime, and then through each room that has a shorter one.
import { defineJob } from "../../core/jobs/job.ts";
import type { CommitHook } from "../../core/room/commit-hook.ts";
import type { Server } from "../../core/server/server.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { positionAt } from "../../store/database/stream-marks.ts";
import {
  hasOldEvents,
  listOldEvents,
  listOldSegments,
  markExpiredTo,
  markSegmentExpiredTo,
  type OldSegment,
} from "../../store/moderation/retention.ts";
import {
  findRoomToExpire,
  listOldEventsIn,
  listRoomPolicies,
  markHistoryExpiredTo,
  markOutsideExpiredTo,
  rewindExpiry,
  type RoomCutOff,
} from "../../store/moderation/room-retention.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import { erase, eraseMoved } from "./erase-events.ts";
import { lifetimesOf, lifetimeUnder } from "./lifetimes.ts";

/** Looking for work reads about 20 rows for each room. */
const ROOMS_PER_STEP = 500;

export const expireMessagesJob = defineJob("expire-messages");

/** Backfill puts events behind the place in a room's history that retention has reached. */
export const retentionHook: CommitHook = {
  beforeCommit({ id, pending }) {
    const gaps = pending.rows.flatMap(({ history }) => (history?.offset ? history.position : []));
    if (gaps.length > 0) pending.statements.push(rewindExpiry(id, Math.min(...gaps)));
  },
};

export async function startExpiryIfDue(server: Server): Promise<void> {
  const { longest } = lifetimesOf(server.settings);
  const isDue =
    (longest < Infinity && (await server.db.run(hasOldEvents(Date.now() - longest)))) ||
    (await findNextRoom(server, 0));
  if (isDue) await expireMessagesJob.start(server);
}

/** An unreadable segment stays due, so a run keeps its place among the segments to get past it. */
interface Progress {
  /** The key of the room in hand, once the whole server has been gone through. */
  roomKey?: number;
  segmentsAfter?: number;
}

/**
 * One step. An event that moves before its turn goes to a segment that is due, since each new
 * segment is.
 */
export async function expireMessages(
  server: Server,
  _input: unknown,
  progress: Progress = {},
): Promise<Progress | undefined> {
  const next = progress.roomKey === undefined && (await expireEverywhere(server, progress));
  if (next) return next;
  const room = await findNextRoom(server, progress.roomKey ?? 0);
  if (!room) return undefined;
  const { roomKey, time } = room;
  if (time === undefined) return { roomKey };
  const own = roomKey === progress.roomKey ? progress : { roomKey };
  return (await expireInRoom(server, { roomKey, time }, own)) ?? { roomKey: roomKey + 1 };
}

async function expireEverywhere(server: Server, progress: Progress): Promise<Progress | undefined> {
  const { longest } = lifetimesOf(server.settings);
  if (longest === Infinity) return undefined;
  const time = Date.now() - longest;
  const [events, segments] = await server.db.batch([
    listOldEvents(time),
    listOldSegments(time, progress.segmentsAfter ?? 0),
  ]);
  const last = events.at(-1);
  if (!last) return expireSegments(server, segments, { progress, mark: markExpiredTo });
  await erase(server, events, markExpiredTo(last.key));
  return progress;
}

/**
 * The first room from a key on that has messages past a lifetime of its own. One with no `time` is
 * only where to go on looking.
 */
async function findNextRoom(
  { db, settings }: Server,
  fromKey: number,
): Promise<{ roomKey: number; time?: number } | undefined> {
  const lifetimes = lifetimesOf(settings);
  const { longest, usual, shortest } = lifetimes;
  if (Math.min(usual, shortest) >= longest) return undefined;
  const now = Date.now();
  const rooms = await db.run(
    listRoomPolicies({ fromKey, limit: ROOMS_PER_STEP }, Math.max(0, now - shortest)),
  );
  const cutOffs = rooms.flatMap(({ roomKey, policies, hadOthers }) => {
    // A new policy keeps more at once, but erases more only once it has stood for a while.
    if (hadOthers && shortest < Infinity) return [];
    const lifetime = Math.max(...policies.map((policy) => lifetimeUnder(lifetimes, policy)));
    return lifetime < longest ? { roomKey, time: now - lifetime } : [];
  });
  const last = rooms[ROOMS_PER_STEP - 1];
  return (await db.run(findRoomToExpire(cutOffs))) ?? (last && { roomKey: last.roomKey + 1 });
}

async function expireInRoom(
  server: Server,
  room: RoomCutOff,
  progress: Progress,
): Promise<Progress | undefined> {
  const { roomKey, time } = room;
  const [{ outside, history }, segments] = await server.db.batch([
    listOldEventsIn(room),
    listOldSegments(time, progress.segmentsAfter ?? 0, roomKey),
  ]);
  const [lastOutside, lastInHistory] = [outside.at(-1), history.at(-1)];
  if (lastOutside) {
    await erase(server, outside, markOutsideExpiredTo(roomKey, lastOutside.key));
  } else if (lastInHistory) {
    // The erased events leave the timeline, and need no second look outside it.
    const marks = [
      markHistoryExpiredTo(roomKey, lastInHistory),
      markOutsideExpiredTo(roomKey, positionAt(time)),
    ];
    await erase(server, history, together(marks));
  } else {
    const mark = (key: number): Query<unknown> => markOutsideExpiredTo(roomKey, key);
    return expireSegments(server, segments, { progress, mark });
  }
  return progress;
}

/** Runs only when no event in D1 is due, so `mark` may record that all up to a key have expired. */
async function expireSegments(
  server: Server,
  segments: readonly OldSegment[],
  { progress, mark }: { progress: Progress; mark: (key: number) => Query<unknown> },
): Promise<Progress | undefined> {
  const [first] = segments;
  if (!first) return undefined;
  const contents = await Promise.all(
    segments.map(({ segment }) => readSegment(server.env.MEDIA, segment).catch(ignoreUnreadable)),
  );
  // Only the first is passed over, so that the others are listed again.
  if (!contents[0]) return { ...progress, segmentsAfter: first.dueFrom };
  const plans = segments.flatMap(({ segment, roomId, version, dueTo }, index) => {
    const events = contents[index];
    if (!events) return [];
    const expired = events.filter(({ event_key }) => event_key <= dueTo);
    const later = events.map(({ event_key }) => event_key).filter((key) => key > dueTo);
    // The segment is not due again until the next of its events is.
    const done = markSegmentExpiredTo(segment, later.length > 0 ? Math.min(...later) - 1 : dueTo);
    return { found: expired.map((event) => ({ event, segment, roomId, version })), done };
  });
  const found = plans.flatMap((plan) => plan.found);
  await eraseMoved(server, found, together([...plans.map(({ done }) => done), mark(first.dueTo)]));
  return progress;
}
