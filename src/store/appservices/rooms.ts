// Reads the room data that application services may be interested in. Their namespaces are regexes,
// which SQL cannot match, so the callers filter it.
import { DELIVERY_LIMITS } from "../../platform/limits/delivery.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { RoomTies } from "../../protocol/appservices/appservice.ts";
import type { EventId, RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Receipt } from "../../protocol/receipts.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import type { RoomRange } from "../federation/outgoing.ts";
import { keyOfRoom } from "../room/commit.ts";
import { jsonOf } from "../room/event-json.ts";
import { listForMembers, type MemberPlace } from "../room/local-members.ts";
import type { Remainder } from "../database/table-scans.ts";
import { inForce } from "../room/room-state.ts";
import { ignoreUnreadable, readLocated } from "../segments/read.ts";
import type { FoundEvent } from "../segments/recall.ts";
import { locateIds } from "../segments/segments.ts";
import { fillInReadable } from "../timeline/moved-json.ts";
import { type EventView, viewColumns, viewMoved } from "../timeline/event-views.ts";

/**
 * The most members whose device lists are reported when an application service enters or leaves an
 * encrypted room.
 */
const MAX_MEMBERS_REPORTED = 2000;
/**
 * The most members that are read to find the application services that share a room with a user.
 */
const MAX_MEMBERS_READ = 50_000;

/** A local user was joined to a room between these stream positions. */
export interface MemberJoinedRange {
  userId: UserId;
  since: number;
  until: number;
}

export const listMemberJoinedRanges = (
  roomId: RoomId,
  after: number,
): Query<Remainder<MemberJoinedRange[]>> =>
  listForMembers<MemberPlace & (MemberJoinedRange | { since: null })>(
    { roomId, after },
    (slice) => sql`
      SELECT user_key AS userKey, m.position, user_id AS userId, s.since, s.until
      FROM ${slice} AS m LEFT JOIN users USING (user_key)
      LEFT JOIN room_state AS s ON s.room_key = m.room_key AND s.type = 'm.room.member'
        AND s.state_key = user_id AND +s.membership = 'join' AND +s.until > ${after}`,
  ).map((remainder) => async (db) => (await remainder(db)).filter((row) => row.since !== null));

export interface NewEvent {
  position: number;
  eventId: EventId;
  type: string;
  sender: UserId;
  /** The state key, if this is a member event. */
  target: UserId | null;
}

export type NewReceipt = Omit<Receipt, "threadId"> & { position: number; threadId: string };

/**
 * The first slice of new events and receipts in a range. An out-of-band event, such as an invite to
 * another server's room, is outside the timeline and is found through its membership.
 */
export function readNewEventsAndReceipts(
  { roomId, after, upTo }: RoomRange,
  wanted: { receipts: boolean },
): Query<{ events: NewEvent[]; outOfBand: NewEvent[]; receipts: NewReceipt[] }> {
  const within = sql`t.room_key = ${keyOfRoom(roomId)} AND t.position > ${after} AND t.position <= ${upTo}`;
  const slice = sql`ORDER BY t.position LIMIT ${DELIVERY_LIMITS.itemsPerSlice}`;
  const columns = sql`t.position, event_id AS eventId, type, sender,
    iif(type = 'm.room.member', state_key, NULL) AS target`;
  return together({
    events: sql`SELECT ${columns} FROM events AS t INDEXED BY events_in_history
                WHERE ${within} AND backfill_offset = 0 ${slice}`.all<NewEvent>(),
    outOfBand: sql`
      SELECT ${columns} FROM memberships AS t INDEXED BY memberships_by_room
      CROSS JOIN events AS e ON e.event_key = t.event_key
      WHERE ${within} AND t.membership IN ('invite', 'knock', 'leave', 'ban')
        AND stripped_state IS NOT NULL ${slice}`.all<NewEvent>(),
    receipts: wanted.receipts
      ? sql`SELECT position, user_id AS userId, type, event_id AS eventId, thread_id AS threadId, ts
            FROM receipts AS t INDEXED BY receipts_by_position WHERE ${within} ${slice}`.all<NewReceipt>()
      : known([]),
  });
}

/** The users who have been joined to a room, or invited to it, since a position. */
export const listMembersSince = (roomId: RoomId, after: number): Query<UserId[]> =>
  sql`SELECT DISTINCT state_key AS userId FROM room_state INDEXED BY room_state_in_force
      WHERE room_key = ${keyOfRoom(roomId)} AND membership IN ('join', 'invite') AND until > ${after}
      LIMIT ${MAX_MEMBERS_REPORTED}`
    .all<{ userId: UserId }>()
    .map((rows) => rows.map(({ userId }) => userId));

export interface AppserviceEvent extends EventView {
  /** For an invite, the events of its `invite_room_state`, as a JSON array. */
  inviteState: string | null;
}

export const NOBODY = { userId: "" as UserId, userKey: 0, deviceKey: 0 };

export function viewAppserviceEvents(
  ids: readonly string[],
  strippedTypes: readonly string[],
): Query<Map<string, AppserviceEvent>> {
  if (ids.length === 0) return known(new Map());
  const shown = inForce({
    roomKey: sql`e.room_key`,
    type: sql`part.value`,
    stateKey: sql`iif(part.value = 'm.room.member', e.sender, '')`,
    at: sql`e.position`,
  });
  const stored = sql`
    SELECT ${viewColumns(NOBODY)},
      iif(e.type = 'm.room.member' AND ${jsonOf(sql`e.event_key`)} ->> '$.content.membership' = 'invite',
        coalesce(
          (SELECT stripped_state FROM users CROSS JOIN memberships AS m USING (user_key)
           WHERE user_id = e.state_key AND m.room_key = e.room_key AND m.event_key = e.event_key),
          (SELECT json_group_array(json(${jsonOf(sql`s.event_key`)}))
           FROM ${each([...strippedTypes, "m.room.member"])} AS part
           CROSS JOIN room_state AS s ON ${shown})),
        NULL) AS inviteState
    FROM ${each(ids)} AS wanted CROSS JOIN events AS e ON e.event_id = wanted.value`;
  return together([stored.all<AppserviceEvent>(), locateIds(ids)]).andThen(
    async ([rows, located], db) => {
      const found: FoundEvent[] = [];
      for (const some of Map.groupBy(located, ({ segment }) => segment.folder).values())
        found.push(...((await readLocated(db.bucket, some).catch(ignoreUnreadable)) ?? []));
      const moved = await db.run(
        viewMoved(
          NOBODY,
          found.map(({ event }) => event),
        ),
      );
      const views = [...rows, ...moved.map((view) => ({ ...view, inviteState: null }))];
      return new Map((await fillInReadable(db, views)).map((view) => [view.id, view]));
    },
  );
}

/**
 * Reads the rows that belong to each of some items, in as many calls as that takes, until it has
 * `most`. `select` is given a table `item`, and gives each row its item's `key` as `turn`. It must
 * keep the table's order, and begin the rows of the item whose key is 0 after `last`.
 */
async function listForEach<Row>(
  db: Database,
  items: readonly unknown[],
  select: (items: Sql, last: Row | undefined) => Sql,
  most = Infinity,
): Promise<Row[]> {
  const size = PAGE_LIMITS.rowsScanned;
  const rows: Row[] = [];
  let last: (Row & { turn: number }) | undefined;
  for (let start = 0; start < items.length && rows.length < most; start += last?.turn ?? size) {
    const some = sql`${each(items.slice(start, start + size))} AS item`;
    const page = await db.run(
      sql`${select(some, last)} LIMIT ${size}`.all<Row & { turn: number }>(),
    );
    rows.push(...page);
    last = page[size - 1];
  }
  return rows;
}

/** Where an item's rows begin in `listForEach`: after the last one read, or else after `lowest`. */
const resumeAt = <Value extends string | number>(last: Value | undefined, lowest: Value): Sql =>
  sql`iif(item.key = 0, ${last ?? lowest}, ${lowest})`;

/**
 * The rooms in which any of these users has one of these memberships, with their aliases and local
 * members. `present` lists which of the users are in each.
 */
export async function listRoomTies(
  db: Database,
  userIds: readonly UserId[],
  memberships: readonly string[],
): Promise<(RoomTies & { present: UserId[] })[]> {
  type Row<Id> = { roomKey: number; id: Id };
  const memberRows = await listForEach<Row<UserId> & { roomId: RoomId }>(
    db,
    userIds.flatMap((userId) => memberships.map((membership) => ({ userId, membership }))),
    (items, last) => sql`
      SELECT item.key AS turn, room_key AS roomKey, room_id AS roomId, s.state_key AS id
      FROM ${items} CROSS JOIN room_state AS s INDEXED BY room_state_by_member
      CROSS JOIN rooms USING (room_key)
      WHERE s.state_key = item.value ->> 'userId' AND s.membership IS NOT NULL
        AND s.membership = item.value ->> 'membership' AND s.until = ${FOREVER}
        AND s.room_key > ${resumeAt(last?.roomKey, 0)}`,
  );
  const rooms = new Map(memberRows.map(({ roomKey, roomId }) => [roomKey, roomId]));
  const [aliases, members] = await Promise.all([
    listForEach<Row<RoomAlias>>(
      db,
      [...rooms.keys()],
      (items, last) => sql`
        SELECT item.key AS turn, room_key AS roomKey, alias AS id
        FROM ${items} CROSS JOIN aliases INDEXED BY aliases_by_room
        WHERE room_key = item.value AND alias > ${resumeAt<string>(last?.id, "")}`,
    ),
    listForEach<Row<UserId> & MemberPlace>(
      db,
      [...rooms.keys()],
      (items, last) => sql`
        SELECT item.key AS turn, room_key AS roomKey, user_id AS id, position, user_key AS userKey
        FROM ${items} CROSS JOIN memberships INDEXED BY memberships_by_room
        CROSS JOIN users USING (user_key)
        WHERE room_key = item.value AND membership = 'join'
          AND (position, user_key) > (${resumeAt(last?.position, 0)}, ${resumeAt(last?.userKey, 0)})`,
      MAX_MEMBERS_READ,
    ),
  ]);
  const byRoom = <Id>(rows: Row<Id>[]): ((roomKey: number) => Id[]) => {
    const groups = Map.groupBy(rows, ({ roomKey }) => roomKey);
    return (roomKey) => groups.get(roomKey)?.map(({ id }) => id) ?? [];
  };
  const [aliasesOf, membersOf, presentIn] = [byRoom(aliases), byRoom(members), byRoom(memberRows)];
  return Array.from(rooms, ([roomKey, roomId]) => ({
    roomId,
    aliases: aliasesOf(roomKey),
    members: membersOf(roomKey),
    present: presentIn(roomKey),
  }));
}
