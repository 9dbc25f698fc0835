// Searches a room's history for the places that name files. No index knows of inline images.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { each, type Query, type Sql, sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { parsePdu } from "../room/events.ts";
import { listSegmentsIn } from "../segments/segments.ts";
import { readFolders } from "../timeline/moved-json.ts";
import { type Budgeted, takePage, withinBudget } from "../timeline/page-budget.ts";
import type { HistoryPoint } from "../timeline/timelines.ts";

/** One step of a search for a room's media ends when it reaches either of these limits. */
const EVENTS_SEARCHED_PER_STEP = 10_000;
const EVENTS_READ_PER_STEP = 200;

export const END_OF_HISTORY: HistoryPoint = { position: FOREVER, offset: 0 };

const eventsBefore = (roomId: RoomId, point: HistoryPoint): Sql => sql`
  SELECT event_key, type, position, backfill_offset AS offset FROM events
  WHERE room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL
    AND (position, backfill_offset) < (${point.position}, ${point.offset})
  ORDER BY position DESC, backfill_offset DESC`;

const PDU = jsonOf(sql`e.event_key`);

export interface MediaMentions {
  urls: string[];
  html: string[];
  /** The last event that was read, if the step ended because it had read enough. */
  stoppedAt: HistoryPoint | undefined;
}

/** One step back through a room's history. Encrypted events hide their files. */
export function findMediaMentions(roomId: RoomId, before: HistoryPoint): Query<MediaMentions> {
  const candidates = sql`
    SELECT event_key, position, offset
    FROM (${eventsBefore(roomId, before)} LIMIT ${EVENTS_SEARCHED_PER_STEP}) AS e
    WHERE type NOT IN ('m.room.encrypted', 'm.room.member')
      AND (instr(${PDU}, 'mxc://') OR ${PDU} LIKE '%<img%')
    LIMIT ${EVENTS_READ_PER_STEP + 1}`;
  const order = sql`ORDER BY position DESC, offset DESC`;
  return sql`SELECT position, offset, overBudget, ${PDU} -> '$.content' AS content
             FROM ${withinBudget(candidates, order)} AS e ${order}`
    .all<HistoryPoint & Budgeted & { content: string }>()
    .map((rows) => {
      const { taken, hasMore } = takePage(rows, EVENTS_READ_PER_STEP);
      const stoppedAt = hasMore ? taken.at(-1) : undefined;
      return { ...mentionsIn(taken.map(({ content }) => content)), stoppedAt };
    });
}

/** One step back through a room's segments. `isWhole` is false if one of them is unreadable. */
export const findMovedMediaMentions = (
  roomId: RoomId,
  { position, offset }: HistoryPoint,
): Query<MediaMentions & { isWhole: boolean }> =>
  listSegmentsIn(
    keyOfRoom(roomId),
    { after: { position: 0, offset: 0 }, upTo: { position, offset: offset - 1 }, direction: "b" },
    PAGE_LIMITS.segmentsPerRead,
  ).andThen(async (segments, db) => {
    const contents = [
      ...(
        await readFolders(
          db,
          segments.map(({ folder }) => folder),
        )
      ).values(),
    ];
    const candidates = contents
      .flatMap((events) => (Array.isArray(events) ? events.toReversed() : []))
      .filter(({ type, position }) => position !== null && type !== "m.room.encrypted")
      .filter(({ json }) => /mxc:\/\/|<img/i.test(json));
    const erased = await db.run(
      sql`SELECT event_key AS key FROM ${each(candidates.map(({ event_key }) => event_key))}
          CROSS JOIN events ON event_key = value
          WHERE redacted_by IS NOT NULL OR position IS NULL`.all<{ key: number }>(),
    );
    const erasedKeys = new Set(erased.map(({ key }) => key));
    const kept = candidates.filter(({ event_key }) => !erasedKeys.has(event_key));
    return {
      ...mentionsIn(kept.map(({ json }) => JSON.stringify(parsePdu(json).content))),
      stoppedAt: segments[PAGE_LIMITS.segmentsPerRead - 1]?.first,
      isWhole: contents.every((events) => Array.isArray(events)),
    };
  });

/** Where events' contents, given as JSON, may name files. */
export function mentionsIn(contents: readonly string[]): Pick<MediaMentions, "urls" | "html"> {
  const texts = contents.flatMap(textsIn);
  const textsAt = (...keys: string[]): string[] =>
    texts.filter(([key]) => keys.includes(key)).map(([, text]) => text);
  return { urls: textsAt("url", "thumbnail_url"), html: textsAt("formatted_body") };
}

/** The strings at any depth of some JSON, each with its key. */
function textsIn(json: string): [string, string][] {
  const texts: [string, string][] = [];
  JSON.parse(json, (key, value: unknown) => {
    if (typeof value === "string") texts.push([key, value]);
    return value;
  });
  return texts;
}

/** The last event that a whole step searches, unless the room's history ends sooner. */
export const findEndOfStep = (
  roomId: RoomId,
  before: HistoryPoint,
): Query<HistoryPoint | undefined> =>
  sql`${eventsBefore(roomId, before)} LIMIT 1 OFFSET ${EVENTS_SEARCHED_PER_STEP - 1}`.first();
