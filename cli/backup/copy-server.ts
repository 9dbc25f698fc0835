/** Takes a server through the steps of a backup, and writes what they give to an archive. */
import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { pMapIterable } from "p-map";
import {
  type BackupStart,
  OBJECT_KINDS,
  type ObjectPage,
  type ObjectPlace,
} from "../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import { SEGMENT_TABLES } from "../../src/store/segments/objects.ts";
import { type Connection, ServerError } from "../client/connection.ts";
import { ArchiveWriter, type Contents } from "./archive.ts";
import { DatabaseCopy, type Step } from "./copy-database.ts";
import { withRetries, type Progress } from "./transfer.ts";

const BACKUPS = "/_myelin/admin/v1/backups";

export interface BackupOutcome {
  serverName: string;
  bytes: number;
  pausedMs: number;
  /** Files that D1 lists and R2 does not have, and segments that are damaged there. */
  missingFiles: string[];
}

export interface BackupOptions {
  progress: Progress;
  signal?: AbortSignal;
}

/** A media file, which has a SHA-256, or a segment of moved history, which has an MD5. */
type Content = { folder: string; sha256?: string; md5?: string };

/** What the archive's rows use, by folder. */
type Wanted = Map<string, Content>;

/** Why a file is not in the archive. A damaged segment counts as missing. */
type Absence = "deleted" | "missing";

function absenceOf(error: unknown): Absence {
  if (!(error instanceof ServerError) || error.body.errcode !== "M_NOT_FOUND") throw error;
  return error.status === 410 ? "deleted" : "missing";
}

export async function copyServer(
  connection: Connection,
  files: { archive: FileHandle; scratch: FileHandle },
  options: BackupOptions,
): Promise<BackupOutcome> {
  const start = await connection.json<BackupStart>("POST", BACKUPS);
  try {
    return await new ServerCopy(connection, start, files.archive, options).take(files.scratch);
  } finally {
    // If this fails, the backup's lease on the server expires, and the cron trigger tidies up.
    await connection.json("DELETE", `${BACKUPS}/${start.backup_id}`).catch(() => {});
  }
}

class ServerCopy {
  readonly #connection: Connection;
  readonly #start: BackupStart;
  readonly #archive: ArchiveWriter;
  readonly #options: BackupOptions;
  readonly #copied = new Set<string>();
  #fileBytes = 0;

  constructor(
    connection: Connection,
    start: BackupStart,
    archive: FileHandle,
    options: BackupOptions,
  ) {
    this.#connection = connection;
    this.#start = start;
    this.#archive = new ArchiveWriter(archive);
    this.#options = options;
  }

  /**
   * Media files never change, so they are copied first. Segments follow the rows, so that the archive
   * has only the versions that those use. Durable Objects are copied last, since they hold what is
   * still undelivered.
   */
  async take(scratch: FileHandle): Promise<BackupOutcome> {
    const { server_name, migrations, tables } = this.#start;
    await this.#copyListedFiles();
    const database = new DatabaseCopy(this.#start, this.#step, scratch);
    const { counters, paused_ms: pausedMs } = await database.take(this.#options.progress);
    const created_at = new Date().toISOString();
    const { rows, wanted } = await this.#writeRows(database);
    const missingFiles = await this.#copyRemainingFiles(wanted);
    await this.#copyObjects();
    const deleted_files = [...this.#copied].filter((folder) => !wanted.has(folder));
    const contents = { server_name, created_at, migrations, tables, counters, rows, deleted_files };
    await this.#archive.addJson("contents", contents satisfies Contents);
    return { serverName: server_name, bytes: await this.#archive.end(), pausedMs, missingFiles };
  }

  readonly #step: Step = <Reply>(name: string, body: object) =>
    withRetries(async () => (await (await this.#post(name, body)).json()) as Reply);

  async #post(name: string, body: object): Promise<Response> {
    const { signal } = this.#options;
    signal?.throwIfAborted();
    const target = `${BACKUPS}/${this.#start.backup_id}/${name}`;
    return this.#connection.fetch(target, { method: "POST", body: JSON.stringify(body), signal });
  }

  async #copyListedFiles(): Promise<void> {
    for (let after: string | undefined = ""; after !== undefined;) {
      const { files }: { files: Content[] } = await this.#step("files", { after });
      for (const content of files) {
        await this.#copyFile(content);
        this.#options.progress("Media", this.#fileBytes, this.#start.totals.file_bytes);
      }
      after = files.at(-1)?.sha256;
    }
  }

  /** Copies the files that were uploaded meanwhile, and the segments. Returns those that R2 has lost. */
  async #copyRemainingFiles(wanted: Wanted): Promise<string[]> {
    const remaining = [...wanted.values()].filter(({ folder }) => !this.#copied.has(folder));
    const missing: string[] = [];
    let done = 0;
    const note = (folder: string, absence: Absence | undefined): void => {
      if (absence === "deleted") throw new Error("A file was deleted before its turn. Try again");
      if (absence === "missing") missing.push(folder);
      this.#options.progress("Files", ++done, remaining.length);
    };
    for (const content of remaining.filter(({ md5 }) => md5 === undefined))
      note(content.folder, await this.#copyFile(content));
    const segments = pMapIterable(
      remaining.filter(({ md5 }) => md5 !== undefined),
      async (content) => [content.folder, await this.#fetchSegment(content)] as const,
      { concurrency: BACKUP_LIMITS.segmentsAtOnce },
    );
    for await (const [folder, bytes] of segments) {
      const isAbsent = typeof bytes === "string";
      if (!isAbsent) await this.#archive.add({ type: "file", folder }, bytes.length, [bytes]);
      note(folder, isAbsent ? bytes : undefined);
    }
    return missing;
  }

  #copyFile({ folder, sha256 }: Content): Promise<Absence | undefined> {
    return withRetries(async () => {
      const { headers, body } = await this.#post("file", { folder, sha256 });
      const bytes = Number(headers.get("Content-Length"));
      await this.#archive.add({ type: "file", folder }, bytes, body ?? []);
      this.#fileBytes += bytes;
      this.#copied.add(folder);
      return undefined;
    }).catch(absenceOf);
  }

  #fetchSegment({ folder, md5 }: Content): Promise<Uint8Array | Absence> {
    return withRetries(async (): Promise<Uint8Array | Absence> => {
      const bytes = await (await this.#post("file", { folder })).bytes();
      return createHash("md5").update(bytes).digest("hex") === md5 ? bytes : "missing";
    }).catch(absenceOf);
  }

  /** Returns the number of rows in each table, and the files that they use. */
  async #writeRows(
    database: DatabaseCopy,
  ): Promise<{ rows: Record<string, number>; wanted: Wanted }> {
    const counts: Record<string, number> = {};
    const wanted: Wanted = new Map();
    const { tables } = this.#start;
    for await (const { table, rows } of database.finalRows()) {
      this.#options.signal?.throwIfAborted();
      await this.#archive.addJson("rows", { table: table.name, rows });
      counts[table.name] = (counts[table.name] ?? 0) + rows.length;
      this.#options.progress("Writing", tables.indexOf(table), tables.length);
      if (table.name !== "media_content" && !SEGMENT_TABLES.includes(table.name)) continue;
      for (const row of rows) {
        const [folder = "", sha256, md5] = ["folder", "sha256", "md5"].map((column) =>
          row[table.columns.indexOf(column)]?.toString(),
        );
        wanted.set(folder, { folder, sha256, md5 });
      }
    }
    return { rows: counts, wanted };
  }

  async #copyObjects(): Promise<void> {
    let done = 0;
    for (const kind of OBJECT_KINDS) {
      for (let after: string | undefined = ""; after !== undefined;) {
        const { names }: { names: string[] } = await this.#step("names", { kind, after });
        const waiting = names.map((name): ObjectPlace => ({ kind, name }));
        while (waiting.length > 0) {
          const places = waiting.splice(0, BACKUP_LIMITS.objectsPerRequest);
          const { pages } = await this.#step<{ pages: ObjectPage[] }>("objects", { places });
          await this.#archive.addJson("objects", { pages });
          for (const { name, next } of pages) {
            if (next) waiting.push({ kind, name, from: next });
            else done++;
          }
          this.#options.progress("Queues", done, this.#start.totals.objects);
        }
        after = names.at(-1);
      }
    }
  }
}
