// Takes segments out of use. Their objects stay for as long as a rollback could need them.
import { each, inChunks, type Query, sql, together } from "../database/sql.ts";
import { guardSegments, type Segment } from "./segments.ts";

export interface Locator {
  locator: number;
  segmentKey: number;
}

export const deleteLocators = (locators: readonly Locator[]): Query<unknown> =>
  inChunks(
    locators,
    (rows) => sql`DELETE FROM segment_locators WHERE (locator, segment_key) IN (
                    SELECT value ->> 'locator', value ->> 'segmentKey' FROM ${rows})`,
  );

/** Deletes the segments' rows, unless one has changed, and starts their objects' time to live. */
export const retireSegments = (segments: readonly Segment[], now: number): Query<unknown> =>
  together([
    guardSegments(segments),
    sql`DELETE FROM segments
        WHERE segment_key IN (SELECT value FROM ${each(segments.map(({ key }) => key))})`.changes(),
    sql`REPLACE INTO retired_segments (folder, retired_at)
        SELECT value, ${now} FROM ${each(segments.map(({ folder }) => folder))}`.changes(),
  ]);
