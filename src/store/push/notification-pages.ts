// Finds, for `GET /notifications` and for email, a user's notifications since they joined each room,
// and their pending invites.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, type Sql, sql } from "../database/sql.ts";
import { type EventView, viewColumns, type Viewer } from "../timeline/event-views.ts";
import { fillInFirst } from "../timeline/moved-json.ts";
import { type Budgeted, takePage, withinBudget } from "../timeline/page-budget.ts";
import { ANY_KIND, isShownTo, KINDS, NOTIFICATIONS_EXAMINED, outcomeFor } from "./notifications.ts";
import { readPosition } from "./read-positions.ts";

interface Choices {
  upTo: number;
  limit: number;
  /** `missed` means unread highlights, and invites. */
  only: "highlights" | "missed" | undefined;
  /** The stream position after which to look. */
  after?: number;
}

interface Step {
  /** A JSON array of stream positions. */
  found: string;
  /** The first room that was not wholly examined, or null if there is none. */
  nextRoom: number | null;
}

/** More rows than one room can contribute, so that every step finishes at least one room. */
const ROWS_PER_STEP = 4 * NOTIFICATIONS_EXAMINED + 500;

/** Examines the user's rooms from a room key on, for notifications after a stream position. */
function examineRooms(
  userKey: number,
  { upTo, limit, only }: Choices,
  { fromRoom, after }: { fromRoom: number; after: number },
): Query<Step | undefined> {
  const rooms = sql`memberships WHERE user_key = ${userKey} AND room_key >= ${fromRoom} ORDER BY room_key`;
  const roomsPerStep = PAGE_LIMITS.rowsScanned / 5;
  const own = outcomeFor(userKey, sql`n`);
  const readIn = (threadId: Sql): Sql => readPosition(userKey, sql`n.room_key`, threadId);
  const isWanted = {
    all: sql`own != 0`,
    highlights: sql`own < 0`,
    missed: sql`iif(invited, own != 0,
      own < 0 AND n.position > max(${readIn(sql`''`)}, ${readIn(sql`n.thread_id`)}))`,
  }[only ?? "all"];
  const isWantedKind =
    only === "missed"
      ? sql`(kind.highlights_anyone OR room.membership = 'invite')`
      : sql`kind.highlights_anyone >= ${only === "highlights"}`;
  return sql`
    WITH examined AS MATERIALIZED (
      SELECT n.room_key, n.position, n.thread_id, n.sender_key, n.outcome, ${own} AS own,
        room.membership = 'invite' AS invited
      FROM (SELECT * FROM ${rooms} LIMIT ${roomsPerStep}) AS room CROSS JOIN ${KINDS}
      CROSS JOIN notifications AS n ON n.room_key = room.room_key AND n.in_thread = kind.in_thread
        AND n.highlights_anyone = kind.highlights_anyone AND n.position IN (
          SELECT position FROM notifications
          WHERE room_key = room.room_key AND in_thread = kind.in_thread
            AND highlights_anyone = kind.highlights_anyone
            AND position > max(${after}, iif(room.membership = 'join', room.joined_since, room.position - 1))
            AND position <= iif(room.membership = 'join', ${upTo}, min(${upTo}, room.position))
          ORDER BY position DESC LIMIT ${NOTIFICATIONS_EXAMINED})
      WHERE room.membership IN ('join', 'invite') AND ${isWantedKind}
      LIMIT ${ROWS_PER_STEP})
    SELECT (
        SELECT json_group_array(position) FROM (
          SELECT position FROM (SELECT * FROM examined ORDER BY position DESC LIMIT -1) AS n
          WHERE ${isWanted} AND ${isShownTo(userKey, sql`invited`)}
          LIMIT ${limit})) AS found,
      coalesce(
        (SELECT iif(count(*) = ${ROWS_PER_STEP}, max(room_key), NULL) FROM examined),
        (SELECT room_key FROM ${rooms} LIMIT 1 OFFSET ${roomsPerStep})) AS nextRoom`.first();
}

/**
 * Finds the stream positions of a user's latest notifications, newest first. Once there are enough,
 * the remaining rooms are examined only for newer ones.
 */
export async function findNotifications(
  db: Database,
  userKey: number,
  choices: Choices,
): Promise<number[]> {
  let latest: number[] = [];
  let fromRoom: number | undefined = 0;
  while (fromRoom !== undefined) {
    const after = latest[choices.limit - 1] ?? choices.after ?? 0;
    const step: Step | undefined = await db.run(
      examineRooms(userKey, choices, { fromRoom, after }),
    );
    const found = JSON.parse(step?.found ?? "[]") as number[];
    latest = [...new Set([...latest, ...found])].sort((a, b) => b - a).slice(0, choices.limit);
    fromRoom = step?.nextRoom ?? undefined;
  }
  return latest;
}

export interface NotificationView extends EventView, Budgeted {
  /** The push actions, as a JSON array. */
  actions: string;
  read: number;
}

/** Reads as many of the notifications at these positions as fit in a page, newest first. */
export function viewNotifications(
  viewer: Viewer,
  positions: readonly number[],
  limit: number,
): Query<{ taken: NotificationView[]; hasMore: boolean }> {
  if (positions.length === 0) return known({ taken: [], hasMore: false });
  const { userKey } = viewer;
  const [inRoom, inThread] = [sql`''`, sql`n.thread_id`].map((threadId) =>
    readPosition(userKey, sql`e.room_key`, threadId),
  );
  const page = withinBudget(
    sql`SELECT value AS event_key FROM ${each(positions)}`,
    sql`ORDER BY event_key DESC`,
  );
  return sql`
    SELECT ${viewColumns(viewer)}, page.overBudget, e.event_key <= max(${inRoom}, ${inThread}) AS read,
      n.actions -> (abs(${outcomeFor(userKey, sql`n`)}) - 1) AS actions
    FROM ${page} AS page CROSS JOIN events AS e USING (event_key)
    CROSS JOIN notifications AS n ON n.room_key = e.room_key AND ${ANY_KIND} AND n.position = e.event_key
    ORDER BY e.event_key DESC`
    .all<NotificationView>()
    .andThen(async (found, db) => {
      const { taken, hasMore } = takePage(found, limit);
      const { rows, next } = await fillInFirst(db, taken);
      return { taken: rows, hasMore: hasMore || next !== undefined };
    });
}
