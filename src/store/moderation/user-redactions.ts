import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { jsonOf } from "../room/event-json.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { listSegmentsIn, type Segment } from "../segments/segments.ts";
import type { HistoryPoint } from "../timeline/timelines.ts";
import { keyOfUser } from "../users/users.ts";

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
  /** The earliest and the latest timestamps of the events to redact. */
  since?: number;
  until?: number;
  reason?: string;
  /**
   * The admin who is removing the user as a spammer. Open invites from the user are then ended too,
   * and the admin sends any redaction that the user cannot.
   */
  removedBy?: UserId;
}

export interface UserRedaction {
  request: RedactionRequest;
  failures: Record<string, string>;
  finished: boolean;
}

/** Stores a request, and drops the oldest of those that have finished. */
export const insertUserRedaction = (id: string, request: RedactionRequest): Query<unknown> =>
  together([
    sql`INSERT INTO user_redactions (redaction_id, request, started_at)
        VALUES (${id}, ${JSON.stringify(request)}, ${Date.now()})`.changes(),
    sql`DELETE FROM user_redactions WHERE finished AND redaction_key
        <= (SELECT max(redaction_key) FROM user_redactions) - ${KEPT_REDACTIONS}`.changes(),
  ]);

const findLatest = (condition: Sql): Query<UserRedaction | undefined> =>
  sql`SELECT request, failures, finished FROM user_redactions WHERE ${condition}
      ORDER BY redaction_key DESC LIMIT 1`
    .first<{ request: string; failures: string; finished: number }>()
    .map(
      (row) =>
        row && {
          request: JSON.parse(row.request) as RedactionRequest,
          failures: JSON.parse(row.failures) as UserRedaction["failures"],
          finished: row.finished === 1,
        },
    );

export const findUserRedaction = (id: string): Query<UserRedaction | undefined> =>
  findLatest(sql`redaction_id = ${id}`);

export const findLatestRedactionOf = (userId: UserId): Query<UserRedaction | undefined> =>
  findLatest(sql`request ->> 'userId' = ${userId}`);

export const updateUserRedaction = (
  id: string,
  { failures, finished }: UserRedaction,
): Query<unknown> =>
  sql`UPDATE user_redactions SET failures = ${JSON.stringify(failures)}, finished = ${finished}
      WHERE redaction_id = ${id}`.changes();

export const isRedactingAs = (sender: UserId): Query<boolean> =>
  sql`SELECT 1 FROM user_redactions WHERE NOT finished AND request ->> 'sender' = ${sender}`.exists();

export interface RoomToRedact {
  roomKey: number;
  roomId: RoomId;
  lastJoin: EventId | null;
}

/**
 * The first key from `fromKey` on of a room where a user has a membership. A local user's is found even
 * if state resolution has since dropped it.
 */
const nextRoomOf = (userId: UserId, fromKey: number): Sql => sql`
  SELECT min(room_key) FROM (
    SELECT min(room_key) AS room_key FROM memberships
    WHERE user_key = ${keyOfUser(userId)} AND room_key >= ${fromKey}
    UNION ALL
    SELECT (SELECT min(room_key) FROM room_state INDEXED BY room_state_by_member
      WHERE state_key = ${userId} AND membership = kind.value AND until = ${FOREVER} AND room_key >= ${fromKey})
    FROM json_each('["join", "leave", "ban", "invite", "knock"]') AS kind)`;

/** The first of a request's rooms whose key is at least `fromKey`. */
export function findRoomToRedact(
  { userId, rooms }: RedactionRequest,
  fromKey: number,
): Query<RoomToRedact | undefined> {
  const nextNamed = sql`SELECT min(room_key) FROM ${each(rooms)} CROSS JOIN rooms ON room_id = value
    WHERE room_key >= ${fromKey}`;
  return sql`
    SELECT room_key AS roomKey, room_id AS roomId, (
      SELECT event_id FROM room_state AS s CROSS JOIN events USING (event_key)
      WHERE s.room_key = rooms.room_key AND s.type = 'm.room.member' AND s.state_key = ${userId}
        AND +membership = 'join' ORDER BY since DESC LIMIT 1) AS lastJoin
    FROM rooms WHERE room_key = (${rooms.length > 0 ? nextNamed : nextRoomOf(userId, fromKey)})`.first();
}

/** A place in a room's history. */
export interface Scanned extends HistoryPoint {
  key: number;
  sentAt: number;
  /** Set for an event to redact. */
  eventId: EventId | null;
  /** Set for an invite from the user that is still open. */
  invitee?: UserId | null;
}

/**
 * Holds for a row of events that is a member event with the user's name, avatar or words in it.
 * Another user's kick or ban is left as it is. So is a third-party invite, which a redaction would
 * make invalid.
 */
const showsUser = (userId: UserId): Sql => sql`type = 'm.room.member'
  AND ${userId} IN (sender, state_key) AND (
    SELECT content -> 'third_party_invite' IS NULL AND (
      (sender = ${userId} AND content ->> 'reason' IS NOT NULL)
      OR (state_key = ${userId} AND (sender = state_key OR content ->> 'membership' = 'invite')
        AND coalesce(content ->> 'displayname', content ->> 'avatar_url') IS NOT NULL))
    FROM (SELECT ${jsonOf(sql`events.event_key`)} -> 'content' AS content))`;

const IS_OPEN_INVITE = sql`EXISTS (
  SELECT 1 FROM room_state AS s WHERE ${inForce({
    roomKey: sql`events.room_key`,
    type: sql`'m.room.member'`,
    stateKey: sql`events.state_key`,
    at: sql`${NOW}`,
  })} AND s.event_key = events.event_key AND s.membership = 'invite')`;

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
      SELECT event_key AS key, position, backfill_offset AS offset, sent_at AS sentAt,
        iif(redacted_by IS NULL AND iif(state_key IS NULL,
          sender = ${sender} AND type != 'm.room.redaction', ${showsUser(sender)}), event_id, NULL) AS eventId,
        iif(sender = ${sender} AND type = 'm.room.member' AND ${IS_OPEN_INVITE}, state_key, NULL) AS invitee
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
