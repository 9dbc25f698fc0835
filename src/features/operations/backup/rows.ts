// What a backup and a snapshot both need to know of the rows that they have read.
import type { Row, TableShape } from "../../../platform/archive.ts";
import { SEGMENT_TABLES } from "../../../store/segments/objects.ts";

const valuesAt = (row: Row, places: readonly number[]): Row =>
  places.map((place) => row[place] ?? null);

/** The key that orders a table's pages. */
export const keyOf = ({ keys }: TableShape, row: Row): Row => valuesAt(row, keys[0] ?? []);

/**
 * Tells a row's final version from its earlier ones. Every table is read once, which is round 0,
 * and then the rows that have changed are read again in rounds.
 */
export class RowVersions {
  /** By table, the last round that touched each value of a key. */
  readonly #touched = new Map<string, Map<string, number>>();

  /** Rounds must be noted in order. */
  note(table: string, touched: readonly Row[], round: number): void {
    const rounds = this.#touched.get(table) ?? new Map<string, number>();
    for (const key of touched) rounds.set(JSON.stringify(key), round);
    this.#touched.set(table, rounds);
  }

  /** Those of a round's rows that no later round touched. */
  finalAmong({ name, keys }: TableShape, rows: Row[], round: number): Row[] {
    const rounds = this.#touched.get(name);
    if (!rounds) return rows;
    return rows.filter((row) =>
      keys.every(
        (key, place) => (rounds.get(JSON.stringify([place, ...valuesAt(row, key)])) ?? 0) <= round,
      ),
    );
  }
}

/** A media file, which has a SHA-256, or a segment, which has an MD5. */
export interface UsedFile {
  folder: string;
  bytes: number;
  sha256?: string;
  md5?: string;
}

const FILE_TABLES = new Set(["media_content", ...SEGMENT_TABLES]);

/** The objects in R2 that these rows use. */
export function filesIn({ name, columns }: TableShape, rows: readonly Row[]): UsedFile[] {
  if (!FILE_TABLES.has(name)) return [];
  return rows.map((row) => {
    const [folder = "", sha256, md5, size, bytes] = [
      "folder",
      "sha256",
      "md5",
      "size",
      "bytes",
    ].map((column) => row[columns.indexOf(column)]?.toString());
    return { folder, sha256, md5, bytes: Number(size ?? bytes) };
  });
}
