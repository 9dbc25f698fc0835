// Writes segments' objects to R2. Nothing here uses a binding, so Node can too.
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Database } from "../database/database.ts";
import { guard, type Query, sql } from "../database/sql.ts";
import { encodeContents } from "./format.ts";
import { newFolder } from "./objects.ts";
import { ignoreUnreadable, readContents } from "./read.ts";

export interface Storage {
  db: Database;
  bucket: R2Bucket;
  putObject: (folder: string, bytes: Uint8Array) => Promise<unknown>;
}

export interface Mover extends Storage {
  takeSegmentKey: () => number;
}

export interface WrittenObject {
  folder: string;
  bytes: number;
  md5: string;
}

/** Writes an object under a new name, and reads it back. */
export async function writeContents(
  { bucket, putObject }: Storage,
  segmentKey: number,
  contents: object,
): Promise<WrittenObject> {
  const folder = newFolder(segmentKey);
  const bytes = encodeContents(folder, contents);
  await putObject(folder, bytes);
  if (!isDeepStrictEqual(await readContents(bucket, folder).catch(ignoreUnreadable), contents))
    throw new Error("A segment did not read back as it was written");
  return { folder, bytes: bytes.length, md5: createHash("md5").update(bytes).digest("hex") };
}

/** Fails the batch if another move has numbered segments after this key. */
export const guardLastSegmentKey = (key: number): Query<unknown> =>
  guard(sql`(SELECT last_segment_key FROM history_mover) = ${key}`);

export const markLastSegmentKey = (key: number): Query<unknown> =>
  sql`UPDATE history_mover SET last_segment_key = ${key}`.changes();
