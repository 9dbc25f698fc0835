// Reads one of the snapshots in a server's bucket, and writes it to an archive.
import type { RecordWriter } from "../../src/features/operations/backup/record-writer.ts";
import type { UsedFile } from "../../src/features/operations/backup/rows.ts";
import { writeSnapshot } from "../../src/features/operations/backup/snapshot-archive.ts";
import {
  findManifest,
  type SnapshotSource,
} from "../../src/features/operations/backup/snapshot-pages.ts";
import { SET_UP_PREFIX } from "../../src/platform/operator-tokens.ts";
import type { Snapshot } from "../../src/platform/snapshots.ts";
import { type Connection, ServerError } from "../client/connection.ts";
import { type Content, FileCopy } from "./copy-files.ts";
import type { BackupOptions, BackupOutcome } from "./copy-server.ts";
import { openScratch, withFile } from "./scratch.ts";
import { withRetries } from "./transfer.ts";

export const SNAPSHOTS = "/_myelin/admin/v1/snapshots";

/** Each request with a set-up token counts as a guess until it has been checked. */
const AT_ONCE_WITH_SET_UP_TOKEN = 3;

export const listSnapshots = async (connection: Connection): Promise<Snapshot[]> =>
  (await withRetries(() => connection.json<{ snapshots: Snapshot[] }>("GET", SNAPSHOTS))).snapshots;

/** `which` is an ID, or "latest". */
export async function chooseSnapshot(connection: Connection, which: string): Promise<Snapshot> {
  const all = await listSnapshots(connection);
  if (all.length === 0) throw new Error("The server's bucket has no snapshot of it");
  const matching = all.filter(({ id }) => which === "latest" || id === which);
  const [chosen] = matching;
  if (!chosen) throw new Error(`There is no snapshot ${which}. See myelin snapshot list`);
  if (matching.some(({ server_name }) => server_name !== chosen.server_name))
    throw new Error(
      "The bucket has several servers' snapshots. Name one from myelin snapshot list",
    );
  return chosen;
}

/** `withoutFiles` is for a restore into the snapshot's own bucket, which has them already. */
export async function copySnapshot(
  connection: Connection,
  { id, server_name }: Snapshot,
  archive: RecordWriter,
  { progress, signal, scratchDir, withoutFiles }: BackupOptions & { withoutFiles?: boolean },
): Promise<BackupOutcome> {
  const get = (what: string, query: Record<string, string>): Promise<Response> => {
    signal?.throwIfAborted();
    const target = `${SNAPSHOTS}/${what}?${new URLSearchParams(query).toString()}`;
    return connection.fetch(target, { signal });
  };
  const find = (what: string, query: Record<string, string>): Promise<Uint8Array | undefined> =>
    withRetries(async () => (await get(what, { server_name, ...query })).bytes()).catch(
      (error: unknown) => {
        if (error instanceof ServerError && error.status === 404) return undefined;
        throw error;
      },
    );
  const source: SnapshotSource = {
    findManifest: (wanted) => find("manifest", { id: wanted }),
    findPage: (hash) => find("page", { hash }),
  };
  const manifest = await findManifest(source, id);
  if (!manifest) throw new Error(`The snapshot ${id} has expired`);

  let missingFiles: string[] = [];
  const copyFiles = async (files: UsedFile[]): Promise<void> => {
    if (withoutFiles) return;
    await withFile(openScratch(scratchDir), async (scratch) => {
      const request = ({ folder }: Content): Promise<Response> => get("file", { folder });
      const atOnce = connection.token.startsWith(SET_UP_PREFIX)
        ? AT_ONCE_WITH_SET_UP_TOKEN
        : undefined;
      missingFiles = await new FileCopy(request, archive, scratch).copyRemaining(
        files,
        progress,
        atOnce,
      );
    });
  };
  const onProgress = (done: number, total: number): void => progress("Snapshot", done, total);
  const bytes = await writeSnapshot(manifest, { source, archive, copyFiles, onProgress });
  return { serverName: server_name, bytes, missingFiles };
}
