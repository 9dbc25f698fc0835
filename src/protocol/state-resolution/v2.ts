// https://spec.matrix.org/v1.19/rooms/v12/#state-resolution
// Servers must agree, so where Synapse departs from the text it is followed, with a comment.
import { authorise } from "../authorisation/index.ts";
import { authEventKeys } from "../authorisation/selection.ts";
import { byTimeAndId, sortTopologically } from "../event-order.ts";
import {
  authEventIds,
  type RoomEvent,
  stateKeyId,
  stateKeyIdOf,
  type StateLookup,
} from "../events.ts";
import type { EventId } from "../identifiers.ts";
import { readPowerLevels } from "../power-levels.ts";
import type { RoomRules } from "../room-versions.ts";
import { findFullConflictedSet, reachableFrom } from "./conflicted-set.ts";
import type { Reader } from "./reader.ts";
import type { Fork, KnownEvent, Resolution } from "./source.ts";

type PartialState = Map<string, RoomEvent>;

const POWER_LEVELS = stateKeyId("m.room.power_levels", "");
const POWER_KEYS = [
  POWER_LEVELS,
  stateKeyId("m.room.join_rules", ""),
  stateKeyId("m.room.create", ""),
];

/** Versions 2 and 2.1. https://spec.matrix.org/v1.19/rooms/v12/#algorithm */
export async function resolveV2(
  rules: RoomRules,
  forks: readonly Fork[],
  reader: Reader,
): Promise<Resolution> {
  const ids = await findFullConflictedSet(rules, forks, reader);
  await reader.loadEvents([...ids].flatMap((id) => [id, ...reader.authIdsOf(id)]));
  const events = reader.findEvents(ids);

  const state = await startingState(events, rules, reader);
  const powerEvents = inPowerOrder(selectPowerEvents(events, reader), rules, reader);
  applyAuthChecks(powerEvents, state, rules, reader);

  const picked = new Set(powerEvents.map(({ id }) => id));
  const remaining = events.filter(({ id }) => !picked.has(id));
  applyAuthChecks(await inMainlineOrder(remaining, state, reader), state, rules, reader);

  const resolution: Resolution = new Map();
  for (const key of forks[0]?.keys() ?? []) resolution.set(key, undefined);
  for (const [key, { id }] of state) if (!reader.unconflicted.has(key)) resolution.set(key, id);
  return resolution;
}

/** Nothing in version 2.1. Before it, as much of the unconflicted state as the checks can read. */
async function startingState(
  events: KnownEvent[],
  rules: RoomRules,
  reader: Reader,
): Promise<PartialState> {
  if (rules.stateResolution === "v2.1") return new Map();
  await reader.loadUnconflicted(events.flatMap(({ pdu }) => authEventKeys(pdu, rules)));
  return new Map(reader.unconflicted);
}

/** Synapse adds the create event, and passes over power levels and join rules with a state key. */
function isPowerEvent(event: RoomEvent): boolean {
  const { type, sender, state_key: target, content } = event.pdu;
  if (type !== "m.room.member") return POWER_KEYS.includes(stateKeyIdOf(event));
  return (content.membership === "leave" || content.membership === "ban") && sender !== target;
}

/** Synapse follows a power event's auth chain only as far as it stays in the full conflicted set. */
function selectPowerEvents(events: KnownEvent[], reader: Reader): KnownEvent[] {
  const inSet = new Set(events.map(({ id }) => id));
  const start = events.filter(isPowerEvent).map(({ id }) => id);
  return reader.findEvents(
    reachableFrom(start, (id) => reader.authIdsOf(id).filter((authId) => inSet.has(authId))),
  );
}

/** The spec's reverse topological power ordering. */
function inPowerOrder(events: KnownEvent[], rules: RoomRules, reader: Reader): KnownEvent[] {
  const ranked = events.map((event) => {
    const cited = lookupAmong(reader.findEvents(authEventIds(event.pdu)), reader);
    return { ...event, power: readPowerLevels(cited, rules).user(event.pdu.sender) };
  });
  return sortTopologically(
    ranked,
    ({ pdu }) => authEventIds(pdu),
    (a, b) => (a.power === b.power ? byTimeAndId(a, b) : b.power - a.power),
  );
}

async function inMainlineOrder(
  events: KnownEvent[],
  state: PartialState,
  reader: Reader,
): Promise<KnownEvent[]> {
  const levels = state.get(POWER_LEVELS);
  if (!levels || events.length < 2) return events.toSorted(byTimeAndId);
  await reader.loadGraph([levels.id]);

  const citedLevels = (id: EventId): EventId[] =>
    reader
      .authIdsOf(id)
      .filter((authId) => {
        const node = reader.graph.get(authId);
        return node?.type === "m.room.power_levels" && node.stateKey === "";
      })
      .slice(0, 1);
  const mainline = [...reachableFrom([levels.id], citedLevels)];
  const positions = new Map(mainline.map((id, position) => [id, position]));

  // Every event on the way gets the position too, so a long side branch is walked only once.
  const positionOf = (start: EventId): number => {
    const path = [...reachableFrom([start], (id) => (positions.has(id) ? [] : citedLevels(id)))];
    const position = positions.get(path.at(-1) ?? start) ?? mainline.length;
    for (const id of path) positions.set(id, position);
    return position;
  };
  return events
    .map((event) => ({ event, position: positionOf(event.id) }))
    .toSorted((a, b) => b.position - a.position || byTimeAndId(a.event, b.event))
    .map(({ event }) => event);
}

/** The spec's iterative auth checks. Synapse gives a rejected event no second chance. */
function applyAuthChecks(
  events: KnownEvent[],
  state: PartialState,
  rules: RoomRules,
  reader: Reader,
): void {
  for (const event of events) {
    if (event.rejected) continue;
    const authEvents = reader
      .findEvents(authEventIds(event.pdu))
      .filter(({ rejected }) => !rejected);
    const cited = lookupAmong(authEvents, reader);
    const lookup: StateLookup = (type, stateKey) =>
      state.get(stateKeyId(type, stateKey)) ?? cited(type, stateKey);
    if (authorise(event, lookup, rules).allowed) state.set(stateKeyIdOf(event), event);
  }
}

/** From room version 12 no event cites the create event, though every check reads it. */
function lookupAmong(authEvents: RoomEvent[], { source }: Reader): StateLookup {
  const events = [...authEvents, source.createEvent];
  return (type, stateKey) =>
    events.find(({ pdu }) => pdu.type === type && pdu.state_key === stateKey);
}
