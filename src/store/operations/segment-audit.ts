// Compares the segments in D1 with the objects in R2, and finds the objects that may be deleted.
import { each, joined, named, type Query, type Sql, sql, together } from "../database/sql.ts";
import { SEGMENT_TABLES, segmentKeyOf } from "../segments/objects.ts";

export type Problem = "missing" | "damaged";

export interface AuditedSegment {
  key: number;
  folder: string;
  md5: string;
  problem: Problem | null;
}

const TABLES = SEGMENT_TABLES.map(named);

/** Selects the segments of both kinds for which a condition holds. */
const segmentsWhere = (condition: Sql): Sql =>
  joined(
    TABLES.map(
      (table) =>
        sql`SELECT segment_key AS key, folder, md5, problem FROM ${table} WHERE ${condition}`,
    ),
    " UNION ALL ",
  );

export const listSegmentsFrom = (key: number, limit: number): Query<AuditedSegment[]> =>
  sql`${segmentsWhere(sql`segment_key >= ${key}`)} ORDER BY key LIMIT ${limit}`.all();

export const listUnreadableSegments = (limit: number): Query<AuditedSegment[]> =>
  sql`${segmentsWhere(sql`problem IS NOT NULL`)} LIMIT ${limit}`.all();

export const markProblem = ({ key, folder, problem }: AuditedSegment): Query<unknown> =>
  together(
    TABLES.map((table) =>
      sql`UPDATE ${table} SET problem = ${problem}
          WHERE segment_key = ${key} AND folder = ${folder}`.changes(),
    ),
  );

/** These folders as a table, and whether a segment uses each. */
const withUse = (folders: readonly string[]): Sql => sql`(
  SELECT value ->> 'folder' AS folder, EXISTS (
    ${segmentsWhere(sql`segment_key = value ->> 'key' AND folder = value ->> 'folder'`)}) AS isUsed
  FROM ${each(folders.map((folder) => ({ folder, key: segmentKeyOf(folder) })))}) AS listed`;

const IS_RETIRED = sql`EXISTS (SELECT 1 FROM retired_segments WHERE folder = listed.folder)`;

const listWhere = (folders: readonly string[], condition: Sql): Query<string[]> =>
  sql`SELECT folder FROM ${withUse(folders)} WHERE ${condition}`
    .all<{ folder: string }>()
    .map((rows) => rows.map(({ folder }) => folder));

export const listUnused = (folders: readonly string[]): Query<string[]> =>
  listWhere(folders, sql`NOT isUsed`);

/** Those of these objects that D1 knows nothing of, as after a failed move or a rollback. */
export const listStrays = (folders: readonly string[]): Query<string[]> =>
  listWhere(folders, sql`NOT isUsed AND NOT ${IS_RETIRED}`);

export const isSegmentKnown = (folder: string): Query<boolean> =>
  listStrays([folder]).map((strays) => strays.length === 0);

/** None is listed during a backup, nor until a recovery has renewed the times. */
export const listRetiredBefore = (time: number, limit: number): Query<string[]> =>
  sql`SELECT folder FROM retired_segments INDEXED BY retired_segments_by_age
      WHERE retired_at < ${time} AND NOT EXISTS (SELECT 1 FROM snapshot)
        AND NOT (SELECT recovering FROM server) LIMIT ${limit}`
    .all<{ folder: string }>()
    .map((rows) => rows.map(({ folder }) => folder));

/** One that has been retired again since it was listed keeps its row. */
export const forgetRetired = (folders: readonly string[], time: number): Query<unknown> =>
  sql`DELETE FROM retired_segments
      WHERE folder IN (SELECT value FROM ${each(folders)}) AND +retired_at < ${time}`.changes();

/** Counts some retired objects as retired at this time, and says whether there may be more. */
export const postponeDeletions = (time: number, limit: number): Query<boolean> =>
  sql`UPDATE retired_segments SET retired_at = ${time} WHERE folder IN (
        SELECT folder FROM retired_segments INDEXED BY retired_segments_by_age
        WHERE retired_at < ${time} LIMIT ${limit}) RETURNING 1`
    .all()
    .map((rows) => rows.length === limit);
