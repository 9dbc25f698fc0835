import { createHash } from "node:crypto";
import { type ImageType, sniffImageType } from "../../protocol/media.ts";
import { PART_BYTES, startParts } from "../../store/media-bucket.ts";
import { insertLooseFolder } from "../../store/media-content.ts";
import type { Server } from "../server.ts";

/** Bytes on their way in, from a client or another server. */
export interface Incoming {
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** Throws if a file of this size is not welcome. */
  checkSize: (size: number) => void;
}

export interface Received {
  sha256: string;
  size: number;
  imageType: ImageType | null;
  /** The file, if it is shorter than one part. Otherwise it is in the staging folder. */
  bytes: Uint8Array | undefined;
}

/** Reads and hashes a file, holding one part of it at a time. `onStage` precedes any write. */
export async function receive(
  { db, env }: Server,
  incoming: Incoming,
  onStage: () => string,
): Promise<Received> {
  const hash = createHash("sha256");
  let size = 0;
  let imageType: ImageType | null = null;
  let bytes: Uint8Array | undefined;
  let writer: Awaited<ReturnType<typeof startParts>> | undefined;
  try {
    for await (const part of inParts(incoming)) {
      if (size === 0) imageType = sniffImageType(part);
      size += part.length;
      hash.update(part);
      if (!writer && part.length === PART_BYTES) {
        const staging = onStage();
        await db.run(insertLooseFolder(staging, Date.now()));
        writer = await startParts(env.MEDIA, staging);
      }
      if (!writer) bytes = part;
      else if (part.length > 0) await writer.write(part);
    }
    await writer?.complete();
  } catch (error) {
    await writer?.abort();
    throw error;
  }
  return { sha256: hash.digest("hex"), size, imageType, bytes };
}

/** Yields whole parts and then the remainder, perhaps empty. Each overwrites the one before. */
async function* inParts({ chunks, checkSize }: Incoming): AsyncGenerator<Uint8Array> {
  let buffer = new Uint8Array(0);
  let filled = 0;
  let size = 0;
  for await (const chunk of chunks) {
    checkSize((size += chunk.length));
    for (let taken = 0; taken < chunk.length;) {
      const piece = chunk.subarray(taken, taken + PART_BYTES - filled);
      if (filled + piece.length > buffer.length) {
        const larger = new Uint8Array(Math.min(2 * (filled + piece.length), PART_BYTES));
        larger.set(buffer);
        buffer = larger;
      }
      buffer.set(piece, filled);
      filled += piece.length;
      taken += piece.length;
      if (filled < PART_BYTES) continue;
      yield buffer;
      filled = 0;
    }
  }
  yield buffer.subarray(0, filled);
}
