import { DAY_MS } from "../../platform/durations.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { Database } from "../database/database.ts";
import { Query, type Sql, sql, together } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import { sumOver } from "../database/table-scans.ts";

/** How many stream positions one count of activity covers. */
const ACTIVITY_SPAN = 10_000;
/** The most people who are counted as online. */
const MOST_ONLINE = 10_000;
/** A message's audience is judged by the latest events' busiest rooms, up to so many members each. */
const SAMPLE = { events: 2000, rooms: 10, members: 1000 };

export interface ActivityDay {
  day: number;
  messages: number;
  databaseBytes: number;
  /** How many people were online, added up over the times that upkeep looked. */
  online: number;
  looks: number;
}

const IS_MESSAGE = sql`type IN ('m.room.message', 'm.room.encrypted') AND backfill_offset = 0`;

const online = (): Sql => sql`
  SELECT count(*) AS online FROM (
    SELECT until FROM sync_leases ORDER BY serial DESC LIMIT ${MOST_ONLINE}) WHERE until > ${Date.now()}`;

export const countOnline = (): Query<number> =>
  online()
    .first<{ online: number }>()
    .map((row) => row?.online ?? 0);

const LAST_DAY = sql`(SELECT max(day) FROM activity)`;

const COUNTED_TO = sql`coalesce((SELECT counted_to FROM activity ORDER BY day DESC LIMIT 1), 0)`;

/** A span begins at the next event, since a recovery or an import makes the stream leap by many spans. */
const NEXT_STOP = sql`min(${HEAD}, ${ACTIVITY_SPAN} + coalesce(
  (SELECT min(event_key) - 1 FROM events WHERE event_key > ${COUNTED_TO}), ${HEAD}))`;

/**
 * The messages since the last count, by day. Event keys follow the stream, so only new events are
 * read. Another server's clock may be wrong, so each day is clamped between the last count's and
 * today. Messages from well before that, such as an import's, are no news and are left out.
 */
const newMessages = (today: number): Sql => sql`
  SELECT max(coalesce(${LAST_DAY}, ${today}),
      min(${today}, CAST(sent_at / ${DAY_MS} AS INTEGER))) AS day, count(*) AS messages
  FROM events WHERE event_key > ${COUNTED_TO} AND event_key <= ${NEXT_STOP}
    AND ${IS_MESSAGE} AND sent_at >= (coalesce(${LAST_DAY}, ${today}) - 1) * ${DAY_MS}
  GROUP BY 1`;

export const countNewMessages = (today: number): Query<Pick<ActivityDay, "day" | "messages">[]> =>
  newMessages(today).all();

/**
 * Adds the next new messages to their days, drops the days that are too old to chart, and says
 * whether there are more to count.
 */
export const addActivity = (day: number, databaseBytes: number): Query<boolean> =>
  together([
    sql`INSERT INTO activity (day, messages, counted_to, database_bytes)
        SELECT day, messages, ${COUNTED_TO}, ${databaseBytes} FROM (${newMessages(day)}) WHERE TRUE
        ON CONFLICT DO UPDATE SET messages = messages + excluded.messages`.changes(),
    sql`INSERT INTO activity (day, messages, counted_to, database_bytes, online, looks)
        VALUES (${day}, 0, ${NEXT_STOP}, ${databaseBytes}, (${online()}), 1)
        ON CONFLICT DO UPDATE SET online = online + excluded.online, looks = looks + 1,
          counted_to = excluded.counted_to, database_bytes = excluded.database_bytes`.changes(),
    sql`DELETE FROM activity WHERE day <= ${day - ADMIN_LIMITS.activityDays}`.changes(),
    sql`SELECT 1 WHERE ${COUNTED_TO} < ${HEAD}`.exists(),
  ]).map(([, , , more]) => more);

export const listActivity = (): Query<ActivityDay[]> =>
  sql`SELECT day, messages, database_bytes AS databaseBytes, online, looks
      FROM activity ORDER BY day`.all();

/** For the average recent message, how many of its room's local members have synced since a time. */
export const measureAudience = (since: number): Query<number> =>
  sql`SELECT total(messages * (
          SELECT count(*) FROM (
            SELECT user_key FROM memberships WHERE room_key = busy.room_key AND membership = 'join'
            LIMIT ${SAMPLE.members})
          CROSS JOIN sync_leases USING (user_key) WHERE until > ${since})) / sum(messages) AS readers
      FROM (
        SELECT room_key, count(*) AS messages FROM (
          SELECT room_key, type, backfill_offset FROM events
          ORDER BY event_key DESC LIMIT ${SAMPLE.events})
        WHERE ${IS_MESSAGE} GROUP BY room_key ORDER BY messages DESC LIMIT ${SAMPLE.rooms}) AS busy`
    .first<{ readers: number | null }>()
    .map((row) => row?.readers ?? 0);

export const readDatabaseBytes = (): Query<number> =>
  new Query([sql`SELECT 1`], ([result]) => result?.meta.size_after ?? 0);

export const countOccupiedRooms = (db: Database): Promise<Record<"rooms", number>> =>
  sumOver(
    db,
    { from: sql`rooms`, key: ["room_key"], rows: PAGE_LIMITS.rowsScanned },
    (slice) => sql`
    SELECT count(*) AS rooms FROM ${slice} AS r WHERE EXISTS (
      SELECT 1 FROM memberships WHERE room_key = r.room_key AND membership = 'join')`,
  );
