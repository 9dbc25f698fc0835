// Reads of the events table that follow the graph: what federation needs and clients do not.
import type { MatrixError } from "../../protocol/errors.ts";
import type { Membership, StateKey } from "../../protocol/events.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, type Query, readInChunks, type Sql, sql, together } from "../database/sql.ts";
import type { MovedEvent } from "../segments/format.ts";
import { ignoreUnreadable, readEachLocated } from "../segments/read.ts";
import type { FoundEvent } from "../segments/recall.ts";
import { type Located, locateIds } from "../segments/segments.ts";
import { keyOfRoom } from "./commit.ts";
import { bytesOf, jsonOf } from "./event-json.ts";
import { type Outcome, parsePdu, type StoredEvent } from "./events.ts";

/** Where the state before an event is kept. */
export interface StoredState {
  base: number;
  deltas: readonly number[];
}

export interface GraphEvent extends StoredEvent {
  outcome: Outcome;
  state: StoredState | undefined;
  /** Set if the event was read from a segment. A stub still has its row in D1. */
  moved?: FoundEvent & { isStub: boolean };
}

export interface HeldEvent extends GraphEvent {
  roomKey: number;
}

/** An event that has moved to a segment which cannot be read. */
export interface LostEvent {
  id: EventId;
  roomId: RoomId;
  failure: MatrixError;
}

type GraphRow = Pick<
  MovedEvent,
  "event_key" | "event_id" | "room_key" | "state_base" | "state_deltas" | "json"
> & { outcome: Outcome };

const toHeldEvent = (row: GraphRow, roomId: RoomId): HeldEvent => ({
  key: row.event_key,
  id: row.event_id,
  roomKey: row.room_key,
  roomId,
  outcome: row.outcome,
  pdu: parsePdu(row.json),
  state:
    row.state_base === null
      ? undefined
      : { base: row.state_base, deltas: JSON.parse(row.state_deltas ?? "[]") as number[] },
});

async function readMovedEvents(
  db: Database,
  located: readonly Located<EventId>[],
  stubs: ReadonlySet<EventId>,
): Promise<(HeldEvent | LostEvent)[]> {
  if (located.length === 0) return [];
  const roomKeys = new Set(located.map(({ segment }) => segment.roomKey));
  const [results, rooms] = await Promise.all([
    readEachLocated(db.bucket, located),
    db.run(
      sql`SELECT room_key AS key, room_id AS id
          FROM ${each(roomKeys)} CROSS JOIN rooms ON room_key = value`.all<{
        key: number;
        id: RoomId;
      }>(),
    ),
  ]);
  return [...results].flatMap(([id, result]): HeldEvent | LostEvent | [] => {
    const roomId = rooms.find(({ key }) => key === result.segment.roomKey)?.id;
    if (!roomId) return [];
    if ("failure" in result) return { id, roomId, failure: result.failure };
    return { ...toHeldEvent(result.event, roomId), moved: { ...result, isStub: stubs.has(id) } };
  });
}

/** Looks in the segments too, and in every room, since an event may cite one from another. */
export const findGraphEvents = (ids: readonly EventId[]): Query<(HeldEvent | LostEvent)[]> =>
  together([
    readInChunks<(GraphRow | { event_id: EventId; json: null }) & { roomId: RoomId }>(
      ids,
      (list) => sql`
        SELECT event_key, event_id, room_key, room_id AS roomId, outcome, state_base, state_deltas,
          ${jsonOf(sql`events.event_key`)} AS json
        FROM ${list} CROSS JOIN events ON event_id = value CROSS JOIN rooms USING (room_key)`,
    ),
    locateIds(ids),
  ]).andThen(async ([rows, located], db) => [
    ...rows.flatMap((row) => (row.json === null ? [] : toHeldEvent(row, row.roomId))),
    ...(await readMovedEvents(db, located, new Set(rows.map((row) => row.event_id)))),
  ]);

/** An event that did not fit must be asked for again. */
type SizedRow = Pick<GraphEvent, "key" | "id" | "outcome"> & { json: string | null; fits: number };

/** Reads events of a room's graph, with the JSON of as many as fit in about `bytes`. */
export const findEventsWithin = (
  roomId: RoomId,
  ids: readonly EventId[],
  bytes: number,
): Query<SizedRow[]> =>
  sql`SELECT key, id, outcome, bytes_before < ${bytes} AS fits,
        iif(bytes_before < ${bytes}, ${jsonOf(sql`sized.key`)}, NULL) AS json
      FROM (
        SELECT event_key AS key, event_id AS id, outcome, total(${bytesOf(sql`events.event_key`)})
          OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM ${each(ids)} CROSS JOIN events ON event_id = value
        WHERE room_key = ${keyOfRoom(roomId)} AND outcome != 'out-of-band') AS sized`.all();

/**
 * `holds` tests a row of `events`, and `holdsMoved` tests a moved event in the same way. An event in
 * a missing or damaged segment is not lacking, since fetching it again would mend nothing.
 */
function listLacking(
  roomId: RoomId,
  ids: readonly EventId[],
  { holds, holdsMoved }: { holds: Sql; holdsMoved: (event: MovedEvent) => boolean },
): Query<EventId[]> {
  return together([
    readInChunks<{ value: EventId }>(
      [...new Set(ids)],
      (list) => sql`
        SELECT value FROM ${list} WHERE NOT EXISTS (
          SELECT 1 FROM events WHERE event_id = value AND room_key = ${keyOfRoom(roomId)} AND ${holds})`,
    ),
    locateIds(ids, keyOfRoom(roomId)),
  ]).andThen(async ([rows, located], db) => {
    const lacking = new Set(rows.map(({ value }) => value));
    const doubtful = located.filter(({ wanted }) => lacking.has(wanted));
    for (const [id, result] of await readEachLocated(db.bucket, doubtful)) {
      if ("failure" in result) ignoreUnreadable(result.failure);
      if ("failure" in result || holdsMoved(result.event)) lacking.delete(id);
    }
    return [...lacking];
  });
}

/** Of these IDs, the ones that are not in a room's graph, even as outliers. */
export const listUnknownEvents = (roomId: RoomId, ids: readonly EventId[]): Query<EventId[]> =>
  listLacking(roomId, ids, { holds: sql`outcome != 'out-of-band'`, holdsMoved: () => true });

/** Of these IDs, the ones that a room lacks or holds as outliers, with no known state. */
export const listEventsLackingState = (roomId: RoomId, ids: readonly EventId[]): Query<EventId[]> =>
  listLacking(roomId, ids, {
    holds: sql`state_base IS NOT NULL`,
    holdsMoved: ({ state_base }) => state_base !== null,
  });

/** A state event without its JSON. */
export interface StateRef extends StateKey {
  key: number;
  id: EventId;
  membership: Membership | null;
}

/** Of these events, the ones that can be part of a room's state. */
export const findStateRefs = (roomId: RoomId, ids: readonly EventId[]): Query<StateRef[]> =>
  readInChunks(
    ids,
    (list) => sql`
      SELECT event_key AS key, event_id AS id, e.type, state_key AS stateKey,
        iif(e.type = 'm.room.member', ${jsonOf(sql`e.event_key`)} ->> '$.content.membership', NULL)
          AS membership
      FROM ${list} CROSS JOIN events AS e ON event_id = value
      WHERE room_key = ${keyOfRoom(roomId)} AND state_key IS NOT NULL
        AND outcome NOT IN ('rejected', 'out-of-band')`,
  );

export interface AuthNode extends StateKey {
  key: number;
  id: EventId;
  authIds: EventId[];
}

/** Begins a statement with the table `chain`: these events and their auth chains, up to `limit` IDs. */
export const withAuthChain = (ids: readonly EventId[], limit: number): Sql =>
  sql`WITH RECURSIVE chain (event_id) AS (
        SELECT value FROM ${each(ids)}
        UNION
        SELECT value FROM chain CROSS JOIN events USING (event_id) CROSS JOIN json_each(auth_ids)
        LIMIT ${limit})`;

/** These state events, and then their nearest auth ancestors, up to a limit. */
export const listAuthGraph = (ids: readonly EventId[], limit: number): Query<AuthNode[]> =>
  sql`${withAuthChain(ids, limit)}
      SELECT event_key AS key, event_id AS id, type, state_key AS stateKey, auth_ids AS authIds
      FROM chain CROSS JOIN events USING (event_id) WHERE auth_ids IS NOT NULL`
    .all<Omit<AuthNode, "authIds"> & { authIds: string }>()
    .map((rows) => rows.map((row) => ({ ...row, authIds: JSON.parse(row.authIds) as EventId[] })));
