import { MEMBERSHIPS, type StateKey, stateKeyId } from "../../protocol/events.ts";
import type { EventId, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import {
  each,
  inChunks,
  known,
  type Query,
  readInChunks,
  type Sql,
  sql,
  together,
} from "../database/sql.ts";
import { FOREVER } from "../database/stream.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";
import type { StateRef } from "./event-graph.ts";
import { jsonOf } from "./event-json.ts";
import { parsePdu, type StoredEvent } from "./events.ts";
import { localJoined } from "./room-servers.ts";

/** A change to a room's current state. */
export interface StateChange extends StateKey {
  position: Slot;
  /** Either is null where the room has no such state. Resolution can take state away. */
  from: Pick<StateRef, "key" | "membership"> | null;
  to: Pick<StateRef, "key" | "membership"> | null;
}

/** Names one piece of state in a query, at one stream position. */
export interface StatePoint {
  roomKey: Sql;
  type: Sql;
  stateKey: Sql;
  at: Sql;
}

/** The `since` of the last row for a piece of state that began by a position. It costs one seek. */
const latestSince = ({ roomKey, type, stateKey, at }: StatePoint): Sql => sql`(
  SELECT max(since) FROM room_state AS latest
  WHERE latest.room_key = ${roomKey} AND latest.type = ${type} AND latest.state_key = ${stateKey}
    AND latest.since <= ${at})`;

/** Holds for the row `s` of room_state that was in force at a point. */
export const inForce = (point: StatePoint): Sql => sql`
  s.room_key = ${point.roomKey} AND s.type = ${point.type} AND s.state_key = ${point.stateKey}
  AND s.since = ${latestSince(point)} AND s.until > ${point.at}`;

/** A position at which `inForce` finds the current state. */
export const NOW = FOREVER - 1;

/** Ends the rows that these changes replace and adds theirs. The changes are in stream order. */
export function applyStateChanges(roomId: RoomId, changes: readonly StateChange[]): Query<unknown> {
  const byKey = [
    ...Map.groupBy(changes, ({ type, stateKey }) => stateKeyId(type, stateKey)).values(),
  ];
  const rows = byKey.map((versions) =>
    versions.map(({ type, stateKey, position, to }, index) => ({
      type,
      stateKey,
      since: position,
      until: versions[index + 1]?.position ?? FOREVER,
      key: to?.key,
      membership: to?.membership,
    })),
  );
  const current = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`change.value ->> 'type'`,
    stateKey: sql`change.value ->> 'stateKey'`,
    at: sql`${NOW}`,
  });
  return together([
    inChunks(
      rows
        .flatMap((versions) => versions.slice(0, 1))
        .map(({ type, stateKey, since }) => ({ type, stateKey, since })),
      (chunk) => sql`
        UPDATE room_state SET until = ended.position
        FROM (
          SELECT s.room_key, s.type, s.state_key, s.since,
            ${slot(sql`change.value ->> 'since'`)} AS position
          FROM ${chunk} AS change CROSS JOIN room_state AS s ON ${current}
          LIMIT -1
        ) AS ended
        WHERE (room_state.room_key, room_state.type, room_state.state_key, room_state.since)
          = (ended.room_key, ended.type, ended.state_key, ended.since)`,
    ),
    inChunks(
      rows.flat(),
      (chunk) => sql`
        INSERT INTO room_state (room_key, type, state_key, since, until, event_key, membership)
        SELECT ${keyOfRoom(roomId)}, value ->> 'type', value ->> 'stateKey',
          ${slot(sql`value ->> 'since'`)},
          ${slot(sql`value ->> 'until'`)}, ${slot(sql`value ->> 'key'`)}, value ->> 'membership'
        FROM ${chunk} WHERE value ->> 'key' IS NOT NULL`,
    ),
  ]);
}

/** Reads these pieces of a room's state, as they are now or were at a position. */
export function findCurrentState(
  roomId: RoomId,
  keys: readonly StateKey[],
  at = NOW,
): Query<StoredEvent[]> {
  if (keys.length === 0) return known([]);
  const current = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`wanted.value ->> 'type'`,
    stateKey: sql`wanted.value ->> 'stateKey'`,
    at: sql`${at}`,
  });
  return sql`
    SELECT event_key AS key, event_id AS id, ${jsonOf(sql`s.event_key`)} AS json
    FROM ${each(keys.map(({ type, stateKey }) => ({ type, stateKey })))} AS wanted
    CROSS JOIN room_state AS s ON ${current} CROSS JOIN events USING (event_key)`
    .all<{ key: number; id: EventId; json: string }>()
    .map((rows) => rows.map(({ key, id, json }) => ({ key, id, roomId, pdu: parsePdu(json) })));
}

/** A state event without its JSON, and the stream positions between which it was in force. */
export interface StateVersion extends StateRef {
  since: number;
  until: number;
}

const versionsFrom = (source: Sql): Sql => sql`
  SELECT s.type, s.state_key AS stateKey, s.since, s.until, s.membership, event_key AS key,
    (SELECT event_id FROM events WHERE event_key = s.event_key) AS id
  FROM ${source}`;

/** One call reads up to this many versions for each of seven scans, at three rows each. */
const VERSIONS_PER_SCAN = 2000;

/** Selects the rows `s` of room_state that follow the last one read. */
type Scan = (last: StateVersion | undefined) => Sql;

/** Every version that began or ended after one position and by another, a page at a time. */
export async function* readStateBetween(
  db: Database,
  roomId: RoomId,
  { after, upTo }: { after: number; upTo: number },
): AsyncGenerator<StateVersion[]> {
  if (after >= upTo) return;
  const room = keyOfRoom(roomId);
  const begun: Scan = (last) => sql`room_state AS s INDEXED BY room_state_changes
    WHERE s.room_key = ${room} AND s.since <= ${upTo} AND ${
      last
        ? sql`(s.since, s.type, s.state_key) > (${last.since}, ${last.type}, ${last.stateKey})`
        : sql`s.since > ${after}`
    } ORDER BY s.since, s.type, s.state_key`;
  const ended = [null, ...MEMBERSHIPS].map(
    (membership): Scan =>
      (last) =>
        sql`room_state AS s INDEXED BY room_state_in_force
        WHERE s.room_key = ${room} AND s.membership IS ${membership} AND s.until <= ${upTo} AND ${
          last
            ? sql`(s.until, s.since, s.type, s.state_key)
                  > (${last.until}, ${last.since}, ${last.type}, ${last.stateKey})`
            : sql`s.until > ${after}`
        } ORDER BY s.until, s.since, s.type, s.state_key`,
  );

  let open: { scan: Scan; last?: StateVersion }[] = [begun, ...(after > 0 ? ended : [])].map(
    (scan) => ({ scan }),
  );
  while (open.length > 0) {
    const pages = await db.batch(
      open.map(({ scan, last }) =>
        sql`${versionsFrom(scan(last))} LIMIT ${VERSIONS_PER_SCAN}`.all<StateVersion>(),
      ),
    );
    const versions: StateVersion[] = [];
    open = open.flatMap(({ scan }, index) => {
      const page = pages[index] ?? [];
      versions.push(...page.filter(({ since }) => scan === begun || since <= after));
      return page.length < VERSIONS_PER_SCAN ? [] : { scan, last: page.at(-1) };
    });
    yield versions;
  }
}

/** Reads these pieces of a room's state at a position, without their JSON. */
export function findStateVersions(
  roomId: RoomId,
  keys: readonly StateKey[],
  at: number,
): Query<StateVersion[]> {
  const held = inForce({
    roomKey: keyOfRoom(roomId),
    type: sql`wanted.value ->> 'type'`,
    stateKey: sql`wanted.value ->> 'stateKey'`,
    at: sql`${at}`,
  });
  return readInChunks(
    keys.map(({ type, stateKey }) => ({ type, stateKey })),
    (table) => versionsFrom(sql`${table} AS wanted CROSS JOIN room_state AS s ON ${held}`),
  );
}

/**
 * For each of these rooms that this server is in, whether the user is in it too. A room whose
 * partial state lacks the user is left out.
 */
export function listJoinedIn(userId: UserId, roomIds: readonly RoomId[]): Query<boolean[]> {
  const member = inForce({
    roomKey: sql`rooms.room_key`,
    type: sql`'m.room.member'`,
    stateKey: sql`${userId}`,
    at: sql`${NOW}`,
  });
  return sql`SELECT (SELECT membership FROM room_state AS s WHERE ${member}) AS membership
             FROM ${each(roomIds)} CROSS JOIN rooms ON room_id = value
             WHERE ${localJoined(sql`rooms.room_key`)} > 0
               AND (partial_since IS NULL OR membership IS NOT NULL)`
    .all<{ membership: string | null }>()
    .map((rows) => rows.map(({ membership }) => membership === "join"));
}
