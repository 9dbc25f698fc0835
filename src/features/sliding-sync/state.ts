// Chooses a room's `required_state`, which is always the state at the end of the room's window.
import type { SeenEvent } from "../../core/timeline/visibility.ts";
import { type StateKey, stateKeyIdOf } from "../../protocol/events.ts";
import type { StateSearch, StateView } from "../../store/timeline/state-views.ts";
import type { SlidingPlan } from "./plan.ts";
import {
  EVERY_MEMBER,
  isLazy,
  matchesAny,
  mayMatchMembers,
  MEMBER,
  type StatePattern,
} from "./required-state.ts";

type SeenState = SeenEvent<StateView>;

/** The state that is always read, for the result's `name` and `avatar`. */
export const NAME_AND_AVATAR: [type: string, stateKey: string][] = [
  ["m.room.name", ""],
  ["m.room.avatar", ""],
];

export const keyOf = ({ pdu }: SeenEvent): StateKey => ({
  type: pdu.type,
  stateKey: pdu.state_key ?? "",
});

export const stateChanged = ({ room, window }: SlidingPlan): boolean =>
  window !== undefined && Math.min(room.statePosition, window.upTo) > window.after;

export const loadsLazily = ({ requiredState }: SlidingPlan): boolean => requiredState.some(isLazy);

function searches(
  { window }: SlidingPlan,
  patterns: readonly StatePattern[],
  after: number,
): StateSearch[] {
  if (!window) return [];
  return patterns
    .filter((pattern) => !isLazy(pattern))
    .map((pattern) => ({
      roomKey: window.roomKey,
      after,
      upTo: window.upTo,
      type: pattern[0],
      stateKey: pattern[1],
      withMembers: mayMatchMembers(pattern),
    }));
}

/** Searches for the required state that changed, and for all state that is newly required. */
export function searchesForRequired(plan: SlidingPlan): StateSearch[] {
  const { requiredState, addedState, after } = plan;
  const nameAndAvatar = NAME_AND_AVATAR.filter(
    ([type, stateKey]) => !matchesAny(requiredState, { type, stateKey }),
  );
  return [
    ...(stateChanged(plan) ? searches(plan, [...requiredState, ...nameAndAvatar], after) : []),
    ...searches(plan, addedState, 0),
  ];
}

/** The users whose member events a client needs to display these events. */
export const usersShownIn = (events: readonly SeenEvent[]): Set<string> =>
  new Set(
    events.flatMap(({ pdu: { sender, type, state_key } }) =>
      type === MEMBER && state_key !== undefined ? [sender, state_key] : [sender],
    ),
  );

/** A lazy-loading client keeps its member list for as long as its timeline has no gap. */
const followsMembers = (plan: SlidingPlan, limited: boolean): boolean =>
  loadsLazily(plan) && plan.sent !== undefined && !limited;

export function searchesForMembers(
  plan: SlidingPlan,
  { users, limited }: { users: Iterable<string>; limited: boolean },
): StateSearch[] {
  const changes = followsMembers(plan, limited) && stateChanged(plan);
  return [
    ...searches(
      plan,
      [...users].map((userId) => [MEMBER, userId]),
      0,
    ),
    ...searches(plan, changes ? [EVERY_MEMBER] : [], plan.after),
  ];
}

/** Identifies one version of a member. An outdated mark matches nothing, so it does no harm. */
const memberMark = ({ pdu, view }: SeenState): string => `${view.since}${pdu.state_key}`;

interface FoundState {
  found: readonly SeenState[];
  shown: ReadonlySet<string>;
  limited: boolean;
  /** The marks of the members that the client was sent before. */
  marks: readonly string[];
}

/** Picks the state that the client lacks, and returns the marks of the members that it then has. */
export function chooseState(
  plan: SlidingPlan,
  { found, shown, limited, marks }: FoundState,
): { state: SeenState[]; marks: string[] } {
  const follows = followsMembers(plan, limited);
  const held = new Set(follows ? marks : []);
  const isLacking = (seen: SeenState): boolean => {
    const key = keyOf(seen);
    const changed = seen.view.since > plan.after;
    if (matchesAny(plan.requiredState, key))
      return changed || !matchesAny(plan.sent?.requiredState ?? [], key);
    if (key.type !== MEMBER) return false;
    return (follows && changed) || (shown.has(key.stateKey) && !held.has(memberMark(seen)));
  };
  const distinct = new Map(found.map((seen) => [stateKeyIdOf(seen), seen]));
  const state = [...distinct.values()]
    .filter(isLacking)
    .sort((a, b) => a.view.since - b.view.since);
  const lazy = state.filter((seen) => !matchesAny(plan.requiredState, keyOf(seen)));
  return { state, marks: [...held, ...lazy.map(memberMark)] };
}
