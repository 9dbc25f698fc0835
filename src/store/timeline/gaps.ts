// The history that a room lacks. A gap is a run of events of unknown length, which backfill
// shortens from its newest end. An event that backfill saw but could not verify is left behind as a
// single hole, whose history position is kept free. Syncs read neither table: `events.follows_gap`
// marks for good where a timeline is limited.
import type { RoomEvent } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { each, inChunks, type Query, sql, type Sql } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { keyOfRoom, slot, type Slot } from "../room/commit.ts";
import { type HistoryPoint, inOrderOf, isOnPage, orderOf, type Page } from "./timelines.ts";

/** Bounds a gap's row. A sound graph never has this many branches open at once. */
export const LONGEST_FRONTIER = 200;

/** History that is missing from just before a stream position. */
export interface Gap {
  position: Slot;
  /** The backfill offset of the oldest event fetched so far. */
  filledTo: number;
  /** The newest of the missing events. */
  frontier: EventId[];
  /** The depth of the event after the gap, and when that event arrived. */
  ceiling: number;
  openedAt: number;
}

/**
 * Whether an event belongs in a gap or before it, and so is neither new nor part of a later gap.
 * Depth alone is not enough: a sender chooses it, and one very deep event would make all others
 * old.
 */
export const predates = ({ pdu }: RoomEvent, gap: Gap | undefined): boolean =>
  gap !== undefined && pdu.depth < gap.ceiling && pdu.origin_server_ts <= gap.openedAt;

/** Saves a gap, or deletes it if its frontier is empty. */
export function putGap(
  roomId: RoomId,
  { position, filledTo, frontier, ceiling, openedAt }: Gap,
): Query<unknown> {
  const place = slot(sql`${position}`);
  return frontier.length === 0
    ? sql`DELETE FROM gaps WHERE room_key = ${keyOfRoom(roomId)} AND position = ${place}`.changes()
    : sql`INSERT OR REPLACE INTO gaps (room_key, position, filled_to, frontier, ceiling, opened_at)
          VALUES (${keyOfRoom(roomId)}, ${place}, ${filledTo}, ${JSON.stringify(frontier)},
            ${ceiling}, ${openedAt})`.changes();
}

/** Selects the first `Gap` that meets a condition, as JSON. */
const firstGap = (roomId: RoomId, condition: Sql, order: Sql): Sql => sql`
  SELECT json_object('position', position, 'filledTo', filled_to, 'frontier', json(frontier),
    'ceiling', ceiling, 'openedAt', opened_at) AS gap
  FROM gaps WHERE room_key = ${keyOfRoom(roomId)} AND ${condition} ORDER BY position ${order} LIMIT 1`;

const parseGap = (json: string | null | undefined): Gap | undefined =>
  json ? (JSON.parse(json) as Gap) : undefined;

const findLatestGap = (roomId: RoomId, condition: Sql): Query<Gap | undefined> =>
  firstGap(roomId, condition, sql`DESC`)
    .first<{ gap: string }>()
    .map((row) => parseGap(row?.gap));

/** The latest gap that is not after a stream position. */
export const findGap = (roomId: RoomId, upTo = FOREVER): Query<Gap | undefined> =>
  findLatestGap(roomId, sql`position <= ${upTo}`);

/** The latest gap in the history from before this server last came into the room. */
export const findGapBeforeJoin = (roomId: RoomId): Query<Gap | undefined> =>
  findLatestGap(
    roomId,
    sql`position <= (SELECT since FROM room_servers
      WHERE room_key = ${keyOfRoom(roomId)} AND server_name = (SELECT name FROM server))`,
  );

/** The server that sent the event after a gap, if it is still in the room. */
export const findServerAfterGap = (roomId: RoomId, position: number): Query<string | undefined> =>
  sql`SELECT server_name AS name FROM events AS e CROSS JOIN room_servers AS s
        ON s.room_key = e.room_key AND server_name = substr(sender, instr(sender, ':') + 1)
      WHERE e.room_key = ${keyOfRoom(roomId)} AND position = ${position} AND backfill_offset = 0
        AND joined > 0`
    .first<{ name: string }>()
    .map((row) => row?.name);

/**
 * Whether a stream position holds the first event that we have of the room, which is our first
 * join.
 */
export const isFirstInRoom = (roomId: RoomId, position: number): Query<boolean> =>
  sql`SELECT 1 WHERE NOT EXISTS (
        SELECT 1 FROM events INDEXED BY events_in_history
        WHERE room_key = ${keyOfRoom(roomId)} AND position < ${position})`.exists();

/** The unverified events that a page looks at, and the first and longest waits to try one again. */
const UNVERIFIED_PER_PAGE = 500;
const UNVERIFIED_RETRY_MS = 15_000;
const LONGEST_UNVERIFIED_RETRY_MS = 86_400_000;

/** An event's ID, and the history position that is kept free for it. */
export interface UnverifiedEventPoint extends HistoryPoint {
  id: EventId;
}

export const insertUnverified = (
  roomId: RoomId,
  events: readonly UnverifiedEventPoint[],
): Query<unknown> =>
  inChunks(
    events,
    (rows) => sql`
      INSERT OR REPLACE INTO unverified_events (room_key, position, backfill_offset, event_id, retry_at)
      SELECT ${keyOfRoom(roomId)}, value ->> 'position', value ->> 'offset', value ->> 'id', ${Date.now()}
      FROM ${rows}`,
  );

/** Selects the unverified events on a page that were due for another try by a time, as JSON. */
const unverifiedOn = (roomId: RoomId, page: Page, time: number): Sql => sql`
  SELECT json_group_array(json_object('id', event_id, 'position', position, 'offset', backfill_offset))
  FROM (
    SELECT * FROM unverified_events
    WHERE room_key = ${keyOfRoom(roomId)} AND ${isOnPage(sql`position, backfill_offset`, page)}
    ORDER BY position ${orderOf(page)}, backfill_offset ${orderOf(page)} LIMIT ${UNVERIFIED_PER_PAGE})
  WHERE retry_at < ${time}`;

const isAmong = (roomId: RoomId, events: readonly HistoryPoint[]): Sql => sql`
  room_key = ${keyOfRoom(roomId)} AND (position, backfill_offset) IN (
    SELECT value ->> 'position', value ->> 'offset' FROM ${each(events)})`;

/** This is `backOff` in SQL, since each row has its own count. The shift is capped against overflow. */
export const postponeUnverified = (
  roomId: RoomId,
  events: readonly HistoryPoint[],
): Query<unknown> =>
  sql`UPDATE unverified_events SET retries = retries + 1, retry_at = ${Date.now()}
        + min(${UNVERIFIED_RETRY_MS} << min(retries, 20), ${LONGEST_UNVERIFIED_RETRY_MS})
      WHERE ${isAmong(roomId, events)}`.changes();

export const deleteUnverified = (roomId: RoomId, events: readonly HistoryPoint[]): Query<unknown> =>
  sql`DELETE FROM unverified_events WHERE ${isAmong(roomId, events)}`.changes();

/** The first of the missing history that a page would come to. */
export interface Missing {
  gap: Gap | undefined;
  unverified: UnverifiedEventPoint[];
  /** When the request began. What its own backfill fails to verify is left for a later request. */
  askedAt: number;
}

/** Finds the first gap that a page would reach if it had no limit, and its unverified events in order. */
export function readMissing(roomId: RoomId, page: Page, askedAt = Date.now()): Query<Missing> {
  const gap = firstGap(roomId, isOnPage(sql`position, filled_to - 1`, page), orderOf(page));
  return sql`SELECT (${gap}) AS gap, (${unverifiedOn(roomId, page, askedAt)}) AS unverified`
    .first<{ gap: string | null; unverified: string }>()
    .map((row) => {
      const unverified = JSON.parse(row?.unverified ?? "[]") as UnverifiedEventPoint[];
      unverified.sort(inOrderOf(page.direction));
      return { gap: parseGap(row?.gap), unverified, askedAt };
    });
}
