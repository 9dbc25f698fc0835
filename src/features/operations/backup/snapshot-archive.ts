// Turns a snapshot into an ordinary archive, in the Worker and in the command.
import { pMapIterable } from "p-map";
import type { IndexEntry, Manifest, RowsPage } from "../../../platform/snapshots.ts";
import type { Contents, RecordWriter } from "./record-writer.ts";
import { filesIn, RowVersions, type UsedFile } from "./rows.ts";
import { openPage, readIndex, type SnapshotSource } from "./snapshot-pages.ts";

const PAGES_AT_ONCE = 3;

interface Conversion {
  source: SnapshotSource;
  archive: RecordWriter;
  /** Adds to the archive the files that its rows use. */
  copyFiles: (files: UsedFile[]) => Promise<void>;
  onProgress?: (done: number, total: number) => void;
}

/** Ends the archive, and returns its size. A snapshot always gives the same bytes, so a restore can resume. */
export async function writeSnapshot(
  manifest: Manifest,
  { source, archive, copyFiles, onProgress }: Conversion,
): Promise<number> {
  const { server_name, migrations, tables, counters, taken_at } = manifest;
  const entries: IndexEntry[] = [];
  for (const hash of manifest.indexes) entries.push(...(await readIndex(source, hash)));
  const open = (
    some: IndexEntry[] = [],
  ): AsyncIterable<{ page: RowsPage; packed: Uint8Array; round: number }> =>
    pMapIterable(
      some,
      async ({ hash, round = 0 }) => ({ ...(await openPage<RowsPage>(source, hash)), round }),
      { concurrency: PAGES_AT_ONCE },
    );

  const versions = new RowVersions();
  for await (const { page, round } of open(entries.filter((entry) => entry.round)))
    versions.note(page.table, page.touched ?? [], round);

  const byTable = Map.groupBy(entries, ({ table }) => table);
  const counts: Record<string, number> = {};
  const files: UsedFile[] = [];
  let done = 0;
  for (const table of tables) {
    for await (const { page, packed, round } of open(byTable.get(table.name))) {
      onProgress?.(++done, entries.length);
      const rows = versions.finalAmong(table, page.rows, round);
      if (rows.length === 0) continue;
      if (round === 0 && rows.length === page.rows.length)
        await archive.add({ type: "rows" }, packed.length, [packed]);
      else await archive.addJson("rows", { table: table.name, rows });
      counts[table.name] = (counts[table.name] ?? 0) + rows.length;
      files.push(...filesIn(table, rows));
    }
  }
  await copyFiles(files);
  for await (const { packed } of open(byTable.get(undefined)))
    await archive.add({ type: "objects" }, packed.length, [packed]);

  const created_at = new Date(taken_at).toISOString();
  const contents = { server_name, created_at, migrations, tables, counters, rows: counts };
  await archive.addJson("contents", { ...contents, deleted_files: [] } satisfies Contents);
  return archive.end();
}
