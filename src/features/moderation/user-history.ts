// Goes back through a room's history in search of one user's events.
import type { Server } from "../../core/server/server.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { scanForSender, type Scanned } from "../../store/moderation/user-redactions.ts";
import { readSegment, SegmentUnreadable } from "../../store/segments/read.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";

/** A segment that is left out. */
type Unreadable = [folder: string, error: string];

const newestFirst = (a: HistoryPoint, b: HistoryPoint): number =>
  b.position - a.position || b.offset - a.offset;

/**
 * The history before a point, from D1 and from segments, newest first. It ends at `horizon`, or else
 * at the room's start. A user's events that are to be redacted have their IDs.
 */
export async function readHistoryOf(
  { db, env }: Server,
  userId: UserId,
  before: HistoryPoint & { roomKey: number },
): Promise<{ scanned: Scanned[]; horizon?: HistoryPoint; unreadable: Unreadable[] }> {
  const { rows, segments, erased, horizons } = await db.run(
    scanForSender(before.roomKey, userId, before),
  );
  const inDatabase = new Set([...rows.map(({ key }) => key), ...erased]);
  const unreadable: Unreadable[] = [];
  const moved: Scanned[] = [];
  for (const segment of segments.filter(({ messages }) => messages > 0)) {
    const events = await readSegment(env.MEDIA, segment).catch((error: unknown) => {
      if (!(error instanceof SegmentUnreadable)) throw error;
      unreadable.push([segment.folder, error.refusal.body.error ?? error.problem]);
      return [];
    });
    for (const { event_key: key, position, backfill_offset, ...event } of events) {
      if (position === null || event.sender !== userId || event.redacted_by !== null) continue;
      if (!inDatabase.has(key))
        moved.push({
          key,
          position,
          offset: backfill_offset ?? 0,
          sentAt: event.sent_at,
          eventId: event.event_id,
        });
    }
  }
  const [horizon] = horizons.toSorted(newestFirst);
  const scanned = [...rows, ...moved]
    .filter((row) => newestFirst(before, row) < 0 && (!horizon || newestFirst(row, horizon) <= 0))
    .sort(newestFirst);
  return { scanned, horizon, unreadable };
}
