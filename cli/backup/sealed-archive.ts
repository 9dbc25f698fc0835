// The archive that a backup token makes. It holds a snapshot's pages and files as the server
// encrypted them, and becomes an ordinary archive when it is opened with a key.
import type { FileHandle } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Decrypter } from "age-encryption";
import type { RecordWriter } from "../../src/features/operations/backup/record-writer.ts";
import type { UsedFile } from "../../src/features/operations/backup/rows.ts";
import { writeSnapshot } from "../../src/features/operations/backup/snapshot-archive.ts";
import {
  findManifest,
  readIndex,
  type SnapshotSource,
} from "../../src/features/operations/backup/snapshot-pages.ts";
import {
  type PagePlace,
  SEALED_MANIFEST,
  sealedName,
  type SealedPages,
  type Snapshot,
  type SnapshotProgress,
} from "../../src/platform/snapshots.ts";
import type { Connection } from "../client/connection.ts";
import { ArchiveReader, ArchiveWriter, type Span } from "./archive.ts";
import { type Content, FileCopy } from "./copy-files.ts";
import type { BackupOptions, BackupOutcome } from "./copy-server.ts";
import { listSnapshots, SNAPSHOTS } from "./copy-snapshot.ts";
import { openScratch, withFile } from "./scratch.ts";
import { withRetries } from "./transfer.ts";

const POLL_MS = 1000;

/** Asks for a snapshot, and waits until the server has it. */
export async function takeSnapshot(
  connection: Connection,
  signal?: AbortSignal,
): Promise<Snapshot> {
  const [earlier] = await listSnapshots(connection);
  await connection.json("POST", SNAPSHOTS);
  let state: SnapshotProgress;
  do {
    await sleep(POLL_MS, undefined, { signal });
    state = await withRetries(() => connection.json("GET", `${SNAPSHOTS}/progress`));
  } while (state.is_pending);
  if (state.failure) throw new Error(`The snapshot failed: ${state.failure}`);
  const [latest] = await listSnapshots(connection);
  if (!latest || latest.id === earlier?.id)
    throw new Error("The server took no snapshot: it is empty, or another backup took its place");
  return latest;
}

export async function copySealed(
  connection: Connection,
  { id, server_name, pages }: Snapshot,
  archive: RecordWriter,
  { progress, signal, scratchDir }: BackupOptions,
): Promise<BackupOutcome> {
  const get = (what: string, query: object): Promise<Response> => {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    const target = `${SNAPSHOTS}/sealed/${what}?${new URLSearchParams(given).toString()}`;
    return connection.fetch(target, { signal });
  };
  const wanted = new Map<string, Content>();
  let done = 0;
  for (let place: PagePlace | undefined = { index: 0, entry: 0 }; place;) {
    const query: object = { id, ...place };
    const { pieces, files, next }: SealedPages = await withRetries(
      async () => (await (await get("pages", query)).json()) as SealedPages,
    );
    for (const { name, sealed } of pieces) {
      const bytes = Buffer.from(sealed, "base64");
      await archive.add({ type: "file", folder: name }, bytes.length, [bytes]);
    }
    for (const file of files) wanted.set(file.folder, file);
    progress("Snapshot", (done += pieces.length), pages);
    place = next;
  }
  const missingFiles = await withFile(openScratch(scratchDir), (scratch) =>
    new FileCopy((file) => get("file", file), archive, scratch, { isSealed: true }).copyRemaining(
      [...wanted.values()],
      progress,
    ),
  );
  return { serverName: server_name, bytes: await archive.end(), missingFiles };
}

/** How every sealed archive begins. */
export const SEALED_START = Buffer.from(
  `myelin-archive 1\n{"type":"file","folder":"${SEALED_MANIFEST}"`,
);

/** Writes a sealed archive out as an ordinary one. */
export async function unseal(
  from: FileHandle,
  decrypter: Decrypter,
  to: FileHandle,
): Promise<void> {
  const reader = new ArchiveReader(from);
  const spans = new Map<string | undefined, Span>();
  await reader.check((record) => record.type === "file" && spans.set(record.folder, record));
  const open = async (name: string | undefined): Promise<Uint8Array | undefined> => {
    const span = spans.get(name);
    return span && decrypter.decrypt(Buffer.concat(await Array.fromAsync(reader.read(span))));
  };

  const names = new Map<string, string>();
  const source: SnapshotSource = { findManifest: open, findPage: (hash) => open(names.get(hash)) };
  const manifest = await findManifest(source, SEALED_MANIFEST);
  if (!manifest) throw new Error("It has no manifest");
  for (const [index, hash] of manifest.indexes.entries()) {
    names.set(hash, sealedName(index));
    for (const [entry, page] of (await readIndex(source, hash)).entries())
      names.set(page.hash, sealedName(index, entry));
  }

  const archive = new ArchiveWriter(to);
  const copyFiles = async (files: UsedFile[]): Promise<void> => {
    for (const { folder } of files) {
      // The backup named any file that R2 had lost.
      const span = spans.get(folder);
      if (!span) continue;
      const plain = await decrypter.decrypt(ReadableStream.from(reader.read(span)));
      await archive.add({ type: "file", folder }, plain.size(span.bytes), plain);
    }
  };
  await writeSnapshot(manifest, { source, archive, copyFiles });
}
