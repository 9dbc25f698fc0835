import type { UserId } from "../protocol/identifiers.ts";
import type { Mxc } from "../protocol/media.ts";
import { named } from "./media.ts";
import { each, type Query, type Sql, sql } from "./sql.ts";
import { keyOfUser } from "./users.ts";

/** The admin who quarantined the row `m` of media, by its ID or by its bytes, or NULL. */
export const QUARANTINED_BY = sql`iif(m.protected, NULL, coalesce(
  (SELECT quarantined_by FROM quarantined_media AS q WHERE q.origin = m.origin AND q.media_id = m.media_id),
  (SELECT quarantined_by FROM quarantined_media AS q WHERE q.sha256 = m.sha256)))`;

/** IDs as a table like media, with what is known of those that have a row there. */
const wanted = (mxcs: readonly Mxc[]): Sql => sql`(
  SELECT value ->> 0 AS origin, value ->> 1 AS media_id, sha256, coalesce(protected, 0) AS protected
  FROM ${each(mxcs.map(({ origin, mediaId }) => [origin, mediaId]))}
  LEFT JOIN media ON media.origin = value ->> 0 AND media.media_id = value ->> 1)`;

export const isQuarantined = (mxc: Mxc): Query<boolean> =>
  sql`SELECT 1 FROM ${wanted([mxc])} AS m WHERE ${QUARANTINED_BY} IS NOT NULL`.exists();

const insertFrom = (rows: Sql, by: UserId): Query<number> =>
  sql`INSERT OR IGNORE INTO quarantined_media (origin, media_id, sha256, quarantined_by)
      SELECT origin, media_id, sha256, ${by} FROM ${rows} WHERE NOT protected`.changes();

/** Both return how many IDs were not in quarantine before. */
export const quarantineIds = (mxcs: readonly Mxc[], by: UserId): Query<number> =>
  insertFrom(wanted(mxcs), by);

export const quarantineUploads = (uploader: UserId, by: UserId): Query<number> =>
  insertFrom(sql`(SELECT * FROM media WHERE user_key = ${keyOfUser(uploader)})`, by);

/** Also frees the other IDs of the same bytes, or this one would stay withheld. */
export const releaseFromQuarantine = (mxc: Mxc): Query<unknown> =>
  sql`DELETE FROM quarantined_media
      WHERE (${named(mxc)}) OR sha256 = (SELECT sha256 FROM media WHERE ${named(mxc)})`.changes();

export const listQuarantined = (page: {
  from: number;
  limit: number;
}): Query<(Mxc & { by: UserId })[]> =>
  sql`SELECT origin, media_id AS mediaId, quarantined_by AS "by" FROM quarantined_media
      ORDER BY origin, media_id LIMIT ${page.limit} OFFSET ${page.from}`.all();
