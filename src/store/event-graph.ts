// Reads of the events table that follow the graph: what federation needs and clients do not.
import type { Membership, StateKey } from "../protocol/events.ts";
import type { EventId, RoomId } from "../protocol/identifiers.ts";
import { keyOfRoom } from "./commit.ts";
import { jsonOf } from "./event-json.ts";
import { type Outcome, parsePdu, type StoredEvent } from "./events.ts";
import { each, known, type Query, readInChunks, type Sql, sql } from "./sql.ts";

/** Where the state before an event is kept. */
export interface StoredState {
  base: number;
  deltas: readonly number[];
}

export interface GraphEvent extends StoredEvent {
  outcome: Outcome;
  state: StoredState | undefined;
}

/** Looks in every room, since an event may cite one from another. */
export const findGraphEvents = (ids: readonly EventId[]): Query<GraphEvent[]> =>
  readInChunks<
    Omit<GraphEvent, "pdu" | "state"> & { json: string; base: number | null; deltas: string | null }
  >(
    ids,
    (list) => sql`
      SELECT event_key AS key, event_id AS id, room_id AS roomId, outcome, state_base AS base,
        state_deltas AS deltas, ${jsonOf(sql`events.event_key`)} AS json
      FROM ${list} CROSS JOIN events ON event_id = value CROSS JOIN rooms USING (room_key)`,
  ).map((rows) =>
    rows.map(({ json, base, deltas, ...event }) => ({
      ...event,
      pdu: parsePdu(json),
      state: base === null ? undefined : { base, deltas: JSON.parse(deltas ?? "[]") as number[] },
    })),
  );

const listLacking = (roomId: RoomId, ids: readonly EventId[], condition: Sql): Query<EventId[]> =>
  readInChunks<{ value: EventId }>(
    [...new Set(ids)],
    (list) => sql`
      SELECT value FROM ${list} WHERE NOT EXISTS (
        SELECT 1 FROM events WHERE event_id = value AND room_key = ${keyOfRoom(roomId)} AND ${condition})`,
  ).map((rows) => rows.map(({ value }) => value));

/** Those of these IDs that are not in a room's graph, in any standing. */
export const listUnknownEvents = (roomId: RoomId, ids: readonly EventId[]): Query<EventId[]> =>
  listLacking(roomId, ids, sql`outcome != 'out-of-band'`);

/** Those of these IDs that have no known state before them in a room. */
export const listUnplacedEvents = (roomId: RoomId, ids: readonly EventId[]): Query<EventId[]> =>
  listLacking(roomId, ids, sql`state_base IS NOT NULL`);

/** A state event without its JSON. */
export interface StateRef extends StateKey {
  key: number;
  id: EventId;
  membership: Membership | null;
}

/** Those of these events that can be part of a room's state. */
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

/** Defines `chain (event_id)`: some events and all of their auth ancestors. */
export const withAuthChain = (seeds: Sql): Sql => sql`
  WITH RECURSIVE chain (event_id) AS (
    ${seeds}
    UNION
    SELECT value FROM chain CROSS JOIN events USING (event_id) CROSS JOIN json_each(auth_ids))`;

export interface AuthNode extends StateKey {
  id: EventId;
  authIds: EventId[];
}

/** These state events and their auth ancestors. One may come more than once. */
export const listAuthGraph = (ids: readonly EventId[]): Query<AuthNode[]> =>
  readInChunks<Omit<AuthNode, "authIds"> & { authIds: string }>(
    ids,
    (list) => sql`
      ${withAuthChain(sql`SELECT value FROM ${list}`)}
      SELECT event_id AS id, type, state_key AS stateKey, auth_ids AS authIds
      FROM chain CROSS JOIN events USING (event_id) WHERE auth_ids IS NOT NULL`,
  ).map((rows) => rows.map((row) => ({ ...row, authIds: JSON.parse(row.authIds) as EventId[] })));

/** Those of the candidates that are among some events, given by key, or their auth ancestors. */
export function findInAuthChain(
  keys: readonly number[],
  candidates: readonly EventId[],
): Query<EventId[]> {
  if (keys.length === 0) return known([]);
  const seeds = sql`SELECT event_id FROM ${each(keys)} CROSS JOIN events ON event_key = value`;
  return readInChunks<{ event_id: EventId }>(
    candidates,
    (list) => sql`${withAuthChain(seeds)}
                  SELECT event_id FROM chain WHERE event_id IN (SELECT value FROM ${list})`,
  ).map((rows) => rows.map((row) => row.event_id));
}
