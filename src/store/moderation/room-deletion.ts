// Deletes a room from every table. All that outlasts a purge for a while is each local user's last
// member event, held as for a room that the server is not in, so that their clients hear of it.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { changeAt } from "../database/headroom.ts";
import { each, type Query, Sql, sql, together } from "../database/sql.ts";
import { advanceStream, HEAD } from "../database/stream.ts";
import { type Cursor, readSlice, scan, type Table } from "../database/table-scans.ts";
import { keyOfRoom } from "../room/commit.ts";
import { deleteEventJson } from "../room/event-json.ts";
import { forgetInSearch } from "../room/search-removals.ts";
import { wakeUsers } from "../server/due-wakes.ts";

const LEAVES_PER_STEP = 20;
const MEMBERS_PER_STEP = 500;
const ROWS_PER_STEP = 2000;
const EVENTS_PER_STEP = 500;

const IS_MEMBER = sql`membership IN ('join', 'invite', 'knock')`;

const membershipsIn = (roomId: RoomId, wanted: Sql, rows: number): Table => ({
  from: sql`memberships INDEXED BY memberships_by_room`,
  where: sql`room_key = ${keyOfRoom(roomId)} AND ${wanted}`,
  key: ["membership", "position", "user_key"],
  rows,
});

/** The next page of local users who are joined to the room, are invited to it or have knocked. */
export const listLocalMembers = (
  roomId: RoomId,
  after: Cursor | undefined,
): Query<{ next: Cursor | undefined; result: { userId: UserId; membership: string }[] }> =>
  readSlice(membershipsIn(roomId, IS_MEMBER, LEAVES_PER_STEP), after, (slice) =>
    sql`SELECT user_id AS userId, membership FROM ${slice} CROSS JOIN users USING (user_key)`.all(),
  );

/** Marks the room as one that this server is not in, though its rows are still to be deleted. */
export function emptyRoom(roomId: RoomId, revision: string): Query<unknown> {
  const room = keyOfRoom(roomId);
  return together([
    sql`DELETE FROM room_servers WHERE room_key = ${room}`.changes(),
    sql`DELETE FROM room_state WHERE room_key = ${room}
          AND type IN ('m.room.history_visibility', 'm.room.join_rules')`.changes(),
    sql`UPDATE rooms SET revision = ${revision}, extremities = '[]', state_position = 0,
          event_position = 0, bump_position = 0, joined_count = 0, invited_count = 0, published = 0,
          partial_since = NULL
        WHERE room_id = ${roomId}`.changes(),
  ]);
}

/** Ends the next past members' access to an emptied room. Returns where to continue. */
export function revokeMemberAccess(roomId: RoomId, after?: Cursor): Query<Cursor | undefined> {
  const room = keyOfRoom(roomId);
  return readSlice(membershipsIn(roomId, sql`TRUE`, MEMBERS_PER_STEP), after, (slice) => {
    const [users, events] = [
      sql`SELECT user_key FROM ${slice}`,
      sql`SELECT event_key FROM ${slice}`,
    ];
    return together([
      sql`DELETE FROM account_data WHERE user_key IN (${users}) AND room_id = ${roomId}`.changes(),
      wakeUsers(users),
      deleteDeltasOf(events),
      forgetInSearch(events),
      advanceStream(),
      sql`UPDATE events SET outcome = 'out-of-band', relay = 0, position = NULL, backfill_offset = NULL,
            follows_gap = 0, state_base = NULL, state_deltas = NULL, visibility = NULL,
            sender_member = NULL, replaces = NULL, redacted_by = NULL
          WHERE event_key IN (${events})`.changes(),
      // A member whose leave event was refused is removed all the same.
      sql`UPDATE memberships SET position = iif(${IS_MEMBER}, ${HEAD}, position),
            membership = iif(${IS_MEMBER}, 'leave', membership), joined_since = 0, joined_until = 0,
            forgotten = 1, stripped_state = '[]', via = NULL
          WHERE user_key IN (${users}) AND room_key = ${room}`.changes(),
      sql`UPDATE rooms SET ${changeAt(HEAD)} WHERE room_id = ${roomId}`.changes(),
    ]);
  }).map(({ next }) => next);
}

/**
 * The tables to purge. They are read from the schema, so any table with a `room_key` is included.
 */
export const listRoomTables = (): Query<string[]> =>
  sql`WITH own AS MATERIALIZED (
        SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '_cf_*'
          AND name NOT GLOB 'sqlite_*'
          AND name NOT IN ('rooms', 'events', 'memberships', 'segments'))
      SELECT own.name FROM own CROSS JOIN pragma_table_info(own.name) AS field
      WHERE field.name = 'room_key'`
    .all<{ name: string }>()
    .map((rows) => rows.map(({ name }) => name));

/** Deletes some of the room's rows from each of those tables, and lists the ones that may have more. */
export const deleteRoomRows = (roomId: RoomId, tables: readonly string[]): Query<string[]> =>
  together(
    tables.map((table) =>
      sql`DELETE FROM ${new Sql(`"${table}"`, [])}
          WHERE room_key = ${keyOfRoom(roomId)} LIMIT ${ROWS_PER_STEP}`.changes(),
    ),
  ).map((counts) => tables.filter((_, index) => (counts[index] ?? 0) >= ROWS_PER_STEP));

/**
 * The next events to delete: all but each local member's last member event or, with `onlyMessages`,
 * all but state events.
 */
export async function listEventsToDelete(
  db: Database,
  roomId: RoomId,
  { onlyMessages = false } = {},
): Promise<number[]> {
  const room = keyOfRoom(roomId);
  const inHistory: Table = {
    from: sql`events INDEXED BY events_in_history`,
    where: sql`room_key = ${room} AND position IS NOT NULL`,
    key: ["position", "backfill_offset"],
    rows: onlyMessages ? PAGE_LIMITS.rowsScanned : EVENTS_PER_STEP,
  };
  const outside: Table = {
    from: sql`events INDEXED BY events_outside_history`,
    where: sql`room_key = ${room} AND position IS NULL`,
    key: ["event_key"],
    rows: PAGE_LIMITS.rowsScanned,
  };
  const isToBeDeleted = onlyMessages
    ? sql`state_key IS NULL`
    : sql`NOT EXISTS (
        SELECT 1 FROM users CROSS JOIN memberships AS m USING (user_key)
        WHERE user_id = e.state_key AND m.room_key = e.room_key AND m.event_key = e.event_key)`;
  const listIn = (slice: Sql): Query<{ key: number }[]> =>
    sql`SELECT event_key AS key FROM ${slice} AS e WHERE ${isToBeDeleted} LIMIT ${EVENTS_PER_STEP}`.all();
  const keys: number[] = [];
  for (const table of [inHistory, outside]) {
    for await (const found of scan(db, table, listIn)) {
      keys.push(...found.map(({ key }) => key));
      if (keys.length >= EVENTS_PER_STEP) return keys.slice(0, EVENTS_PER_STEP);
    }
  }
  return keys;
}

const deleteDeltasOf = (keys: Sql): Query<unknown> =>
  sql`DELETE FROM state_deltas WHERE delta_key IN (
        SELECT layer.value FROM events CROSS JOIN json_each(events.state_deltas) AS layer
        WHERE event_key IN (${keys}))`.changes();

const deleteEventsIn = (keys: Sql): Query<unknown> =>
  together([
    deleteDeltasOf(keys),
    deleteEventJson(keys),
    // This writes rows, so it follows the deletion of the JSON, which frees space in a full
    // database.
    forgetInSearch(keys),
    sql`DELETE FROM events WHERE event_key IN (${keys})`.changes(),
  ]);

export const deleteEvents = (keys: readonly number[]): Query<unknown> =>
  deleteEventsIn(sql`SELECT value FROM ${each(keys)}`);

/** Deletes some of what a purge left, and says whether there is more. */
export function deleteEmptiedRoom(roomKey: Sql): Query<boolean> {
  const members = sql`memberships INDEXED BY memberships_by_room WHERE room_key = ${roomKey}`;
  const some = sql`${members} ORDER BY membership, position, user_key LIMIT ${MEMBERS_PER_STEP}`;
  return together([
    deleteEventsIn(sql`SELECT event_key FROM ${some}`),
    sql`DELETE FROM memberships
        WHERE user_key IN (SELECT user_key FROM ${some}) AND room_key = ${roomKey}`.changes(),
    sql`DELETE FROM rooms WHERE room_key = ${roomKey} AND NOT EXISTS (SELECT 1 FROM ${members})`.changes(),
    sql`SELECT 1 FROM ${members} LIMIT 1`.exists(),
  ]).map(([, , , more]) => more);
}
