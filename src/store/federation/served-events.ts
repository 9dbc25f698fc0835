// Reads of a room's events for other servers.
import { type Pdu, prevEventIds } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { findRoomRules, ROOM_VERSIONS, type RoomRules } from "../../protocol/room-versions.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { keyOfRoom } from "../room/commit.ts";
import { withAuthChain } from "../room/event-graph.ts";
import { bytesOf, jsonOf } from "../room/event-json.ts";
import { inForce, NOW } from "../room/room-state.ts";
import type { MovedEvent } from "../segments/format.ts";
import { readLocated } from "../segments/read.ts";
import { COLUMNS_OF_VALUE } from "../segments/recall.ts";
import { locateKeys } from "../segments/segments.ts";
import { type Budgeted, withinBudget } from "../timeline/page-budget.ts";

export interface EventRef {
  key: number;
  id: EventId;
}

export const listEventIds = (keys: readonly number[]): Query<EventId[]> =>
  sql`SELECT event_id AS id FROM ${each(keys)} CROSS JOIN events ON event_key = value`
    .all<{ id: EventId }>()
    .map((rows) => rows.map(({ id }) => id));

/** The auth events that any of these state events cite. */
export const listAuthIds = (keys: readonly number[]): Query<EventId[]> =>
  sql`SELECT DISTINCT cited.value AS id FROM ${each(keys)} AS seed
      CROSS JOIN events ON event_key = seed.value CROSS JOIN json_each(auth_ids) AS cited`
    .all<{ id: EventId }>()
    .map((rows) => rows.map(({ id }) => id));

interface AuthRef extends EventRef {
  authIds: EventId[];
  isServable: number;
}

/** These events and then their nearest auth ancestors, up to a limit for them all. */
export const walkAuthChain = (
  roomId: RoomId,
  from: readonly EventId[],
  limit: number,
): Query<AuthRef[]> =>
  sql`${withAuthChain(from, limit)}
      SELECT event_key AS key, event_id AS id, coalesce(auth_ids, '[]') AS authIds,
        room_key = ${keyOfRoom(roomId)} AND state_key IS NOT NULL
          AND outcome NOT IN ('rejected', 'out-of-band') AS isServable
      FROM chain CROSS JOIN events AS e USING (event_id)`
    .all<Omit<AuthRef, "authIds"> & { authIds: string }>()
    .map((rows) => rows.map((row) => ({ ...row, authIds: JSON.parse(row.authIds) as EventId[] })));

export interface Walk {
  from: readonly EventId[];
  /** The walk stops at these events, and does not include them. */
  stops: readonly EventId[];
  minDepth: number;
  limit: number;
}

/** An event's place in the graph. */
export interface HistoryNode extends EventRef {
  depth: number;
  parents: EventId[];
}

/** The IDs in an event's `prev_events`, which in versions 1 and 2 are pairs. */
const REFERENCED = sql`iif(reference.type = 'array', reference.value ->> 0, reference.value)`;

/**
 * The starting events, and then their deepest ancestors by `prev_events`, as far as D1 holds them.
 * Rejected ones are among them, or one such event would cut another server off from all that lies
 * before it.
 */
export function listAncestors(
  roomId: RoomId,
  { from, stops, minDepth, limit }: Walk,
): Query<HistoryNode[]> {
  const step = (source: Sql, id: Sql): Sql => sql`
    SELECT e.event_key, e.event_id, e.event_id IN (SELECT value FROM ${each(from)}),
      ${jsonOf(sql`e.event_key`)} ->> '$.depth' AS own_depth
    FROM ${source} CROSS JOIN events AS e ON e.event_id = ${id}
    WHERE e.room_key = ${keyOfRoom(roomId)} AND e.state_base IS NOT NULL
      AND e.event_id NOT IN (SELECT value FROM ${each(stops)})`;
  const parents = sql`walk CROSS JOIN json_each(${jsonOf(sql`walk.key`)}, '$.prev_events') AS reference`;
  return sql`
    WITH RECURSIVE walk (key, id, is_start, depth) AS (
      ${step(sql`${each(from)} AS start`, sql`start.value`)}
      UNION ${step(parents, REFERENCED)} AND walk.depth >= ${minDepth}
      ORDER BY 3 DESC, 4 DESC LIMIT ${from.length + limit})
    SELECT key, id, depth, ${jsonOf(sql`walk.key`)} -> '$.prev_events' AS parents
    FROM walk WHERE depth IS NOT NULL`
    .all<Omit<HistoryNode, "parents"> & { parents: string }>()
    .map((rows) =>
      rows.map((row) => ({
        ...row,
        parents: prevEventIds({ prev_events: JSON.parse(row.parents) as Pdu["prev_events"] }),
      })),
    );
}

/** What decides whether a server may see an event: its users' memberships in the state before it. */
export interface Restriction {
  visibility: string | null;
  base: number | null;
  deltas: number[] | null;
}

export interface ServedEvent extends Budgeted {
  key: number;
  json: string;
  /** A `Restriction` as JSON, unless the other server may have the event in any case. */
  restriction: string | null;
}

const isOfServer = (userId: Sql, serverName: string): Sql =>
  sql`substr(${userId}, instr(${userId}, ':') + 1) = ${serverName}`;

const isErased = (userId: Sql): Sql =>
  sql`EXISTS (SELECT 1 FROM users WHERE user_id = ${userId} AND erased_position IS NOT NULL)`;

const IS_ABOUT_ERASED_USER = sql`e.type = 'm.room.member' AND ${isErased(sql`e.state_key`)}`;

const STORED = jsonOf(sql`e.event_key`);

/**
 * A condition that is true unless the event has this content field and its room version's redaction
 * removes it.
 */
function survivesRedaction(path: string, rule: keyof RoomRules): Sql {
  const versions = ROOM_VERSIONS.filter((version) => findRoomRules(version)?.[rule]);
  return sql`(${STORED} -> ${path} IS NULL
    OR (SELECT version FROM rooms WHERE room_key = e.room_key) IN (SELECT value FROM ${each(versions)}))`;
}

/**
 * An event's JSON without an erased user's name and avatar. The event then fails its content hash,
 * so the other server redacts it. An event that would lose what authorises it by that redaction is
 * left whole.
 */
const WITHOUT_ERASED_PROFILE = sql`iif(${IS_ABOUT_ERASED_USER}
    AND ${survivesRedaction("$.content.third_party_invite", "redactionKeepsAuthContent")}
    AND ${survivesRedaction("$.content.join_authorised_via_users_server", "redactionKeepsAuthoriser")},
  json_remove(${STORED}, '$.content.displayname', '$.content.avatar_url'), ${STORED})`;

/** The first of these events that fit in a page, in the order given. Moved ones are left out. */
const firstThatFit = (keys: readonly number[], columns: Sql): Query<ServedEvent[]> =>
  sql`SELECT e.event_key AS key, ${columns}, overBudget
      FROM ${withinBudget(
        sql`SELECT event_key, wanted.key AS place
            FROM ${each(keys)} AS wanted CROSS JOIN events ON event_key = wanted.value
            WHERE ${bytesOf(sql`wanted.value`)} IS NOT NULL`,
        sql`ORDER BY place`,
      )} AS page
      CROSS JOIN events AS e ON e.event_key = page.event_key ORDER BY place`.all();

/** Events as they are stored, except for erased users' profiles. */
export const findEventJson = (keys: readonly number[]): Query<ServedEvent[]> =>
  firstThatFit(keys, sql`${WITHOUT_ERASED_PROFILE} AS json, NULL AS restriction`);

/**
 * The `restriction` of a row `e` of events. A server sees what any of its users may under history
 * visibility, and `shared` is open to every server in the room. It may also see the current state
 * and its own users' events. Until a partial state is whole, room_servers may count a server that has
 * left, so it settles only the events that we have sent there anyway.
 */
function restrictionFor(serverName: string): Sql {
  const isTheirs = (userId: Sql): Sql => isOfServer(userId, serverName);
  const current = inForce({
    roomKey: sql`e.room_key`,
    type: sql`e.type`,
    stateKey: sql`e.state_key`,
    at: sql`${NOW}`,
  });
  return sql`CASE
    WHEN e.visibility IN ('shared', 'world_readable')
      AND NOT ${isErased(sql`e.sender`)} AND NOT (${IS_ABOUT_ERASED_USER}) THEN NULL
    WHEN ${isTheirs(sql`e.sender`)} THEN NULL
    WHEN e.type = 'm.room.member' AND ${isTheirs(sql`e.state_key`)} THEN NULL
    WHEN EXISTS (SELECT 1 FROM room_state AS s WHERE ${current} AND s.event_key = e.event_key) THEN NULL
    WHEN e.state_deltas IS NULL AND EXISTS (
      SELECT 1 FROM room_servers WHERE room_key = e.room_key AND server_name = ${serverName}
        AND since <= e.state_base AND until > e.state_base)
      AND (e.relay OR (SELECT partial_since IS NULL AND whole_at <= e.state_base FROM rooms
        WHERE room_key = e.room_key)) THEN NULL
    ELSE json_object('visibility', e.visibility, 'base', e.state_base, 'deltas', json(e.state_deltas))
    END`;
}

const restrictMoved = (serverName: string, events: readonly MovedEvent[]): Query<ServedEvent[]> =>
  sql`SELECT ${restrictionFor(serverName)} AS restriction
      FROM (SELECT key AS turn, ${COLUMNS_OF_VALUE}
            FROM ${each(events.map((event) => ({ ...event, json: undefined })))}) AS e
      ORDER BY turn`
    .all<Pick<ServedEvent, "restriction">>()
    .map((rows) =>
      rows.map(({ restriction }, turn) => {
        const { event_key: key, json } = events[turn] as MovedEvent;
        return { key, json, restriction, overBudget: 0 };
      }),
    );

/**
 * The first of a room's events that fit in a page, with what decides whether a server may see them.
 * Moved events do not count towards the page's size, so ask for few that may have moved.
 */
export const findEventJsonFor = (
  { origin, roomId }: { origin: string; roomId: RoomId },
  keys: readonly number[],
): Query<ServedEvent[]> =>
  together([
    firstThatFit(keys, sql`${STORED} AS json, ${restrictionFor(origin)} AS restriction`),
    locateKeys(keys, keyOfRoom(roomId)),
  ]).andThen(async ([rows, located], db) => {
    const turnOf = ({ key }: { key: number }): number => keys.indexOf(key);
    const cut = rows.find(({ overBudget }) => overBudget);
    const onPage = located.filter(({ wanted }) => !cut || keys.indexOf(wanted) < turnOf(cut));
    if (onPage.length === 0) return rows;
    const events = (await readLocated(db.bucket, onPage)).map(({ event }) => event);
    const moved = await db.run(restrictMoved(origin, events));
    return [...rows, ...moved].sort((a, b) => turnOf(a) - turnOf(b));
  });

export interface MembershipSpan {
  userId: string;
  membership: string;
  since: number;
  until: number;
}

/** How many memberships one call to D1 scans. Each row is read up to three times. */
const SPANS_PER_CALL = 10_000;

/** Every membership that a server's users have had in a room. No index has it, so this pages through all. */
export async function listServersMemberships(
  db: Database,
  roomId: RoomId,
  serverName: string,
): Promise<MembershipSpan[]> {
  const spans: MembershipSpan[][] = [];
  let last: Pick<MembershipSpan, "userId" | "since"> | undefined = { userId: "", since: 0 };
  while (last) {
    const rows: (MembershipSpan & { isTheirs: number; isLast: number })[] = await db.run(
      sql`SELECT * FROM (
            SELECT *, ${isOfServer(sql`userId`, serverName)} AS isTheirs,
              row_number() OVER () = ${SPANS_PER_CALL} AS isLast
            FROM (
              SELECT state_key AS userId, membership, since, until FROM room_state
              WHERE room_key = ${keyOfRoom(roomId)} AND type = 'm.room.member'
                AND (state_key, since) > (${last.userId}, ${last.since})
              ORDER BY state_key, since LIMIT ${SPANS_PER_CALL}))
          WHERE isTheirs OR isLast`.all(),
    );
    spans.push(rows.filter(({ isTheirs }) => isTheirs));
    last = rows.find(({ isLast }) => isLast);
  }
  return spans.flat();
}
