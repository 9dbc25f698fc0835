import { PREVIEW_LIMITS } from "../platform/limits/previews.ts";
import { each, type Query, sql } from "./sql.ts";

export type Preview = Record<string, string | number | undefined>;

export const findPreview = (urlHash: string): Query<Preview | undefined> =>
  sql`SELECT json FROM url_previews
      WHERE url_hash = ${urlHash} AND fetched_at > ${Date.now() - PREVIEW_LIMITS.freshMs}
      ORDER BY fetched_at DESC LIMIT 1`
    .first<{ json: string }>()
    .map((row) => row && (JSON.parse(row.json) as Preview));

export const insertPreview = (urlHash: string, preview: Preview, mediaId?: string): Query<number> =>
  sql`INSERT INTO url_previews (url_hash, json, media_id, fetched_at)
      VALUES (${urlHash}, ${JSON.stringify(preview)}, ${mediaId}, ${Date.now()})`.changes();

/** Those of the oldest few that are no longer to be kept. */
export const listSpentPreviews = (): Query<{ key: number; mediaId: string | null }[]> =>
  sql`SELECT preview_key AS key, media_id AS mediaId
      FROM (SELECT * FROM url_previews ORDER BY preview_key LIMIT ${PREVIEW_LIMITS.sweptPerFetch})
      WHERE fetched_at < ${Date.now() - PREVIEW_LIMITS.keptMs}
        OR preview_key <= (SELECT max(preview_key) FROM url_previews) - ${PREVIEW_LIMITS.kept}`.all();

export const deletePreviews = (keys: readonly number[]): Query<number> =>
  sql`DELETE FROM url_previews WHERE preview_key IN (SELECT value FROM ${each(keys)})`.changes();
