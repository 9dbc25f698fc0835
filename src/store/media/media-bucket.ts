/**
 * The media bucket in R2. Every key is `folder/name`, where the name is `original` or a
 * thumbnail's.
 */
import type { Env } from "../../platform/bindings.ts";
import { deploymentId } from "../../platform/deployment.ts";
import { logFailure } from "../../platform/log.ts";
import { unavailable } from "../../protocol/errors.ts";

export const ORIGINAL = "original";
export const CONTENT_PREFIX = "content/";

/** R2's smallest part. Every part of a file but the last must have the same size. */
export const PART_BYTES = 5 * 1024 * 1024;

export interface ByteRange {
  offset: number;
  length: number;
}

export interface StoredFile {
  body: ReadableStream<Uint8Array>;
  /** The size of the whole file, even if the body is a range. */
  size: number;
}

interface PartWriter {
  write: (part: Uint8Array) => Promise<void>;
  complete: () => Promise<unknown>;
  abort: () => Promise<void>;
}

const call = <Result>(operation: Promise<Result>): Promise<Result> =>
  operation.catch((error: unknown) => {
    logFailure("R2 failed", error);
    throw unavailable("Media storage is unavailable for the moment. Try again");
  });

export const findFile = (
  bucket: R2Bucket,
  folder: string,
  name: string,
  range?: ByteRange,
): Promise<StoredFile | null> => call(bucket.get(`${folder}/${name}`, { range }));

/** A stream must be one of known length, such as another file's body. */
export const putFile = (
  bucket: R2Bucket,
  folder: string,
  name: string,
  bytes: Uint8Array | ReadableStream<Uint8Array>,
): Promise<unknown> => call(bucket.put(`${folder}/${name}`, bytes));

/** The server that stores a file, and its deployment. */
export interface Keeper {
  env: Env;
  name: string;
}

/** Nothing stops two servers from sharing a bucket, so an original says which one stored it. */
type Label = Partial<Record<"deployment" | "server", string>>;

const labelled = ({ env, name }: Keeper): Pick<R2PutOptions, "customMetadata"> => ({
  customMetadata: { deployment: deploymentId(env), server: name } satisfies Label,
});

/**
 * A server that has been restored, or has taken over, must also delete what it stored as its earlier
 * deployments. The first release's files name only their deployment.
 */
export const isOwnFile = ({ env, name }: Keeper, label: Label | undefined): boolean =>
  label?.server === name || label?.deployment === deploymentId(env);

export const putOriginal = (
  keeper: Keeper,
  folder: string,
  bytes: Uint8Array | ReadableStream<Uint8Array>,
): Promise<unknown> => call(keeper.env.MEDIA.put(`${folder}/${ORIGINAL}`, bytes, labelled(keeper)));

/** The originals among a page of the keys after `after`, and the key to go on from, if any. */
export async function listOriginals(
  bucket: R2Bucket,
  { prefix = CONTENT_PREFIX, after, limit }: { prefix?: string; after: string; limit: number },
): Promise<{ files: { folder: string; label: Label | undefined }[]; next?: string }> {
  const { objects, truncated } = await call(
    bucket.list({
      prefix,
      startAfter: after || undefined,
      limit,
      include: ["customMetadata"],
    }),
  );
  const suffix = `/${ORIGINAL}`;
  const files = objects
    .filter(({ key }) => key.endsWith(suffix))
    .map(({ key, customMetadata }) => ({
      folder: key.slice(0, -suffix.length),
      label: customMetadata,
    }));
  return { files, next: truncated ? (objects.at(-1)?.key ?? after) : undefined };
}

/** Starts an original whose length is not yet known. */
export async function startParts(bucket: R2Bucket, folder: string): Promise<PartWriter> {
  const upload = await call(bucket.createMultipartUpload(`${folder}/${ORIGINAL}`));
  const parts: R2UploadedPart[] = [];
  return {
    async write(part) {
      parts.push(await call(upload.uploadPart(parts.length + 1, part)));
    },
    complete: () => call(upload.complete(parts)),
    // R2 itself drops the parts after a week.
    abort: () => upload.abort().catch((error: unknown) => logFailure("R2 failed", error)),
  };
}

/** An original that is put together over several requests. */
export interface Assembly {
  folder: string;
  uploadId: string;
}

const resume = (bucket: R2Bucket, { folder, uploadId }: Assembly): R2MultipartUpload =>
  bucket.resumeMultipartUpload(`${folder}/${ORIGINAL}`, uploadId);

export const startAssembly = async (keeper: Keeper, folder: string): Promise<string> =>
  (await call(keeper.env.MEDIA.createMultipartUpload(`${folder}/${ORIGINAL}`, labelled(keeper))))
    .uploadId;

/** Parts count from 1. Returns the part's etag. */
export const putPart = async (
  bucket: R2Bucket,
  assembly: Assembly,
  part: number,
  bytes: Uint8Array | ReadableStream<Uint8Array>,
): Promise<string> => (await call(resume(bucket, assembly).uploadPart(part, bytes))).etag;

export const finishAssembly = (
  bucket: R2Bucket,
  assembly: Assembly,
  etags: readonly string[],
): Promise<unknown> =>
  call(
    resume(bucket, assembly).complete(
      etags.map((etag, index) => ({ partNumber: index + 1, etag })),
    ),
  );

/**
 * Spares a folder whose original was uploaded up to `sparedUntil`. A folder holds a few dozen files
 * at most, so one page lists it.
 */
export async function emptyFolder(
  bucket: R2Bucket,
  folder: string,
  sparedUntil = 0,
): Promise<void> {
  const { objects } = await call(bucket.list({ prefix: `${folder}/` }));
  const original = objects.find(({ key }) => key === `${folder}/${ORIGINAL}`);
  if (original && original.uploaded.getTime() <= sparedUntil) return;
  if (objects.length > 0) await call(bucket.delete(objects.map(({ key }) => key)));
}
