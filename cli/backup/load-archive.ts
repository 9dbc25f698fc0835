/** Takes a server through the steps of a restore, from wherever an earlier attempt stopped. */
import type { Counted, LoadedPart, RestoreStart } from "../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../src/platform/limits/backup.ts";
import { SEGMENTS_PREFIX } from "../../src/store/segments/objects.ts";
import { Connection, ServerError } from "../client/connection.ts";
import type { ArchiveReader, ArchiveRecord, Span, VerifiedArchive } from "./archive.ts";
import { withRetries, type Progress } from "./transfer.ts";

const RESTORE = "/_myelin/admin/v1/restore";

export interface LoadOptions {
  progress: Progress;
  startOver?: boolean;
  deferRecovery?: boolean;
  keepSigningKey?: boolean;
  /** Replaces a local server with a new one on the same folder, and returns its URL. */
  restart?: () => Promise<string>;
}

/**
 * workerd's memory grows with each object that it opens, and more slowly with each record of rows.
 * So a local server is replaced once the records that it has loaded weigh this much.
 */
const WEIGHT_PER_SERVER = 50;
const WEIGHTS = { objects: BACKUP_LIMITS.objectsPerRequest, rows: 1, file: 0, contents: 0 };

/** Throws unless the token may begin a restore. The server checks that before it refuses the empty plan. */
export async function checkAccess(connection: Connection): Promise<void> {
  await connection.json("POST", `${RESTORE}/begin`, {}).catch((error: unknown) => {
    if (!(error instanceof ServerError && error.status === 400)) throw error;
  });
}

export async function loadArchive(
  connection: Connection,
  { reader, bytes, sha256, contents }: VerifiedArchive,
  { progress, startOver, deferRecovery, keepSigningKey, restart }: LoadOptions,
): Promise<void> {
  const { server_name, migrations, tables, rows, counters } = contents;
  const plan = { archive: sha256, server_name, migrations, tables, start_over: startOver };
  const { key, loaded } = await connection.json<RestoreStart>("POST", `${RESTORE}/begin`, plan);
  let loader = new Connection(connection.url, key);
  let weight = 0;
  const deleted = new Set(contents.deleted_files);
  try {
    const ahead: FileRecord[] = [];
    for await (const record of reader.records()) {
      const isWanted =
        record.type === "file" ? !deleted.has(record.folder) : record.type !== "contents";
      const isDue = isWanted && record.number > loaded;
      if (isDue && isSegment(record) && ahead.length < BACKUP_LIMITS.segmentsAtOnce) {
        ahead.push(record);
      } else if (isDue) {
        // The server notes this record as loaded, so those before it must have arrived.
        await sendSegments(loader, reader, ahead.splice(0));
        if (restart && weight >= WEIGHT_PER_SERVER)
          [loader, weight] = [new Connection(await restart(), key), 0];
        await withRetries(() => send(loader, reader, record));
        weight += WEIGHTS[record.type];
      }
      progress("Loading", record.offset + record.bytes, bytes);
    }
    await sendSegments(loader, reader, ahead);
    const ending = {
      rows,
      counters,
      defer_recovery: deferRecovery,
      keep_signing_key: keepSigningKey,
    };
    let counted: Counted | undefined;
    do {
      const body = { ...ending, counted };
      ({ counted } = await withRetries(() =>
        loader.json<{ counted?: Counted }>("POST", `${RESTORE}/finish`, body),
      ));
    } while (counted);
  } catch (cause) {
    const advice = "The server stays closed. Run the same command again to go on from here.";
    throw new Error(`${(cause as Error).message}\n${advice}`, { cause });
  }
}

type FileRecord = ArchiveRecord & { type: "file" };

const isSegment = (record: ArchiveRecord): record is FileRecord =>
  record.type === "file" && record.folder.startsWith(SEGMENTS_PREFIX);

const sendSegments = (
  loader: Connection,
  reader: ArchiveReader,
  records: readonly FileRecord[],
): Promise<unknown> =>
  Promise.all(
    records.map((record) => {
      const query = new URLSearchParams({ record: String(record.number), folder: record.folder });
      return withRetries(() => post(loader, "segment", query, streamOf(reader, record)));
    }),
  );

async function send(
  loader: Connection,
  reader: ArchiveReader,
  record: ArchiveRecord,
): Promise<void> {
  const query = new URLSearchParams({ record: String(record.number) });
  if (record.type !== "file") {
    await post(loader, record.type, query, { body: await reader.readText(record) });
    return;
  }
  query.set("folder", record.folder);
  if (record.bytes > BACKUP_LIMITS.filePartBytes) await sendInParts(loader, reader, record, query);
  else await post(loader, "file", query, streamOf(reader, record));
}

async function sendInParts(
  loader: Connection,
  reader: ArchiveReader,
  { offset, bytes }: Span,
  file: URLSearchParams,
): Promise<void> {
  const { filePartBytes } = BACKUP_LIMITS;
  const query = new URLSearchParams(file);
  const etags: string[] = [];
  for (let done = 0; done < bytes; done += filePartBytes) {
    query.set("part", String(etags.length + 1));
    const span = { offset: offset + done, bytes: Math.min(bytes - done, filePartBytes) };
    const part = await post<LoadedPart>(loader, "part", query, streamOf(reader, span));
    query.set("upload_id", part.upload_id);
    etags.push(part.etag);
  }
  const body = JSON.stringify({ upload_id: query.get("upload_id"), etags });
  await post(loader, "join", file, { body });
}

const streamOf = (reader: ArchiveReader, span: Span): RequestInit =>
  span.bytes > 0
    ? { headers: { "Content-Length": String(span.bytes) }, body: reader.read(span), duplex: "half" }
    : {};

async function post<Reply>(
  loader: Connection,
  step: string,
  query: URLSearchParams,
  init: RequestInit,
): Promise<Reply> {
  const target = `${RESTORE}/${step}?${query.toString()}`;
  return (await (await loader.fetch(target, { ...init, method: "POST" })).json()) as Reply;
}
