// Takes segments out of use. Their objects stay for as long as a rollback could need them.
import { each, inChunks, type Query, sql } from "../database/sql.ts";
import { locatorsOf, type MovedEvent } from "./format.ts";
import type { Segment } from "./segments.ts";

export interface Locator {
  locator: number;
  segmentKey: number;
}

export const locatorsIn = (segmentKey: number, events: readonly MovedEvent[]): Locator[] =>
  events.flatMap(locatorsOf).map((locator) => ({ locator, segmentKey }));

export const deleteLocators = (locators: readonly Locator[]): Query<unknown> =>
  inChunks(
    locators,
    (rows) => sql`DELETE FROM segment_locators WHERE (locator, segment_key) IN (
                    SELECT value ->> 'locator', value ->> 'segmentKey' FROM ${rows})`,
  );

export const deleteSegments = (segments: readonly Segment[]): Query<unknown> =>
  sql`DELETE FROM segments
      WHERE segment_key IN (SELECT value FROM ${each(segments.map(({ key }) => key))})`.changes();

export const forgetMovedInSearch = (messageKeys: readonly number[]): Query<unknown> =>
  inChunks(
    messageKeys,
    (keys) => sql`INSERT OR IGNORE INTO search_removals (event_key) SELECT value FROM ${keys}`,
  );

export const deleteMovedDeltas = (events: readonly MovedEvent[]): Query<unknown> =>
  inChunks(
    [
      ...new Set(
        events.flatMap(({ state_deltas }) => JSON.parse(state_deltas ?? "[]") as number[]),
      ),
    ],
    (keys) => sql`DELETE FROM state_deltas WHERE delta_key IN (SELECT value FROM ${keys})`,
  );

/** Notes the time from which no row of `segments` has used these objects. */
export const retireFolders = (folders: readonly string[], now: number): Query<unknown> =>
  sql`REPLACE INTO retired_segments (folder, retired_at)
      SELECT value, ${now} FROM ${each(folders)}`.changes();
