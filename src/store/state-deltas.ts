import type { StateKey } from "../protocol/events.ts";
import { type Slot, slot } from "./commit.ts";
import type { StateRef } from "./event-graph.ts";
import { each, inChunks, known, type Query, type Sql, sql } from "./sql.ts";

/** One piece of state that a delta sets or, with no event, takes away. */
export interface DeltaEntry extends StateKey {
  event: StateRef | null;
}

export interface Delta {
  key: Slot;
  entries: readonly DeltaEntry[];
}

export const insertDeltas = (deltas: readonly Delta[]): Query<unknown> =>
  inChunks(
    deltas.flatMap(({ key, entries }) =>
      entries.map(({ type, stateKey, event }) => [
        key,
        type,
        stateKey,
        event?.key,
        event?.membership,
      ]),
    ),
    (rows) => sql`
      INSERT INTO state_deltas (delta_key, type, state_key, event_key, membership)
      SELECT ${slot(sql`value ->> 0`)}, value ->> 1, value ->> 2, ${slot(sql`value ->> 3`)}, value ->> 4
      FROM ${rows}`,
  );

export function findDeltas(keys: readonly number[]): Query<Delta[]> {
  if (keys.length === 0) return known([]);
  return sql`
    SELECT delta_key AS deltaKey, d.type, d.state_key AS stateKey, event_key AS key, event_id AS id,
      membership
    FROM ${each(keys)} CROSS JOIN state_deltas AS d ON delta_key = value
    LEFT JOIN events USING (event_key)`
    .all<StateRef & { deltaKey: number }>()
    .map((rows) =>
      [...Map.groupBy(rows, ({ deltaKey }) => deltaKey)].map(([key, group]) => ({
        key,
        entries: group.map(({ deltaKey: _, ...ref }) => ({
          type: ref.type,
          stateKey: ref.stateKey,
          event: ref.id ? ref : null,
        })),
      })),
    );
}

/** A user's membership in the state before the row `e` of the events table, or NULL. */
export function membershipBefore(userId: Sql): Sql {
  return sql`coalesce(
    iif(e.state_deltas IS NULL, NULL, (
      SELECT coalesce(d.membership, 'leave') FROM json_each(e.state_deltas) AS layer
      CROSS JOIN state_deltas AS d
        ON d.delta_key = layer.value AND d.type = 'm.room.member' AND d.state_key = ${userId}
      ORDER BY layer.key DESC LIMIT 1)),
    (SELECT iif(s.until > e.state_base, s.membership, NULL) FROM room_state AS s
     WHERE s.room_key = e.room_key AND s.type = 'm.room.member' AND s.state_key = ${userId}
       AND s.since <= e.state_base ORDER BY s.since DESC LIMIT 1))`;
}
