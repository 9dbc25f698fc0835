import { ADMIN_LIMITS } from "../platform/limits/admin.ts";
import { countOf } from "./count.ts";
import { Query, sql, together } from "./sql.ts";
import { HEAD } from "./stream.ts";

export interface ActivityDay {
  day: number;
  messages: number;
  databaseBytes: number;
}

const COUNTED_TO = sql`coalesce((SELECT counted_to FROM activity ORDER BY day DESC LIMIT 1), 0)`;

const NEXT_STOP = sql`min(${HEAD}, ${COUNTED_TO} + ${ADMIN_LIMITS.activitySpan})`;

/** Keys follow the stream, so this reads only what has come since the last count. */
const NEW_MESSAGES = sql`
  SELECT count(*) AS total FROM events
  WHERE event_key > ${COUNTED_TO} AND event_key <= ${NEXT_STOP}
    AND type IN ('m.room.message', 'm.room.encrypted') AND backfill_offset = 0`;

export const countNewMessages = (): Query<number> => countOf(NEW_MESSAGES);

/** Adds the new messages to a day, and drops the days that are too old to chart. */
export const addActivity = (day: number, databaseBytes: number): Query<unknown> =>
  together([
    sql`INSERT INTO activity (day, messages, counted_to, database_bytes)
        VALUES (${day}, (${NEW_MESSAGES}), ${NEXT_STOP}, ${databaseBytes})
        ON CONFLICT DO UPDATE SET messages = messages + excluded.messages,
          counted_to = excluded.counted_to, database_bytes = excluded.database_bytes`.changes(),
    sql`DELETE FROM activity WHERE day <= ${day - ADMIN_LIMITS.activityDays}`.changes(),
  ]);

export const listActivity = (): Query<ActivityDay[]> =>
  sql`SELECT day, messages, database_bytes AS databaseBytes FROM activity ORDER BY day`.all();

export const readDatabaseBytes = (): Query<number> =>
  new Query([sql`SELECT 1`], ([result]) => result?.meta.size_after ?? 0);

export const countOccupiedRooms = (): Query<number> =>
  countOf(sql`SELECT count(*) AS total FROM rooms WHERE EXISTS (
    SELECT 1 FROM memberships WHERE room_key = rooms.room_key AND membership = 'join')`);
