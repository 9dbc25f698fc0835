// Where a new archive goes: to a file or down a pipe, as it is or encrypted with age.
import { pipeline } from "node:stream/promises";
import { Encrypter } from "age-encryption";
import {
  type Chunks,
  type RecordWriter,
  streamArchive,
} from "../../src/features/operations/backup/record-writer.ts";
import { fill, writeWhole } from "./scratch.ts";

/** Stands for standard output, or standard input, where a command takes a file. */
export const PIPE = "-";

export function encrypterFor(recipients: readonly string[]): Encrypter {
  const encrypter = new Encrypter();
  for (const recipient of recipients) {
    try {
      encrypter.addRecipient(recipient);
    } catch {
      // Neither the text nor the library's error is shown, since it may be a secret key given by mistake.
      throw new Error("--encrypt-to takes an age recipient, which starts with age1");
    }
  }
  return encrypter;
}

type Write<Result> = (archive: RecordWriter) => Promise<Result>;

/** A failure at either end stops the other, so that the backup still lets writes resume. */
async function pump<Result>(
  write: Write<Result>,
  drain: (chunks: Chunks) => Promise<unknown>,
  encrypter: Encrypter | undefined,
): Promise<Result> {
  const { readable, writer, close, abort } = streamArchive();
  const chunks = encrypter ? await encrypter.encrypt(readable) : readable;
  const failures: unknown[] = [];
  const fail = (error: unknown): undefined => {
    failures.push(error);
    abort(error);
  };
  const writeAll = async (): Promise<Result> => {
    const result = await write(writer);
    await close();
    return result;
  };
  const [result] = await Promise.all([
    writeAll().catch(fail),
    drain(chunks.values({ preventCancel: true })).catch(fail),
  ]);
  if (failures.length > 0) throw failures[0];
  return result as Result;
}

export async function writeArchive<Result>(
  file: string,
  encrypter: Encrypter | undefined,
  write: Write<Result>,
): Promise<Result> {
  if (file === PIPE)
    return pump(write, (chunks) => pipeline(chunks, process.stdout, { end: false }), encrypter);
  return writeWhole(file, (handle) => pump(write, (chunks) => fill(handle, chunks), encrypter));
}
