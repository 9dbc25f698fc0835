// A snapshot is pages of JSON, each stored under its hash, so that snapshots share those that are equal.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import type { Row, TableShape } from "../../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";
import { SNAPSHOT_LIMITS } from "../../../platform/limits/snapshots.ts";
import { type IndexEntry, type Manifest, SNAPSHOT_FORMAT } from "../../../platform/snapshots.ts";
import { unpack } from "./record-writer.ts";
import { keyOf } from "./rows.ts";

export const hashOf = (json: string): string => createHash("sha256").update(json).digest("hex");

/**
 * Cuts a table's rows into pages, and returns too the rows after the last cut. Whether a page ends
 * at a row depends on that row, and not on those before it. So a row that is added or deleted
 * changes its own page, and does not shift all the later ones.
 */
export function cutPages(table: TableShape, rows: readonly Row[]): { pages: Row[][]; rest: Row[] } {
  const { pageBytes, leastRowBytes } = SNAPSHOT_LIMITS;
  const pages: Row[][] = [];
  let [rest, bytes]: [Row[], number] = [[], 0];
  for (const row of rows) {
    const size = JSON.stringify(row).length;
    rest.push(row);
    bytes += size;
    const draw = crc32(JSON.stringify(keyOf(table, row))) / 2 ** 32;
    const isFull = rest.length >= BACKUP_LIMITS.rowsPerPage || bytes >= BACKUP_LIMITS.pageBytes;
    if (isFull || draw < Math.max(size, leastRowBytes) / pageBytes) {
      pages.push(rest);
      [rest, bytes] = [[], 0];
    }
  }
  return { pages, rest };
}

/** Where a snapshot is read from: the bucket, or a server that has it. */
export interface SnapshotSource {
  findManifest(id: string): Promise<Uint8Array | undefined>;
  findPage(hash: string): Promise<Uint8Array | undefined>;
}

export class SnapshotDamaged extends Error {
  /** The page that is there, but has the wrong bytes. */
  readonly spoiltPage: string | undefined;

  constructor(what: string, spoiltPage?: string) {
    super(`The snapshot is damaged: ${what}`);
    this.spoiltPage = spoiltPage;
  }
}

export async function findManifest(
  source: SnapshotSource,
  id: string,
): Promise<Manifest | undefined> {
  const packed = await source.findManifest(id);
  if (!packed) return undefined;
  const json = await unpack(packed).catch(() => {
    throw new SnapshotDamaged("its manifest cannot be read");
  });
  const manifest = JSON.parse(json) as Manifest;
  if (manifest.format > SNAPSHOT_FORMAT)
    throw new Error("The snapshot is from a newer release. Upgrade Myelin");
  return manifest;
}

/** Throws unless the page has its hash. */
export async function openPage<Page>(
  source: SnapshotSource,
  hash: string,
): Promise<{ page: Page; packed: Uint8Array }> {
  const packed = await source.findPage(hash);
  if (!packed) throw new SnapshotDamaged(`its page ${hash} is missing`);
  const json = await unpack(packed).catch(() => "");
  if (hashOf(json) !== hash) throw new SnapshotDamaged(`its page ${hash} has changed`, hash);
  return { page: JSON.parse(json) as Page, packed };
}

export const readIndex = async (source: SnapshotSource, hash: string): Promise<IndexEntry[]> =>
  (await openPage<IndexEntry[]>(source, hash)).page;
