/**
 * Tracks each folder in R2 as either content, which media IDs point to, or loose, which means that
 * it is being uploaded or is waiting to be deleted. A folder is in one table or the other.
 */
import { each, guard, type Query, sql, together } from "../database/sql.ts";
import type { Content } from "./media.ts";

export const hasContent = (sha256: string): Query<boolean> =>
  sql`SELECT 1 FROM media_content WHERE sha256 = ${sha256}`.exists();

export const guardContent = (sha256: string): Query<unknown> =>
  guard(sql`EXISTS (SELECT 1 FROM media_content WHERE sha256 = ${sha256})`);

/**
 * Makes a loose folder content. Returns false, and leaves it loose, if another has the same bytes.
 */
export const adoptFolder = ({ sha256, folder, size, imageType }: Content): Query<boolean> =>
  together([
    guard(
      sql`EXISTS (SELECT 1 FROM loose_media_folders WHERE folder = ${folder} AND NOT abandoned)`,
    ),
    sql`INSERT INTO media_content (sha256, folder, size, image_type)
      VALUES (${sha256}, ${folder}, ${size}, ${imageType}) ON CONFLICT DO NOTHING`.changes(),
    sql`DELETE FROM loose_media_folders WHERE folder = ${folder}
      AND folder = (SELECT folder FROM media_content WHERE sha256 = ${sha256})
      RETURNING 1`.exists(),
  ]).map(([, , adopted]) => adopted);

/** Gives up content to which no ID leads any more, and returns its folders. */
export function releaseContent(hashes: readonly (string | null)[], now: number): Query<string[]> {
  const unused = sql`sha256 IN (SELECT value FROM ${each(hashes)})
    AND NOT EXISTS (SELECT 1 FROM media WHERE media.sha256 = media_content.sha256)`;
  return together([
    sql`INSERT INTO loose_media_folders (folder, loose_since, abandoned)
      SELECT folder, ${now}, 1 FROM media_content WHERE ${unused}`.changes(),
    sql`DELETE FROM media_content WHERE ${unused} RETURNING folder`.all<{ folder: string }>(),
  ]).map(([, rows]) => rows.map(({ folder }) => folder));
}

export const insertLooseFolder = (folder: string, now: number): Query<number> =>
  sql`INSERT INTO loose_media_folders (folder, loose_since) VALUES (${folder}, ${now})`.changes();

/**
 * Stops a loose folder from ever becoming content, even by a late commit. False if it was not
 * loose.
 */
export const abandonFolder = (folder: string): Query<boolean> =>
  sql`UPDATE loose_media_folders SET abandoned = 1 WHERE folder = ${folder} RETURNING 1`.exists();

/** A folder that was content, and so is abandoned already, waits until `releasedBefore` too. */
export const abandonOldFolders = (
  { before, releasedBefore }: { before: number; releasedBefore: number },
  limit: number,
): Query<string[]> =>
  sql`UPDATE loose_media_folders SET abandoned = 1 WHERE folder IN (
      SELECT folder FROM loose_media_folders WHERE loose_since <= ${before}
        AND (NOT abandoned OR loose_since < ${releasedBefore}) LIMIT ${limit}
    ) RETURNING folder`
    .all<{ folder: string }>()
    .map((rows) => rows.map(({ folder }) => folder));

export const deleteLooseFolder = (folder: string): Query<number> =>
  sql`DELETE FROM loose_media_folders WHERE folder = ${folder}`.changes();
