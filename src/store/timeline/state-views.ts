import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import { type Membership, MEMBERSHIPS, type StateKey } from "../../protocol/events.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, readInChunks, type Sql, sql } from "../database/sql.ts";
import { inForce } from "../room/room-state.ts";
import { allOrNone, TooMuch, viewAllOrNone } from "./bounded-reads.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import type { Window } from "./latest-events.ts";
import type { StateEntry } from "./state-pages.ts";

/** A state event, and the stream positions between which it was part of the current state. */
export interface StateView extends EventView {
  since: number;
  until: number;
}

/** The columns of a `StateView`, for a row of room_state and its event `e`. */
export const stateColumns = (viewer: Viewer): Sql => sql`since, until, ${viewColumns(viewer)}`;

/** Asks for the state that was in force in a room at any position from `start` to `end`. */
export interface StateSpan {
  roomKey: number;
  start: number;
  end: number;
}

const ROOM = sql`w.value ->> 'roomKey'`;
const START = sql`w.value ->> 'start'`;
const END = sql`w.value ->> 'end'`;

/**
 * A part of a room's state: the member events with one membership or, for null, all other state.
 */
export type StatePart = Membership | null;

type StatePoint = StateKey & { roomKey: number; at: number };

const AT_POINT = sql`room_state AS s ON ${inForce({
  roomKey: ROOM,
  at: sql`w.value ->> 'at'`,
  type: sql`w.value ->> 'type'`,
  stateKey: sql`w.value ->> 'stateKey'`,
})}`;

const rowsOf = (points: readonly StatePoint[]): unknown[] =>
  points.map(({ roomKey, at, type, stateKey }) => ({ roomKey, at, type, stateKey }));

/** Reads state events by type and state key, each as it was at its own position. */
export const viewStateAt = (viewer: Viewer, wanted: readonly StatePoint[]): Query<StateView[]> =>
  readInChunks(
    rowsOf(wanted),
    (rows) => sql`SELECT ${stateColumns(viewer)} FROM ${rows} AS w CROSS JOIN ${AT_POINT}
                  CROSS JOIN events AS e ON e.event_key = s.event_key`,
  );

/** Selects rows `s` for `viewFound`. Those that are not `wanted` still count towards its bounds. */
const found = (wanted: Sql): Sql =>
  sql`SELECT iif(${wanted}, s.event_key, NULL) AS event_key, s.since, s.until`;

const viewFound = (viewer: Viewer, selects: readonly Sql[]): Query<StateView[]> =>
  selects.length === 0
    ? known([])
    : viewAllOrNone(
        selects.reduce((all, next) => sql`${all} UNION ALL ${next}`),
        stateColumns(viewer),
      );

const wasJoined = ({ userId }: Viewer, roomKey: Sql, at: Sql): Sql => sql`EXISTS (
  SELECT 1 FROM room_state AS s WHERE s.membership = 'join'
    AND ${inForce({ roomKey, type: sql`'m.room.member'`, stateKey: sql`${userId}`, at })})`;

/** What a sync wants of the state of several rooms. */
export interface WantedState {
  /** All of these parts of each span's state. */
  whole?: { spans: readonly StateSpan[]; parts: readonly StatePart[] };
  /** The part of each span's state that began after `after`, if the viewer was in the room then. */
  changes?: readonly (StateSpan & { after: number })[];
  points: readonly StatePoint[];
}

/**
 * Reads the state that a /sync wants, or fails with `TooMuch` if one statement may not read it all.
 */
export function viewWantedState(
  viewer: Viewer,
  { whole = { spans: [], parts: [] }, changes = [], points }: WantedState,
): Query<StateView[]> {
  const after = sql`w.value ->> 'after'`;
  const ifAny = (list: readonly unknown[], select: (rows: Sql) => Sql): Sql[] =>
    list.length > 0 ? [select(each(list))] : [];
  return viewFound(viewer, [
    ...ifAny(
      whole.spans.map(({ roomKey, start, end }) => ({ roomKey, start, end })),
      (rows) => sql`${found(sql`s.since <= ${END}`)} FROM ${rows} AS w
        CROSS JOIN ${each(whole.parts)} AS part CROSS JOIN room_state AS s INDEXED BY room_state_in_force
          ON s.room_key = ${ROOM} AND s.membership IS part.value AND s.until > ${START}`,
    ),
    ...ifAny(
      changes.map((span) => ({
        roomKey: span.roomKey,
        start: span.start,
        end: span.end,
        after: span.after,
      })),
      (rows) => sql`${found(sql`s.until > ${START}`)} FROM ${rows} AS w
        CROSS JOIN room_state AS s INDEXED BY room_state_changes
          ON s.room_key = ${ROOM} AND s.since > ${after} AND s.since <= ${END}
        WHERE ${wasJoined(viewer, ROOM, after)}`,
    ),
    ...ifAny(
      rowsOf(points),
      (rows) => sql`${found(sql`TRUE`)} FROM ${rows} AS w CROSS JOIN ${AT_POINT}`,
    ),
  ]);
}

/**
 * Yields the state at a window's end that changed in the window, if the viewer was joined at its
 * start.
 */
export async function* changedEntries(
  db: Database,
  viewer: Viewer,
  { roomKey, after, upTo }: Window,
): AsyncGenerator<StateEntry> {
  const { rows } = SYNC_LIMITS.perStatement;
  let last: Omit<StateEntry, "key" | "until"> | undefined;
  do {
    const isNext: Sql = last
      ? sql`(since, type, state_key) > (${last.since}, ${last.type}, ${last.stateKey})`
      : sql`since > ${after}`;
    const page = await db.run(
      sql`SELECT event_key AS key, type, state_key AS stateKey, since, until
          FROM room_state INDEXED BY room_state_changes
          WHERE room_key = ${roomKey} AND ${isNext} AND since <= ${upTo}
            AND ${wasJoined(viewer, sql`${roomKey}`, sql`${after}`)}
          ORDER BY since, type, state_key LIMIT ${rows}`.all<StateEntry>(),
    );
    yield* page.filter(({ until }) => until > upTo);
    last = page[rows - 1];
  } while (last);
}

/** Asks for a room's state at `upTo` that began after `after`. Null matches any type or key. */
export interface StateSearch extends Window {
  type: string | null;
  stateKey: string | null;
  /** If false, a search of the room's whole state need not go through its members. */
  withMembers: boolean;
}

const EVERY_PART = each([null, ...MEMBERSHIPS]);

const ANSWERS = sql`s.since > q.after AND s.since <= q.up_to AND s.until > q.up_to
  AND s.type = coalesce(q.type, s.type) AND s.state_key = coalesce(q.state_key, s.state_key)`;

/** Ways to join a search `q` and one of its rooms to the state rows `s` that may match it. */
const SEARCHES = {
  exact: sql`CROSS JOIN room_state AS s ON ${inForce({
    roomKey: sql`room.value`,
    type: sql`q.type`,
    stateKey: sql`q.state_key`,
    at: sql`q.up_to`,
  })}`,
  changes: sql`CROSS JOIN room_state AS s INDEXED BY room_state_changes
    ON s.room_key = room.value AND s.since > q.after AND s.since <= q.up_to`,
  ofType: sql`CROSS JOIN room_state AS s ON s.room_key = room.value AND s.type = q.type`,
  whole: sql`CROSS JOIN ${EVERY_PART} AS part CROSS JOIN room_state AS s INDEXED BY room_state_in_force
    ON s.room_key = room.value AND s.membership IS part.value AND s.until > q.up_to`,
  allButMembers: sql`CROSS JOIN room_state AS s INDEXED BY room_state_in_force
    ON s.room_key = room.value AND s.membership IS NULL AND s.until > q.up_to`,
};

/** Keeps the JSON of one statement's searches under the largest value that D1 will bind. */
const SEARCHES_JSON_LENGTH = 500_000;

/**
 * Runs each search with the index that suits it, and returns an event once for each search that
 * finds it. It fails with `TooMuch` if that is more than one statement may read.
 */
export function searchState(viewer: Viewer, searches: readonly StateSearch[]): Query<StateView[]> {
  if (searches.length > SYNC_LIMITS.perStatement.rows) throw new TooMuch();
  const byJoin = Map.groupBy(searches, ({ type, stateKey, after, withMembers }) => {
    if (type !== null && stateKey !== null) return SEARCHES.exact;
    if (after > 0) return SEARCHES.changes;
    if (withMembers) return SEARCHES.whole;
    return type === null ? SEARCHES.allButMembers : SEARCHES.ofType;
  });
  const selects = Array.from(byJoin, ([join, group]) => {
    const json = JSON.stringify(distinctSearches(group));
    if (json.length > SEARCHES_JSON_LENGTH) throw new TooMuch();
    // Without the LIMIT, SQLite would parse each search's JSON again for every room.
    return sql`${found(ANSWERS)} FROM (
        SELECT value ->> 'type' AS type, value ->> 'stateKey' AS state_key,
          value ->> 'after' AS after,
          value ->> 'upTo' AS up_to, value -> 'rooms' AS rooms
            FROM json_each(${json}) LIMIT -1) AS q
      CROSS JOIN json_each(q.rooms) AS room ${join}`;
  });
  return viewFound(viewer, selects);
}

/**
 * Most rooms have the same searches, so each distinct search is sent once, with its rooms' keys.
 */
function distinctSearches(searches: readonly StateSearch[]): unknown[] {
  const alike = Map.groupBy(
    searches,
    ({ type, stateKey, after, upTo }) =>
      `${after} ${upTo} ${type?.length} ${stateKey?.length} ${type}${stateKey}`,
  );
  return Array.from(alike.values(), (same) => {
    const [{ type, stateKey, after, upTo }] = same as [StateSearch];
    return { type, stateKey, after, upTo, rooms: same.map(({ roomKey }) => roomKey) };
  });
}

/**
 * Lists the state keys that each room had when its window began, and no longer has when it ends. It
 * fails with `TooMuch` if too much state has changed.
 */
export function listRemovedState(
  windows: readonly Window[],
): Query<(StateKey & { roomKey: number })[]> {
  if (windows.length === 0) return known([]);
  const successor = inForce({
    roomKey: sql`old.room_key`,
    type: sql`old.type`,
    stateKey: sql`old.state_key`,
    at: END,
  });
  return allOrNone<StateKey & { roomKey: number; isGone: number }>(
    sql`SELECT old.room_key AS roomKey, old.type, old.state_key AS stateKey,
          old.since <= ${START} AND NOT EXISTS (SELECT 1 FROM room_state AS s WHERE ${successor}) AS isGone
        FROM ${each(windows.map(({ roomKey, after, upTo }) => ({ roomKey, start: after, end: upTo })))} AS w
        CROSS JOIN ${EVERY_PART} AS part CROSS JOIN room_state AS old INDEXED BY room_state_in_force
          ON old.room_key = ${ROOM} AND old.membership IS part.value
          AND old.until > ${START} AND old.until <= ${END}`,
    SYNC_LIMITS.perStatement.events,
  ).map((ended) => ended.filter(({ isGone }) => isGone));
}
