import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, type Query, sql, together } from "../database/sql.ts";
import { listSegmentsIn, type Segment } from "../segments/segments.ts";
import type { HistoryPoint } from "../timeline/timelines.ts";

const SCANNED_PER_STEP = 1000;
/** More erased events than ever wait for their segments to be rewritten. */
const MOST_ERASED = 10_000;
/** How many requests to redact a user's messages keep their outcome for the admin to read. */
const KEPT_REDACTIONS = 1000;

export interface RedactionRequest {
  userId: UserId;
  sender: UserId;
  /** If empty, every room that the user has ever had a membership of. */
  rooms: RoomId[];
  /** How many of the user's latest events to redact in each room. */
  limit: number;
  reason?: string;
}

export interface UserRedaction {
  request: RedactionRequest;
  failures: Record<string, string>;
  finished: boolean;
}

/** Stores a request, and drops the oldest of those that have finished. */
export const insertUserRedaction = (id: string, request: RedactionRequest): Query<unknown> =>
  together([
    sql`INSERT INTO user_redactions (redaction_id, request)
        VALUES (${id}, ${JSON.stringify(request)})`.changes(),
    sql`DELETE FROM user_redactions WHERE finished AND redaction_key
        <= (SELECT max(redaction_key) FROM user_redactions) - ${KEPT_REDACTIONS}`.changes(),
  ]);

export const findUserRedaction = (id: string): Query<UserRedaction | undefined> =>
  sql`SELECT request, failures, finished FROM user_redactions WHERE redaction_id = ${id}`
    .first<{ request: string; failures: string; finished: number }>()
    .map(
      (row) =>
        row && {
          request: JSON.parse(row.request) as RedactionRequest,
          failures: JSON.parse(row.failures) as UserRedaction["failures"],
          finished: row.finished === 1,
        },
    );

export const updateUserRedaction = (
  id: string,
  { failures, finished }: UserRedaction,
): Query<unknown> =>
  sql`UPDATE user_redactions SET failures = ${JSON.stringify(failures)}, finished = ${finished}
      WHERE redaction_id = ${id}`.changes();

/** The first of a request's rooms whose key is at least `fromKey`. */
export const findRoomToRedact = (
  { userId, rooms }: RedactionRequest,
  fromKey: number,
): Query<{ roomKey: number; roomId: RoomId } | undefined> =>
  sql`SELECT room_key AS roomKey, room_id AS roomId FROM rooms
      WHERE room_key >= ${fromKey}
        AND (${rooms.length === 0} OR room_id IN (SELECT value FROM ${each(rooms)}))
        AND EXISTS (SELECT 1 FROM room_state
          WHERE room_key = rooms.room_key AND type = 'm.room.member' AND state_key = ${userId})
      ORDER BY room_key LIMIT 1`.first();

/** A place in a room's history. Only the user's unredacted messages have an `eventId`. */
export type Scanned = HistoryPoint & { key: number; eventId: EventId | null };

export interface SenderScan {
  /** The rows in D1, newest first. */
  rows: Scanned[];
  segments: Segment[];
  /** The keys of events that have left the timeline since those segments were written. */
  erased: number[];
  /** Where the rows or the segments were cut short. What comes before it is not all here. */
  horizons: HistoryPoint[];
}

/** A page of the history before a point. */
export function scanForSender(
  roomKey: number,
  sender: UserId,
  before: HistoryPoint,
): Query<SenderScan> {
  const { segmentsErasedPerStep } = UPKEEP_LIMITS;
  const upTo = { position: before.position, offset: before.offset - 1 };
  const range = { after: { position: 0, offset: 0 }, upTo, direction: "b" } as const;
  return together({
    rows: sql`
      SELECT event_key AS key, position, backfill_offset AS offset,
        iif(sender = ${sender} AND redacted_by IS NULL AND state_key IS NULL
          AND type != 'm.room.redaction', event_id, NULL) AS eventId
      FROM events WHERE room_key = ${roomKey} AND position IS NOT NULL
        AND (position, backfill_offset) < (${before.position}, ${before.offset})
      ORDER BY position DESC, backfill_offset DESC LIMIT ${SCANNED_PER_STEP}`.all<Scanned>(),
    segments: listSegmentsIn(sql`${roomKey}`, range, segmentsErasedPerStep),
    erased: sql`
      SELECT event_key AS key FROM recalled_events AS recalled CROSS JOIN events USING (event_key)
      WHERE recalled.room_key = ${roomKey} AND position IS NULL LIMIT ${MOST_ERASED}`
      .all<{ key: number }>()
      .map((rows) => rows.map(({ key }) => key)),
  }).map((scan) => ({
    ...scan,
    horizons: [
      scan.rows[SCANNED_PER_STEP - 1],
      scan.segments[segmentsErasedPerStep - 1]?.first,
    ].filter((point) => point !== undefined),
  }));
}
