// Opens an archive that a command was given: a file or a pipe, as it is or encrypted with age.
import fs, { type FileHandle } from "node:fs/promises";
import path from "node:path";
import { Decrypter } from "age-encryption";
import type { Chunks } from "../../src/features/operations/backup/record-writer.ts";
import { readFile } from "../client/flag-files.ts";
import { ArchiveReader } from "./archive.ts";
import { PIPE } from "./output.ts";
import { fill, openScratch, withFile } from "./scratch.ts";
import { SEALED_START, unseal } from "./sealed-archive.ts";

export const identityOption = { identity: { type: "string" } } as const;

export const identityHelp = "  --identity FILE       The age key file that decrypts the archive";

export interface Input {
  /** A whole path, or `PIPE`. */
  file: string;
  /** The path of a file as `age-keygen` writes it. */
  identity?: string;
}

export const inputOf = (name: string, flags: { identity?: string }, workingDir: string): Input => ({
  file: name === PIPE ? PIPE : path.resolve(workingDir, name),
  identity: flags.identity && path.resolve(workingDir, flags.identity),
});

async function decryptWhole(from: FileHandle, decrypter: Decrypter, to: FileHandle): Promise<void> {
  const { size: bytes } = await from.stat();
  const chunks = ReadableStream.from(new ArchiveReader(from).read({ offset: 0, bytes }));
  await fill(to, await decrypter.decrypt(chunks));
}

/** How `--encrypt-to` and a backup token encrypt, and how each file begins. An archive may have both. */
const ENCRYPTIONS = [
  { start: Buffer.from("age-encryption.org/"), decrypt: decryptWhole },
  { start: SEALED_START, decrypt: unseal },
];

/** A restore reads an archive twice, so one that is piped or encrypted is copied to a scratch file. */
export async function openArchive({ file, identity }: Input): Promise<FileHandle> {
  const decrypter = identity ? decrypterFor(identity) : undefined;
  let given = await (file === PIPE ? spool(process.stdin) : openFile(file));
  for (const { start, decrypt } of ENCRYPTIONS) {
    const { buffer } = await given.read(Buffer.alloc(start.length), { position: 0 });
    if (!buffer.equals(start)) continue;
    given = await withFile(given, async (encrypted) => {
      if (!decrypter)
        throw new Error("The archive is encrypted. Give its key file with --identity");
      return inScratch((plain) => decrypt(encrypted, decrypter, plain)).catch((cause: Error) => {
        throw new Error(`Cannot decrypt the archive: ${cause.message}`, { cause });
      });
    });
  }
  return given;
}

async function openFile(file: string): Promise<FileHandle> {
  const stats = await fs.stat(file).catch(() => undefined);
  if (!stats?.isFile()) throw new Error(`There is no file at ${file}`);
  return fs.open(file);
}

async function inScratch(write: (scratch: FileHandle) => Promise<unknown>): Promise<FileHandle> {
  const scratch = await openScratch();
  try {
    await write(scratch);
    return scratch;
  } catch (error) {
    await scratch.close();
    throw error;
  }
}

const spool = (source: Chunks): Promise<FileHandle> =>
  inScratch((scratch) => fill(scratch, source));

function decrypterFor(file: string): Decrypter {
  const keys = readFile("identity", file)
    .toString()
    .match(/^AGE-SECRET-KEY-\S+/gm) ?? [""];
  const decrypter = new Decrypter();
  try {
    for (const key of keys) decrypter.addIdentity(key);
  } catch {
    // The library's error may quote the key.
    throw new Error(`--identity: ${file} is not an age key file`);
  }
  return decrypter;
}
