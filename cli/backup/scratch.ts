import { randomBytes } from "node:crypto";
import fs, { type FileHandle } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import type { Chunks } from "../../src/features/operations/backup/record-writer.ts";

/** Creates a file that only its owner can read. */
const createPrivate = (name: string): Promise<FileHandle> =>
  fs.open(name, "wx+", 0o600).catch((cause: NodeJS.ErrnoException) => {
    throw new Error(`Cannot write in ${path.dirname(name)}: ${cause.code}`, { cause });
  });

/** A file with no name. Its secrets go when it is closed, even if the command is killed. */
export async function openScratch(folder = tmpdir()): Promise<FileHandle> {
  const name = path.join(folder, `.myelin-${randomBytes(8).toString("hex")}`);
  const file = await createPrivate(name);
  await fs.rm(name);
  return file;
}

/** Closes a file once it has been used. Node 22 has no `await using`. */
export async function withFile<Result>(
  opening: Promise<FileHandle> | FileHandle,
  use: (file: FileHandle) => Promise<Result>,
): Promise<Result> {
  const file = await opening;
  return use(file).finally(() => file.close());
}

/** Writes a private file, which takes its name only once it is whole and on the disk. */
export function writeWhole<Result>(
  file: string,
  write: (handle: FileHandle) => Promise<Result>,
): Promise<Result> {
  const partial = `${file}.${randomBytes(4).toString("hex")}.partial`;
  return withFile(createPrivate(partial), async (handle) => {
    try {
      const result = await write(handle);
      await handle.sync();
      await fs.rename(partial, file);
      return result;
    } finally {
      await fs.rm(partial, { force: true });
    }
  });
}

export async function writeAt(
  file: FileHandle,
  chunk: Uint8Array,
  position: number,
): Promise<void> {
  for (let done = 0; done < chunk.length;)
    done += (await file.write(chunk, done, undefined, position + done)).bytesWritten;
}

/** Writes from the file's start, and returns how many bytes there were. */
export async function fill(file: FileHandle, source: Chunks): Promise<number> {
  let length = 0;
  for await (const chunk of source) {
    await writeAt(file, chunk, length);
    length += chunk.length;
  }
  return length;
}
