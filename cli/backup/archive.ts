// Writes and reads the records of a backup archive. docs/contributing/backup.md gives the format.
import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import {
  ARCHIVE_FORMAT,
  type Chunks,
  type Contents,
  type Heading,
  RecordWriter,
  unpack,
} from "../../src/features/operations/backup/record-writer.ts";
import { writeAt } from "./scratch.ts";

const FIRST_LINE = /^myelin-archive (\d+)$/;
const LONGEST_LINE = 2048;
/** Each chunk waits for the collector, so larger ones raise the peak of memory. */
const CHUNK_BYTES = 64 * 1024;

/** A range of the archive's bytes. */
export interface Span {
  offset: number;
  bytes: number;
}

/** A record's `number` counts from 1, and is how a restore knows where to resume. */
export type ArchiveRecord = Heading & Span & { number: number };

export interface VerifiedArchive {
  reader: ArchiveReader;
  bytes: number;
  sha256: string;
  contents: Contents;
}

/** Writes to a file, and so can take back what it has written. */
export class ArchiveWriter extends RecordWriter {
  readonly #file: FileHandle;

  constructor(file: FileHandle) {
    super((chunk, position) => writeAt(file, chunk, position));
    this.#file = file;
  }

  /** If the source fails, the archive is left as it was, so the caller can retry. */
  override async add(heading: Heading, bytes: number, source: Chunks): Promise<void> {
    const [hash, length] = [this.hash.copy(), this.length];
    try {
      await super.add(heading, bytes, source);
    } catch (error) {
      [this.hash, this.length] = [hash, length];
      await this.#file.truncate(length);
      throw error;
    }
  }

  /** Puts all that has been added on the disk, and returns its length. */
  async sync(): Promise<number> {
    await this.#file.sync();
    return this.length;
  }

  /** Goes on from a length that `sync` gave an earlier writer of this file, and drops what follows it. */
  async resumeAt(length: number): Promise<void> {
    for await (const chunk of new ArchiveReader(this.#file).read({ offset: 0, bytes: length }))
      this.hash.update(chunk);
    await this.#file.truncate(length);
    this.length = length;
  }
}

const damaged = (how: string): Error => new Error(`The archive is damaged: ${how}`);

export class ArchiveReader {
  readonly #file: FileHandle;

  constructor(file: FileHandle) {
    this.#file = file;
  }

  /** Every record in order. Returns the checksum that ends them, and how many bytes it covers. */
  async *records(): AsyncGenerator<ArchiveRecord, { sha256: string; covered: number }> {
    let { line, offset } = await this.#readLine(0);
    const format = FIRST_LINE.exec(line ?? "")?.[1];
    if (!format) throw new Error("That is not a Myelin archive");
    if (Number(format) > ARCHIVE_FORMAT) {
      throw new Error(`The archive has format ${format}, from a newer release. Upgrade Myelin`);
    }
    for (let number = 1; ; number++) {
      const covered = offset;
      ({ line, offset } = await this.#readLine(offset));
      if (line === undefined) throw damaged("it stops short");
      const sha256 = /^\{"type":"end","sha256":"([0-9a-f]{64})"\}$/.exec(line)?.[1];
      if (sha256) {
        if (offset !== (await this.#file.stat()).size) throw damaged("something follows its end");
        return { sha256, covered };
      }
      const heading = parseHeading(line);
      yield { ...heading, number, offset };
      offset += heading.bytes;
    }
  }

  /** Reads every byte, and throws unless the checksum is right. */
  async check(
    onRecord: (record: ArchiveRecord) => unknown,
    onProgress?: (done: number, total: number) => void,
  ): Promise<{ bytes: number; sha256: string }> {
    const records = this.records();
    let next = await records.next();
    for (; !next.done; next = await records.next()) onRecord(next.value);
    const { sha256, covered } = next.value;
    const hash = createHash("sha256");
    let done = 0;
    for await (const chunk of this.read({ offset: 0, bytes: covered })) {
      hash.update(chunk);
      onProgress?.((done += chunk.length), covered);
    }
    if (hash.digest("hex") !== sha256) throw damaged("its checksum is wrong");
    return { bytes: covered, sha256 };
  }

  /** Throws unless the archive is whole. */
  async verify(onProgress: (done: number, total: number) => void): Promise<VerifiedArchive> {
    let contents: ArchiveRecord | undefined;
    const checked = await this.check((record) => {
      if (record.type === "contents") contents = record;
    }, onProgress);
    if (!contents) throw damaged("it does not say what it holds");
    const described = JSON.parse(await this.readText(contents)) as Contents;
    return { reader: this, ...checked, contents: described };
  }

  async *read({ offset, bytes }: Span): AsyncGenerator<Buffer> {
    for (let done = 0; done < bytes;) {
      const chunk = await this.#readAt(offset + done, Math.min(bytes - done, CHUNK_BYTES));
      if (chunk.length === 0) throw damaged("it stops short");
      done += chunk.length;
      yield chunk;
    }
  }

  /** The JSON in a record other than a file. */
  async readText(record: ArchiveRecord): Promise<string> {
    return unpack(Buffer.concat(await Array.fromAsync(this.read(record))));
  }

  async #readLine(start: number): Promise<{ line: string | undefined; offset: number }> {
    const chunk = await this.#readAt(start, LONGEST_LINE);
    const end = chunk.indexOf("\n");
    return { line: end < 0 ? undefined : chunk.toString("utf8", 0, end), offset: start + end + 1 };
  }

  async #readAt(position: number, length: number): Promise<Buffer> {
    const { buffer, bytesRead } = await this.#file.read(Buffer.alloc(length), 0, length, position);
    return buffer.subarray(0, bytesRead);
  }
}

function parseHeading(line: string): Heading & { bytes: number } {
  try {
    const heading = JSON.parse(line) as Heading & { bytes: number };
    const isKnown = ["file", "rows", "objects", "contents"].includes(heading.type);
    if (isKnown && Number.isSafeInteger(heading.bytes) && heading.bytes >= 0) return heading;
  } catch {
    // It is reported below.
  }
  throw damaged("a record cannot be read");
}
