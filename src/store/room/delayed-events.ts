import { DELAY_LIMITS } from "../../platform/limits/calls.ts";
import type { ErrorBody } from "../../protocol/errors.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfUser } from "../users/users.ts";
import { keyOfRoom } from "./commit.ts";

/** Events that were sent, cancelled or refused can be looked up within both of these bounds. */
const FINALISED_PER_USER = 100;
/** Users whose lost alarms one run of upkeep sets again. */
const REARMED_AT_ONCE = 100;

/**
 * A delayed event is sent as a transaction of this device, which nobody has, with the delay's ID as
 * the transaction's. The room therefore takes it once, however often it is submitted.
 */
export const DELAY_DEVICE_KEY = Number.MIN_SAFE_INTEGER;

export interface NewDelay {
  delayId: string;
  userKey: number;
  roomId: RoomId;
  type: string;
  stateKey: string | null;
  /** As JSON text. */
  content: string;
  delayMs: number;
  sentAt: number | null;
  stickyMs: number | null;
}

export interface DelayedEvent extends NewDelay {
  since: number;
  attempts: number;
  finalisedAt: number | null;
  eventId: EventId | null;
  error: string | null;
}

/** One delayed event. With a `userKey`, only if it is that user's. */
export interface DelayRef {
  delayId: string;
  userKey?: number;
}

const COLUMNS = sql`delay_id AS delayId, user_key AS userKey, type, state_key AS stateKey, content,
  (SELECT room_id FROM rooms WHERE room_key = delayed_events.room_key) AS roomId,
  delay_ms AS delayMs, sent_at AS sentAt, sticky_ms AS stickyMs, since, attempts,
  finalised_at AS finalisedAt, event_id AS eventId, error`;

/** A delayed event that somebody has begun to send is due at once. */
const DUE_AT = sql`iif(attempts > 0, 0, since + delay_ms)`;

const is = ({ delayId, userKey }: DelayRef): Sql =>
  sql`delay_id = ${delayId} AND user_key = coalesce(${userKey}, user_key)`;

const scheduledBy = (userKey: number | Sql): Sql =>
  sql`user_key = ${userKey} AND finalised_at IS NULL`;

/**
 * Writes nothing if the user has too many scheduled, has never had to do with the room, or has made
 * this request before. Also forgets their oldest finalised events.
 */
export const insertDelay = (delay: NewDelay, requestHash: string | undefined): Query<boolean> =>
  together([
    sql`DELETE FROM delayed_events WHERE delay_key IN (
          SELECT delay_key FROM delayed_events
          WHERE user_key = ${delay.userKey} AND finalised_at IS NOT NULL
          ORDER BY finalised_at DESC LIMIT -1 OFFSET ${FINALISED_PER_USER})`.changes(),
    sql`INSERT INTO delayed_events (delay_id, user_key, room_key, type, state_key, content,
          request_hash, sent_at, sticky_ms, delay_ms, since)
        SELECT ${delay.delayId}, user_key, room_key, ${delay.type}, ${delay.stateKey},
          ${delay.content}, ${requestHash}, ${delay.sentAt}, ${delay.stickyMs},
          ${delay.delayMs}, ${Date.now()}
        FROM memberships WHERE user_key = ${delay.userKey} AND room_key = ${keyOfRoom(delay.roomId)}
          AND (SELECT count(*) FROM delayed_events WHERE ${scheduledBy(delay.userKey)})
            < ${DELAY_LIMITS.scheduledPerUser}
        ON CONFLICT (request_hash) DO NOTHING RETURNING 1`.exists(),
  ]).map(([, inserted]) => inserted);

export const findDelayOfRequest = (requestHash: string | undefined): Query<string | undefined> =>
  sql`SELECT delay_id AS delayId FROM delayed_events WHERE request_hash = ${requestHash}`
    .first<{ delayId: string }>()
    .map((row) => row?.delayId);

export const findDelay = (ref: DelayRef): Query<DelayedEvent | undefined> =>
  sql`SELECT ${COLUMNS} FROM delayed_events WHERE ${is(ref)}`.first();

export const listScheduled = (userKey: number): Query<DelayedEvent[]> =>
  sql`SELECT ${COLUMNS} FROM delayed_events WHERE ${scheduledBy(userKey)}
      ORDER BY since + delay_ms, delay_key`.all();

export const findNextDue = (
  userId: UserId,
): Query<{ delayId: string; dueAt: number } | undefined> =>
  sql`SELECT delay_id AS delayId, ${DUE_AT} AS dueAt FROM delayed_events
      WHERE ${scheduledBy(keyOfUser(userId))} ORDER BY dueAt, delay_key LIMIT 1`.first();

/** Users with an event that is due by then, the longest overdue first. */
export const listUsersDueBy = (time: number): Query<UserId[]> =>
  sql`SELECT user_id AS userId FROM delayed_events CROSS JOIN users USING (user_key)
      WHERE finalised_at IS NULL GROUP BY user_id HAVING min(${DUE_AT}) <= ${time}
      ORDER BY min(${DUE_AT}) LIMIT ${REARMED_AT_ONCE}`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map(({ userId }) => userId));

const isWaiting = (ref: DelayRef): Sql => sql`${is(ref)} AND finalised_at IS NULL AND attempts = 0`;

export const restartDelay = (ref: DelayRef): Query<boolean> =>
  sql`UPDATE delayed_events SET since = ${Date.now()} WHERE ${isWaiting(ref)} RETURNING 1`.exists();

export const cancelDelay = (ref: DelayRef): Query<number> =>
  sql`UPDATE delayed_events SET finalised_at = ${Date.now()} WHERE ${isWaiting(ref)}`.changes();

/** The restrictions on a sender's account. Each flag is 0 or 1. */
export interface DelaySender extends Record<
  "guest" | "locked" | "suspended" | "shadowBanned" | "deactivated",
  number
> {
  userId: UserId;
}

/** Begins a try at sending an event that is due by then, which puts it past restart or cancelling. */
export const claimDelay = (
  ref: DelayRef,
  dueBy: number,
): Query<{ event: DelayedEvent; sender: DelaySender } | undefined> =>
  together([
    sql`UPDATE delayed_events SET attempts = attempts + 1
        WHERE ${is(ref)} AND finalised_at IS NULL AND ${DUE_AT} <= ${dueBy}
        RETURNING ${COLUMNS}`.first<DelayedEvent>(),
    sql`SELECT user_id AS userId, guest, locked, suspended, shadow_banned AS shadowBanned,
          deactivated_at IS NOT NULL AS deactivated
        FROM delayed_events JOIN users USING (user_key) WHERE ${is(ref)}`.first<DelaySender>(),
  ]).map(([event, sender]) => event && sender && { event, sender });

/** Ends a try that is known to have sent nothing. */
export const releaseDelay = (delayId: string): Query<number> =>
  sql`UPDATE delayed_events SET attempts = attempts - 1
      WHERE delay_id = ${delayId} AND attempts > 0`.changes();

/** A try that got through outranks another, made at the same time, that did not. */
export const markDelaySent = (delayId: string, eventId: EventId | undefined): Query<number> =>
  sql`UPDATE delayed_events SET finalised_at = ${Date.now()}, event_id = ${eventId}, error = NULL
      WHERE delay_id = ${delayId} AND event_id IS NULL`.changes();

/** If an earlier try turns out to have got through, that is what it records. */
export const markDelayFailed = (delayId: string, error: ErrorBody): Query<number> =>
  sql`UPDATE delayed_events SET finalised_at = ${Date.now()}, (event_id, error) = (
        SELECT max(e.event_id), iif(count(*) = 0, ${JSON.stringify(error)}, NULL)
        FROM transactions AS t CROSS JOIN events AS e USING (event_key)
        WHERE t.device_key = ${DELAY_DEVICE_KEY} AND t.room_key = delayed_events.room_key
          AND t.txn_id = ${delayId})
      WHERE delay_id = ${delayId} AND finalised_at IS NULL`.changes();
