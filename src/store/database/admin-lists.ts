// The lists that admins search, sort by any column and page by offset. No index can serve those, so
// each is a scan of its table that keeps only the IDs of the first rows.
import { SEARCH_LIMITS } from "../../platform/limits/search.ts";
import { fold, parseTerms, scoreOf } from "../../protocol/words.ts";
import type { Database } from "./database.ts";
import { each, joined, type Sql, sql } from "./sql.ts";
import { scan, type Table } from "./table-scans.ts";

export interface AdminList {
  table: Table;
  /** Names a slice of the table, and joins it to whatever the expressions below need. */
  rows: (slice: Sql) => Sql;
  /** Identifies a row, and orders those of equal rank. */
  id: Sql;
  wanted: Sql;
  /** The text in which `search` is sought. */
  name?: Sql;
  search?: string;
  rank: Sql;
  descending: boolean;
  from: number;
  limit: number;
}

type Value = string | number | null;

interface Ranked {
  id: Value;
  rank: Value;
}

/** Only this many characters of a name or a sort key are compared. */
const TEXT_LENGTH = 600;

/** The rows of a page that are read in one call. */
const ROWS_AT_ONCE = 100;

/** As SQLite sorts: NULL, then numbers, then text. */
export function compare(a: Value, b: Value): number {
  const kindOf = (value: Value): number => (value === null ? 0 : typeof value === "number" ? 1 : 2);
  if (a === null || b === null || typeof a !== typeof b) return kindOf(a) - kindOf(b);
  return Number(a > b) - Number(a < b);
}

/**
 * A name matches if it holds the text once case and accents are set aside, or as in the user
 * directory: by the starts of words, in any order. SQLite folds only ASCII, so it can only rule out
 * ASCII names, and the Worker compares the rest.
 */
function nameSearch(search: string): { mayMatch: Sql; matches: (name: string) => boolean } {
  const terms = parseTerms(search, { maxTokens: SEARCH_LIMITS.tokens, shortestPrefix: 1 });
  const part = fold(search);
  const tokens = terms.flatMap((term) => term.tokens);
  return {
    mayMatch: sql`(length(name) < octet_length(name) OR ${holdsTokens(sql`name`, tokens)})`,
    matches: (name) => fold(name).includes(part) || (terms.length > 0 && scoreOf(terms, name) > 0),
  };
}

/** Holds if ASCII text has the three longest of these folded tokens, which rules out nearly all else. */
export function holdsTokens(text: Sql, tokens: readonly string[]): Sql {
  const longest = tokens.toSorted((a, b) => b.length - a.length).slice(0, 3);
  return joined(
    [sql`TRUE`, ...longest.map((token) => sql`instr(lower(${text}), ${token})`)],
    " AND ",
  );
}

/**
 * A page of a list, and how many rows the whole list has. `select` gives the columns of a page's
 * rows from a table `page`, whose column `value` holds their IDs. It must keep that table's order.
 */
export async function readAdminList<Row>(
  db: Database,
  list: AdminList,
  select: (page: Sql) => Sql,
): Promise<{ rows: Row[]; total: number }> {
  const search = list.search?.trim() ?? "";
  const { mayMatch, matches } = nameSearch(search);
  const listRanks = (slice: Sql): Sql => sql`
    SELECT id, substr(name, 1, ${TEXT_LENGTH}) AS name,
      iif(typeof(rank) = 'text', substr(rank, 1, ${TEXT_LENGTH}), rank) AS rank
    FROM (SELECT ${list.id} AS id, ${list.rank} AS rank, ${search ? list.name : ""} AS name
          FROM ${list.rows(slice)} WHERE ${list.wanted} LIMIT -1)
    WHERE ${mayMatch}`;
  const sign = list.descending ? -1 : 1;
  let first: Ranked[] = [];
  let total = 0;
  for await (const found of scan(db, list.table, (slice) =>
    listRanks(slice).all<Ranked & { name: string }>(),
  )) {
    const matching = found.filter(({ name }) => matches(name));
    total += matching.length;
    first = [...first, ...matching]
      .sort((a, b) => sign * compare(a.rank, b.rank) || compare(a.id, b.id))
      .slice(0, list.from + list.limit);
  }
  const ids = first.slice(list.from).map(({ id }) => id);
  const rows: Row[] = [];
  for (let start = 0; start < ids.length; start += ROWS_AT_ONCE) {
    const page = sql`${each(ids.slice(start, start + ROWS_AT_ONCE))} AS page`;
    rows.push(...(await db.run(select(page).all<Row>())));
  }
  return { rows, total };
}
