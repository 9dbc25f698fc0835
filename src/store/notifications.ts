import { NOTIFICATION_LIMITS } from "../platform/limits/notifications.ts";
import { DAY_MS, UPKEEP_LIMITS } from "../platform/limits/upkeep.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import type { PushAction } from "../protocol/push/rules.ts";
import { MAIN_TIMELINE } from "../protocol/receipts.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import { threadOf } from "./event-threads.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { readPosition } from "./read-positions.ts";
import { inChunks, type Query, type Sql, sql } from "./sql.ts";
import { positionAt } from "./stream-marks.ts";

/** 0 for no notification, n for the nth list of actions, and -n if that list highlights. */
export type Outcome = number;

/** Whom an event notifies, and how. */
export interface Notification {
  key: Slot;
  sender: UserId;
  /** Undefined if the event's relations must be followed to find it. */
  threadId: string | undefined;
  actions: PushAction[][];
  outcome: Outcome;
  exceptions: Record<UserId, Outcome>;
}

/** An invite that came out of band keeps its row if it later reaches the timeline too. */
export function insertNotifications(
  roomId: RoomId,
  notifications: readonly Notification[],
): Query<unknown> {
  const position = slot(sql`n.value ->> 0`);
  const thread = notifications.some(({ threadId }) => threadId === undefined)
    ? sql`coalesce(n.value ->> 1, ${threadOf(position)})`
    : sql`n.value ->> 1`;
  return inChunks(
    notifications.map(({ key, threadId, sender, actions, outcome, exceptions }) => [
      key,
      threadId,
      [outcome, ...Object.values(exceptions)].some((each) => each < 0),
      sender,
      actions,
      outcome,
      exceptions,
    ]),
    (rows) => sql`
      INSERT OR IGNORE INTO notifications (room_key, position, thread_id, in_thread, highlights_anyone,
        sender_key, actions, outcome, exceptions)
      SELECT ${keyOfRoom(roomId)}, ${position}, ${thread}, ${thread} != ${MAIN_TIMELINE},
        n.value ->> 2, (SELECT user_key FROM users WHERE user_id = n.value ->> 3),
        n.value -> 4, n.value ->> 5,
        nullif((SELECT json_group_object(CAST(user_key AS TEXT), own.value)
                FROM json_each(n.value, '$[6]') AS own CROSS JOIN users ON user_id = own.key), '{}')
      FROM ${rows} AS n`,
  );
}

export const deleteNotifications = (roomId: RoomId, keys: readonly Slot[]): Query<unknown> =>
  inChunks(
    keys,
    (rows) => sql`
      DELETE FROM notifications
      WHERE room_key = ${keyOfRoom(roomId)} AND in_thread IN (0, 1) AND highlights_anyone IN (0, 1)
        AND position IN (SELECT ${slot(sql`value`)} FROM ${rows})`,
  );

const KINDS = sql`(SELECT column1 AS in_thread, column2 AS highlights_anyone
  FROM (VALUES (0, 0), (0, 1), (1, 0), (1, 1))) AS kind`;

/**
 * The table, and a condition for some old rows that no count will look at again, since it has enough
 * later ones of their kind. Open invites stay.
 */
export function buriedNotifications(now: number): Sql {
  const { oldNewsMs, rowsPerPass } = UPKEEP_LIMITS;
  const old = positionAt(now - oldNewsMs);
  // A room's last rows come of age after it has fallen silent, and upkeep may run late.
  const changedAfter = positionAt(now - oldNewsMs - 7 * DAY_MS);
  return sql`notifications
  WHERE (room_key, in_thread, highlights_anyone, position) IN (
    SELECT n.room_key, n.in_thread, n.highlights_anyone, n.position
    FROM rooms AS room INDEXED BY rooms_by_position CROSS JOIN ${KINDS}
    CROSS JOIN notifications AS n ON n.room_key = room.room_key AND n.in_thread = kind.in_thread
      AND n.highlights_anyone = kind.highlights_anyone AND n.position <= (
        SELECT position FROM notifications
        WHERE room_key = room.room_key AND in_thread = kind.in_thread
          AND highlights_anyone = kind.highlights_anyone AND position <= ${old}
        ORDER BY position DESC LIMIT 1 OFFSET ${NOTIFICATION_LIMITS.eventsExamined})
    WHERE room.position > ${changedAfter} AND NOT EXISTS (
      SELECT 1 FROM events AS e CROSS JOIN users ON user_id = e.state_key
      CROSS JOIN memberships AS m ON m.user_key = users.user_key AND m.room_key = e.room_key
      WHERE e.event_key = n.position AND m.event_key = e.event_key AND m.membership = 'invite')
    LIMIT ${rowsPerPass})`;
}

/** What a row of the table means for one user. */
export const outcomeFor = (
  userKey: number,
  row: Sql,
): Sql => sql`iif(${row}.sender_key IS ${userKey}, 0,
  coalesce(${row}.exceptions ->> ${`$."${userKey}"`}, ${row}.outcome))`;

/** The latest rows of one `kind` in one `room`, with what each means for a user. */
const examine = (userKey: number, { after, upTo }: { after: Sql; upTo: number }): Sql => sql`(
  SELECT position, thread_id, actions, ${outcomeFor(userKey, sql`notifications`)} AS outcome
  FROM notifications
  WHERE room_key = room.room_key AND in_thread = kind.in_thread
    AND highlights_anyone = kind.highlights_anyone AND position > ${after} AND position <= ${upTo}
  ORDER BY position DESC LIMIT ${NOTIFICATION_LIMITS.eventsExamined})`;

export interface UnreadCount {
  threadId: string;
  notifications: number;
  highlights: number;
}

/**
 * A user's unread notifications up to a stream position. Every room of `rooms`, a table from
 * joined-rooms.ts, has an entry. A thread may be in its list twice, or with nothing unread not at all.
 */
export function countUnread(
  userKey: number,
  rooms: Sql,
  upTo: number,
): Query<Map<RoomId, UnreadCount[]>> {
  const readIn = (threadId: Sql): Sql => readPosition(userKey, sql`room.room_key`, threadId);
  const after = sql`max(room.joined_since, ${readIn(sql`''`)},
    iif(kind.in_thread, 0, ${readIn(sql`${MAIN_TIMELINE}`)}))`;
  return sql`
    SELECT room.room_id AS roomId, (
      SELECT json_group_array(json_object(
        'threadId', thread_id, 'notifications', unread, 'highlights', iif(highlighted, unread, 0)))
      FROM (SELECT thread_id, outcome < 0 AS highlighted, count(*) AS unread
            FROM ${examine(userKey, { after, upTo })} AS n
            WHERE outcome != 0
              AND (thread_id = ${MAIN_TIMELINE} OR position > ${readIn(sql`n.thread_id`)})
            GROUP BY thread_id, highlighted)) AS counts
    FROM ${rooms} AS room CROSS JOIN ${KINDS}`
    .all<{ roomId: RoomId; counts: string }>()
    .map((rows) => {
      const byRoom = new Map<RoomId, UnreadCount[]>();
      for (const { roomId, counts } of rows) {
        byRoom.set(roomId, [
          ...(byRoom.get(roomId) ?? []),
          ...(JSON.parse(counts) as UnreadCount[]),
        ]);
      }
      return byRoom;
    });
}

export interface NotificationView extends EventView {
  /** A JSON array. */
  actions: string;
  read: number;
}

/** A user's latest notifications: those since they joined each room, and their open invites. */
export function viewNotifications(
  viewer: Viewer,
  { upTo, limit, onlyHighlights }: { upTo: number; limit: number; onlyHighlights: boolean },
): Query<NotificationView[]> {
  const { userKey } = viewer;
  const readIn = (threadId: Sql): Sql => readPosition(userKey, sql`e.room_key`, threadId);
  const after = sql`iif(room.membership = 'join', room.joined_since, room.position - 1)`;
  return sql`
    SELECT ${viewColumns(viewer)}, page.actions,
      event_key <= max(${readIn(sql`''`)}, ${readIn(sql`page.thread_id`)}) AS read
    FROM (
      SELECT found.value ->> 0 AS event_key, found.value ->> 1 AS thread_id,
        found.value ->> 2 AS actions
      FROM memberships AS room CROSS JOIN ${KINDS} CROSS JOIN json_each((
        SELECT json_group_array(json_array(position, thread_id, actions -> (abs(outcome) - 1)))
        FROM (SELECT * FROM ${examine(userKey, { after, upTo })}
              WHERE ${onlyHighlights ? sql`outcome < 0` : sql`outcome != 0`}
                AND (room.membership = 'join' OR position = room.position)
              ORDER BY position DESC LIMIT ${limit}))) AS found
      WHERE room.user_key = ${userKey} AND room.membership IN ('join', 'invite')
        AND kind.highlights_anyone >= ${onlyHighlights}
      ORDER BY 1 DESC LIMIT ${limit}) AS page
    CROSS JOIN events AS e USING (event_key)
    ORDER BY event_key DESC`.all();
}
