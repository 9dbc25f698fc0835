// Looks for words in the SEARCH database.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { unavailable } from "../../protocol/errors.ts";
import type { Term } from "../../protocol/words.ts";
import { type Database, DatabaseError } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { scan } from "../database/table-scans.ts";
import type { KeyRange } from "../segments/lost.ts";
import { FIRST_COLUMNS, FIRST_TABLE, FIRST_VOLUME } from "./first-volume.ts";
import { readIndex } from "./index-cursor.ts";
import { type IndexEntry, selectEntries, wordsOf } from "./volumes.ts";

/**
 * How many of the index's newest matches, in any room, are examined for those the searcher may see.
 */
const MATCHES_EXAMINED = 500_000;

/** A token holds no quote, so inside quotes nothing that a user typed is syntax. */
const expressionOf = (terms: readonly Term[]): string =>
  terms.map(({ tokens, isPrefix }) => `"${tokens.join(" ")}"${isPrefix ? "*" : ""}`).join(" AND ");

/** The sort key of a match. Matches are ordered newest first. */
export interface Match {
  sentAt: number;
  key: number;
}

const newestFirst = (a: Match, b: Match): number => b.sentAt - a.sentAt || b.key - a.key;

/** For more rooms than this, testing each match is quicker than merging the rooms' own lists. */
const ROOMS_IN_EXPRESSION = 50;

export interface SearchedRoom {
  roomKey: number;
  /** The stream position at which the user last left, or null if they are still joined. */
  upTo: number | null;
  /** The ranges of stream positions in which the user was joined or invited. */
  memberRanges: [since: number, until: number, membership: "join" | "invite"][];
}

export interface MessageQuery {
  terms: readonly Term[];
  rooms: readonly SearchedRoom[];
  /** Matches among events that the index had not reached when the search began. */
  unindexed: readonly IndexedMatch[];
  before: Match | undefined;
  limit: number;
}

export type IndexedMatch = Omit<IndexEntry, "words">;

function mayBeOpen(
  { position, visibility }: IndexedMatch,
  room: SearchedRoom | undefined,
): boolean {
  if (!room || position > (room.upTo ?? position)) return false;
  if (visibility !== "joined" && visibility !== "invited") return true;
  return room.memberRanges.some(
    ([since, until, membership]) =>
      position >= since && position <= until && (membership === "join" || visibility === "invited"),
  );
}

/** The matches of an FTS5 expression, a slice at a time, from the newest volume to the oldest. */
async function* scanMatches(
  db: Database,
  expression: string,
  wanted: Sql = sql`TRUE`,
): AsyncGenerator<IndexedMatch[]> {
  const { cursor } = await readIndex(db);
  for (const { id } of cursor?.volumes.toReversed() ?? []) {
    const isFirst = id === FIRST_VOLUME;
    const from = isFirst ? FIRST_TABLE : wordsOf(id);
    const matches = {
      from,
      where: sql`${from} MATCH ${expression} AND ${wanted}`,
      key: ["rowid"],
      columns: isFirst ? FIRST_COLUMNS : sql`rowid AS key`,
      backwards: true,
      rows: PAGE_LIMITS.rowsScanned,
    };
    const select = (slice: Sql): Sql =>
      isFirst ? sql`SELECT * FROM ${slice}` : selectEntries(id, slice);
    try {
      yield* scan(db, matches, (slice) => select(slice).all<IndexedMatch>());
    } catch (error) {
      const wasDropped = error instanceof DatabaseError && error.isMissingSchema;
      throw wasDropped ? unavailable("The search index has just changed. Search again") : error;
    }
  }
}

/** The keys in a range that the index has for a room, a slice at a time. */
export async function* scanKeysInRoom(
  db: Database,
  roomKey: number,
  { firstKey, lastKey }: KeyRange,
): AsyncGenerator<number[]> {
  // D1 binds a number as a real, and FTS5 narrows its scan by integers.
  const within = sql`rowid BETWEEN CAST(${firstKey} AS INTEGER) AND CAST(${lastKey} AS INTEGER)`;
  for await (const found of scanMatches(db, `room: ${roomKey}`, within))
    if (found.length > 0) yield found.map(({ key }) => key);
}

/**
 * The latest matches, without history that the searcher may not see. The caller checks each match
 * again, but an invisible match that counted towards the limit would leak through where the page
 * ends.
 */
export async function matchMessages(
  db: Database,
  { terms, rooms, unindexed, before, limit }: MessageQuery,
): Promise<Match[]> {
  if (terms.length === 0 || rooms.length === 0) return [];
  const keys = rooms.map(({ roomKey }) => roomKey);
  const within = keys.length <= ROOMS_IN_EXPRESSION ? ` AND room: (${keys.join(" OR ")})` : "";
  const byKey = new Map(rooms.map((room) => [room.roomKey, room]));
  const latestOf = (found: readonly IndexedMatch[]): IndexedMatch[] =>
    found
      .filter((match) => !before || newestFirst(before, match) < 0)
      .filter((match) => mayBeOpen(match, byKey.get(match.roomKey)))
      .sort(newestFirst)
      .slice(0, limit);

  // The index is in order of arrival, and a backfilled message arrives long after it was sent.
  let latest = latestOf(unindexed);
  const matchedAlready = new Set(unindexed.map(({ key }) => key));
  let examined = 0;
  for await (const found of scanMatches(db, `words: (${expressionOf(terms)})${within}`)) {
    latest = latestOf([...latest, ...found.filter(({ key }) => !matchedAlready.has(key))]);
    examined += found.length;
    if (examined >= MATCHES_EXAMINED) break;
  }
  return latest;
}

/** The keys of remote users' joins, the latest first. Any of them may have been replaced. */
export const matchMembers = (terms: readonly Term[], limit: number): Query<number[]> =>
  sql`SELECT rowid AS key FROM members WHERE members MATCH ${expressionOf(terms)}
      ORDER BY rowid DESC LIMIT ${limit}`
    .all<{ key: number }>()
    .map((rows) => rows.map(({ key }) => key));
