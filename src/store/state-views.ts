import type { Membership, StateKey } from "../protocol/events.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { inForce } from "./room-state.ts";
import { each, known, type Query, type Sql, sql } from "./sql.ts";

/** A state event, and the stream positions between which it was part of the current state. */
export interface StateView extends EventView {
  since: number;
  until: number;
}

/** The columns of a `StateView`, for a row `s` of room_state and its event `e`. */
export const stateColumns = (viewer: Viewer): Sql => sql`s.since, s.until, ${viewColumns(viewer)}`;

/** Selects the rows `s` that a join with the list `w` finds. */
const viewState = (viewer: Viewer, list: readonly unknown[], join: Sql): Query<StateView[]> =>
  list.length === 0
    ? known([])
    : sql`SELECT ${stateColumns(viewer)} FROM ${each(list)} AS w ${join}
          CROSS JOIN events AS e ON e.event_key = s.event_key`.all();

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
