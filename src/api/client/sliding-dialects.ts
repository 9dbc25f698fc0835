// How the two dialects of sliding sync spell lists and subscriptions. Both parse to one config.
import * as z from "zod";
import { LISTED_ROOMS_PER_REQUEST } from "../../features/sliding-sync/lists.ts";
import type { List, RequestConfig, RoomConfig } from "../../features/sliding-sync/request.ts";
import {
  ANY,
  EVERY_MEMBER,
  isLazy,
  LAZY_MEMBERS,
  type StatePattern,
  without,
} from "../../features/sliding-sync/required-state.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { isRoomId, type RoomId, type UserId } from "../../protocol/identifiers.ts";
import { optional } from "../http/schemas.ts";

const MAX_LISTS = 100;
const RANGES_PER_LIST = 100;
/** The deployed dialect's clients know of no limit, and one that was refused would stop syncing. */
const MAX_SUBSCRIPTIONS = { deployed: 1000, accepted: 100 };
const REQUIRED_STATE_PER_RULE = 100;
/** An element of `exclude` counts once for each element of `include` that it narrows. */
const EXCEPTIONS_PER_RULE = 200;
const VALUES_PER_FILTER = 100;

/** https://spec.matrix.org/v1.19/appendices/#opaque-identifiers */
const OPAQUE_IDENTIFIER = /^[\w.~-]+$/;

export const whole = z.int().nonnegative();
export const name = z.string().max(255);
export const some = <Value>(value: z.ZodType<Value>): z.ZodType<Value[]> =>
  z.array(value).max(VALUES_PER_FILTER);

/** An object as a list of entries, since a record would lose a key such as `__proto__`. */
const entries = <Value>(value: z.ZodType<Value>): z.ZodType<[string, Value][]> =>
  z
    .custom<object>(
      (given) => typeof given === "object" && !Array.isArray(given),
      "Expected an object",
    )
    .transform((given): unknown => Object.entries(given))
    .pipe(z.array(z.tuple([name, value])));

const range = z
  .tuple([whole, whole])
  .refine(([first, last]) => first <= last, "A range runs upwards");
const EVERY_ROOM: [number, number] = [0, LISTED_ROOMS_PER_REQUEST];

const filters = z.object({
  is_dm: optional(z.boolean()),
  is_encrypted: optional(z.boolean()),
  spaces: optional(some(name)),
  room_types: optional(some(name.nullable())),
  not_room_types: optional(some(name.nullable())),
  tags: optional(some(name)),
  not_tags: optional(some(name)),
});

/** The part of a request's config that depends on its dialect. */
export type Rules = Pick<RequestConfig, "dialect" | "lists" | "subscriptions">;

function rulesOf(
  dialect: Rules["dialect"],
  lists: [string, List][],
  subscriptions: [string, RoomConfig][],
): Rules {
  const most = MAX_SUBSCRIPTIONS[dialect];
  if (lists.length > MAX_LISTS || subscriptions.length > most)
    throw invalidParam(`A request may have ${MAX_LISTS} lists and ${most} subscriptions`);
  return {
    dialect,
    lists: new Map(lists),
    subscriptions: new Map(
      subscriptions.filter((entry): entry is [RoomId, RoomConfig] => isRoomId(entry[0])),
    ),
  };
}

const capped = (timelineLimit = 0): number => Math.min(timelineLimit, LIMITS.eventsPerSyncTimeline);

const deployedRoom = z.object({
  timeline_limit: optional(whole),
  required_state: optional(z.array(z.tuple([name, name])).max(REQUIRED_STATE_PER_RULE)),
});

const deployedList = deployedRoom.extend({
  ranges: optional(z.array(range).max(RANGES_PER_LIST)),
  filters: optional(filters.extend({ is_invite: optional(z.boolean()) })),
});

export const deployedRules = z.object({
  lists: optional(entries(deployedList)),
  room_subscriptions: optional(entries(deployedRoom)),
});

export function deployedRulesOf(
  { lists = [], room_subscriptions = [] }: z.infer<typeof deployedRules>,
  me: UserId,
): Rules {
  const partOf = (given: string): StatePattern[0] => (given === "*" ? ANY : given);
  const roomConfigOf = (given: z.infer<typeof deployedRoom>): RoomConfig => ({
    timelineLimit: capped(given.timeline_limit),
    requiredState: (given.required_state ?? []).map(([type, key]) => [
      partOf(type),
      key === "$ME" ? me : partOf(key),
    ]),
  });
  return rulesOf(
    "deployed",
    lists.map(([key, list]) => [
      key,
      { ...roomConfigOf(list), ranges: list.ranges ?? [EVERY_ROOM], filters: list.filters ?? {} },
    ]),
    room_subscriptions.map(([key, room]) => [key, roomConfigOf(room)]),
  );
}

const element = z.object({ type: optional(name), state_key: optional(name) });
const elements = optional(z.array(element).max(REQUIRED_STATE_PER_RULE));

const acceptedRoom = z.object({
  timeline_limit: whole,
  required_state: z.object({
    include: elements,
    exclude: elements,
    lazy_members: optional(z.boolean()),
  }),
});

const acceptedList = acceptedRoom.extend({
  range: optional(range),
  filters: optional(filters.extend({ is_invited: optional(z.boolean()) })),
});

export const acceptedRules = z.object({
  lists: optional(entries(acceptedList)),
  room_subscriptions: optional(entries(acceptedRoom)),
});

const patternOf = ({ type, state_key }: z.infer<typeof element>): StatePattern => [
  type ?? ANY,
  state_key ?? ANY,
];

function acceptedRoomConfigOf(given: z.infer<typeof acceptedRoom>): RoomConfig {
  const { include = [], exclude = [], lazy_members: loadsLazily } = given.required_state;
  const excluded = exclude.map(patternOf);
  // With lazy loading, `include` matches a member only by naming them.
  const unnamed = loadsLazily ? [...excluded, EVERY_MEMBER] : excluded;
  const patterns = include
    .map(patternOf)
    .filter((pattern) => !isLazy(pattern))
    .flatMap((pattern) => without(pattern, pattern[1] === ANY ? unnamed : excluded));
  if (patterns.flatMap(([, , except = []]) => except).length > EXCEPTIONS_PER_RULE)
    throw invalidParam("That required_state excludes too much from what it includes");
  return {
    timelineLimit: capped(given.timeline_limit),
    requiredState: loadsLazily ? [...patterns, LAZY_MEMBERS] : patterns,
  };
}

function acceptedListOf(list: z.infer<typeof acceptedList>): List {
  const { is_invited, ...others } = list.filters ?? {};
  return {
    ...acceptedRoomConfigOf(list),
    ranges: [list.range ?? EVERY_ROOM],
    filters: { ...others, is_invite: is_invited },
  };
}

export function acceptedRulesOf({
  lists = [],
  room_subscriptions = [],
}: z.infer<typeof acceptedRules>): Rules {
  if (!lists.every(([key]) => OPAQUE_IDENTIFIER.test(key)))
    throw invalidParam("A list's key must be an opaque identifier");
  return rulesOf(
    "accepted",
    lists.map(([key, list]) => [key, acceptedListOf(list)]),
    room_subscriptions.map(([key, room]) => [key, acceptedRoomConfigOf(room)]),
  );
}
