import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { Mxc } from "../../protocol/media.ts";
import type { Database } from "../database/database.ts";
import { each, inChunks, known, type Query, readInChunks, type Sql, sql } from "../database/sql.ts";
import { type Cursor, readSlice, sumOver, type Table } from "../database/table-scans.ts";
import { keyOfUser } from "../users/users.ts";
import { named } from "./media.ts";

/** The admin who quarantined the row `m` of media, by its ID or by its bytes, or NULL. */
export const QUARANTINED_BY = sql`iif(m.protected, NULL, coalesce(
  (SELECT quarantined_by FROM quarantined_media AS q WHERE q.origin = m.origin AND q.media_id = m.media_id),
  (SELECT quarantined_by FROM quarantined_media AS q WHERE q.sha256 = m.sha256)))`;

const rowsOf = (mxcs: readonly Mxc[]): Mxc[] =>
  mxcs.map(({ origin, mediaId }) => ({ origin, mediaId }));

/** A list of `rowsOf` as a table like media, with what is known of those that have a row there. */
const wanted = (ids: Sql): Sql => sql`(
  SELECT value ->> 'origin' AS origin, value ->> 'mediaId' AS media_id,
    sha256, coalesce(protected, 0) AS protected,
    media.origin IS NOT NULL AS held
  FROM ${ids} LEFT JOIN media ON media.origin = value ->> 'origin'
    AND media.media_id = value ->> 'mediaId')`;

const IS_LISTED = sql`EXISTS (
  SELECT 1 FROM quarantined_media AS q WHERE q.origin = m.origin AND q.media_id = m.media_id)`;

export const isQuarantined = (mxc: Mxc): Query<boolean> =>
  sql`SELECT 1 FROM ${wanted(each(rowsOf([mxc])))} AS m WHERE ${QUARANTINED_BY} IS NOT NULL`.exists();

/** The quarantine status of one media ID. Booleans are 0 or 1. */
interface Quarantine {
  isHeld: number;
  /** This very ID is in quarantine. */
  isListed: number;
  isProtected: number;
  /** The URIs of other IDs with the same bytes. */
  quarantinedCopy: string | null;
  protectedCopy: string | null;
}

const copyIn = (table: Sql): Sql => sql`(
  SELECT printf('mxc://%s/%s', origin, media_id) FROM ${table} AS copy
  WHERE copy.sha256 = m.sha256 AND (copy.origin, copy.media_id) != (m.origin, m.media_id))`;

export const findQuarantine = (mxc: Mxc): Query<Quarantine> =>
  sql`SELECT held AS isHeld, ${IS_LISTED} AS isListed, protected AS isProtected,
        ${copyIn(sql`quarantined_media`)} AS quarantinedCopy,
        ${copyIn(sql`(SELECT * FROM media WHERE protected)`)} AS protectedCopy
      FROM ${wanted(each(rowsOf([mxc])))} AS m`
    .first<Quarantine>()
    .map((row) => row as Quarantine);

/**
 * The IDs that are neither in quarantine nor protected, and that exist here or are another
 * server's.
 */
export const listQuarantinable = (mxcs: readonly Mxc[], serverName: string): Query<Mxc[]> =>
  readInChunks(
    rowsOf(mxcs),
    (ids) => sql`SELECT origin, media_id AS mediaId FROM ${wanted(ids)} AS m
                 WHERE NOT protected AND NOT ${IS_LISTED} AND (held OR origin != ${serverName})`,
  );

/** A user's uploads, which are among the rows of a table of media. */
interface Uploads {
  uploader: UserId;
  table: Table;
  /** Other IDs of the same bytes are still served. */
  sparesCopies?: boolean;
}

const uploadsIn = (slice: Sql, uploader: UserId): Sql =>
  sql`(SELECT * FROM ${slice} WHERE user_key = ${keyOfUser(uploader)})`;

export const countUnquarantinedUploads = (
  db: Database,
  { uploader, table }: Uploads,
): Promise<Record<"count", number>> =>
  sumOver(
    db,
    table,
    (slice) => sql`SELECT count(*) AS count FROM ${uploadsIn(slice, uploader)} AS m
                   WHERE NOT protected AND NOT ${IS_LISTED}`,
  );

const insertFrom = (rows: Sql, by: UserId, sha256 = sql`sha256`): Sql =>
  sql`INSERT OR IGNORE INTO quarantined_media (origin, media_id, sha256, quarantined_by)
      SELECT origin, media_id, ${sha256}, ${by} FROM ${rows} WHERE NOT protected`;

export const quarantineIds = (mxcs: readonly Mxc[], by: UserId): Query<unknown> =>
  inChunks(rowsOf(mxcs), (ids) => insertFrom(wanted(ids), by));

/** Quarantines the user's uploads in the next slice of the table, and returns where to continue. */
export const quarantineUploads = (
  { uploader, table, sparesCopies }: Uploads,
  by: UserId,
  after?: Cursor,
): Query<Cursor | undefined> =>
  readSlice(table, after, (slice) =>
    insertFrom(uploadsIn(slice, uploader), by, sparesCopies ? sql`NULL` : undefined).changes(),
  ).map(({ next }) => next);

export const releaseFromQuarantine = (mxc: Mxc): Query<unknown> =>
  sql`DELETE FROM quarantined_media WHERE ${named(mxc)}`.changes();

const QUARANTINED: Table = {
  from: sql`quarantined_media`,
  key: ["origin", "media_id"],
  rows: PAGE_LIMITS.rowsScanned,
};

export async function listQuarantined(
  db: Database,
  { from, limit }: { from: number; limit: number },
): Promise<(Mxc & { by: UserId; isProtected: number | null })[]> {
  // An OFFSET reads every row that it passes, so whole slices are passed in calls of their own.
  let after: Cursor | undefined;
  let offset = from;
  for (; offset >= QUARANTINED.rows; offset -= QUARANTINED.rows) {
    ({ next: after } = await db.run(readSlice(QUARANTINED, after, () => known(undefined))));
    if (!after) return [];
  }
  const page = readSlice({ ...QUARANTINED, rows: offset + limit }, after, (slice) =>
    sql`SELECT origin, media_id AS mediaId, quarantined_by AS "by", protected AS isProtected
        FROM ${slice} LEFT JOIN media USING (origin, media_id)
        ORDER BY origin, media_id LIMIT ${limit} OFFSET ${offset}`.all<
      Mxc & { by: UserId; isProtected: number | null }
    >(),
  );
  return (await db.run(page)).result;
}
