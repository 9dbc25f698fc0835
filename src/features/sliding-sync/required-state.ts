// The patterns to which either dialect's `required_state` is parsed.
import type { StateKey } from "../../protocol/events.ts";

type Part = string | typeof ANY;

/** Matches the state with a type and a state key, unless one of its exceptions does. */
export type StatePattern = readonly [type: Part, stateKey: Part, except?: readonly StatePattern[]];

export const ANY = null;
export const MEMBER = "m.room.member";
export const EVERY_MEMBER: StatePattern = [MEMBER, ANY];
/** Asks for lazy loading. It matches no state, since a member's state key is a user ID. */
export const LAZY_MEMBERS: StatePattern = [MEMBER, "$LAZY"];

export const isLazy = ([type, stateKey]: StatePattern): boolean =>
  type === MEMBER && stateKey === LAZY_MEMBERS[1];

const overlaps = (one: StatePattern, other: StatePattern): boolean =>
  [0, 1].every((part) => one[part] === ANY || other[part] === ANY || one[part] === other[part]);

/** Whether one pattern matches all that another does. It may say no where that is hard to tell. */
function covers([type, stateKey, except]: StatePattern, inner: StatePattern): boolean {
  if (type !== ANY && type !== inner[0]) return false;
  if (stateKey !== ANY && stateKey !== inner[1]) return false;
  const takesFromInner = (exception: StatePattern): boolean =>
    overlaps(exception, inner) && !inner[2]?.some((own) => covers(own, exception));
  return !except?.some(takesFromInner);
}

/** Takes some state out of a pattern. The result is empty if nothing is left of it. */
export function without(pattern: StatePattern, excluded: readonly StatePattern[]): StatePattern[] {
  const except = excluded.filter((exception) => overlaps(exception, pattern));
  if (except.some((exception) => covers(exception, pattern))) return [];
  return [except.length > 0 ? [pattern[0], pattern[1], except] : pattern];
}

export const matchesAny = (patterns: readonly StatePattern[], key: StateKey): boolean => {
  const exact: StatePattern = [key.type, key.stateKey];
  return patterns.some((pattern) => covers(pattern, exact));
};

/** Whether a pattern can match a member event. A room may have very many of those to search. */
export const mayMatchMembers = ([type, stateKey, except]: StatePattern): boolean =>
  (type === ANY || type === MEMBER) &&
  (stateKey === ANY || stateKey.startsWith("@")) &&
  !except?.some((exception) => covers(exception, EVERY_MEMBER));

export const notCoveredBy = (
  patterns: readonly StatePattern[],
  earlier: readonly StatePattern[],
): StatePattern[] =>
  patterns === earlier
    ? []
    : patterns.filter((pattern) => !earlier.some((outer) => covers(outer, pattern)));

export const unionOf = (sets: readonly (readonly StatePattern[])[]): StatePattern[] => [
  ...new Map(sets.flat().map((pattern) => [JSON.stringify(pattern), pattern])).values(),
];
