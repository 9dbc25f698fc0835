// The index of messages is a row of volumes, so that the oldest can go at once by dropping its tables.
//
//   words_ID    A full-text index that keeps no copy of the text. Each row's ID is an event's key.
//   entries_ID  What a search needs to know of each of those events.
//   texts_ID    Their words, compressed in blocks. FTS5 must be given a row's words to delete it.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { HistoryVisibility } from "../../protocol/visibility.ts";
import { each, inChunks, named, type Query, type Sql, sql, together } from "../database/sql.ts";

/** Deflate looks no further back than this, so a longer block would be no smaller. */
const BLOCK_LENGTH = 32_000;

export interface IndexEntry {
  key: number;
  roomKey: number;
  sentAt: number;
  /** 0 if the event was an outlier when it was indexed. */
  position: number;
  visibility: HistoryVisibility | null;
  /** Its tokens, with spaces between. */
  words: string;
}

export const wordsOf = (volume: string): Sql => named(`words_${volume}`);
const entriesOf = (volume: string): Sql => named(`entries_${volume}`);
const textsOf = (volume: string): Sql => named(`texts_${volume}`);

/** The volume that a table stands for, if any. */
export const volumeNamedBy = (table: string): string | undefined =>
  /^entries_(\w+)$/.exec(table)?.[1];

/** Without secure-delete, a deleted row's words stay in a full-text table until it is merged. */
export const setSecureDelete = (table: Sql, isOn: boolean): Query<unknown> =>
  sql`INSERT INTO ${table} (${table}, rank)
      VALUES ('secure-delete', ${isOn ? sql`1` : sql`0`})`.changes();

/**
 * The words are already split and folded, so the plainest tokenizer is enough. `words` is the first
 * column, since in any other each word would take two bytes more. `lag` is the key less the
 * position, which is usually 0 and then takes no space.
 */
export const createVolume = (volume: string): Query<unknown> =>
  together([
    sql`CREATE VIRTUAL TABLE ${wordsOf(volume)} USING fts5 (
          words, room, content = '', tokenize = 'ascii', columnsize = 0)`.changes(),
    setSecureDelete(wordsOf(volume), true),
    sql`CREATE TABLE ${entriesOf(volume)} (
          event_key INTEGER PRIMARY KEY, room_key INTEGER NOT NULL, sent_at INTEGER NOT NULL,
          lag INTEGER NOT NULL, visibility TEXT, block INTEGER NOT NULL) STRICT`.changes(),
    sql`CREATE TABLE ${textsOf(volume)} (
          block INTEGER PRIMARY KEY, packed BLOB NOT NULL) STRICT`.changes(),
  ]);

export const dropVolume = (volume: string): Query<unknown> =>
  together(
    [wordsOf, entriesOf, textsOf].map((table) =>
      sql`DROP TABLE IF EXISTS ${table(volume)}`.changes(),
    ),
  );

/** The words of some events, by their keys. */
export type Block = Record<number, string>;

const pack = (block: Block): Sql =>
  sql`unhex(${deflateRawSync(JSON.stringify(block)).toString("hex")})`;

const unpack = (hex: string): Block =>
  JSON.parse(inflateRawSync(Buffer.from(hex, "hex")).toString()) as Block;

function inBlocks(entries: readonly IndexEntry[]): IndexEntry[][] {
  const blocks: IndexEntry[][] = [];
  let length = Infinity;
  for (const entry of entries) {
    if (length + entry.words.length > BLOCK_LENGTH) {
      blocks.push([]);
      length = 0;
    }
    blocks.at(-1)?.push(entry);
    length += entry.words.length;
  }
  return blocks;
}

/** None of the entries may be in the volume already. */
export function insertEntries(volume: string, unsorted: readonly IndexEntry[]): Query<unknown> {
  const entries = unsorted.toSorted((a, b) => a.key - b.key);
  const insertBlock = (block: IndexEntry[]): Query<unknown> =>
    together([
      sql`INSERT INTO ${textsOf(volume)} (packed)
          VALUES (${pack(Object.fromEntries(block.map(({ key, words }) => [key, words])))})`.changes(),
      sql`INSERT INTO ${entriesOf(volume)}
          SELECT value ->> 'key', value ->> 'roomKey', value ->> 'sentAt',
            (value ->> 'key') - (value ->> 'position'), nullif(value ->> 'visibility', 'shared'),
            (SELECT max(block) FROM ${textsOf(volume)})
          FROM ${each(block.map((entry) => ({ ...entry, words: undefined })))}`.changes(),
    ]);
  return together([
    ...inBlocks(entries).map(insertBlock),
    inChunks(
      entries.map(({ key, roomKey, words }) => ({ key, roomKey, words })),
      (rows) => sql`INSERT INTO ${wordsOf(volume)} (rowid, room, words)
                    SELECT value ->> 'key', value ->> 'roomKey', value ->> 'words' FROM ${rows}`,
    ),
  ]);
}

export interface StoredEntry {
  key: number;
  roomKey: number;
  block: number;
}

export const findEntries = (volume: string, keys: readonly number[]): Query<StoredEntry[]> =>
  sql`SELECT event_key AS key, room_key AS roomKey, block
      FROM ${each(keys)} CROSS JOIN ${entriesOf(volume)} ON event_key = value`.all();

export const readBlock = (volume: string, block: number): Query<Block> =>
  sql`SELECT hex(packed) AS packed FROM ${textsOf(volume)} WHERE block = ${block}`
    .first<{ packed: string }>()
    .map((row) => (row ? unpack(row.packed) : {}));

/** Deletes entries of one block, whose present contents are `texts`. */
export function deleteEntries(
  volume: string,
  { block, texts }: { block: number; texts: Block },
  entries: readonly StoredEntry[],
): Query<unknown> {
  const keys = new Set(entries.map(({ key }) => key));
  const kept = Object.entries(texts).filter(([key]) => !keys.has(Number(key)));
  const rows = each(entries.map(({ key, roomKey }) => ({ key, roomKey, words: texts[key] })));
  return together([
    sql`INSERT INTO ${wordsOf(volume)} (${wordsOf(volume)}, rowid, room, words)
        SELECT 'delete', value ->> 'key', value ->> 'roomKey', value ->> 'words' FROM ${rows}`.changes(),
    sql`DELETE FROM ${entriesOf(volume)} WHERE event_key IN (SELECT value FROM ${each(keys)})`.changes(),
    kept.length === 0
      ? sql`DELETE FROM ${textsOf(volume)} WHERE block = ${block}`.changes()
      : sql`UPDATE ${textsOf(volume)} SET packed = ${pack(Object.fromEntries(kept))}
            WHERE block = ${block}`.changes(),
  ]);
}

/** Selects the entries for some rows of the volume's full-text table, each of which has a `key`. */
export const selectEntries = (volume: string, rows: Sql): Sql => sql`
  SELECT key, room_key AS roomKey, sent_at AS sentAt, key - lag AS position, visibility
  FROM ${rows} CROSS JOIN ${entriesOf(volume)} ON event_key = key`;

/**
 * Deleting words shrinks a full-text table's pages in place, and only merging frees them. This
 * writes about `pages` pages of a merge, and says whether there was one to work on.
 * https://sqlite.org/fts5.html#the_merge_command
 */
export const continueMerge = (table: Sql, pages: number): Query<boolean> =>
  sql`INSERT INTO ${table} (${table}, rank) VALUES ('merge', ${pages})`
    .changes()
    .map((changes) => changes >= 2);

/**
 * Starts a merge of the whole table, which discards the progress of any earlier one. FTS5 leaves
 * alone a table that has gained nothing since its last merge, so it is given a row with no words.
 */
export const startMerge = (table: Sql, pages: number): Query<unknown> =>
  together([
    sql`REPLACE INTO ${table} (rowid, room) VALUES (0, 0)`.changes(),
    continueMerge(table, -pages),
  ]);
