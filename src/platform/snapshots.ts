// What a snapshot is made of in R2. docs/contributing/snapshots.md gives the format.
import type { Counters, Origin, Row, TableShape } from "./archive.ts";

export const SNAPSHOT_FORMAT = 1;

export const SNAPSHOT_ID = /^\d{8}T\d{6}\.\d{3}Z$/;

export const snapshotIdAt = (time: number): string =>
  new Date(time).toISOString().replaceAll(/[-:]/g, "");

export interface SnapshotTotals {
  pages: number;
  /** Of the pages' JSON. */
  bytes: number;
  /** What the snapshot added to R2. Earlier ones had stored its other pages. */
  added_bytes: number;
  /** The keys that were touched while the tables were read. */
  changes: number;
  files: number;
  file_bytes: number;
}

/** A snapshot as a list shows it. */
export interface Snapshot extends SnapshotTotals {
  id: string;
  server_name: string;
  started_at: number;
  /** The snapshot holds D1 as of this moment. */
  taken_at: number;
}

export interface Manifest extends Origin {
  format: number;
  taken_at: number;
  tables: TableShape[];
  counters: Counters;
  /** The hashes of the pages that list all the others, in order. */
  indexes: string[];
  /** The size of each table's pages. */
  table_bytes: Record<string, number>;
}

export interface IndexEntry {
  /** The SHA-256 of the page's JSON. */
  hash: string;
  /** Absent if the page is from Durable Objects. */
  table?: string;
  /** The round of changes that brought the page. Absent for the first reading of its table. */
  round?: number;
}

export interface RowsPage {
  table: string;
  rows: Row[];
  /** The keys that the page's round changed. */
  touched?: Row[];
}

/** What a page of rows adds to a snapshot. */
export interface PageSummary extends Pick<SnapshotTotals, "bytes" | "files" | "file_bytes"> {
  hash: string;
}

/** What D1 keeps of a page, so that the next snapshot need not read its rows. */
export interface StoredPage extends PageSummary {
  /** The key of the row before its first. Absent for a table's first page. */
  after?: Row;
  rereadAt: number;
}

/** Where a page is listed: in which of the manifest's indexes, and where in that. */
export interface PagePlace {
  index: number;
  entry: number;
}

export interface SnapshotProgress {
  /** A snapshot has been asked for, or an attempt is not quite over. */
  is_pending: boolean;
  /** Why the last attempt failed. */
  failure: string | null;
}

/** A backup token knows a snapshot's pieces by these names, which give nothing away. */
export const SEALED_MANIFEST = "sealed/manifest";
export const sealedName = (...place: [index: number, entry?: number]): string =>
  ["sealed", ...place].join("/");

export interface SealedPages {
  /** Each is gzipped JSON, encrypted with age and in base64. */
  pieces: { name: string; sealed: string }[];
  /** The files that these pages use. A segment has its MD5. */
  files: { folder: string; md5?: string }[];
  next?: PagePlace;
}
