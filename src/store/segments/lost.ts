// What D1 still has of a segment whose object is missing or damaged.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { scan, type Table } from "../database/table-scans.ts";
import { segmentKeyOf } from "./objects.ts";
import { deleteSegments, retireFolders } from "./retirement.ts";
import {
  hasJson,
  type Segment,
  SEGMENT_COLUMNS,
  segmentOfKey,
  type SegmentRow,
  toSegment,
} from "./segments.ts";

export interface KeyRange {
  firstKey: number;
  lastKey: number;
}

export interface DescribedSegment extends Segment, KeyRange {
  roomId: RoomId;
  md5: string;
  earliestAt: number;
  latestAt: number;
}

export const describeSegment = (folder: string): Query<DescribedSegment | undefined> =>
  sql`SELECT ${SEGMENT_COLUMNS}, room_id AS roomId, md5, first_key AS firstKey, last_key AS lastKey,
        earliest_at AS earliestAt, latest_at AS latestAt
      FROM segments AS s CROSS JOIN rooms USING (room_key)
      WHERE segment_key = ${segmentKeyOf(folder)} AND folder = ${folder}`
    .first<SegmentRow & Omit<DescribedSegment, keyof Segment>>()
    .map((row) => row && { ...row, ...toSegment(row) });

/** Those of these messages whose only copy is in the segment. */
export const listHeldKeys = ({ key }: Segment, keys: readonly number[]): Query<number[]> =>
  sql`SELECT value AS key FROM ${each(keys)}
      CROSS JOIN segment_locators ON locator = -value AND segment_key = ${key}
      WHERE NOT ${hasJson(sql`value`)}`
    .all<{ key: number }>()
    .map((rows) => rows.map((row) => row.key));

export function listStubs(segment: DescribedSegment): Query<number[]> {
  const { key, roomKey, first, last, firstKey, lastKey } = segment;
  return sql`
    SELECT event_key AS key FROM (
      SELECT event_key FROM events INDEXED BY events_in_history
      WHERE room_key = ${roomKey} AND position IS NOT NULL AND (position, backfill_offset)
        BETWEEN (${first.position}, ${first.offset}) AND (${last.position}, ${last.offset})
      UNION ALL
      SELECT event_key FROM events INDEXED BY events_outside_history
      WHERE room_key = ${roomKey} AND position IS NULL AND event_key BETWEEN ${firstKey} AND ${lastKey}
    ) AS within WHERE ${segmentOfKey(sql`within.event_key`, sql`${roomKey}`)} = ${key}`
    .all<{ key: number }>()
    .map((rows) => rows.map((row) => row.key));
}

/**
 * Deletes a segment and its stubs, which must have been erased. A stub with an edit stays, so that the
 * edit is hidden. Recalled events become ordinary ones. Other locators cannot be found without the
 * object, and lead nowhere once the segment has gone.
 */
export function deleteLostSegment(segment: Segment, stubs: readonly number[]): Query<unknown> {
  const recalled = sql`recalled_events
    WHERE room_key = ${segment.roomKey} AND segment_key = ${segment.key}`;
  return together([
    sql`DELETE FROM events AS e WHERE event_key IN (SELECT value FROM ${each(stubs)}) AND NOT EXISTS (
          SELECT 1 FROM relations INDEXED BY relations_by_parent
          WHERE room_key = e.room_key AND parent_id = e.event_id AND rel_type = 'm.replace')`.changes(),
    sql`DELETE FROM segment_locators
        WHERE locator IN (SELECT -event_key FROM ${recalled}) AND segment_key = ${segment.key}`.changes(),
    sql`DELETE FROM ${recalled}`.changes(),
    deleteSegments([segment]),
    retireFolders([segment.folder], Date.now()),
  ]);
}

/** Deletes the relations of a deleted segment's reactions, so that their senders can react again. */
export async function deleteLostReactions(db: Database, segment: DescribedSegment): Promise<void> {
  const { roomKey, first, last, firstKey, lastKey } = segment;
  const relations: Table = {
    from: sql`relations`,
    where: sql`event_key <= ${lastKey}`,
    key: ["event_key"],
    rows: 4 * PAGE_LIMITS.rowsScanned,
  };
  const deleting = scan(
    db,
    relations,
    (slice) =>
      sql`DELETE FROM relations WHERE event_key IN (
            SELECT event_key FROM ${slice} AS r
            WHERE room_key = ${roomKey} AND (position, backfill_offset)
                BETWEEN (${first.position}, ${first.offset}) AND (${last.position}, ${last.offset})
              AND NOT ${hasJson(sql`r.event_key`)})`.changes(),
    [firstKey - 1],
  );
  await Array.fromAsync(deleting);
}
