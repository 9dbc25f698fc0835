// The threads that local users have subscribed to or unsubscribed from (MSC4306).
import { LIMITS } from "../../platform/limits/requests.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import { keyOfRoom } from "../room/commit.ts";
import { wakeUsers } from "../server/due-wakes.ts";

/** The most subscriptions that one commit reads. Any other user is treated as having none. */
const SUBSCRIPTIONS_PER_COMMIT = 5000;

export type SubscriptionState = "manual" | "automatic" | "unsubscribed";

export interface Thread {
  roomId: RoomId;
  /** The ID of the thread's root. */
  threadId: EventId;
}

/** `causedAt` is the stream position of the event that made a client subscribe by itself. */
export type SubscriptionChange =
  | { state: "manual" | "unsubscribed" }
  | { state: "automatic"; causedAt: number };

export const findSubscription = (
  userKey: number,
  { roomId, threadId }: Thread,
): Query<SubscriptionState | undefined> =>
  sql`SELECT state FROM thread_subscriptions
      WHERE room_key = ${keyOfRoom(roomId)} AND thread_id = ${threadId} AND user_key = ${userKey}`
    .first<{ state: SubscriptionState }>()
    .map((row) => row?.state);

/**
 * Makes a change, and returns the state that it leaves. An automatic subscription replaces only an
 * unsubscription from before its cause. A user who has too many rows loses the oldest.
 */
export function changeSubscription(
  userKey: number,
  thread: Thread,
  change: SubscriptionChange,
): Query<SubscriptionState | undefined> {
  const mayReplace =
    change.state === "automatic"
      ? sql`state = 'unsubscribed' AND position < ${change.causedAt}`
      : sql`TRUE`;
  return together([
    advanceStream(),
    sql`INSERT INTO thread_subscriptions (room_key, thread_id, user_key, state, position)
        SELECT room_key, ${thread.threadId}, ${userKey}, ${change.state}, ${HEAD}
        FROM rooms WHERE room_id = ${thread.roomId}
        ON CONFLICT DO UPDATE SET state = excluded.state, position = excluded.position
          WHERE ${mayReplace}`.changes(),
    findSubscription(userKey, thread),
    sql`DELETE FROM thread_subscriptions WHERE user_key = ${userKey} AND position <= (
          SELECT position FROM thread_subscriptions WHERE user_key = ${userKey}
          ORDER BY position DESC LIMIT 1 OFFSET ${LIMITS.threadSubscriptionsPerUser})`.changes(),
    wakeUsers(userKey),
  ]).map(([, , state]) => state);
}

export interface Subscription extends Thread {
  state: SubscriptionState;
  position: number;
}

/** Lists a user's latest changes between two stream positions, newest first. */
export const listSubscriptions = (
  userKey: number,
  { after, upTo, limit }: { after: number; upTo: number; limit: number },
): Query<Subscription[]> =>
  sql`SELECT room_id AS roomId, thread_id AS threadId, state, s.position
      FROM thread_subscriptions AS s CROSS JOIN rooms USING (room_key)
      WHERE user_key = ${userKey} AND s.position > ${after} AND s.position <= ${upTo}
      ORDER BY s.position DESC LIMIT ${limit}`.all();

/** By thread, each user who has subscribed (true) or unsubscribed (false). */
export type ThreadSubscriptions = Map<EventId, Map<UserId, boolean>>;

const subscriptionsTo = (roomId: RoomId, threadIds: readonly EventId[]): Sql => sql`
  ${each(threadIds)} CROSS JOIN thread_subscriptions ON room_key = ${keyOfRoom(roomId)} AND thread_id = value`;

export function listThreadSubscriptions(
  roomId: RoomId,
  threadIds: readonly EventId[],
): Query<ThreadSubscriptions> {
  if (threadIds.length === 0) return known(new Map());
  return sql`SELECT thread_id AS threadId, user_id AS userId, state
             FROM ${subscriptionsTo(roomId, threadIds)} CROSS JOIN users USING (user_key)
             LIMIT ${SUBSCRIPTIONS_PER_COMMIT}`
    .all<{ threadId: EventId; userId: UserId; state: SubscriptionState }>()
    .map(
      (rows) =>
        new Map(
          Array.from(
            Map.groupBy(rows, ({ threadId }) => threadId),
            ([threadId, own]) => [
              threadId,
              new Map(own.map(({ userId, state }) => [userId, state !== "unsubscribed"])),
            ],
          ),
        ),
    );
}

/** Holds if `listThreadSubscriptions` would find none. */
export const noThreadSubscriptions = (roomId: RoomId, threadIds: readonly EventId[]): Sql =>
  sql`NOT EXISTS (SELECT 1 FROM ${subscriptionsTo(roomId, threadIds)})`;
