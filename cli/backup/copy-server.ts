/** Takes a server through the steps of a backup, and writes what they give to an archive. */
import type { FileHandle } from "node:fs/promises";
import type { Contents, RecordWriter } from "../../src/features/operations/backup/record-writer.ts";
import { filesIn } from "../../src/features/operations/backup/rows.ts";
import {
  type BackupStart,
  OBJECT_KINDS,
  type ObjectPage,
  type ObjectPlace,
} from "../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import type { Connection } from "../client/connection.ts";
import { DatabaseCopy, type Step } from "./copy-database.ts";
import { type Content, FileCopy } from "./copy-files.ts";
import { openScratch, withFile } from "./scratch.ts";
import { withRetries, type Progress } from "./transfer.ts";

const BACKUPS = "/_myelin/admin/v1/backups";

export interface BackupOutcome {
  serverName: string;
  bytes: number;
  /** Absent for a copy of a snapshot. */
  pausedMs?: number;
  /** Files that D1 lists and R2 does not have, and segments that are damaged there. */
  missingFiles: string[];
}

export interface BackupOptions {
  progress: Progress;
  signal?: AbortSignal;
  /** Where scratch files go, if not in the temporary folder. */
  scratchDir?: string;
}

export function copyServer(
  connection: Connection,
  archive: RecordWriter,
  options: BackupOptions,
): Promise<BackupOutcome> {
  async function copy(forRows: FileHandle, forFiles: FileHandle): Promise<BackupOutcome> {
    const start = await connection.json<BackupStart>("POST", BACKUPS);
    try {
      return await new ServerCopy(connection, start, archive, options).take({ forRows, forFiles });
    } finally {
      // If this fails, the backup's lease on the server expires, and the cron trigger tidies up.
      await connection.json("DELETE", `${BACKUPS}/${start.backup_id}`).catch(() => {});
    }
  }
  return withFile(openScratch(options.scratchDir), (forRows) =>
    withFile(openScratch(options.scratchDir), (forFiles) => copy(forRows, forFiles)),
  );
}

class ServerCopy {
  readonly #connection: Connection;
  readonly #start: BackupStart;
  readonly #archive: RecordWriter;
  readonly #options: BackupOptions;

  constructor(
    connection: Connection,
    start: BackupStart,
    archive: RecordWriter,
    options: BackupOptions,
  ) {
    this.#connection = connection;
    this.#start = start;
    this.#archive = archive;
    this.#options = options;
  }

  /**
   * Media files never change, so they are copied first. Segments follow the rows, so that the archive
   * has only the versions that those use. Durable Objects are copied last, since they hold what is
   * still undelivered.
   */
  async take(scratch: Record<"forRows" | "forFiles", FileHandle>): Promise<BackupOutcome> {
    const { server_name, migrations, tables } = this.#start;
    const request = ({ folder, sha256 }: Content): Promise<Response> =>
      this.#post("file", { folder, sha256 });
    const files = new FileCopy(request, this.#archive, scratch.forFiles);
    await this.#copyListedFiles(files);
    const database = new DatabaseCopy(this.#start, this.#step, scratch.forRows);
    const { counters, paused_ms: pausedMs } = await database.take(this.#options.progress);
    const created_at = new Date().toISOString();
    const { rows, wanted } = await this.#writeRows(database);
    const missingFiles = await files.copyRemaining(wanted, this.#options.progress);
    await this.#copyObjects();
    const deleted_files = [...files.copied.difference(new Set(wanted.map(({ folder }) => folder)))];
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

  async #copyListedFiles(copy: FileCopy): Promise<void> {
    for (let after: string | undefined = ""; after !== undefined;) {
      const { files }: { files: Content[] } = await this.#step("files", { after });
      for (const content of files) {
        await copy.copyMedia(content);
        this.#options.progress("Media", copy.bytes, this.#start.totals.file_bytes);
      }
      after = files.at(-1)?.sha256;
    }
  }

  /** Returns the number of rows in each table, and the files that they use. */
  async #writeRows(
    database: DatabaseCopy,
  ): Promise<{ rows: Record<string, number>; wanted: Content[] }> {
    const counts: Record<string, number> = {};
    const wanted: Content[] = [];
    const { tables } = this.#start;
    for await (const { table, rows } of database.finalRows()) {
      this.#options.signal?.throwIfAborted();
      await this.#archive.addJson("rows", { table: table.name, rows });
      counts[table.name] = (counts[table.name] ?? 0) + rows.length;
      this.#options.progress("Writing", tables.indexOf(table), tables.length);
      wanted.push(...filesIn(table, rows));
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
