import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { type Query, sql } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import type { HistoryPoint } from "../timeline/timelines.ts";
import { type OldEvent, oldEventColumns } from "./retention.ts";

export interface HistoryPurge {
  roomId: RoomId;
  before: HistoryPoint;
  sentBefore: number;
  includesLocal: boolean;
}

/** Where an event is in a room's history or, with none given, the point after all of it. */
export const findHistoryPoint = (
  roomId: RoomId,
  eventId: EventId | undefined,
): Query<HistoryPoint | undefined> =>
  (eventId
    ? sql`SELECT position, backfill_offset AS offset FROM events
          WHERE event_id = ${eventId} AND room_key = ${keyOfRoom(roomId)} AND position IS NOT NULL`
    : sql`SELECT changed_at AS position, 1 AS offset FROM rooms WHERE room_id = ${roomId}`
  ).first();

export const insertHistoryPurge = (purgeId: string, purge: HistoryPurge): Query<unknown> =>
  sql`INSERT INTO history_purges (purge_id, room_key, position, backfill_offset, sent_before, includes_local, started_at)
      VALUES (${purgeId}, ${keyOfRoom(purge.roomId)}, ${purge.before.position}, ${purge.before.offset},
        ${purge.sentBefore}, ${purge.includesLocal}, ${Date.now()})`.changes();

export interface StoredHistoryPurge extends HistoryPurge {
  version: string;
  finishedAt: number | null;
  /** A segment that the purge covers, and that upkeep has found to be missing or damaged. */
  lostFolder: string | null;
}

type PurgeRow = HistoryPoint &
  Omit<StoredHistoryPurge, "before" | "includesLocal"> & { includesLocal: number };

export const findHistoryPurge = (purgeId: string): Query<StoredHistoryPurge | undefined> =>
  sql`SELECT room_id AS roomId, version, purge.position, backfill_offset AS offset,
        sent_before AS sentBefore, includes_local AS includesLocal, finished_at AS finishedAt,
        (SELECT folder FROM segments AS s INDEXED BY unreadable_segments
          WHERE problem IS NOT NULL AND s.room_key = purge.room_key AND messages > 0
            AND (first_position, first_offset) < (purge.position, purge.backfill_offset)) AS lostFolder
      FROM history_purges AS purge CROSS JOIN rooms USING (room_key) WHERE purge_id = ${purgeId}`
    .first<PurgeRow>()
    .map((row) => {
      if (!row) return undefined;
      const { position, offset, includesLocal, ...rest } = row;
      return { ...rest, before: { position, offset }, includesLocal: includesLocal === 1 };
    });

export const listUnfinishedHistoryPurges = (): Query<{ purgeId: string }[]> =>
  sql`SELECT purge_id AS purgeId FROM history_purges WHERE finished_at IS NULL LIMIT 20`.all();

/** The next page of the events that a history purge covers. */
export function listEventsToPurge(
  purgeId: string,
  after: HistoryPoint,
): Query<(OldEvent & HistoryPoint)[]> {
  const wanted = sql`sent_at < sent_before
    AND (includes_local OR substr(sender, instr(sender, ':') + 1) != (SELECT name FROM server))`;
  return sql`
    SELECT ${oldEventColumns(wanted)}, old.position, old.backfill_offset AS offset
    FROM history_purges AS purge CROSS JOIN rooms USING (room_key)
    CROSS JOIN events AS old ON old.room_key = purge.room_key AND old.position IS NOT NULL
      AND (old.position, old.backfill_offset) > (${after.position}, ${after.offset})
      AND (old.position, old.backfill_offset) < (purge.position, purge.backfill_offset)
    WHERE purge_id = ${purgeId}
    ORDER BY old.position, old.backfill_offset LIMIT ${UPKEEP_LIMITS.eventsExpiredPerStep}`.all();
}

export const finishHistoryPurge = (purgeId: string): Query<unknown> =>
  sql`UPDATE history_purges SET finished_at = ${Date.now()} WHERE purge_id = ${purgeId}`.changes();
