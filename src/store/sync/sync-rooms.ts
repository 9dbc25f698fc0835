import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import type { Membership } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { changedAfter } from "../database/headroom.ts";
import {
  NO_ROOM_POSITIONS,
  positionInSql,
  type RoomPositions,
} from "../database/room-positions.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";
import { FOREVER, HEAD } from "../database/stream.ts";
import { jsonOf } from "../room/event-json.ts";
import { encryptedSince } from "../room/partial-state.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { shorterOf } from "../timeline/bounded-reads.ts";
import { blocksInvites } from "../users/account-data.ts";

/** A room, with one user's membership of it. */
export interface SyncRoom {
  roomKey: number;
  roomId: RoomId;
  /**
   * The stream positions of the room's latest change of any kind, to its state and to its timeline.
   */
  position: number;
  statePosition: number;
  eventPosition: number;
  bumpPosition: number;
  /**
   * The position of the last deletion, or change of ignored users, that may have altered unread
   * counts.
   */
  recountPosition: number;
  /** The latest position and expiry among the room's sticky events. News does not advance them. */
  stickyPosition: number;
  stickyUntil: number;
  /** 1 while the room has partial state, and the position at which that last became whole, or 0. */
  isPartial: number;
  wholeAt: number;
  joinedCount: number;
  invitedCount: number;
  membership: Membership;
  /** The key, stream position and sender of the user's latest member event. */
  memberKey: number;
  memberPosition: number;
  memberSender: UserId;
  joinedSince: number;
  joinedUntil: number;
  forgotten: number;
  /** The size of the stripped state that another server sent with an invite or a knock. */
  strippedBytes: number;
  /** Whether the room has a name or, failing that, a canonical alias. */
  namedBy: "name" | "alias" | null;
}

const NAMED_BY = sql`(
  SELECT naming.value FROM json_each('{"m.room.name": "name", "m.room.canonical_alias": "alias"}') AS naming
  CROSS JOIN room_state AS s ON ${inForce({
    roomKey: sql`r.room_key`,
    type: sql`naming.key`,
    stateKey: sql`''`,
    at: sql`${NOW}`,
  })}
  WHERE ${jsonOf(sql`s.event_key`)} ->> ('$.content.' || naming.value) != '' LIMIT 1)`;

const ignoresChangedAt = (userKey: Sql): Sql => sql`coalesce((
  SELECT changed_at FROM account_data
  WHERE user_key = ${userKey} AND room_id = '' AND type = 'm.ignored_user_list'), 0)`;

/** The columns of a `SyncRoom`, for a row `m` of memberships and its room `r`. */
export const SYNC_ROOM_COLUMNS = sql`
  r.room_key AS roomKey, r.room_id AS roomId, r.changed_at AS position, r.state_position AS statePosition,
  r.event_position AS eventPosition, r.bump_position AS bumpPosition,
  max(r.recount_position, ${ignoresChangedAt(sql`m.user_key`)}) AS recountPosition,
  r.sticky_position AS stickyPosition, r.sticky_until AS stickyUntil,
  r.partial_since IS NOT NULL AS isPartial, r.whole_at AS wholeAt,
  r.joined_count AS joinedCount, r.invited_count AS invitedCount, m.membership,
  m.event_key AS memberKey, m.position AS memberPosition, m.joined_since AS joinedSince,
  m.joined_until AS joinedUntil, m.forgotten, ${NAMED_BY} AS namedBy,
  coalesce(octet_length(m.stripped_state), 0) AS strippedBytes,
  (SELECT sender FROM events WHERE event_key = m.event_key) AS memberSender`;

/**
 * Decides whether to find a user's changed rooms by scanning the server's changed rooms, or the
 * user's memberships. The former include any with headroom, as the scan does. See `shorterOf`.
 */
export const shorterRoomList = (userKey: number, since: number): Sql =>
  shorterOf(
    {
      server: sql`SELECT 1 FROM rooms INDEXED BY rooms_by_position WHERE position > ${since}`,
      user: sql`SELECT 1 FROM memberships WHERE user_key = ${userKey}`,
    },
    SYNC_LIMITS.firstBatch.rows,
  );

/**
 * A table of room keys that includes all of the user's rooms that changed after a position, and
 * perhaps other people's. It is empty if `shorterRoomList` finds both lists too long.
 */
export const changedRoomKeys = (userKey: number, since: number): Sql => sql`(
  WITH rooms_start AS MATERIALIZED ${shorterRoomList(userKey, since)}
  SELECT room_key FROM rooms_start CROSS JOIN rooms INDEXED BY rooms_by_position
    ON position > iif(side = 'server', ${since}, NULL) AND changed_at > ${since}
  UNION ALL
  SELECT rooms.room_key FROM rooms_start CROSS JOIN memberships ON user_key = iif(side = 'user', ${userKey}, NULL)
  CROSS JOIN rooms ON rooms.room_key = memberships.room_key AND changed_at > ${since})`;

const changedData = (userKey: number, since: number): Sql => sql`
  SELECT room_id FROM account_data WHERE user_key = ${userKey} AND ${changedAfter(since)}`;

/**
 * The rooms that a sync wants: those changed after `since` and those in `also`, or else all of
 * them.
 */
export interface RoomChoice {
  userKey: number;
  since: number | undefined;
  /** A room with a position here has changed only if it has gone past that. */
  roomPositions?: RoomPositions;
  also?: readonly RoomId[];
}

/** The position that the client has reached in the room `r`. */
export const reachedInRoom = ({ since = 0, roomPositions = NO_ROOM_POSITIONS }: RoomChoice): Sql =>
  positionInSql(sql`r.room_key`, since, roomPositions);

/** If a sync names more rooms than this, it goes through all of the user's. */
const MOST_NAMED = 50;

/** Joins the changed rooms `r` to the user's memberships `m`, as far as one statement can. */
export function changedRooms(choice: RoomChoice): Sql {
  const { userKey, since = 0, also = [], roomPositions } = choice;
  const pastReached = sql`CROSS JOIN rooms AS r USING (room_key) WHERE r.changed_at > ${reachedInRoom(choice)}`;
  return sql`
  (SELECT room_key FROM ${changedRoomKeys(userKey, since)} ${roomPositions?.size ? pastReached : sql``}
   UNION
   SELECT room_key FROM (${changedData(userKey, since)} LIMIT ${SYNC_LIMITS.firstBatch.rows})
   CROSS JOIN rooms USING (room_id)
   ${also.length > 0 ? sql`UNION SELECT room_key FROM ${each(also.slice(0, MOST_NAMED))} CROSS JOIN rooms ON room_id = value` : sql``}
  ) AS changed
  CROSS JOIN memberships AS m ON m.user_key = ${userKey} AND m.room_key = changed.room_key
    AND (m.membership = 'join' OR m.position > ${since})
  CROSS JOIN rooms AS r ON r.room_key = m.room_key`;
}

const IS_NOT_BLOCKED_INVITE = sql`(m.membership != 'invite' OR NOT ${blocksInvites(sql`m.user_key`)})`;

/** Some of a user's rooms. If `next` is set, the rest have room keys above it. */
export interface RoomListing {
  rooms: SyncRoom[];
  next: number | undefined;
}

/**
 * Lists the changed rooms, or returns `next: 0` if all of the user's rooms must be scanned. That is
 * so if too much changed, or the ignored users did, which may alter every room's unread counts.
 */
function listChanged(choice: RoomChoice, since: number): Query<RoomListing> {
  const { userKey, also = [] } = choice;
  if (also.length > MOST_NAMED) return known({ rooms: [], next: 0 });
  return together([
    sql`SELECT ${SYNC_ROOM_COLUMNS} FROM ${changedRooms(choice)} WHERE ${IS_NOT_BLOCKED_INVITE}`.all<SyncRoom>(),
    sql`SELECT 1 FROM ${shorterRoomList(userKey, since)}
        WHERE side IS NULL OR ${ignoresChangedAt(sql`${userKey}`)} > ${since}
          OR (SELECT 1 FROM (${changedData(userKey, since)}) LIMIT 1 OFFSET ${SYNC_LIMITS.firstBatch.rows})`.exists(),
  ]).map(([rooms, hasMore]) => (hasMore ? { rooms: [], next: 0 } : { rooms, next: undefined }));
}

/** The last room key of the next page of a user's memberships, or no row if that page is short. */
const endOfMembershipPage = (userKey: number, afterKey: number, size: number): Sql => sql`(
  SELECT room_key FROM memberships WHERE user_key = ${userKey} AND room_key > ${afterKey}
  ORDER BY room_key LIMIT 1 OFFSET ${size - 1})`;

function listPage({ userKey, since, also = [] }: RoomChoice, afterKey: number): Query<RoomListing> {
  const end = endOfMembershipPage(userKey, afterKey, SYNC_LIMITS.roomsListedPerCall);
  const hasNews =
    since === undefined
      ? sql`TRUE`
      : sql`(m.membership = 'join' OR m.position > ${since}) AND (
          r.changed_at > ${since} OR ${ignoresChangedAt(sql`${userKey}`)} > ${since}
          OR r.room_id IN (SELECT value FROM ${each(also)} UNION ALL ${changedData(userKey, since)}))`;
  return together({
    rooms: sql`
      SELECT ${SYNC_ROOM_COLUMNS} FROM memberships AS m CROSS JOIN rooms AS r ON r.room_key = m.room_key
      WHERE m.user_key = ${userKey} AND m.room_key > ${afterKey} AND m.room_key <= coalesce(${end}, ${FOREVER})
        AND ${hasNews} AND ${IS_NOT_BLOCKED_INVITE}`.all<SyncRoom>(),
    next: sql`SELECT room_key FROM ${end}`
      .first<{ room_key: number }>()
      .map((row) => row?.room_key),
  });
}

/** The first step of listing a user's rooms, which belongs in the batch that reads the head. */
export const listSyncRooms = (choice: RoomChoice): Query<RoomListing> =>
  choice.since === undefined ? listPage(choice, 0) : listChanged(choice, choice.since);

/**
 * A room as it was at the head. A newer membership is left for the next sync, which will find it.
 */
export function asOf(head: number, room: SyncRoom): SyncRoom | [] {
  if (room.memberPosition <= head) return room;
  const wasJoined = room.joinedSince <= head && head < room.joinedUntil;
  return wasJoined ? { ...room, membership: "join", memberPosition: head } : [];
}

/** Reads the rest of a listing. It makes no call unless the user has many rooms. */
export async function finishListing(
  db: Database,
  choice: RoomChoice,
  { listing, head }: { listing: RoomListing; head: number },
): Promise<SyncRoom[]> {
  const rooms = [...listing.rooms];
  for (let { next } = listing; next !== undefined;) {
    const page: RoomListing = await db.run(listPage(choice, next));
    rooms.push(...page.rooms.flatMap((room) => asOf(head, room)));
    next = page.next;
  }
  return rooms;
}

/**
 * A table of windows from the client's position to the head, for some changed rooms that the user
 * was joined to throughout.
 */
export const ongoingWindows = (choice: RoomChoice & { since: number }, limit: number): Sql => sql`(
  SELECT r.room_key, ${reachedInRoom(choice)} AS after, ${HEAD} AS up_to
  FROM ${changedRooms({ ...choice, also: [] })}
  WHERE m.membership = 'join' AND m.joined_since <= ${choice.since} LIMIT ${limit})`;

/** For the encrypted rooms among these, the last position of the user's joined range before this one. */
export const listEarlierStays = (
  userId: UserId,
  rooms: readonly SyncRoom[],
): Query<Map<number, number>> =>
  rooms.length === 0
    ? known(new Map())
    : sql`SELECT value ->> 'roomKey' AS roomKey, (
            SELECT until - 1 FROM room_state
            WHERE room_key = value ->> 'roomKey' AND type = 'm.room.member' AND state_key = ${userId}
              AND since < value ->> 'joinedSince' AND +membership = 'join'
            ORDER BY since DESC LIMIT 1) AS position
          FROM ${each(rooms.map(({ roomKey, joinedSince }) => ({ roomKey, joinedSince })))}
          WHERE position IS NOT NULL AND ${encryptedSince(sql`value ->> 'roomKey'`)} IS NOT NULL`
        .all<{ roomKey: number; position: number }>()
        .map((rows) => new Map(rows.map(({ roomKey, position }) => [roomKey, position])));

export interface HeroCandidate {
  roomKey: number;
  userId: UserId;
  membership: Membership;
  since: number;
}

/** Lists each room's earliest members of each membership. */
export function listHeroCandidates(
  roomKeys: readonly number[],
  limit: number,
): Query<HeroCandidate[]> {
  if (roomKeys.length === 0) return known([]);
  return sql`
    SELECT room.value AS roomKey, kind.value AS membership,
      hero.value ->> 'userId' AS userId, hero.value ->> 'since' AS since
    FROM ${each(roomKeys)} AS room
    CROSS JOIN json_each('["join", "invite", "leave", "ban"]') AS kind
    CROSS JOIN json_each((
      SELECT json_group_array(json_object('userId', state_key, 'since', since)) FROM (
        SELECT state_key, since FROM room_state INDEXED BY room_state_in_force
        WHERE room_key = room.value AND membership = kind.value AND until = ${FOREVER}
        ORDER BY since LIMIT ${limit}))) AS hero`.all();
}
