// Writes an archive, in the Worker and in the command. docs/contributing/backup.md gives the format.
import { createHash, type Hash } from "node:crypto";
import { promisify } from "node:util";
import zlib from "node:zlib";
import type { Counters, Origin, TableShape } from "../../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";

export const ARCHIVE_FORMAT = 1;

export interface Contents extends Origin {
  created_at: string;
  tables: TableShape[];
  counters: Counters;
  /** How many rows each table has. */
  rows: Record<string, number>;
  /** The folders of files that were deleted after they had been copied. */
  deleted_files: string[];
}

export type Heading = { type: "file"; folder: string } | { type: "rows" | "objects" | "contents" };

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

const [gzip, gunzip] = [promisify(zlib.gzip), promisify(zlib.gunzip)];

export function pack(json: string): Promise<Uint8Array> {
  const bytes = Buffer.from(json);
  // Better no backup than one that turns out to be useless when it is needed.
  if (bytes.length > BACKUP_LIMITS.recordBytes)
    throw new Error("A record is too large for a restore to read");
  return gzip(bytes, { level: zlib.constants.Z_BEST_SPEED });
}

export const unpack = async (packed: Uint8Array): Promise<string> =>
  (await gunzip(packed, { maxOutputLength: BACKUP_LIMITS.recordBytes })).toString();

type Sink = (chunk: Uint8Array, position: number) => Promise<void>;

export class RecordWriter {
  readonly #sink: Sink;
  protected hash: Hash = createHash("sha256");
  protected length = 0;

  constructor(sink: Sink) {
    this.#sink = sink;
  }

  async add(heading: Heading, bytes: number, source: Chunks): Promise<void> {
    if (this.length === 0) await this.#write(Buffer.from(`myelin-archive ${ARCHIVE_FORMAT}\n`));
    await this.#writeLine({ ...heading, bytes });
    const end = this.length + bytes;
    for await (const chunk of source) await this.#write(chunk);
    if (this.length !== end) throw new Error("A file arrived with the wrong length");
  }

  async addJson(type: "rows" | "objects" | "contents", value: object): Promise<void> {
    const packed = await pack(JSON.stringify(value));
    await this.add({ type }, packed.length, [packed]);
  }

  /** Writes the closing checksum, and returns the archive's size. */
  async end(): Promise<number> {
    await this.#writeLine({ type: "end", sha256: this.hash.copy().digest("hex") });
    return this.length;
  }

  #writeLine(value: object): Promise<void> {
    return this.#write(Buffer.from(`${JSON.stringify(value)}\n`));
  }

  async #write(chunk: Uint8Array): Promise<void> {
    this.hash.update(chunk);
    await this.#sink(chunk, this.length);
    this.length += chunk.length;
  }
}

/** An archive as a stream. `abort` makes both its reader and its writer fail. */
export function streamArchive(): {
  readable: ReadableStream<Uint8Array>;
  writer: RecordWriter;
  close: () => Promise<void>;
  abort: (reason: unknown) => void;
} {
  let controller: TransformStreamDefaultController<Uint8Array> | undefined;
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>({
    start: (given) => void (controller = given),
    transform: (chunk, given) => given.enqueue(chunk),
  });
  const inlet = writable.getWriter();
  return {
    readable,
    writer: new RecordWriter((chunk) => inlet.write(chunk)),
    close: () => inlet.close(),
    abort: (reason) => controller?.error(reason),
  };
}
