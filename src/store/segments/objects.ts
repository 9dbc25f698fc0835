// Segments' objects in R2. Each is named as a media file's original is, so that a backup and a
// restore copy both in one way.
import { logFailure } from "../../platform/log.ts";
import { randomLetters } from "../../platform/random.ts";
import { unavailable } from "../../protocol/errors.ts";

export const SEGMENTS_PREFIX = "history/";
/** The tables whose rows name these objects, each by a `segment_key`, a `folder` and an `md5`. */
export const SEGMENT_TABLES = ["segments", "key_segments"];
const SUFFIX = "/original";
const KEY_DIGITS = 10;

/**
 * A folder names its segment, so D1 needs no index to tell whether it is in use, and R2 lists the
 * objects in the order of the table.
 */
export const newFolder = (segmentKey: number): string =>
  `${SEGMENTS_PREFIX}${String(segmentKey).padStart(KEY_DIGITS, "0")}/${randomLetters(16)}`;

/** The segment that a folder or an object's key names, or 0 if it names none. */
export const segmentKeyOf = (name: string): number =>
  Number(/^history\/(\d{10})\//.exec(name)?.[1] ?? 0);

export const objectKeyOf = (folder: string): string => folder + SUFFIX;

/** Reports a failure of R2 as one that may pass. */
const callBucket = <Result>(operation: Promise<Result>): Promise<Result> =>
  operation.catch((error: unknown) => {
    logFailure("R2 failed", error);
    throw unavailable("Old history is unavailable for the moment. Try again");
  });

export async function findObject(
  bucket: R2Bucket,
  folder: string,
): Promise<Uint8Array | undefined> {
  const object = await callBucket(bucket.get(objectKeyOf(folder)));
  return object ? await callBucket(object.bytes()) : undefined;
}

interface ListedObject {
  folder: string;
  etag: string;
}

/** The segments among a page of the keys after `after`. `lastKey` is set if there are more pages. */
export async function listObjects(
  bucket: R2Bucket,
  { after, limit }: { after: string; limit: number },
): Promise<{ objects: ListedObject[]; lastKey: string | undefined }> {
  const { objects, truncated } = await callBucket(
    bucket.list({ prefix: SEGMENTS_PREFIX, startAfter: after || undefined, limit }),
  );
  return {
    objects: objects
      .filter(({ key }) => key.endsWith(SUFFIX) && segmentKeyOf(key) > 0)
      .map(({ key, etag }) => ({
        folder: key.slice(0, -SUFFIX.length),
        etag,
      })),
    lastKey: truncated ? objects.at(-1)?.key : undefined,
  };
}

/** Who stored an object. R2 would list this too, but in much shorter pages. */
export const findLabel = async (
  bucket: R2Bucket,
  folder: string,
): Promise<Record<string, string> | undefined> =>
  (await callBucket(bucket.head(objectKeyOf(folder))))?.customMetadata;

export async function deleteObjects(bucket: R2Bucket, folders: readonly string[]): Promise<void> {
  if (folders.length > 0) await callBucket(bucket.delete(folders.map(objectKeyOf)));
}
