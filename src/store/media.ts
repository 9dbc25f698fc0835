import type { FileLabel, ImageType, Mxc } from "../protocol/media.ts";
import { guard, type Query, type Sql, sql, together } from "./sql.ts";

export interface Content {
  sha256: string;
  folder: string;
  size: number;
  imageType: ImageType | null;
}

export type Media = Content & FileLabel;

/** An ID that was created ahead of its upload. */
interface PendingMedia {
  sha256: null;
  createdAt: number;
}

type MediaRow = (Media | PendingMedia) & { userKey: number | null };

/** What an mxc URI is about to lead to. */
export type NewMedia = Mxc & FileLabel & { sha256: string };

const named = ({ origin, mediaId }: Mxc): Sql => sql`origin = ${origin} AND media_id = ${mediaId}`;

export const findMedia = (mxc: Mxc): Query<MediaRow | undefined> =>
  sql`SELECT sha256, folder, size, image_type AS imageType, content_type AS contentType,
      file_name AS fileName, user_key AS userKey, created_at AS createdAt
    FROM media LEFT JOIN media_content USING (sha256) WHERE ${named(mxc)}`.first();

/** Fails the batch if the ID is taken. `userKey` is null for another server's media. */
export const insertMedia = (media: NewMedia, userKey: number | null, now: number): Query<unknown> =>
  together([
    guard(sql`NOT EXISTS (SELECT 1 FROM media WHERE ${named(media)})`),
    sql`INSERT INTO media (origin, media_id, user_key, created_at, sha256, content_type, file_name)
      VALUES (${media.origin}, ${media.mediaId}, ${userKey}, ${now}, ${media.sha256},
        ${media.contentType}, ${media.fileName})`.changes(),
  ]);

/** Whether the user had room for another pending upload. Those from before `since` have expired. */
export const insertPendingMedia = (
  { origin, mediaId }: Mxc,
  userKey: number,
  { now, since, max }: { now: number; since: number; max: number },
): Query<boolean> =>
  sql`INSERT INTO media (origin, media_id, user_key, created_at)
    SELECT ${origin}, ${mediaId}, ${userKey}, ${now}
    WHERE (
      SELECT count(*) FROM media
      WHERE sha256 IS NULL AND user_key = ${userKey} AND created_at > ${since}
    ) < ${max}
    RETURNING 1`.exists();

/** Fails the batch unless the ID is still waiting for its upload. */
export const fillPendingMedia = (media: NewMedia): Query<unknown> =>
  together([
    guard(sql`EXISTS (SELECT 1 FROM media WHERE ${named(media)} AND sha256 IS NULL)`),
    sql`UPDATE media
      SET sha256 = ${media.sha256}, content_type = ${media.contentType}, file_name = ${media.fileName}
      WHERE ${named(media)}`.changes(),
  ]);

export const deletePendingMedia = (before: number, limit: number): Query<number> =>
  sql`DELETE FROM media WHERE (origin, media_id) IN (
    SELECT origin, media_id FROM media WHERE sha256 IS NULL AND created_at <= ${before} LIMIT ${limit}
  )`.changes();

/** Deletes an ID and returns its size to the quota. Fails the batch unless it leads to `sha256`. */
export const deleteMediaId = (mxc: Mxc, sha256: string | null): Query<unknown> =>
  together([
    guard(sql`NOT EXISTS (SELECT 1 FROM media WHERE ${named(mxc)} AND sha256 IS NOT ${sha256})`),
    sql`UPDATE media_usage
      SET bytes = bytes - coalesce((SELECT size FROM media_content WHERE sha256 = ${sha256}), 0)
      WHERE user_key = (SELECT user_key FROM media WHERE ${named(mxc)})`.changes(),
    sql`DELETE FROM media WHERE ${named(mxc)}`.changes(),
  ]);

export const findUsage = (userKey: number): Query<number> =>
  sql`SELECT bytes FROM media_usage WHERE user_key = ${userKey}`
    .first<{ bytes: number }>()
    .map((row) => row?.bytes ?? 0);

/** Fails the batch if this takes the user over the quota. */
export const chargeUsage = (userKey: number, bytes: number, quota: number): Query<unknown> =>
  together([
    sql`INSERT INTO media_usage (user_key, bytes) VALUES (${userKey}, ${bytes})
      ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes`.changes(),
    guard(sql`(SELECT bytes FROM media_usage WHERE user_key = ${userKey}) <= ${quota}`),
  ]);
