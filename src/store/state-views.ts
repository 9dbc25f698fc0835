import { type Membership, MEMBERSHIPS, type StateKey } from "../protocol/events.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { inForce } from "./room-state.ts";
import { each, type Query, readInChunks, type Sql, sql, together } from "./sql.ts";
import type { Window } from "./timelines.ts";

/** A state event, and the stream positions between which it was part of the current state. */
export interface StateView extends EventView {
  since: number;
  until: number;
}

/** The columns of a `StateView`, for a row `s` of room_state and its event `e`. */
export const stateColumns = (viewer: Viewer): Sql => sql`s.since, s.until, ${viewColumns(viewer)}`;

/** Selects the rows `s` that a join with the list `w` finds. */
const viewState = (viewer: Viewer, list: readonly unknown[], join: Sql): Query<StateView[]> =>
  readInChunks(
    list,
    (rows) => sql`SELECT ${stateColumns(viewer)} FROM ${rows} AS w ${join}
                  CROSS JOIN events AS e ON e.event_key = s.event_key`,
  );

/** Asks for the state that was in force in a room at any position from `start` to `end`. */
export interface StateSpan {
  roomKey: number;
  start: number;
  end: number;
}

const ROOM = sql`w.value ->> 0`;
const START = sql`w.value ->> 1`;
const END = sql`w.value ->> 2`;

/** What to take of a room's state: the member events with a membership, or, for null, the rest. */
export type StatePart = Membership | null;

export const viewStateParts = (
  viewer: Viewer,
  spans: readonly StateSpan[],
  parts: readonly StatePart[],
): Query<StateView[]> =>
  viewState(
    viewer,
    spans.map(({ roomKey, start, end }) => [roomKey, start, end]),
    sql`CROSS JOIN ${each(parts)} AS part
        CROSS JOIN room_state AS s INDEXED BY room_state_in_force
          ON s.room_key = ${ROOM} AND s.membership IS part.value
          AND s.until > ${START} AND s.since <= ${END}`,
  );

const AFTER = sql`w.value ->> 3`;

const wasJoined = ({ userId }: Viewer): Sql => sql`EXISTS (
  SELECT 1 FROM room_state AS s WHERE s.membership = 'join' AND ${inForce({
    roomKey: ROOM,
    type: sql`'m.room.member'`,
    stateKey: sql`${userId}`,
    at: AFTER,
  })})`;

/** The part of each span's state that began after `after`, if the viewer was in the room then. */
export const viewStateChanges = (
  viewer: Viewer,
  spans: readonly (StateSpan & { after: number })[],
): Query<StateView[]> =>
  viewState(
    viewer,
    spans.map(({ roomKey, start, end, after }) => [roomKey, start, end, after]),
    sql`CROSS JOIN room_state AS s INDEXED BY room_state_changes
          ON s.room_key = ${ROOM} AND s.since > ${AFTER} AND s.since <= ${END}
          AND s.until > ${START} AND ${wasJoined(viewer)}`,
  );

/** Named pieces of state, each as it was at one position. */
export const viewStateAt = (
  viewer: Viewer,
  wanted: readonly (StateKey & { roomKey: number; at: number })[],
): Query<StateView[]> =>
  viewState(
    viewer,
    wanted.map(({ roomKey, at, type, stateKey }) => [roomKey, at, type, stateKey]),
    sql`CROSS JOIN room_state AS s ON ${inForce({
      roomKey: ROOM,
      at: START,
      type: sql`w.value ->> 2`,
      stateKey: sql`w.value ->> 3`,
    })}`,
  );

/** Asks for a room's state at `upTo` that began after `after`. Null matches any type or key. */
export interface StateSearch extends Window {
  type: string | null;
  stateKey: string | null;
}

const EVERY_PART = each([null, ...MEMBERSHIPS]);

const MATCHES = sql`s.room_key = room.value AND s.since <= q.up_to AND s.until > q.up_to
  AND s.type = coalesce(q.type, s.type) AND s.state_key = coalesce(q.state_key, s.state_key)`;

/** Ways to join a question `q` and one of its rooms to the rows `s` that answer it. */
const SEARCHES = {
  exact: sql`CROSS JOIN room_state AS s ON +s.since > q.after AND ${inForce({
    roomKey: sql`room.value`,
    type: sql`q.type`,
    stateKey: sql`q.state_key`,
    at: sql`q.up_to`,
  })}`,
  changes: sql`CROSS JOIN room_state AS s INDEXED BY room_state_changes
    ON s.since > q.after AND ${MATCHES}`,
  ofType: sql`CROSS JOIN room_state AS s
    ON s.room_key = room.value AND s.type = q.type AND +s.since <= q.up_to AND s.until > q.up_to`,
  whole: sql`CROSS JOIN ${EVERY_PART} AS part
    CROSS JOIN room_state AS s INDEXED BY room_state_in_force
    ON s.membership IS part.value AND ${MATCHES}`,
};

/** Each search takes the index that suits it. An event comes once for each search that finds it. */
export function searchState(viewer: Viewer, searches: readonly StateSearch[]): Query<StateView[]> {
  const byJoin = Map.groupBy(searches, ({ type, stateKey, after }) => {
    if (type !== null && stateKey !== null) return SEARCHES.exact;
    if (after > 0) return SEARCHES.changes;
    return type === null || type === "m.room.member" ? SEARCHES.whole : SEARCHES.ofType;
  });
  const columns = stateColumns(viewer);
  // Without its LIMIT, SQLite would take each question apart again for every room.
  const read = (join: Sql, questions: Sql): Sql => sql`
    SELECT ${columns} FROM (
      SELECT value ->> 0 AS type, value ->> 1 AS state_key, value ->> 2 AS after,
        value ->> 3 AS up_to, value -> 4 AS rooms FROM ${questions} LIMIT -1) AS q
    CROSS JOIN json_each(q.rooms) AS room ${join} CROSS JOIN events AS e ON e.event_key = s.event_key`;
  return together(
    [...byJoin].map(([join, group]) =>
      readInChunks<StateView>(questionsIn(group), (questions) => read(join, questions)),
    ),
  ).map((parts) => parts.flat());
}

/** Most rooms are asked the same, so each question is put once, with the keys of its rooms. */
function questionsIn(searches: readonly StateSearch[]): unknown[] {
  const alike = Map.groupBy(
    searches,
    ({ type, stateKey, after, upTo }) =>
      `${after} ${upTo} ${type?.length} ${stateKey?.length} ${type}${stateKey}`,
  );
  return Array.from(alike.values(), (same) => {
    const [{ type, stateKey, after, upTo }] = same as [StateSearch];
    return [type, stateKey, after, upTo, same.map(({ roomKey }) => roomKey)];
  });
}

/** The state that each room had when its window began, and has no version of when it ends. */
export const listRemovedState = (
  windows: readonly Window[],
): Query<(StateKey & { roomKey: number })[]> =>
  readInChunks(
    windows.map(({ roomKey, after, upTo }) => [roomKey, after, upTo]),
    (rows) => sql`
      SELECT old.room_key AS roomKey, old.type, old.state_key AS stateKey
      FROM ${rows} AS w CROSS JOIN ${EVERY_PART} AS part
      CROSS JOIN room_state AS old INDEXED BY room_state_in_force
        ON old.room_key = ${ROOM} AND old.membership IS part.value
        AND old.until > ${START} AND old.until <= ${END} AND old.since <= ${START}
      WHERE NOT EXISTS (SELECT 1 FROM room_state AS s WHERE ${inForce({
        roomKey: sql`old.room_key`,
        type: sql`old.type`,
        stateKey: sql`old.state_key`,
        at: END,
      })})`,
  );
