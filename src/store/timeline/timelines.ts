import type { RoomEventFilter } from "../../protocol/filters.ts";
import { each, type Sql, sql } from "../database/sql.ts";

/** A point in a room's history: just after the event, if any, that has this position and offset. */
export interface HistoryPoint {
  position: number;
  offset: number;
}

export type Direction = "b" | "f";

/** Compares two points, for sorting in the order in which a read in this direction meets them. */
export const inOrderOf =
  (direction: Direction) =>
  (a: HistoryPoint, b: HistoryPoint): number =>
    (a.position - b.position || a.offset - b.offset) * (direction === "f" ? 1 : -1);

export const narrows = ({
  types,
  not_types,
  senders,
  not_senders,
  contains_url,
}: RoomEventFilter = {}): boolean =>
  (types ?? not_types ?? senders ?? not_senders ?? contains_url) !== undefined;

/**
 * The most wildcard prefixes that SQL tests. Each takes one of the 100 values that D1 will bind.
 */
const MOST_PREFIXES = 6;

const hasWildcard = (pattern: string): boolean => pattern.includes("*");
const prefixOf = (pattern: string): string => pattern.slice(0, pattern.indexOf("*"));

/** Holds if `t.type` is one of these types, or begins with one of these prefixes. */
function isOfType(types: readonly string[], prefixes: readonly string[]): Sql {
  const isListed = sql`t.type IN (SELECT value FROM ${each(types)})`;
  return sql`(${prefixes.reduce((any, prefix) => sql`${any} OR instr(t.type, ${prefix}) = 1`, isListed)})`;
}

/**
 * Holds for every type that these patterns match, and perhaps others. With too many wildcards, for
 * all.
 */
function mayMatch(patterns: readonly string[]): Sql {
  const prefixes = [...new Set(patterns.filter(hasWildcard).map(prefixOf))];
  return prefixes.length > MOST_PREFIXES ? sql`TRUE` : isOfType(patterns, prefixes);
}

/** Holds only for types that these patterns match. */
function surelyMatches(patterns: readonly string[]): Sql {
  const open = patterns.filter((pattern) => pattern === `${prefixOf(pattern)}*`);
  return isOfType(patterns, open.slice(0, MOST_PREFIXES).map(prefixOf));
}

/**
 * A condition that holds for every row `t` of `events` that a filter matches, so that a page is not
 * spent on events that would be dropped. It lets a few others through, so that its cost for each
 * row does not grow with the filter, and because D1 caps a GLOB pattern at 50 bytes.
 */
export function filterCondition(filter: RoomEventFilter | undefined): Sql {
  const { types, not_types, senders, not_senders, contains_url } = filter ?? {};
  return [
    types && mayMatch(types),
    not_types && sql`NOT ${surelyMatches(not_types)}`,
    senders && sql`t.sender IN (SELECT value FROM ${each(senders)})`,
    not_senders && sql`t.sender NOT IN (SELECT value FROM ${each(not_senders)})`,
    contains_url === undefined ? undefined : sql`t.contains_url = ${contains_url}`,
  ].reduce<Sql>((all, condition) => (condition ? sql`${all} AND ${condition}` : all), sql`TRUE`);
}

export interface Page {
  after: HistoryPoint;
  upTo: HistoryPoint;
  direction: Direction;
  limit: number;
  filter: RoomEventFilter | undefined;
}

/** Holds if a position and an offset, given as two columns, lie between a page's ends. */
export const isOnPage = (point: Sql, { after, upTo }: Page): Sql => sql`
  (${point}) > (${after.position}, ${after.offset}) AND (${point}) <= (${upTo.position}, ${upTo.offset})`;

export const orderOf = ({ direction }: Pick<Page, "direction">): Sql =>
  direction === "b" ? sql`DESC` : sql`ASC`;
