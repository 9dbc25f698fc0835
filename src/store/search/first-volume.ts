// In its first format the index kept every message in one table, with its words uncompressed. That
// table stays, as the oldest volume, and takes no new entries. It can be too large for D1 to drop
// within its time limit, so it goes a few rows at a time.
import { each, type Query, type Sql, sql, together } from "../database/sql.ts";
import { setSecureDelete } from "./volumes.ts";

/** The volume's ID, which is also the name of its table. */
export const FIRST_VOLUME = "messages";
export const FIRST_TABLE = sql`messages`;
export const FIRST_COLUMNS = sql`rowid AS key, room AS roomKey, sent_at AS sentAt, position, visibility`;

export const ROWS_PER_TRIM = 1000;

const OLDEST: Sql = sql`messages ORDER BY rowid LIMIT ${ROWS_PER_TRIM}`;

export const findFirstKeys = (keys: readonly number[]): Query<number[]> =>
  sql`SELECT messages.rowid AS key FROM ${each(keys)} CROSS JOIN messages ON messages.rowid = value`
    .all<{ key: number }>()
    .map((rows) => rows.map(({ key }) => key));

export const deleteFirstEntries = (keys: readonly number[]): Query<unknown> =>
  sql`DELETE FROM messages WHERE rowid IN (SELECT value FROM ${each(keys)})`.changes();

/** The latest time among the entries that the next trim deletes, or nothing if none is left. */
export const findNextTrim = (): Query<number | undefined> =>
  sql`SELECT max(sent_at) AS latestAt FROM (SELECT sent_at FROM ${OLDEST})`
    .first<{ latestAt: number | null }>()
    .map((row) => row?.latestAt ?? undefined);

/** Rewrites a page for each word, but needs no new page, so it works in a full database. */
export const trimInPlace = (): Query<unknown> =>
  sql`DELETE FROM messages WHERE rowid IN (SELECT rowid FROM ${OLDEST})`.changes();

/** These messages are not being erased, so their words can wait for a merge. */
export const trimFirstVolume = (): Query<unknown> =>
  together([
    setSecureDelete(FIRST_TABLE, false),
    trimInPlace(),
    setSecureDelete(FIRST_TABLE, true),
  ]);

export const dropFirstVolume = (): Query<unknown> => sql`DROP TABLE IF EXISTS messages`.changes();
