// What the SEARCH database holds, and how far it has followed the main one. All of it is derived from
// the events, so it has no migrations.
import { type Database, DatabaseError } from "../database/database.ts";
import { guard, inChunks, known, Query, each, sql, together } from "../database/sql.ts";
import { FIRST_VOLUME } from "./first-volume.ts";
import { type IndexEntry, setSecureDelete, volumeNamedBy } from "./volumes.ts";

/** A place in each of the two sequences that the index follows: events in D1, and segments. */
export interface Marks {
  eventKey: number;
  segmentKey: number;
}

export interface Volume {
  id: string;
  /** An estimate of its size. */
  bytes: number;
  /** When the latest of its messages was sent. */
  latestAt: number;
}

/** The index has dealt with what comes after `older`, up to its own marks. */
export interface IndexCursor extends Marks {
  /** The format and the epoch that it was built in. */
  generation: string;
  /** Random, and renewed by every change, so that of two racing steps only one is written. */
  revision: string;
  /** The oldest first. */
  volumes: Volume[];
  /** Where a rebuild has got back to. Once the index is full it goes on for `members` alone. */
  older?: Marks & { takesMessages: boolean };
  /** Messages that were sent before this time may be missing. */
  reach?: number;
}

export interface StoredIndex {
  /** In the first format it had no segment key and no volumes. */
  cursor: IndexCursor | undefined;
  /** The volumes that have tables. Those that the cursor does not list are waiting to be dropped. */
  volumes: string[];
  bytes: number;
}

type CursorRow = { generation: string; revision: string; event_key: number; rest?: string };

const findCursor = (): Query<IndexCursor | undefined> =>
  sql`SELECT * FROM progress`.first<CursorRow>().map(
    (row) =>
      row && {
        segmentKey: 0,
        volumes: [],
        ...(JSON.parse(row.rest ?? "{}") as Partial<IndexCursor>),
        generation: row.generation,
        revision: row.revision,
        eventKey: row.event_key,
      },
  );

const listVolumes = (): Query<Omit<StoredIndex, "cursor">> =>
  new Query([sql`SELECT name FROM sqlite_master WHERE type = 'table'`], ([result]) => ({
    volumes: ((result?.results ?? []) as { name: string }[]).flatMap(({ name }) =>
      name === FIRST_VOLUME ? name : (volumeNamedBy(name) ?? []),
    ),
    bytes: result?.meta.size_after ?? 0,
  }));

export async function readIndex(db: Database): Promise<StoredIndex> {
  const [cursor, contents] = await db
    .batch([findCursor(), listVolumes()])
    .catch((error: unknown) => {
      // A new index has no cursor yet.
      if (!(error instanceof DatabaseError && error.isMissingSchema)) throw error;
      return db.batch([known(undefined), listVolumes()]);
    });
  return { ...contents, cursor };
}

/** Breaks the constraint `stale` unless the index is still where a step began. */
export const guardCursor = (cursor: IndexCursor | undefined): Query<unknown> =>
  guard(sql`(SELECT revision FROM progress) IS ${cursor?.revision}`);

export const putCursor = ({
  generation,
  revision,
  eventKey,
  ...rest
}: IndexCursor): Query<unknown> =>
  sql`REPLACE INTO progress VALUES (1, ${generation}, ${revision}, ${eventKey}, ${JSON.stringify(rest)})`.changes();

const CREATE_CURSOR = sql`CREATE TABLE IF NOT EXISTS progress (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  generation TEXT NOT NULL,
  revision TEXT NOT NULL,
  event_key INTEGER NOT NULL,
  rest TEXT NOT NULL
) STRICT`;

/** Stores a cursor in place of `previous`, which may be of the first format, or breaks `stale`. */
export const replaceCursor = (
  previous: IndexCursor | undefined,
  cursor: IndexCursor,
): Query<unknown> =>
  together([
    sql`CREATE TABLE IF NOT EXISTS stale (never INTEGER CONSTRAINT stale CHECK (0)) STRICT`.changes(),
    CREATE_CURSOR.changes(),
    guardCursor(previous),
    sql`DROP TABLE progress`.changes(),
    CREATE_CURSOR.changes(),
    putCursor(cursor),
  ]);

/** `members` has the words of remote users' joins, for the user directory. They are never let go. */
export const emptyMembers = (): Query<unknown> =>
  together([
    sql`DROP TABLE IF EXISTS members`.changes(),
    sql`CREATE VIRTUAL TABLE members USING fts5 (words, tokenize = 'ascii', columnsize = 0)`.changes(),
    setSecureDelete(sql`members`, true),
  ]);

export const putMembers = (entries: readonly IndexEntry[]): Query<unknown> =>
  inChunks(
    entries.map(({ key, words }) => ({ key, words })),
    (rows) => sql`REPLACE INTO members (rowid, words)
                  SELECT value ->> 'key', value ->> 'words' FROM ${rows}`,
  );

export const deleteMembers = (keys: readonly number[]): Query<unknown> =>
  keys.length === 0
    ? known(undefined)
    : sql`DELETE FROM members WHERE rowid IN (SELECT value FROM ${each(keys)})`.changes();
