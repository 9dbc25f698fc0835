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

/** Each search takes the index that suits it. An event comes once for each search that finds it. */
export function searchState(viewer: Viewer, searches: readonly StateSearch[]): Query<StateView[]> {
  const [after, upTo, type, stateKey] = [START, END, sql`w.value ->> 3`, sql`w.value ->> 4`];
  const matches = sql`s.room_key = ${ROOM} AND s.since <= ${upTo} AND s.until > ${upTo}
    AND s.type = coalesce(${type}, s.type) AND s.state_key = coalesce(${stateKey}, s.state_key)`;
  const joins = {
    exact: sql`CROSS JOIN room_state AS s
      ON ${inForce({ roomKey: ROOM, type, stateKey, at: upTo })} AND s.since > ${after}`,
    changes: sql`CROSS JOIN room_state AS s INDEXED BY room_state_changes
      ON s.since > ${after} AND ${matches}`,
    ofType: sql`CROSS JOIN room_state AS s
      ON s.room_key = ${ROOM} AND s.type = ${type} AND +s.since <= ${upTo} AND s.until > ${upTo}`,
    whole: sql`CROSS JOIN ${EVERY_PART} AS part
      CROSS JOIN room_state AS s INDEXED BY room_state_in_force
      ON s.membership IS part.value AND ${matches}`,
  };
  const byJoin = Map.groupBy(searches, (search) => {
    if (search.type !== null && search.stateKey !== null) return joins.exact;
    if (search.after > 0) return joins.changes;
    return search.type === null || search.type === "m.room.member" ? joins.whole : joins.ofType;
  });
  return together(
    [...byJoin].map(([join, group]) =>
      viewState(
        viewer,
        group.map((s) => [s.roomKey, s.after, s.upTo, s.type, s.stateKey]),
        join,
      ),
    ),
  ).map((parts) => parts.flat());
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
