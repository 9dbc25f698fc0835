import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { PushAction } from "../../protocol/push/rules.ts";
import { MAIN_TIMELINE } from "../../protocol/receipts.ts";
import { changeAt } from "../database/headroom.ts";
import { each, inChunks, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { positionAt } from "../database/stream-marks.ts";
import { keyOfRoom, type Slot, slot } from "../room/commit.ts";
import { threadOf } from "../room/event-threads.ts";
import { editsDeletedMessage } from "../room/relations.ts";
import { membershipBefore } from "../room/state-deltas.ts";
import { blocksInvites, ignores, ignoresNobody } from "../users/account-data.ts";

/** How many of a room's latest notifying events, of each kind, a count or a page examines. */
export const NOTIFICATIONS_EXAMINED = 500;

/**
 * What push rules decided for a user: 0 for no notification, n for the event's nth list of actions,
 * and -n if that list highlights. It may also be `PUSH_ONLY`.
 */
export type Outcome = number;

/**
 * The outcome of an event that goes to a user's pushers, but is not counted or listed (MSC4028). No
 * event has this many lists of actions.
 */
export const PUSH_ONLY: Outcome = 1_000_000;

/**
 * Whom an event notifies, and how. `outcome` applies to every member who is not in `exceptions`.
 */
export interface Notification {
  key: Slot;
  /** Left out unless this server has just built the event, on the room's current state. */
  sender?: UserId;
  /** Undefined if the thread must be found by following the event's relations. */
  threadId: string | undefined;
  actions: PushAction[][];
  outcome: Outcome;
  exceptions: Record<UserId, Outcome>;
}

/**
 * Stores notifications. An out-of-band invite keeps its row if it later reaches the timeline too.
 */
export function insertNotifications(
  roomId: RoomId,
  notifications: readonly Notification[],
): Query<unknown> {
  const position = slot(sql`n.value ->> 'key'`);
  const thread = notifications.some(({ threadId }) => threadId === undefined)
    ? sql`coalesce(n.value ->> 'threadId', ${threadOf(position)})`
    : sql`n.value ->> 'threadId'`;
  return inChunks(
    notifications.map(({ key, threadId, sender, actions, outcome, exceptions }) => ({
      key,
      threadId,
      highlights: [outcome, ...Object.values(exceptions)].some((each) => each < 0),
      sender,
      actions,
      outcome,
      exceptions,
    })),
    (rows) => sql`
      INSERT OR IGNORE INTO notifications (room_key, position, thread_id, in_thread, highlights_anyone,
        sender_key, actions, outcome, exceptions)
      SELECT ${keyOfRoom(roomId)}, ${position}, ${thread}, ${thread} != ${MAIN_TIMELINE},
        n.value ->> 'highlights', (SELECT user_key FROM users WHERE user_id = n.value ->> 'sender'),
        n.value -> 'actions', n.value ->> 'outcome',
        nullif((SELECT json_group_object(CAST(user_key AS TEXT), own.value)
                FROM json_each(n.value, '$.exceptions') AS own CROSS JOIN users ON user_id = own.key), '{}')
      FROM ${rows} AS n`,
  );
}

/**
 * A condition that is always true, and lets a lookup of `n` by room and position use the primary
 * key.
 */
export const ANY_KIND = sql`n.in_thread IN (0, 1) AND n.highlights_anyone IN (0, 1)`;

/**
 * The most children checked for each deleted event. With more, recounting is cheaper than checking.
 */
const CHILDREN_CHECKED = 20;

/**
 * Deletes the notifications of events that are being deleted. If they or their children may have had
 * any, the room's counts are marked as changed at the stream position `at`, and the result is true.
 */
export function withdrawNotifications(
  roomId: RoomId,
  { keys, at }: { keys: readonly Slot[]; at: Slot },
): Query<boolean> {
  if (keys.length === 0) return known(false);
  const deleted = sql`SELECT ${slot(sql`value`)} FROM ${each(keys)}`;
  const children = sql`
    SELECT child.event_key FROM events AS e
    CROSS JOIN relations AS child ON child.room_key = e.room_key AND child.parent_id = e.event_id
    WHERE e.event_key IN (${deleted})`;
  const most = CHILDREN_CHECKED * keys.length;
  const rowsOf = (events: Sql): Sql => sql`notifications AS n
    WHERE n.room_key = ${keyOfRoom(roomId)} AND ${ANY_KIND} AND n.position IN (${events})`;
  return together([
    sql`UPDATE rooms SET ${changeAt(slot(sql`${at}`))}, recount_position = ${slot(sql`${at}`)}
        WHERE room_id = ${roomId}
          AND (EXISTS (SELECT 1 FROM ${rowsOf(deleted)})
            OR EXISTS (SELECT 1 FROM (${children} LIMIT 1 OFFSET ${most}))
            OR EXISTS (SELECT 1 FROM ${rowsOf(children)}))
        RETURNING 1`.exists(),
    sql`DELETE FROM ${rowsOf(deleted)}`.changes(),
  ]).map(([recounted]) => recounted);
}

export const KINDS = sql`(SELECT column1 AS in_thread, column2 AS highlights_anyone
  FROM (VALUES (0, 0), (0, 1), (1, 0), (1, 1))) AS kind`;

/**
 * The `notifications` table and a WHERE clause, for a DELETE. It selects some of these rooms' old
 * rows that no count will examine again, because enough later rows of their kind exist. Pending
 * invites are kept.
 */
export function obsoleteNotifications(rooms: Sql, now: number): Sql {
  const { keptForAbsentClientsMs, rowsPerPass } = UPKEEP_LIMITS;
  const old = positionAt(now - keptForAbsentClientsMs);
  return sql`notifications
  WHERE (room_key, in_thread, highlights_anyone, position) IN (
    SELECT n.room_key, n.in_thread, n.highlights_anyone, n.position
    FROM ${rooms} AS room CROSS JOIN ${KINDS}
    CROSS JOIN notifications AS n ON n.room_key = room.room_key AND n.in_thread = kind.in_thread
      AND n.highlights_anyone = kind.highlights_anyone AND n.position <= (
        SELECT position FROM notifications
        WHERE room_key = room.room_key AND in_thread = kind.in_thread
          AND highlights_anyone = kind.highlights_anyone AND position <= ${old}
        ORDER BY position DESC LIMIT 1 OFFSET ${NOTIFICATIONS_EXAMINED})
    WHERE NOT EXISTS (
      SELECT 1 FROM events AS e CROSS JOIN users ON user_id = e.state_key
      CROSS JOIN memberships AS m ON m.user_key = users.user_key AND m.room_key = e.room_key
      WHERE e.event_key = n.position AND m.event_key = e.event_key AND m.membership = 'invite')
    LIMIT ${rowsPerPass})`;
}

/** The `Outcome` of a row of `notifications` for one user's pushers. */
export const pushOutcomeFor = (
  userKey: number,
  row: Sql,
): Sql => sql`iif(${row}.sender_key IS ${userKey}, 0,
  coalesce(${row}.exceptions ->> ${`$."${userKey}"`}, ${row}.outcome))`;

/** The `Outcome` for everything but pushes, in which `PUSH_ONLY` is 0. */
export const outcomeFor = (userKey: number, row: Sql): Sql =>
  sql`ifnull(nullif(${pushOutcomeFor(userKey, row)}, ${PUSH_ONLY}), 0)`;

/**
 * A condition that holds for a row `n` of `notifications` unless sync hides its event from the
 * user, or no receipt in its thread could clear it. `invited` holds if the event is the user's own
 * pending invite. Everything that is counted, listed or pushed must pass this condition, because
 * its result can change long after the push rules were evaluated.
 */
export function isShownTo(userKey: number, invited: Sql): Sql {
  // Only an event that was received can be on a branch of the room from before the user joined it.
  const wasVisibleBefore = sql`(e.visibility IN ('shared', 'world_readable')
    OR ${membershipBefore(sql`(SELECT user_id FROM users WHERE user_key = ${userKey})`)}
      IN ('join', iif(e.visibility = 'invited', 'invite', 'join')))`;
  const needsNoLookup = sql`n.sender_key IS NOT NULL AND ${ignoresNobody(userKey)}`;
  // Under the default rules an edit notifies only if it highlights, so most rows need no lookup.
  const isNoHiddenEdit = sql`(n.outcome > 0 AND n.outcome != ${PUSH_ONLY} OR NOT ${editsDeletedMessage(sql`n.position`)})`;
  // A reaction or a reference is in a thread only through its parent, which may have been redacted.
  const isInItsThread = sql`(n.thread_id = ${MAIN_TIMELINE} OR n.thread_id = ${threadOf(sql`n.position`)})`;
  return sql`(${needsNoLookup} OR EXISTS (
      SELECT 1 FROM events AS e
      WHERE e.event_key = n.position AND NOT ${ignores(userKey, sql`e.sender`)}
        AND (${invited} OR ${wasVisibleBefore})))
    AND NOT (${invited} AND ${blocksInvites(sql`${userKey}`)})
    AND ${isNoHiddenEdit} AND ${isInItsThread}`;
}

export interface UnreadCount {
  threadId: string;
  notifications: number;
  highlights: number;
}
