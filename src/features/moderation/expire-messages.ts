// Message retention: the job that erases messages older than MESSAGE_RETENTION_DAYS.
import { defineJob } from "../../core/jobs/job.ts";
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { together } from "../../store/database/sql.ts";
import {
  hasOldEvents,
  listOldEvents,
  listOldSegments,
  markExpiredTo,
  markSegmentExpiredTo,
  type OldSegment,
} from "../../store/moderation/retention.ts";
import { ignoreUnreadable, readSegment } from "../../store/segments/read.ts";
import { erase, eraseMoved } from "./erase-events.ts";

export const expireMessagesJob = defineJob("expire-messages");

/** Messages that had arrived by this time have expired. Undefined if they never do. */
function cutOff({ settings: { MESSAGE_RETENTION_DAYS: days } }: Server): number | undefined {
  return days > 0 ? Date.now() - days * DAY_MS : undefined;
}

export async function startExpiryIfDue(server: Server): Promise<void> {
  const time = cutOff(server);
  if (time !== undefined && (await server.db.run(hasOldEvents(time))))
    await expireMessagesJob.start(server);
}

/** An unreadable segment stays due, so a run keeps its place among the segments to get past it. */
interface Progress {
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
  const time = cutOff(server);
  if (time === undefined) return undefined;
  const [events, segments] = await server.db.batch([
    listOldEvents(time),
    listOldSegments(time, progress.segmentsAfter ?? 0),
  ]);
  const last = events.at(-1);
  if (last) {
    await erase(server, events, markExpiredTo(last.key));
    return progress;
  }
  return segments.length === 0 ? undefined : expireSegments(server, segments, progress);
}

/** Runs only when no event in D1 is due. */
async function expireSegments(
  server: Server,
  segments: readonly OldSegment[],
  progress: Progress,
): Promise<Progress> {
  const contents = await Promise.all(
    segments.map(({ segment }) => readSegment(server.env.MEDIA, segment).catch(ignoreUnreadable)),
  );
  // Only the first is passed over, so that the others are listed again.
  if (!contents[0]) return { segmentsAfter: segments[0]?.dueFrom };
  const plans = segments.flatMap(({ segment, roomId, version, dueTo }, index) => {
    const events = contents[index];
    if (!events) return [];
    const expired = events.filter(({ event_key }) => event_key <= dueTo);
    const later = events.map(({ event_key }) => event_key).filter((key) => key > dueTo);
    // The segment is not due again until the next of its events is.
    const mark = markSegmentExpiredTo(segment, later.length > 0 ? Math.min(...later) - 1 : dueTo);
    return { found: expired.map((event) => ({ event, segment, roomId, version })), mark };
  });
  const found = plans.flatMap((plan) => plan.found);
  const marks = [...plans.map(({ mark }) => mark), markExpiredTo(segments[0]?.dueTo ?? 0)];
  await eraseMoved(server, found, together(marks));
  return progress;
}
