// Segments' objects in R2. Each is named as a media file's original is, so that a backup and a
// restore copy both in one way.
import { logFailure } from "../../platform/log.ts";
import { randomLetters } from "../../platform/random.ts";
import { unavailable } from "../../protocol/errors.ts";

export const SEGMENTS_PREFIX = "history/";

/** A folder names its segment, so that D1 can tell without an index whether it is in use. */
export const newFolder = (segmentKey: number): string =>
  `${SEGMENTS_PREFIX}${segmentKey}/${randomLetters(16)}`;

export const objectKeyOf = (folder: string): string => `${folder}/original`;

/** Reports a failure of R2 as one that may pass. */
export const callBucket = <Result>(operation: Promise<Result>): Promise<Result> =>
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
