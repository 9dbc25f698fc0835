// Copies media and segments from a server to an archive.
import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { pMapIterable } from "p-map";
import type { RecordWriter } from "../../src/features/operations/backup/record-writer.ts";
import type { UsedFile } from "../../src/features/operations/backup/rows.ts";
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import { ServerError } from "../client/connection.ts";
import { ArchiveReader } from "./archive.ts";
import { fill } from "./scratch.ts";
import { type Progress, withRetries } from "./transfer.ts";

export type Content = Omit<UsedFile, "bytes">;

/** Why a file is not in the archive. A damaged segment counts as missing. */
type Absence = "deleted" | "missing";

function absenceOf(error: unknown): Absence {
  if (!(error instanceof ServerError) || error.body.errcode !== "M_NOT_FOUND") throw error;
  return error.status === 410 ? "deleted" : "missing";
}

export class FileCopy {
  readonly copied = new Set<string>();
  bytes = 0;
  readonly #request: (content: Content) => Promise<Response>;
  readonly #archive: RecordWriter;
  readonly #scratch: FileHandle;
  /** The files arrive encrypted, and the server has checked the segments. */
  readonly #isSealed: boolean;

  /** Each media file passes through `scratch`, since what has gone down a pipe cannot be tried again. */
  constructor(
    request: (content: Content) => Promise<Response>,
    archive: RecordWriter,
    scratch: FileHandle,
    { isSealed = false } = {},
  ) {
    this.#isSealed = isSealed;
    this.#request = request;
    this.#archive = archive;
    this.#scratch = scratch;
  }

  async copyMedia(content: Content): Promise<Absence | undefined> {
    const bytes = await withRetries(async () => {
      const { headers, body } = await this.#request(content);
      const length = await fill(this.#scratch, body ?? []);
      if (length !== Number(headers.get("Content-Length")))
        throw new Error("A file arrived with the wrong length");
      return length;
    }).catch(absenceOf);
    if (typeof bytes === "string") return bytes;
    const { folder } = content;
    const chunks = new ArchiveReader(this.#scratch).read({ offset: 0, bytes });
    await this.#archive.add({ type: "file", folder }, bytes, chunks);
    this.bytes += bytes;
    this.copied.add(folder);
    return undefined;
  }

  /** Copies those of these files that it has not yet. Returns the ones that R2 has lost. */
  async copyRemaining(
    wanted: readonly Content[],
    progress: Progress,
    concurrency: number = BACKUP_LIMITS.segmentsAtOnce,
  ): Promise<string[]> {
    const remaining = wanted.filter(({ folder }) => !this.copied.has(folder));
    const missing: string[] = [];
    let done = 0;
    const note = (folder: string, absence: Absence | undefined): void => {
      if (absence === "deleted") throw new Error("A file was deleted before its turn. Try again");
      if (absence === "missing") missing.push(folder);
      progress("Files", ++done, remaining.length);
    };
    for (const content of remaining.filter(({ md5 }) => md5 === undefined))
      note(content.folder, await this.copyMedia(content));
    const segments = pMapIterable(
      remaining.filter(({ md5 }) => md5 !== undefined),
      async (content) => [content.folder, await this.#fetchSegment(content)] as const,
      { concurrency },
    );
    for await (const [folder, bytes] of segments) {
      const isAbsent = typeof bytes === "string";
      if (!isAbsent) await this.#archive.add({ type: "file", folder }, bytes.length, [bytes]);
      note(folder, isAbsent ? bytes : undefined);
    }
    return missing;
  }

  #fetchSegment(content: Content): Promise<Uint8Array | Absence> {
    return withRetries(async (): Promise<Uint8Array | Absence> => {
      const bytes = await (await this.#request(content)).bytes();
      if (this.#isSealed) return bytes;
      return createHash("md5").update(bytes).digest("hex") === content.md5 ? bytes : "missing";
    }).catch(absenceOf);
  }
}
