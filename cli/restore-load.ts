/** Takes a server through the steps of a restore, from wherever an earlier attempt stopped. */
import type { RestoreStart } from "../src/platform/archive.ts";
import type { ArchiveReader, ArchiveRecord, VerifiedArchive } from "./archive.ts";
import { patiently, type Progress } from "./archive-transfer.ts";
import { Connection } from "./connection.ts";

const RESTORE = "/_myelin/admin/v1/restore";

export interface LoadOptions {
  progress: Progress;
  startOver?: boolean;
  deferRecovery?: boolean;
}

export async function loadArchive(
  connection: Connection,
  { reader, bytes, sha256, contents }: VerifiedArchive,
  { progress, startOver, deferRecovery }: LoadOptions,
): Promise<void> {
  const { server_name, migrations, tables, rows, counters } = contents;
  const plan = { archive: sha256, server_name, migrations, tables, start_over: startOver };
  const { key, loaded } = await connection.json<RestoreStart>("POST", `${RESTORE}/begin`, plan);
  const loader = new Connection(connection.url, key);
  const deleted = new Set(contents.deleted_files);
  try {
    for await (const record of reader.records()) {
      const isWanted =
        record.type === "file" ? !deleted.has(record.folder) : record.type !== "contents";
      if (isWanted && record.number > loaded) await patiently(() => send(loader, reader, record));
      progress("Loading", record.offset + record.bytes, bytes);
    }
    const ending = { rows, counters, defer_recovery: deferRecovery };
    await patiently(() => loader.json("POST", `${RESTORE}/finish`, ending));
  } catch (cause) {
    const advice = "The server stays closed. Run the same command again to go on from here.";
    throw new Error(`${(cause as Error).message}\n${advice}`, { cause });
  }
}

async function send(
  loader: Connection,
  reader: ArchiveReader,
  record: ArchiveRecord,
): Promise<void> {
  const query = new URLSearchParams({ record: String(record.number) });
  const init: RequestInit = { method: "POST" };
  if (record.type === "file") {
    query.set("folder", record.folder);
    const headers = { "Content-Length": String(record.bytes) };
    if (record.bytes > 0)
      Object.assign(init, { headers, body: reader.read(record), duplex: "half" });
  } else {
    init.body = await reader.readText(record);
  }
  await (await loader.fetch(`${RESTORE}/${record.type}?${query.toString()}`, init)).text();
}
